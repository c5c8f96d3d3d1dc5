"""From elements to the bytes of their messages."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, TypeAlias

import msgpack
import numpy as np
from numpy.typing import NDArray

from feedline_wire import framing
from feedline_wire.dtypes import is_numeric
from feedline_wire.errors import DataError, FeedlineError, error_name
from feedline_wire.leaves import Ragged, Sparse
from feedline_wire.memory import BufferPool

Piece: TypeAlias = bytes | memoryview

_COPIED_BELOW = 1 << 15  # a smaller array costs less to copy than to send as its own piece


def encode_message(kind: str, **fields: Any) -> bytes:
    """A message without a body, such as `end` or `checkpoint`."""
    return _head(msgpack.packb({"type": kind, **fields}), 0)


def encode_error(error: FeedlineError) -> bytes:
    message = str(error).encode(errors="backslashreplace").decode()
    return encode_message("error", message=message, error=error_name(error))


class Encoder:
    """Turns elements into pieces of a stream. A large array's piece is a view of that array."""

    def __init__(self) -> None:
        self._pool = BufferPool()

    def elements(self, index: int, elements: Iterable[Any]) -> Iterator[Piece]:
        """The messages of these elements, numbered from `index`.

        Raises `DataError` at an element that the wire cannot carry, after those before it.
        """
        small: list[Piece] = []
        pack = msgpack.Packer().pack
        for number, element in enumerate(elements, index):
            kind = type(element)
            if kind in framing.BEFORE_STRING and len(element) < _COPIED_BELOW:
                try:
                    small.append(_string_message(number, kind, pack(element)))
                    continue
                except ValueError:  # the general way below words the error
                    pass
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
                if array.nbytes < _COPIED_BELOW:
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
        if any(array.nbytes >= _COPIED_BELOW for _, array in layout.arrays):
            return self.elements(index, (_row(columns, row, []) for row in range(count)))
        body_start = len(layout.head)
        size = body_start + layout.size
        buffer = self._pool.lend(count * size)
        messages = buffer.reshape(count, size)
        messages[:, :body_start] = np.frombuffer(layout.head, np.uint8)
        numbers = messages[:, framing.INDEX_START : framing.INDEX_STOP].view(">u8")
        numbers[:, 0] = np.arange(count, dtype=np.uint64) + np.uint64(index)
        end = body_start
        for (offset, first), column in zip(layout.arrays, arrays, strict=True):
            start = body_start + offset
            messages[:, end:start] = 0
            end = start + first.nbytes
            if first.size:
                messages[:, start:end].view(first.dtype).reshape(column.shape)[...] = column
        return iter([buffer.data])


def _string_message(index: int, kind: type, packed: bytes) -> bytes:
    """What `_Layout` gives for one string, at a fraction of its cost."""
    header = framing.BEFORE_INDEX + index.to_bytes(8) + framing.BEFORE_STRING[kind] + packed
    return framing.HEADER_LEAD.pack(framing.HEADER_TAG, len(header)) + header + framing.NO_BODY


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
            return "bytes" if items and isinstance(items[0], bytes) else "text", array.shape, items
        name, little_endian = _wire_dtype(array.dtype)
        offset = self.size + -self.size % framing.ALIGNMENT
        self.arrays.append((offset, array.astype(little_endian, copy=False)))
        self.size = offset + array.nbytes
        return "array", name, array.shape, offset


@cache
def _wire_dtype(dtype: np.dtype[Any]) -> tuple[str, np.dtype[Any]]:
    if not is_numeric(dtype):
        raise ValueError(f"the wire has no form for the dtype {dtype}")
    return dtype.name, dtype.newbyteorder("<")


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
