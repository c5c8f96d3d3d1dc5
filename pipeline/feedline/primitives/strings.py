"""Python's operators and methods on `str` and `bytes`."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from string import Formatter
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense, Strings, size_of
from feedline.elements.spec import BYTES, TEXT, ArraySpec, Shape
from feedline.expr import limits
from feedline.expr.builder import Builder
from feedline.expr.expression import Call, flatten, holes, substitute
from feedline.expr.primitive import FUNCTIONS, Array, Loose, Primitive, always, never, register
from feedline.expr.semantics import items_of
from feedline.expr.typing import (
    BOOL,
    INT,
    describe,
    dtype_of,
    is_leaf,
    is_string,
    shape_of,
    type_of,
)
from feedline.loading import lazy
from feedline.primitives.forms import aligned, arrayed, example, size_or_none
from feedline_wire import SpecError

pc = lazy("pyarrow.compute")

_ARROW_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_WIDEST_FIELD = 1000
_UNFAILING = [
    "lower",
    "upper",
    "casefold",
    "title",
    "capitalize",
    "swapcase",
    "strip",
    "lstrip",
    "rstrip",
    "removeprefix",
    "removesuffix",
    "startswith",
    "endswith",
    "isdigit",
    "isalpha",
    "isalnum",
    "isspace",
    "islower",
    "isupper",
    "isnumeric",
    "isascii",
    "count",
    "find",
    "rfind",
]


def operator_rule(ufunc: np.ufunc, python: Any, operands: Sequence[Any], shape: Shape) -> ArraySpec:
    dtypes = [dtype_of(operand) for operand in operands]
    found = " and ".join(map(describe, operands))
    if python and ufunc is np.multiply and shape == () and {d.kind for d in dtypes} & set("iu"):
        return ArraySpec(next(dtype for dtype in dtypes if dtype.kind in "US"))
    if len(dtypes) == 2 and dtypes[0] == dtypes[1]:
        if ufunc is np.add:
            return ArraySpec(dtypes[0], shape)
        if ufunc.__name__ in _ARROW_COMPARISONS:
            return BOOL if python and shape == () else ArraySpec(bool, shape)
    if ufunc in (np.equal, np.not_equal, np.remainder):
        raise TypeError(f"{found} are of different types; convert one, as with int(s) or b'...'")
    raise SpecError(f"{ufunc.__name__} does not take {found}")


def _length(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return max(map(len, value.flat), default=0)
    return len(value)


def _add(left: Any, right: Any) -> Any:
    if type(left) is not np.ndarray and type(right) is not np.ndarray:
        limits.check_row_bytes(len(left) + len(right))
        return left + right
    left, right = arrayed(left), arrayed(right)
    limits.check_row_bytes(np.broadcast(left, right).size * (8 + _length(left) + _length(right)))
    return left + right


def _multiply(left: Any, right: Any) -> Any:
    text, times = (left, right) if isinstance(left, str | bytes) else (right, left)
    limits.check_row_bytes(len(text) * operator.index(times))
    return text * operator.index(times)


def specialize_operator(ufunc: np.ufunc, python: Any, call: Call) -> Primitive:
    def row(left: Any, right: Any) -> Any:
        return ufunc(arrayed(left), arrayed(right))

    def dense(*operands: Any) -> Column:
        arrays = aligned([arrayed(operand) for operand in operands])
        if ufunc is np.add and np.broadcast(*arrays).size * sum(map(_length, arrays)) > 1 << 26:
            raise ValueError("long strings are joined one by one, under the limits")
        return Dense(ufunc(*arrays))

    def whole(*operands: Any) -> Column | None:
        if not all(isinstance(operand, Strings | str | bytes) for operand in operands):
            return None
        arrows = [o.arrow if isinstance(o, Strings) else o for o in operands]
        return Dense(pc.call_function(ufunc.__name__, arrows).to_numpy(zero_copy_only=False))

    if ufunc is np.multiply:
        return replace(call.primitive, row=_multiply)
    if ufunc is np.add:
        return replace(call.primitive, row=_add, dense=dense)
    quick = python if call.spec == BOOL else row
    return replace(call.primitive, row=quick, dense=dense, whole=whole, grows=call.spec != BOOL)


def _method(name: str, size: Callable[..., int] | None = None) -> None:
    def rule(text: Array, /, *args: Loose, **options: Any) -> ArraySpec:
        samples = substitute(args, example)
        if size:
            limits.check_row_bytes(size(example(text, ()), *samples))
        result = getattr(example(text, ()), name.replace("index", "find"))(*samples, **options)
        if isinstance(result, list):
            return ArraySpec(dtype_of(text), [None])
        return type_of(result)  # type: ignore[no-any-return]

    def row(text: Any, *args: Any, **options: Any) -> Any:
        if size:
            limits.check_row_bytes(size(text, *args))
        result = getattr(text, name)(*args, **options)
        return np.array(result, object) if type(result) is list else result

    def specialize(call: Call) -> Primitive:
        def dense(text: Dense, *args: Any, **options: Any) -> Column:
            results = map(operator.methodcaller(name, *args, **options), text.array.tolist())
            return Dense(np.fromiter(results, call.spec.storage, len(text)))

        return replace(call.primitive, dense=dense if not size and call.spec.shape == () else None)

    safe = always if name in _UNFAILING else never
    entry = Primitive(f".{name}", row, rule, safe=safe, specialize=specialize, tidy=True)
    register(_splitting(entry) if "split" in name else entry, f"str.{name}")


def _splitting(entry: Primitive) -> Callable[..., Any]:
    def split(builder: Builder, text: Any, *args: Any, **options: Any) -> Any:
        parts = builder.call(entry, text, *args, **options)
        return parts.tolist() if isinstance(parts, np.ndarray) else parts

    return split


def _coding(name: str, source: np.dtype[Any], result: np.dtype[Any]) -> None:
    def rule(text: Array, /, encoding: str = "utf-8", errors: str = "strict") -> ArraySpec:
        if dtype_of(text) != source:
            raise SpecError(f"{describe(text)} has no .{name}")
        # Other codecs would be imported by name.
        if encoding.lower().replace("-", "") not in ("utf8", "ascii", "latin1"):
            raise ValueError("the encoding must be utf-8, ascii or latin-1")
        return ArraySpec(result)

    row = getattr(str if source == TEXT else bytes, name)
    register(Primitive(f".{name}", row, rule, tidy=True), f"str.{name}")


def _index_rule(text: Array, index: Loose, /) -> ArraySpec:
    for part in (index.start, index.stop, index.step) if isinstance(index, slice) else [index]:
        if part is not None:
            size_or_none(part)
    return INT if dtype_of(text) == BYTES and not isinstance(index, slice) else type_of(text)


def _join_rule(separator: Array, parts: Array, /) -> ArraySpec:
    if dtype_of(parts) != dtype_of(separator):
        raise SpecError(f"cannot join {describe(parts)} with {describe(separator)}")
    return ArraySpec(dtype_of(separator))


def _join_row(separator: Any, parts: Any) -> Any:
    limits.check_row_bytes(len(separator) * len(parts) + sum(map(len, parts)))
    return separator.join(parts)


_JOIN = Primitive(".join", _join_row, _join_rule, tidy=True)


def _join(builder: Builder, separator: Any, parts: Any) -> Any:
    if is_leaf(parts):
        return builder.call(_JOIN, separator, parts)
    items = items_of(builder, parts)
    if not all(map(is_string, items)):
        raise SpecError("join takes strings; convert numbers with str")
    if not items:
        return example(separator, ())[:0]
    if separator in ("", b"") and holes(items):
        return reduce(lambda left, right: builder.call("+", left, right), items)
    return builder.call(_JOIN, separator, items)


def _check_widths(form: str) -> None:
    if "*" in form or any(float(width) > _WIDEST_FIELD for width in re.findall(r"\d+", form)):
        raise ValueError(f"the limit on the width of a field is {_WIDEST_FIELD} characters")


def _format_rule(value: Array, format_spec: str = "", /) -> ArraySpec:
    if shape_of(value) != ():
        raise TypeError(f"expected a scalar, found {describe(value)}")
    _check_widths(format_spec)
    format(example(value), format_spec)
    return ArraySpec(TEXT)


def _str_rule(value: Array, /) -> ArraySpec:
    return _format_rule(value)


def _format_method(builder: Builder, text: Any, /, *args: Any, **named: Any) -> Any:
    """Only plain fields, because `{0.name}` would reach attributes."""
    pieces, following = [], iter(args)
    for literal, field, form, conversion in Formatter().parse(text):
        pieces.append(literal)
        if field is not None:
            if conversion or not (field == "" or field.isdigit() or field in named):
                raise ValueError(f"the field {{{field}}} is not supported")
            value = (
                named[field] if field in named else args[int(field)] if field else next(following)
            )
            pieces.append(builder.call("format", value, form))
    return _join(builder, "", pieces)


def _percent(builder: Builder, text: str, values: Any) -> str:
    if holes(values) or not all(map(is_leaf, values if type(values) is tuple else [values])):
        raise TypeError("only constants can be formatted with %; use an f-string")
    for field in re.findall(r"%[^a-zA-Z%]*", text):
        _check_widths(field)
    builder.spend(
        nbytes=len(text) + sum(map(size_of, flatten(values))) + _WIDEST_FIELD * text.count("%")
    )
    return text % values  # type: ignore[no-any-return]


def _bytes(builder: Builder, value: Any, encoding: str = "utf-8") -> Any:
    if not is_string(value):
        raise TypeError(f"expected a string, found {describe(value)}")
    return value if dtype_of(value) == BYTES else builder.call("str.encode", value, encoding)


for _name in (*_UNFAILING, "split", "rsplit", "splitlines", "index"):
    _method(_name)
for _name in ("zfill", "ljust", "rjust", "center"):
    _method(_name, lambda text, width, *_: int(width))
_method("replace", lambda text, old, new, *_: len(text) + text.count(old) * len(new))
_coding("encode", TEXT, BYTES)
_coding("decode", BYTES, TEXT)
FUNCTIONS["str.[]"] = Primitive("[]", operator.getitem, _index_rule, tidy=True)
register(_join, "str.join")
register(_format_method, "str.format")
register(_percent, "str.%")
register(Primitive("format", format, _format_rule, tidy=True), original=format)
register(Primitive("str", str, _str_rule, tidy=True), original=str)
register(_bytes, "bytes", original=bytes)
