"""The two kinds of leaf that NumPy has no type for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False, slots=True)
class Sparse:
    """An array of `dense_shape` that holds `values[i]` at `indices[i]`, in row-major order."""

    indices: NDArray[np.int64]
    values: NDArray[Any]
    dense_shape: NDArray[np.int64]

    def to_dense(self, fill: Any = 0) -> NDArray[Any]:
        """The plain array, with `fill` wherever no value is given."""
        dense = np.full(tuple(self.dense_shape), fill, self.values.dtype)
        dense[tuple(self.indices.T)] = self.values
        return dense


@dataclass(frozen=True, eq=False, slots=True)
class Ragged:
    """Rows of different lengths: row `i` is `values[row_splits[i]:row_splits[i + 1]]`."""

    values: NDArray[Any] | Ragged
    row_splits: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def __getitem__(self, rows: int | slice) -> NDArray[Any] | Ragged:
        """One row, or a run of rows as a `Ragged`."""
        chosen = range(len(self))[rows]
        if isinstance(chosen, int):
            return _between(self.values, *self.row_splits[chosen : chosen + 2])
        if chosen.step != 1:
            raise IndexError("a Ragged is sliced by runs of rows, without a step")
        return _between(self, chosen.start, max(chosen.start, chosen.stop))

    def __iter__(self) -> Iterator[NDArray[Any] | Ragged]:
        return (_between(self.values, a, b) for a, b in pairwise(self.row_splits.tolist()))

    def to_list(self) -> list[Any]:
        """The rows as nested Python lists."""
        return [row.to_list() if isinstance(row, Ragged) else row.tolist() for row in self]


def _between(values: NDArray[Any] | Ragged, start: int, stop: int) -> NDArray[Any] | Ragged:
    if not isinstance(values, Ragged):
        return values[start:stop]
    splits = values.row_splits[start : stop + 1]
    return Ragged(_between(values.values, splits[0], splits[-1]), splits - splits[0])
