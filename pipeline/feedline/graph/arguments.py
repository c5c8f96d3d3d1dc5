"""Declarations of a node's arguments. Each one checks a value and gives its JSON Schema."""

import dataclasses
from collections.abc import Callable
from dataclasses import MISSING
from typing import Any, Literal, TypeAlias

import numpy as np

from feedline_wire import SpecError

Workers: TypeAlias = int | Literal["auto"]

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


def argument(
    convert: Callable[[Any], Any],
    schema: dict[str, Any],
    *,
    default: Any = MISSING,
    changes_result: bool = True,
) -> Any:
    """A field that users give. `convert` must accept its own results, and raises `SpecError`.

    A default of None makes the argument optional, and None is then never converted.
    An argument that only tunes speed has `changes_result=False` and stays out of fingerprints.
    """
    metadata = {"convert": convert, "schema": schema, "changes_result": changes_result}
    return dataclasses.field(default=default, metadata=metadata)


def derived(default: Any = None) -> Any:
    """A field that the node or the planner fills in. It survives rewrites, and is in no spec."""
    return dataclasses.field(default=default)


def expected(what: str, found: Any) -> SpecError:
    try:
        return SpecError(f"expected {what}, found {found!r:.80}")
    except RecursionError:
        return SpecError(f"expected {what}, found a deeply nested {type(found).__name__}")


def as_integer(value: Any, minimum: int = INT64_MIN) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise expected("an integer", value)
    if not minimum <= value <= INT64_MAX:
        raise expected(
            f"at least {minimum}" if value < minimum else "an integer within int64", int(value)
        )
    return int(value)


def integer(minimum: int = INT64_MIN, **options: Any) -> Any:
    bound = {} if minimum == INT64_MIN else {"minimum": minimum}
    return argument(
        lambda value: as_integer(value, minimum), {"type": "integer", **bound}, **options
    )


def integers(minimum: int = INT64_MIN, **options: Any) -> Any:
    def convert(value: Any) -> list[int]:
        return [as_integer(item, minimum) for item in as_list(value)]

    return argument(convert, {"type": "array", "items": {"type": "integer"}}, **options)


def as_list(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple | range | np.ndarray) or getattr(value, "ndim", 1) == 0:
        raise expected("a list", value)
    return list(value)


def as_number(value: Any) -> float:
    """A finite number that is not negative."""
    is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(
        value, bool
    )
    if not is_number or not 0 <= value < 1e300:
        raise expected("a number that is not negative", value)
    return float(value)


def numbers(**options: Any) -> Any:
    schema = {"type": "array", "items": {"type": "number", "minimum": 0}}
    return argument(lambda value: [as_number(item) for item in as_list(value)], schema, **options)


def flag(**options: Any) -> Any:
    def convert(value: Any) -> bool:
        if not isinstance(value, bool | np.bool_):
            raise expected("true or false", value)
        return bool(value)

    return argument(convert, {"type": "boolean"}, **options)


def as_text(value: Any) -> str:
    if not isinstance(value, str):
        raise expected("a string", value)
    return value


def text(**options: Any) -> Any:
    return argument(as_text, {"type": "string"}, **options)


def choice(*allowed: str, **options: Any) -> Any:
    def convert(value: Any) -> str:
        if as_text(value) not in allowed:
            raise expected(" or ".join(map(repr, allowed)), value)
        return str(value)

    return argument(convert, {"enum": list(allowed)}, **options)


def count_or_auto(minimum: int = 1) -> Any:
    """A number of workers or a buffer size, which the runtime chooses by default."""

    def convert(value: Any) -> Workers:
        if isinstance(value, str) and value != "auto":
            raise expected('an integer or "auto"', value)
        # -1 is tf.data's AUTOTUNE.
        return (
            "auto"
            if isinstance(value, str) or as_integer(value) == -1
            else as_integer(value, minimum)
        )

    schema = {"anyOf": [{"type": "integer", "minimum": -1}, {"const": "auto"}]}
    return argument(convert, schema, default="auto", changes_result=False)


def function(**options: Any) -> Any:
    """Lambda text, a callable or a named function. The node binds it, knowing its input's spec."""
    return argument(lambda value: value, {"$ref": "#/$defs/function"}, **options)
