"""Records that have been found in a file's bytes and are not yet decoded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense, Strings
from feedline.elements.segments import Indices
from feedline.loading import lazy

pa = lazy("pyarrow")

RECORD_LIMIT = 256 << 20
"""The most bytes in a record, a sample or an image."""
LARGE_BYTES = 1 << 14
"""From this size on, a call for each item costs less than one more copy of them all."""
NO_INDICES: Indices = np.zeros(0, np.int64)


def as_bytes(data: Any) -> NDArray[np.uint8]:
    """An array over the memory of a buffer. Arrow gives None for an empty one."""
    return np.frombuffer(b"" if data is None else data, np.uint8)


def buffers_of(strings: Any) -> tuple[NDArray[np.uint8], Indices]:
    """The bytes and offsets of an Arrow `large_binary` or `large_string` array."""
    _, offsets, data = strings.buffers()
    return as_bytes(data), np.frombuffer(offsets, np.int64, len(strings) + 1, strings.offset * 8)


def binary_array(data: Any, offsets: Indices) -> Any:
    """An Arrow `large_binary` array over the same memory."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def spans_as_binary(data: Any, starts: Indices, stops: Indices) -> Any:
    """A copy of spans of a buffer, which may lie in any order, as an Arrow array."""
    # Every other item is a span. Arrow never looks at those in between.
    edges = np.empty(2 * len(starts) + 2, np.int64)
    edges[0], edges[1:-1:2], edges[2::2], edges[-1] = 0, starts, stops, len(data)
    return binary_array(data, edges).take(np.arange(1, len(edges) - 1, 2))


def slices(data: Any, starts: Indices, stops: Indices) -> list[Any]:
    return [data[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]


def are_large(starts: Indices, stops: Indices) -> bool:
    return int((stops - starts).sum()) > LARGE_BYTES * len(starts)


def objects(items: Sequence[bytes] | Sequence[str]) -> Dense:
    return Dense(np.fromiter(items, object, len(items)))


def bytes_column(data: bytes, starts: Indices, stops: Indices) -> Column:
    """Spans of a buffer. Large ones become the very objects that the user will get."""
    if are_large(starts, stops):
        return objects(slices(data, starts, stops))
    return Strings(spans_as_binary(data, starts, stops))


def pooled(size: int, dtype: Any) -> NDArray[Any]:
    """An unfilled array from Arrow's pool, which reuses pages where NumPy faults in fresh ones."""
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)


def output_rows(count: int, size: int, dtype: Any) -> NDArray[Any]:
    """An array of `count` rows of at least `size` items, for a kernel that fills all at once."""
    # Rows a multiple of 4 KiB apart would compete for the same few cache lines.
    size = (size + 15) // 32 * 32 + 16 if size > 64 else size
    return pooled(count * size, dtype).reshape(count, size)


class Records(NamedTuple):
    """Record `i` is `data[starts[i]:stops[i]]`. They lie in order, and do not overlap."""

    data: bytes
    starts: Indices
    stops: Indices
    positions: Indices
    """Each one's place, counted in the format's unit."""
    errors: Mapping[int, str]
    """What is wrong with those that are already known to be bad."""

    @staticmethod
    def none() -> Records:
        return Records(b"", NO_INDICES, NO_INDICES, NO_INDICES, {})

    @staticmethod
    def failed(cause: str) -> Records:
        return Records.single(b"")._replace(errors={0: cause})

    @staticmethod
    def single(data: bytes) -> Records:
        zero = np.zeros(1, np.int64)
        return Records(data, zero, zero + len(data), zero, {})

    @property
    def size(self) -> int:
        return len(self.starts)

    def item(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.stops[index]]

    def slice(self, start: int, stop: int) -> Records:
        if start == 0 and stop >= self.size:
            return self
        span = slice(start, stop)
        errors = {i - start: cause for i, cause in self.errors.items() if start <= i < stop}
        return Records(self.data, self.starts[span], self.stops[span], self.positions[span], errors)

    def without(self, dropped: Sequence[int]) -> Records:
        if not len(dropped):
            return self
        keep = np.ones(self.size, bool)
        keep[dropped] = False
        places = np.cumsum(keep) - 1
        errors = {int(places[i]): cause for i, cause in self.errors.items() if keep[i]}
        return Records(self.data, self.starts[keep], self.stops[keep], self.positions[keep], errors)

    def as_binary(self) -> Any:
        """The records as an Arrow array, with nothing between them."""
        if (self.starts[1:] == self.stops[:-1]).all():
            return binary_array(self.data, np.append(self.starts, self.stops[-1]))
        return spans_as_binary(self.data, self.starts, self.stops)


def join_records(parts: Sequence[Records]) -> Records:
    if len(parts) == 1:
        return parts[0]
    shifts = np.cumsum([0, *(len(part.data) for part in parts[:-1])])
    shifts = np.repeat(shifts, [part.size for part in parts])
    errors: dict[int, str] = {}
    before = 0
    for part in parts:
        errors.update((before + index, cause) for index, cause in part.errors.items())
        before += part.size
    return Records(
        b"".join(part.data for part in parts),
        np.concatenate([part.starts for part in parts]) + shifts,
        np.concatenate([part.stops for part in parts]) + shifts,
        np.concatenate([part.positions for part in parts]),
        errors,
    )
