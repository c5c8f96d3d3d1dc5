"""The two kinds of Arrow column in an archive, and their contents as NumPy arrays."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from feedline.elements.segments import Indices, offsets_of, run_indices
from feedline.loading import lazy
from feedline.remembering import cached_property

pa = lazy("pyarrow")

Bytes: TypeAlias = NDArray[np.uint8]
INT64: np.dtype[Any] = np.dtype(np.int64)
_VIEWED_SHARE = 8
_SLICED_FROM = 128  # bytes a run; shorter runs are quicker to gather through an index array


class Runs(NamedTuple):
    """Rows of different lengths, end to end."""

    values: NDArray[Any]
    offsets: Indices
    """From 0."""


Part: TypeAlias = Any
"""The rows of one field: an array for a `FixedField`, and `Runs` for a `RunsField`."""


class Field:
    """Where its rows lie is told by `places`: the byte positions of its offsets and its values."""

    def __init__(self, name: str, dtype: np.dtype[Any]) -> None:
        self.name, self.dtype = name, dtype

    @cached_property
    def item_type(self) -> Any:
        """Raw bytes, for dtypes that Arrow lacks or lays out in another way."""
        native = self.dtype.kind in "iuf" and self.dtype.itemsize <= 8
        return pa.from_numpy_dtype(self.dtype) if native else pa.binary(self.dtype.itemsize)

    @property
    def arrow_type(self) -> Any:
        raise NotImplementedError

    def to_arrow(self, part: Part) -> Any:
        raise NotImplementedError

    def view(self, data: Bytes, places: list[int], rows: int) -> Part:
        """All the rows of one batch."""
        raise NotImplementedError

    def gather(self, data: Bytes, places: Indices, rows: Indices) -> Part:
        """A copy of single rows from any batches. `places[i]` is of the batch of `rows[i]`."""
        raise NotImplementedError

    def _values(self, data: Bytes, start: int, count: int) -> NDArray[Any]:
        """An array with a base of its own, so that users can be handed it without a copy.

        A small one is copied now: whoever kept it would keep the whole batch alive.
        """
        own = np.frombuffer(data.data[start : start + count * self.dtype.itemsize], self.dtype)
        return own if own.nbytes * _VIEWED_SHARE >= len(data) else own.copy()

    def _buffer(self, values: NDArray[Any]) -> Any:
        return pa.py_buffer(np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8))

    def _items(self, values: NDArray[Any]) -> Any:
        return pa.Array.from_buffers(self.item_type, values.size, [None, self._buffer(values)])


class FixedField(Field):
    """The same shape in every row, with at least one value."""

    def __init__(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        super().__init__(name, dtype)
        self._shape, self._width = shape, math.prod(shape)

    @property
    def arrow_type(self) -> Any:
        return pa.list_(self.item_type, self._width) if self._shape else self.item_type

    def to_arrow(self, part: NDArray[Any]) -> Any:
        items = self._items(part)
        return pa.FixedSizeListArray.from_arrays(items, self._width) if self._shape else items

    def view(self, data: Bytes, places: list[int], rows: int) -> NDArray[Any]:
        return self._values(data, places[1], rows * self._width).reshape(rows, *self._shape)

    def gather(self, data: Bytes, places: Indices, rows: Indices) -> NDArray[Any]:
        size = self._width * self.dtype.itemsize
        found = _items_at(data, places[:, 1] + rows * size, size)
        return found.view(self.dtype).reshape(len(rows), *self._shape)


class RunsField(Field):
    """Any number of values in a row. `string` names the Arrow type of a run of bytes."""

    def __init__(self, name: str, dtype: np.dtype[Any], string: str | None = None) -> None:
        super().__init__(name, dtype)
        self._string = string

    @cached_property
    def arrow_type(self) -> Any:
        return pa.type_for_alias(self._string) if self._string else pa.large_list(self.item_type)

    def to_arrow(self, part: Runs) -> Any:
        rows = len(part.offsets) - 1
        buffers = [None, pa.py_buffer(np.ascontiguousarray(part.offsets, np.int64))]
        if self._string:
            buffers.append(self._buffer(part.values))
            return pa.Array.from_buffers(self.arrow_type, rows, buffers)
        children = [self._items(part.values)]
        return pa.Array.from_buffers(self.arrow_type, rows, buffers, children=children)

    def view(self, data: Bytes, places: list[int], rows: int) -> Runs:
        offsets: Indices = np.ndarray(rows + 1, np.int64, data, places[0])
        values = self._values(data, places[1], int(offsets[-1]))
        return Runs(values[offsets[0] :], offsets - offsets[0])

    def gather(self, data: Bytes, places: Indices, rows: Indices) -> Runs:
        firsts, lasts = _items_at(data, places[:, 0] + rows * 8, 16).view(np.int64).reshape(-1, 2).T
        size, lengths = self.dtype.itemsize, lasts - firsts
        starts, offsets = places[:, 1] + firsts * size, offsets_of(lengths)
        if offsets[-1] * size >= _SLICED_FROM * len(rows):
            spans = zip(starts.tolist(), (starts + lengths * size).tolist(), strict=True)
            found = np.concatenate([data[start:stop] for start, stop in spans])
        else:
            found = data.take(run_indices(starts, lengths * size)[0])
        return Runs(found.view(self.dtype), offsets)


def _items_at(data: Bytes, starts: Indices, size: int) -> NDArray[Any]:
    """The `size` bytes from each start on, each as one opaque item."""
    every_byte: NDArray[Any] = np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))
    return every_byte[starts]
