"""From the Python values that a driver gives to columns."""

import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from feedline.elements.columns import Dense
from feedline.expr.outcome import Outcome
from feedline.sources.records import objects
from feedline.sources.tables import arrow
from feedline.sources.tables.targets import EXACT, Target
from feedline.sources.tables.values import array_of


def converted(cells: Mapping[str, list[Any]], rows: int, row: Target) -> Outcome:
    plain = {name: _as_they_are(cells[name], target) for name, target in row.parts.items()}
    others = {name: row.parts[name] for name, column in plain.items() if column is None}
    errors: dict[int, str] = {}
    arrays = {name: array_of(cells[name], target, errors) for name, target in others.items()}
    columns, failed = arrow.convert(arrays, rows, row._replace(parts=others), errors)
    if failed:
        kept = np.delete(np.arange(rows), list(failed))
        plain = {name: column and column.take(kept) for name, column in plain.items()}
    return Outcome(plain | columns, failed)


def _as_they_are(values: list[Any], target: Target) -> Dense | None:
    """The column, if every value is already of its type.

    Only SQLite mixes types in a column, and it has neither booleans nor decimals.
    """
    kind, first = target.found, type(values[0])
    if kind != target.dtype.name:
        return None
    with suppress(struct.error):
        if (kind, first) in (("str", str), ("bytes", bytes)):
            return objects(values) if set(map(type, values)) == {first} else None
        if (kind, first) in (("int64", int), ("float64", float)):
            array = np.empty(len(values), target.dtype)
            struct.pack_into(f"{len(values)}{'q' if first is int else 'd'}", array.data, 0, *values)
            if first is int or not (np.abs(array) >= EXACT).any():  # an integer may be among them
                return Dense(array)
    return None
