"""Joining, reordering and padding long rows of uneven length, with one copy for all three."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Varying
from feedline.elements.picking import join
from feedline.elements.segments import COPY_RUNS_FROM, Indices
from feedline.loading import lazy
from feedline.remembering import cached_property

pa = lazy("pyarrow")

_LONG_ROW = 128  # bytes, on average
# An Arrow view is four int32: a length, a prefix that a cast ignores, a buffer and an offset.
# A short item takes the place of the last three.
_LENGTH, _BUFFER, _OFFSET = 0, 2, 3
_INLINE_BYTES, _MOST_BYTES = 12, 2**31 - 1


class Spliced(Varying):
    """Row `i` starts at `starts[i]` in `sources[which[i]]`."""

    def __init__(
        self, sources: list[NDArray[Any]], which: Indices, starts: Indices, shapes: Indices
    ) -> None:
        self._sources, self._which, self._starts, self.shapes = sources, which, starts, shapes

    @property
    def nbytes(self) -> int:
        return int(self.offsets[-1]) * self._sources[0].itemsize + self.shapes.nbytes

    @cached_property
    def values(self) -> NDArray[Any]:
        return _end_to_end(self._sources, self._which, self._starts, np.diff(self.offsets))

    def take(self, indices: Indices) -> Varying:
        chosen = self._which[indices], self._starts[indices], self.shapes.take(indices, axis=0)
        rows = Spliced(self._sources, *chosen)
        # A small part must not keep the whole alive.
        return rows if 2 * rows.nbytes > self.nbytes else Varying(rows.values, rows.shapes)

    def padded(self, room: Indices, value: Any) -> NDArray[Any] | None:
        """The rows end to end, each filled up to its `room`. None if one gets too long."""
        lengths, dtype = np.diff(self.offsets), self._sources[0].dtype
        if (longest := int((room - lengths).max())) * dtype.itemsize > _MOST_BYTES:
            return None
        runs = np.zeros((3, 2 * len(self)), np.int64)
        runs[:, ::2] = self._which, self._starts, lengths
        runs[0, 1::2], runs[2, 1::2] = len(self._sources), room - lengths
        return _end_to_end([*self._sources, np.full(longest, value, dtype)], *runs)


def as_spliced(*columns: Any) -> Spliced | None:
    """The rows of all the columns, if they are numbers, and many and long enough to gain."""
    if len(columns) == 1 and isinstance(columns[0], Spliced):
        return columns[0]
    if not all(isinstance(column, Varying) for column in columns):
        return None
    sources, counts = [column.values for column in columns], list(map(len, columns))
    nbytes = sum(source.nbytes for source in sources)
    if (
        sum(map(len, sources)) < COPY_RUNS_FROM
        or not _LONG_ROW * sum(counts) <= nbytes <= _MOST_BYTES
        or sources[0].dtype.hasobject
        or len({(column.values.dtype, column.shapes.shape[1]) for column in columns}) > 1
    ):
        return None
    starts = np.concatenate([column.offsets[:-1] for column in columns])
    shapes = np.concatenate([column.shapes for column in columns])
    return Spliced(sources, np.arange(len(columns)).repeat(counts), starts, shapes)


def splice(*columns: Column) -> Column:
    """As `join`, for rows that will be reordered and padded next."""
    return as_spliced(*columns) or join(*columns)


def _end_to_end(
    sources: list[NDArray[Any]], which: Indices, starts: Indices, lengths: Indices
) -> NDArray[Any]:
    """Runs of the sources, which Arrow copies when it casts views of them to plain binary."""
    dtype = sources[0].dtype
    buffers = [np.ascontiguousarray(source).view(np.uint8) for source in sources]
    views = np.zeros((len(which), 4), np.int32)
    views[:, _LENGTH], views[:, _BUFFER] = lengths * dtype.itemsize, which
    views[:, _OFFSET] = starts * dtype.itemsize
    short = np.flatnonzero((lengths > 0) & (views[:, _LENGTH] <= _INLINE_BYTES))
    for number in np.unique(which[short]).tolist():
        own = short[which[short] == number]
        places = views[own, _OFFSET, None] + np.arange(_INLINE_BYTES)
        views.view(np.uint8)[own, -_INLINE_BYTES:] = buffers[number].take(places, mode="clip")
    memory = [None, *map(pa.py_buffer, (views, *buffers))]
    joined = pa.Array.from_buffers(pa.binary_view(), len(views), memory).cast(pa.large_binary())
    return np.frombuffer(joined.buffers()[2], dtype, int(lengths.sum()))
