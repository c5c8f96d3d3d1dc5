"""Declarations of the arguments that describe a table."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline.elements.spec import as_dtype
from feedline.graph.arguments import argument, as_integer, as_list, as_text, expected

STRINGS = {"type": "array", "items": {"type": "string"}}


def column_names() -> Any:
    def convert(value: Any) -> list[str]:
        names = [str(as_text(name)) for name in as_list(value)]
        if not names or len(set(names)) < len(names):
            raise expected("a list of different names", value)
        return names

    return argument(convert, STRINGS, default=None)


def _by_column(convert_one: Callable[[Any], Any], schema: dict[str, Any]) -> Any:
    def convert(value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise expected("a dict by column name", value)
        return {as_text(name): convert_one(item) for name, item in value.items()}

    return argument(convert, {"type": "object", "additionalProperties": schema}, default=None)


def column_types() -> Any:
    def convert(value: Any) -> str:
        dtype = as_dtype(value)
        too_wide = dtype.itemsize > 8 or dtype == np.uint64
        if dtype.kind not in "biufMUS" or too_wide or dtype.name == "datetime64":
            raise expected(
                "bool, an integer type within int64, a float type, str, bytes, "
                "or datetime64 with a unit, such as 'datetime64[s]'",
                value,
            )
        return str(dtype.name)

    return _by_column(convert, {"type": "string"})


def column_defaults() -> Any:
    def convert(value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if type(value) not in (bool, int, float, str, bytes):
            raise expected("a number, a bool or a string", value)
        return as_integer(value) if type(value) is int else value

    return _by_column(convert, {})
