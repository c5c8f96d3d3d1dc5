"""Declarations of the arguments that describe a table."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline.elements.spec import as_dtype
from feedline.graph.arguments import argument, as_integer, as_list, as_text, expected

_STRINGS = {"type": "array", "items": {"type": "string"}}


def column_names() -> Any:
    def convert(value: Any) -> list[str]:
        names = [str(as_text(name)) for name in as_list(value)]
        if not names or len(set(names)) < len(names):
            raise expected("a list of different names", value)
        return names

    return argument(convert, _STRINGS, default=None)


def markers() -> Any:
    def convert(value: Any) -> list[str]:
        return [as_text(item) for item in ([value] if isinstance(value, str) else as_list(value))]

    return argument(convert, {"anyOf": [{"type": "string"}, _STRINGS]}, default=None)


def character(default: str | None, *, may_be_empty: bool = False, is_ascii: bool = True) -> Any:
    """A mark that no number or line end can be confused with."""

    def convert(value: Any) -> str:
        if as_text(value) == "" and may_be_empty:
            return ""
        if len(value) != 1 or value.isalnum() or value in "\0\r\n+-" or is_ascii > value.isascii():
            raise expected("one punctuation mark, a space or a tab", value)
        return str(value)

    return argument(convert, {"type": "string", "maxLength": 1}, default=default)


def _by_column(convert_one: Callable[[Any], Any], schema: dict[str, Any]) -> Any:
    def convert(value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise expected("a dict by column name", value)
        return {as_text(name): convert_one(item) for name, item in value.items()}

    return argument(convert, {"type": "object", "additionalProperties": schema}, default=None)


def column_types() -> Any:
    def convert(value: Any) -> str:
        dtype = as_dtype(value)
        if dtype.kind not in "biufUS" or dtype.itemsize > 8 or dtype == np.uint64:
            raise expected("bool, an integer type within int64, a float type, str or bytes", value)
        return str(dtype.name)

    return _by_column(convert, {"type": "string"})


def column_defaults() -> Any:
    def convert(value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if type(value) not in (bool, int, float, str, bytes):
            raise expected("a number, a bool or a string", value)
        return as_integer(value) if type(value) is int else value

    return _by_column(convert, {})
