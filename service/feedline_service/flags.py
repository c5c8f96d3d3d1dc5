"""Declaring a setting once, for its flag, its variable and its row in the manual."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_origin

from pydantic import BaseModel, Field


class Flag(NamedTuple):
    name: str
    value: str
    """What stands for its value in a usage line."""
    meaning: str
    default: str
    repeats: bool


def setting(default: Any, value: str, meaning: str, shown: str = "", **checks: Any) -> Any:
    """A field with a flag. `default` may be a function; `shown` describes it to people."""
    shown = shown or (f"`{default}`" if default else "none")
    checks["default_factory" if callable(default) else "default"] = default
    return Field(title=value, description=meaning, json_schema_extra={"shown": shown}, **checks)


def flags_of(settings: type[BaseModel]) -> Iterator[Flag]:
    for name, field in settings.model_fields.items():
        if field.description and isinstance(extra := field.json_schema_extra, dict):
            repeats = get_origin(field.annotation) in (tuple, dict)
            yield Flag(name, field.title or "", field.description, str(extra["shown"]), repeats)


def spelled(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def named(name: str) -> str:
    return f"{spelled(name)} (FEEDLINE_{name.upper()})"
