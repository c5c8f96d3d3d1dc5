"""Columns: one leaf of many elements, held so that NumPy or Arrow can work on all at once.

A column is never changed in place. The same leaf may come as different kinds of column in
different blocks: rows that happen to share a shape can be `Dense` where others are `Varying`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from feedline.elements.segments import Indices, gather_runs, offsets_of, run_indices
from feedline.elements.tree import Tree, leaves, map_tree
from feedline.elements.values import frozen
from feedline.loading import lazy
from feedline.remembering import cached_property
from feedline_wire import Ragged, Sparse

pa = lazy("pyarrow")

_OBJECT_OVERHEAD = 56
_SAMPLED = 61  # strings, from which the size of more is estimated
_JOINED_UP_TO = 1 << 11  # values a row; larger rows are cheaper to leave apart than to copy


class Column(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """About how much memory the rows take."""

    @abstractmethod
    def slice(self, start: int, stop: int) -> Column:
        """The rows from `start` to `stop`, both within the column, without a copy."""

    @abstractmethod
    def take(self, indices: Indices) -> Column:
        """The rows at these indices, which are in range and not negative."""

    @abstractmethod
    def rows(self) -> Iterable[Any]:
        """The leaves one by one. Arrays may be views of the column."""

    @abstractmethod
    def map_arrays(self, fn: Callable[[NDArray[Any]], NDArray[Any]]) -> Column:
        """The same rows, with each array that a user could reach passed through `fn`."""

    def frozen(self) -> Column:
        """The same rows, read-only: for whoever passes a column on and also keeps it."""
        return self.map_arrays(frozen)

    def as_dense(self) -> Dense | None:
        """The rows as one array, if all are arrays of one shape."""
        return None

    def as_varying(self) -> Varying | None:
        """The rows end to end, if all are arrays of one rank."""
        dense = self.as_dense()
        return None if dense is None else dense.as_varying()


class Dense(Column):
    """Arrays of one shape along a leading row axis. Strings are Python objects."""

    __slots__ = ("array",)

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    @property
    def nbytes(self) -> int:
        array = self.array
        return size_of(array) if array.dtype.hasobject else array.nbytes

    def slice(self, start: int, stop: int) -> Dense:
        return Dense(self.array[start:stop])

    def take(self, indices: Indices) -> Dense:
        if not self.array.flags.c_contiguous:  # `take` would first copy all of it
            return Dense(np.ascontiguousarray(self.array[indices]))
        return Dense(self.array.take(indices, axis=0))

    def rows(self) -> Iterable[Any]:
        return self.array

    def map_arrays(self, fn: Callable[[NDArray[Any]], NDArray[Any]]) -> Dense:
        return Dense(fn(self.array))

    def as_dense(self) -> Dense:
        return self

    def as_varying(self) -> Varying:
        shapes = np.tile(np.array(self.array.shape[1:], np.int64), (len(self), 1))
        return Varying(self.array.reshape(-1), shapes)


class Strings(Column):
    """One `str` or `bytes` a row, as an Arrow `large_string` or `large_binary` without nulls."""

    def __init__(self, arrow: Any) -> None:
        self.arrow = arrow

    def __len__(self) -> int:
        return len(self.arrow)

    @property
    def nbytes(self) -> int:
        if not (rows := len(self.arrow)):
            return 0
        # Arrow's own `nbytes` hands the GIL to another thread.
        edges = np.frombuffer(self.arrow.buffers()[1], np.int64, rows + 1, self.arrow.offset * 8)
        return int(edges[-1] - edges[0]) + 8 * rows

    def slice(self, start: int, stop: int) -> Strings:
        return Strings(self.arrow.slice(start, stop - start))

    def take(self, indices: Indices) -> Strings:
        return Strings(self.arrow.take(indices))

    def rows(self) -> Iterable[Any]:
        return self.as_dense().array

    def map_arrays(self, fn: Callable[[NDArray[Any]], NDArray[Any]]) -> Strings:
        return self

    def as_dense(self) -> Dense:
        return Dense(self.arrow.to_numpy(zero_copy_only=False))


class Varying(Column):
    """Arrays of one rank and any shapes: flat `values` in C order, and `shapes[row, axis]`."""

    def __init__(
        self, values: NDArray[Any], shapes: Indices, offsets: Indices | None = None
    ) -> None:
        self.values, self.shapes = values, shapes
        if offsets is not None:
            self.offsets = offsets

    @cached_property
    def offsets(self) -> Indices:
        """Where each row starts in `values`, from 0, and where the last one ends."""
        return offsets_of(
            self.shapes[:, 0] if self.shapes.shape[1] == 1 else self.shapes.prod(axis=1)
        )

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def nbytes(self) -> int:
        return size_of(self.values) + self.shapes.nbytes

    def slice(self, start: int, stop: int) -> Varying:
        offsets = self.offsets[start : stop + 1]
        return Varying(
            self.values[offsets[0] : offsets[-1]], self.shapes[start:stop], offsets - offsets[0]
        )

    def take(self, indices: Indices) -> Varying:
        values, offsets = gather_runs(self.values, self.offsets, indices)
        return Varying(values, self.shapes.take(indices, axis=0), offsets)

    def rows(self) -> Iterable[Any]:
        values, rank = self.values, self.shapes.shape[1]
        if rank == 0:
            return values
        flat = [values[a:b] for a, b in pairwise(self.offsets.tolist())]
        return flat if rank == 1 else list(map(np.ndarray.reshape, flat, self.shapes.tolist()))

    def map_arrays(self, fn: Callable[[NDArray[Any]], NDArray[Any]]) -> Varying:
        return Varying(fn(self.values), self.shapes, self.offsets)

    def as_dense(self) -> Dense | None:
        if len(self) and (self.shapes == self.shapes[0]).all():
            return Dense(self.values.reshape(len(self), *self.shapes[0]))
        return None

    def as_varying(self) -> Varying:
        return self


class Objects(Column):
    """Any leaves in a list: large or mixed-rank arrays, `Sparse`, `Ragged`, nested datasets."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def nbytes(self) -> int:
        return sum(map(size_of, self.items)) + _OBJECT_OVERHEAD * len(self.items)

    def slice(self, start: int, stop: int) -> Objects:
        return Objects(self.items[start:stop])

    def take(self, indices: Indices) -> Column:
        taken = Objects([self.items[i] for i in indices.tolist()])
        repeats = len(set(map(id, taken.items))) < len(taken)
        return taken.frozen() if repeats else taken

    def rows(self) -> Iterable[Any]:
        return self.items

    def map_arrays(self, fn: Callable[[NDArray[Any]], NDArray[Any]]) -> Objects:
        return Objects([map_leaf_arrays(fn, item) for item in self.items])

    def as_dense(self) -> Dense | None:
        return _stacked(self.items)

    def as_varying(self) -> Varying | None:
        return _joined(self.items) or super().as_varying()


class Groups(Column):
    """Nested datasets that are already in memory: row `i` holds the elements from `offsets[i]`
    to `offsets[i + 1]` of `columns`. The offsets start at 0 and end at the columns' length.
    """

    as_node: ClassVar[Callable[[Tree, int, Tree], Any]]
    """Makes a node from columns, their length and their spec. The operators supply it."""

    def __init__(self, columns: Tree, offsets: Indices, spec: Tree) -> None:
        self.columns, self.offsets, self.spec = columns, offsets, spec

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + sum(int(column.nbytes) for column in leaves(self.columns))

    def slice(self, start: int, stop: int) -> Groups:
        offsets = self.offsets[start : stop + 1]
        first, last = int(offsets[0]), int(offsets[-1])
        return Groups(
            map_tree(lambda c: c.slice(first, last), self.columns), offsets - first, self.spec
        )

    def take(self, indices: Indices) -> Groups:
        starts = self.offsets[indices]
        members, offsets = run_indices(starts, self.offsets[indices + 1] - starts)
        return Groups(map_tree(lambda c: c.take(members), self.columns), offsets, self.spec)

    def rows(self) -> Iterable[Any]:
        groups = (self.slice(row, row + 1) for row in range(len(self)))
        return [Groups.as_node(g.columns, int(g.offsets[-1]), self.spec) for g in groups]

    def map_arrays(self, fn: Callable[[NDArray[Any]], NDArray[Any]]) -> Groups:
        return Groups(map_tree(lambda c: c.map_arrays(fn), self.columns), self.offsets, self.spec)


def size_of(leaf: Any) -> int:
    """About how many bytes a leaf takes."""
    if isinstance(leaf, np.ndarray):
        if leaf.dtype.hasobject:
            sample = leaf.flat[:: leaf.size // _SAMPLED + 1].tolist()
            return (sum(map(len, sample)) // max(len(sample), 1) + _OBJECT_OVERHEAD) * leaf.size
        return leaf.nbytes
    if isinstance(leaf, str | bytes):
        return len(leaf)
    if isinstance(leaf, Sparse):
        return leaf.indices.nbytes + size_of(leaf.values)
    if isinstance(leaf, Ragged):
        return leaf.row_splits.nbytes + size_of(leaf.values)
    return int(getattr(leaf, "nbytes", 0))


def map_leaf_arrays(fn: Callable[[NDArray[Any]], NDArray[Any]], leaf: Any) -> Any:
    """The leaf with each of its arrays passed through `fn`."""
    if isinstance(leaf, np.ndarray):
        return fn(leaf)
    if isinstance(leaf, Sparse):
        return Sparse(fn(leaf.indices), fn(leaf.values), fn(leaf.dense_shape))
    if isinstance(leaf, Ragged):
        return Ragged(map_leaf_arrays(fn, leaf.values), fn(leaf.row_splits))
    return leaf


def column_of(rows: Sequence[Any]) -> Column:
    """The most compact column for one or more leaves of one dtype."""
    if dense := _stacked(rows):
        return dense
    small = sum(getattr(row, "size", 0) for row in rows) <= _JOINED_UP_TO * len(rows)
    return (small and _joined(rows)) or Objects(list(rows))


def _stacked(rows: Sequence[Any]) -> Dense | None:
    kinds = set(map(type, rows))
    if kinds in ({str}, {bytes}):
        return Dense(np.fromiter(rows, object, len(rows)))
    if len(kinds) == 1 and isinstance(rows[0], np.generic):
        return Dense(np.array(rows, rows[0].dtype))
    if kinds == {np.ndarray} and len({row.shape for row in rows}) == 1:
        return Dense(np.array(rows, rows[0].dtype) if len(rows) > 1 else frozen(rows[0][None]))
    return None


def _joined(rows: Sequence[Any]) -> Varying | None:
    if set(map(type, rows)) != {np.ndarray} or len({row.ndim for row in rows}) != 1:
        return None
    return Varying(np.concatenate(rows, axis=None), np.array([row.shape for row in rows], np.int64))


def concat_columns(*parts: Column) -> Column:
    """The rows of all parts, in order."""
    columns: list[Any] = [part for part in parts if len(part)] or [parts[0]]
    first = columns[0]
    kinds = {Dense if isinstance(column, Dense) else type(column) for column in columns}
    if len(columns) == 1:
        return columns[0]  # type: ignore[no-any-return]
    if kinds == {Strings}:
        return Strings(pa.concat_arrays([column.arrow for column in columns]))
    if kinds == {Groups}:
        members = map_tree(concat_columns, *(column.columns for column in columns))
        return Groups(
            members, offsets_of(np.concatenate([np.diff(c.offsets) for c in columns])), first.spec
        )
    if kinds <= {Dense, Strings}:
        arrays = [column.as_dense().array for column in columns]
        if len({array.shape[1:] for array in arrays}) == 1:
            return Dense(np.concatenate(arrays))
    if kinds <= {Dense, Strings, Varying}:
        flat = [column.as_varying() for column in columns]
        if len({column.shapes.shape[1] for column in flat}) == 1:
            return Varying(
                np.concatenate([c.values for c in flat]), np.concatenate([c.shapes for c in flat])
            )
    return Objects([row for column in columns for row in column.rows()])
