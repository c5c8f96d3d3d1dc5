"""Python values, as a JSON parser or a database gives them, as kinds and as Arrow arrays."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

from feedline.loading import lazy
from feedline.sources.tables.kinds import (
    GAP,
    ITEM,
    LIST,
    STRUCT,
    Kind,
    checked_width,
    deeper,
    merged,
)
from feedline.sources.tables.targets import EXACT, Target

pa = lazy("pyarrow")

_NONE = type(None)
_DTYPES = {
    bool: "bool",
    float: "float64",
    bytes: "bytes",
    datetime: "datetime64[us]",
    date: "datetime64[D]",
    time: "timedelta64[us]",
    timedelta: "timedelta64[us]",
}
_MOST_DIGITS = 308
_INT64 = range(-(2**63), 2**63)


class _Misfit(Exception):
    pass


def _is_exact(number: int | Decimal) -> bool:
    """Whether float64 gives this number back."""
    if isinstance(number, int):
        return number.bit_length() < 1024 and float(number) == number
    return not number.is_finite() or Decimal(repr(float(number))) == number


def kind_of_values(values: Sequence[Any], depth: int = 0) -> Kind:
    types = sorted(set(map(type, values)), key=str)
    if len(types) == 1:
        return _kind(types[0], values, depth)
    return merged(_kind(each, [v for v in values if type(v) is each], depth) for each in types)


def _kind(type: type, values: Sequence[Any], depth: int) -> Kind:
    if type is _NONE:
        return GAP
    if type is list:
        items = kind_of_values(list(chain.from_iterable(values)), deeper(depth))
        return Kind(LIST, parts={ITEM: items})
    if type is dict:
        fields: dict[str, list[Any]] = defaultdict(list)
        for name, value in chain.from_iterable(map(dict.items, values)):
            fields[name].append(value)
        parts = {
            name: kind_of_values(found + [None] * (len(found) < len(values)), deeper(depth))
            for name, found in checked_width(fields).items()
        }
        return Kind(STRUCT, parts=parts)
    if type is int:
        low, high = min(values), max(values)
        if low not in _INT64 or high not in _INT64:
            return Kind("float64", inexact=True)
        return Kind("int64", inexact=max(-low, high) > EXACT and not all(map(_is_exact, values)))
    if type is Decimal:
        return Kind("float64", inexact=not all(map(_is_exact, values)))
    return Kind(_DTYPES.get(type, "str"))


def _held_as(target: Target) -> type:
    """The Python type of the values in the Arrow array that `convert` then takes."""
    family = target.dtype.kind
    if family in "biuf" and target.found == "bool":
        return bool
    if family in "mM":
        moments = {"datetime64[us]": datetime, "datetime64[D]": date, "timedelta64[us]": timedelta}
        return moments.get(target.found, str)
    if family == "b" and target.found != "int64":
        return bool
    if family in "US":
        return bytes if "bytes" in target.found and family == "S" else str
    return float if family == "f" else int


def arrow_type(target: Target) -> Any:
    if target.found == STRUCT:
        return pa.struct([(name, arrow_type(part)) for name, part in target.parts.items()])
    if target.found == LIST:
        return pa.list_(arrow_type(target.parts[ITEM]))
    return {
        bool: pa.bool_(),
        int: pa.int64(),
        float: pa.float64(),
        str: pa.large_string(),
        bytes: pa.large_binary(),
        datetime: pa.timestamp("us"),
        date: pa.date32(),
        timedelta: pa.duration("us"),
    }[_held_as(target)]


def array_of(values: Sequence[Any], target: Target, errors: dict[int, str]) -> Any:
    """An Arrow array, with a gap in place of each misfit, whose cause is added to `errors`."""
    # Arrow itself would cut 1.5 down to an integer, and take bytes for text.
    if target.found not in (LIST, STRUCT) and {_held_as(target), _NONE} >= set(map(type, values)):
        with suppress(OverflowError, UnicodeError):
            return pa.array(values, arrow_type(target), from_pandas=False)
    fitted = []
    for row, value in enumerate(values):
        try:
            fitted.append(_fitted(value, target))
        except _Misfit as misfit:
            fitted.append(None)
            errors.setdefault(row, str(misfit))
    return pa.array(fitted, arrow_type(target), from_pandas=False)


def _fitted(value: Any, target: Target) -> Any:
    if value is None:
        return None
    if type(value) is str and target.declared and _held_as(target) in (int, float):
        with suppress(ArithmeticError):
            number = Decimal(value) if value.strip() else None
            if number is None or (number.is_finite() and number.adjusted() < _MOST_DIGITS):
                return _fitted(number, target)
    if target.found == LIST and type(value) is list:
        return [_fitted(item, target.parts[ITEM]) for item in value]
    if target.found == STRUCT and type(value) is dict:
        return {name: _fitted(value.get(name), part) for name, part in target.parts.items()}
    if target.found not in (LIST, STRUCT):
        with suppress(OverflowError, UnicodeError, RecursionError):
            if (fitted := _fitted_leaf(value, target)) is not None:
                return fitted
    raise _Misfit(target.cannot_hold(str(value) if type(value) is Decimal else value))


def _fitted_leaf(value: Any, target: Target) -> Any:
    wanted, found = _held_as(target), type(value)
    if wanted is str:
        is_text = _DTYPES.get(found, "str") == "str" and found not in (int, Decimal, list, dict)
        return _as_text(value) if is_text or target.declared or target.found != "str" else None
    if wanted is bytes and found is str:
        return value.encode()
    if wanted is int and found in (int, float, Decimal):
        whole = found is int or (target.declared and float(value).is_integer())
        return int(value) if whole and int(value) == value and int(value) in _INT64 else None
    if wanted is float and found in (int, Decimal):
        return float(value) if target.declared or _is_exact(value) else None
    if wanted is timedelta and found is time and not value.utcoffset():
        return datetime.combine(date.min, value, None) - datetime.min
    return value if found is wanted else None


def _as_text(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        value = json.dumps(value, ensure_ascii=False, default=str)
    # Encoding refuses half of a surrogate pair, which JSON can spell.
    return (value if isinstance(value, bytes) else str(value).encode()).decode()
