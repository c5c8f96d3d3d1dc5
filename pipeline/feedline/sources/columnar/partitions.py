"""Hive partitions: the columns that folder names such as `year=2024` stand for."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_WILDCARD = re.compile(r"[*?[]")


def _folders(path: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", path) if part not in ("", ".")]


def partitions_of(files: str | list[str], paths: Sequence[str]) -> list[dict[str, Any]]:
    """The values for each path. A folder that the user spelled out is no partition."""
    patterns = [files] if isinstance(files, str) else files
    tops = set()
    for parts in map(_folders, patterns):
        fixed = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
        tops.add(tuple(parts[:fixed]))
    found: list[dict[str, Any]] = []
    for parts in map(_folders, paths):
        top = next((n for n in range(len(parts) + 1) if tuple(parts[:n]) in tops), len(parts))
        pairs = (part.partition("=") for part in parts[top:-1])
        found.append(
            {
                unquote(key): None if value == _NO_VALUE else unquote(value)
                for key, equals, value in pairs
                if key and equals
            }
        )
    for key in {key for values in found for key in values}:
        given = [values for values in found if values.get(key) is not None]
        if all(_INTEGER.fullmatch(values[key]) for values in given):
            for values in given:
                values[key] = int(values[key])
    return found
