"""What a column was found to hold. Findings merge in any order to the same result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from feedline_wire import SpecError

NULL, LIST, STRUCT = "null", "list", "struct"
ITEM = ""
"""The name of a list's one part."""
MOST_DEPTH, MOST_FIELDS = 32, 100_000
_EITHER = " and "


@dataclass(frozen=True)
class Kind:
    type: str = NULL
    """NULL if it has no value, LIST, STRUCT, a dtype's name, or two of these that do not mix."""
    gaps: bool = False
    inexact: bool = False
    """Whether float64 would round one of its numbers."""
    size: int | None = None
    """The length of all its lists, if their type fixes one."""
    parts: Mapping[str, Kind] = field(default_factory=dict)

    @property
    def is_mixed(self) -> bool:
        return _EITHER in self.type

    def to_json(self) -> list[Any]:
        # Pairs, since a store may reorder the keys of an object.
        parts = [[name, part.to_json()] for name, part in self.parts.items()]
        return [self.type, self.gaps, self.inexact, self.size, parts]

    @staticmethod
    def from_json(stored: list[Any]) -> Kind:
        type, gaps, inexact, size, parts = stored
        return Kind(type, gaps, inexact, size, {name: Kind.from_json(part) for name, part in parts})


GAP = Kind(gaps=True)


def merged(kinds: Iterable[Kind]) -> Kind:
    """The kind of a column that holds the values of all of these."""
    result = Kind()
    for kind in kinds:
        result = result if kind == result else _merged(result, kind)
    return result


def _merged(a: Kind, b: Kind) -> Kind:
    gaps, inexact = a.gaps or b.gaps, a.inexact or b.inexact
    if b.type == NULL or a.is_mixed:
        return replace(a, gaps=gaps)
    if a.type == NULL or b.is_mixed:
        return replace(b, gaps=gaps)
    if a.type != b.type:
        return Kind(_common_type(a.type, b.type), gaps, inexact)
    parts = {
        name: _merged(a.parts.get(name, GAP), b.parts.get(name, GAP))
        for name in {**a.parts, **b.parts}
    }
    return Kind(a.type, gaps, inexact, a.size if a.size == b.size else None, checked_width(parts))


def _common_type(a: str, b: str) -> str:
    if not {a, b} & {LIST, STRUCT}:
        families = {np.dtype(a).kind, np.dtype(b).kind}
        if families <= set("iuf") or len(families) == 1:
            common = np.promote_types(a, b)
            # NumPy's answer for narrow integers beside floats would depend on their order.
            return "float64" if common.kind == "f" and len(families) > 1 else common.name
    return _EITHER.join(sorted([a, b]))


def checked_width(parts: dict[str, Any]) -> dict[str, Any]:
    if len(parts) > MOST_FIELDS:
        raise SpecError(
            f"there are more than {MOST_FIELDS:,} columns or fields; choose some with `columns`"
        )
    return parts


def deeper(depth: int) -> int:
    if depth >= MOST_DEPTH:
        raise SpecError(
            f"a column is nested more than {MOST_DEPTH} levels deep; leave it out with `columns`"
        )
    return depth + 1
