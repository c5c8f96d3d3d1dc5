"""From elements to the bytes of their messages."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeAlias

import msgpack
import numpy as np
from numpy.typing import NDArray

from feedline_wire import framing
from feedline_wire.columnwise import encode_alike
from feedline_wire.dtypes import wire_dtype
from feedline_wire.errors import DataError, FeedlineError, error_name
from feedline_wire.framing import COPIED_BELOW
from feedline_wire.leaves import Ragged, Sparse
from feedline_wire.memory import BufferPool

Piece: TypeAlias = bytes | memoryview

_SHORTEST_RUN, _LONGEST_RUN = 24, 1024


def encode_message(kind: str, **fields: Any) -> bytes:
    """A message without a body, such as `end` or `checkpoint`."""
    return _head(msgpack.packb({"type": kind, **fields}), 0)


def encode_error(error: FeedlineError) -> bytes:
    message = str(error).encode(errors="backslashreplace").decode()
    return encode_message("error", message=message, error=error_name(error))


class Encoder:
    """Turns elements into pieces of a stream. A large array's piece is a view of that array."""

    _pool = BufferPool()  # one for all streams, or hundreds would each keep spare buffers

    def elements(self, index: int, elements: Iterable[Any]) -> Iterator[Piece]:
        """The messages of these elements, numbered from `index`.

        Raises `DataError` at an element that the wire cannot carry, after those before it.
        """
        rest = iter(elements)
        while run := list(islice(rest, _LONGEST_RUN)):
            if len(run) >= _SHORTEST_RUN and (messages := encode_alike(index, run)):
                yield messages
            else:
                yield from self._one_by_one(index, run)
            index += len(run)

    def _one_by_one(self, index: int, elements: list[Any]) -> Iterator[Piece]:
        small: list[Piece] = []
        for number, element in enumerate(elements, index):
            try:
                layout = _Layout(number, element)
            except DataError:
                yield b"".join(small)
                raise
            small.append(layout.head)
            end = 0
            for offset, array in layout.arrays:
                if offset > end:
                    small.append(bytes(offset - end))
                end = offset + array.nbytes
                if array.nbytes < COPIED_BELOW:
                    small.append(array.tobytes())
                else:
                    yield b"".join(small)
                    yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
                    small.clear()
        if small:
            yield b"".join(small)

    def rows(self, index: int, columns: Any, count: int) -> Iterator[Piece]:
        """Like `elements`, for `count` elements given as tuples and dicts of numeric arrays
        whose first axis is the element.
        """
        arrays: list[NDArray[Any]] = []
        layout = _Layout(index, _row(columns, 0, arrays))
        if any(array.nbytes >= COPIED_BELOW for _, array in layout.arrays):
            return self.elements(index, (_row(columns, row, []) for row in range(count)))
        body_start = len(layout.head)
        size = body_start + layout.size
        buffer = self._pool.lend(count * size)
        messages = buffer.reshape(count, size)
        # Padding is cleared in one go, unless it is a small part of large bodies.
        if cleared := layout.size < 2 * framing.ALIGNMENT * len(arrays):
            messages[:, body_start:] = 0
        messages[:, :body_start] = np.frombuffer(layout.head, np.uint8)
        numbers = messages[:, framing.INDEX_START : framing.INDEX_STOP].view(">u8")
        numbers[:, 0] = np.arange(count, dtype=np.uint64) + np.uint64(index)
        end = body_start
        for (offset, first), column in zip(layout.arrays, arrays, strict=True):
            start = body_start + offset
            if start > end and not cleared:
                messages[:, end:start] = 0
            end = start + first.nbytes
            if first.size:
                messages[:, start:end].view(first.dtype).reshape(column.shape)[...] = column
        return iter([buffer.data])


def _row(columns: Any, row: int, found: list[NDArray[Any]]) -> Any:
    if isinstance(columns, dict):
        return {key: _row(child, row, found) for key, child in columns.items()}
    if isinstance(columns, tuple):
        return tuple([_row(child, row, found) for child in columns])
    found.append(columns)
    return columns[row]


class _Layout:
    """One element's message: its bytes up to the body, and where each array lies in the body."""

    __slots__ = ("arrays", "head", "size")

    def __init__(self, index: int, element: Any) -> None:
        self.arrays: list[tuple[int, NDArray[Any]]] = []
        self.size = 0
        try:
            tree = msgpack.packb(self._tree(element))
            header = framing.BEFORE_INDEX + index.to_bytes(8) + framing.AFTER_INDEX + tree
            self.head = _head(header, self.size)
        except ValueError as error:
            raise DataError(f"element {index} cannot be sent: {error}") from None

    def _tree(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, str):
            return "text", (), (value,)
        if isinstance(value, bytes):
            return "bytes", (), (value,)
        if isinstance(value, dict):
            return "dict", {key: self._tree(child) for key, child in value.items()}
        if isinstance(value, tuple):
            return "tuple", [self._tree(child) for child in value]
        if isinstance(value, np.generic):
            return self._array(np.asarray(value))
        if isinstance(value, Sparse):
            return "sparse", *map(self._array, (value.indices, value.values, value.dense_shape))
        if isinstance(value, Ragged):
            return "ragged", self._tree(value.values), self._array(value.row_splits)
        raise ValueError(f"the wire has no form for a {type(value).__name__}")

    def _array(self, array: NDArray[Any]) -> tuple[Any, ...]:
        if array.dtype.kind in "OUST":
            items = array.ravel().tolist()
            return framing.kind_of_strings(items), array.shape, items
        name, little_endian = wire_dtype(array.dtype)
        offset = self.size + -self.size % framing.ALIGNMENT
        self.arrays.append((offset, array.astype(little_endian, copy=False)))
        self.size = offset + array.nbytes
        return "array", name, array.shape, offset


def _head(header: bytes, body_size: int) -> bytes:
    if max(len(header), body_size) > framing.MOST_BYTES:
        raise ValueError(
            "a message holds under 4 GiB of arrays and of strings; use smaller batches"
        )
    return (
        framing.HEADER_LEAD.pack(framing.HEADER_TAG, len(header))
        + header
        + framing.BODY_LEAD.pack(framing.BODY_TAG, body_size)
    )
