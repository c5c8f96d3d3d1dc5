"""Declarations of the arguments that describe how a CSV file is written."""

from typing import Any

from feedline.graph.arguments import argument, as_list, as_text, expected
from feedline.sources.tables.arguments import STRINGS


def markers() -> Any:
    def convert(value: Any) -> list[str]:
        return [as_text(item) for item in ([value] if isinstance(value, str) else as_list(value))]

    return argument(convert, {"anyOf": [{"type": "string"}, STRINGS]}, default=None)


def character(default: str | None, *, may_be_empty: bool = False, is_ascii: bool = True) -> Any:
    """A mark that no number or line end can be confused with."""

    def convert(value: Any) -> str:
        if as_text(value) == "" and may_be_empty:
            return ""
        if len(value) != 1 or value.isalnum() or value in "\0\r\n+-" or is_ascii > value.isascii():
            raise expected("one punctuation mark, a space or a tab", value)
        return str(value)

    return argument(convert, {"type": "string", "maxLength": 1}, default=default)
