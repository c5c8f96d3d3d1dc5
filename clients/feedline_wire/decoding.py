"""From the bytes of a stream, cut anywhere, to elements and other messages."""

import struct
from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from itertools import repeat
from typing import Any, TypeAlias

import msgpack
import numpy as np
from numpy.typing import NDArray

from feedline_wire import framing
from feedline_wire.dtypes import is_numeric, numpy_dtype
from feedline_wire.errors import FeedlineError, TooLargeError, TransportError, error_named
from feedline_wire.leaves import Ragged, Sparse
from feedline_wire.memory import BufferPool

Event: TypeAlias = deque[Any] | dict[str, Any]
"""Consecutive elements, or the header of a message of another type."""

_BUFFER_BYTES = 1 << 19
_LARGE_BODY = 1 << 17  # from this size a body is received into the memory of its arrays
_LOOK_AHEAD = 1 << 12  # read after a large body, so that little of the next is copied twice
_COPIED_BELOW = 1 << 15  # so that keeping a batch's labels does not keep its images
_LONGEST_KEPT_TREE = 1 << 13
_SHORTEST_RUN = 4
_LEADS = framing.HEADER_LEAD.size + framing.BODY_LEAD.size
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


class Decoder:
    """Write into `space()`, report it to `advance()`, then call `event()` until it gives None."""

    def __init__(self, most_inflated: int | None = None) -> None:
        """`most_inflated` bounds the messages of a compressed stream."""
        self._most = 2 * framing.MOST_BYTES if most_inflated is None else most_inflated
        self.ended = False
        """Whether the `end` message has come."""
        self._buffer = _allocate(_BUFFER_BYTES)
        self._start = self._stop = 0
        self._needed = 0  # bytes from `_start` on, before there is more to decode
        self._expect_large = False
        self._pool = BufferPool()
        self._large: tuple[dict[str, Any], NDArray[np.uint8]] | None = None
        self._missing = memoryview(b"")  # the part of the large body that has not come

    def space(self) -> memoryview:
        """Where the stream's next bytes belong."""
        if self._missing:
            return self._missing
        held = self._buffer[self._start : self._stop]
        grown = self._needed > len(self._buffer)
        if grown:
            self._buffer = _allocate(self._needed + _BUFFER_BYTES)
        if grown or self._start:
            self._buffer[: len(held)] = held
            self._start, self._stop = 0, len(held)
        if self._expect_large:
            return self._buffer[self._stop : max(self._needed, self._stop + _LOOK_AHEAD)]
        return self._buffer[self._stop :]

    def advance(self, count: int) -> None:
        """Takes note of `count` bytes at the start of `space()`. A count of 0 means that the
        stream has closed, which is a `TransportError` before its `end` message.
        """
        if not count and not self.ended:
            raise TransportError("the stream was cut before its end")
        if self._missing:
            self._missing = self._missing[count:] or memoryview(b"")
        else:
            self._stop += count

    def event(self) -> Event | None:
        """What comes next, or None if that takes more bytes. Raises an `error` message's error."""
        if self._missing or self.ended:
            return None
        elements: deque[Any] = deque()
        try:
            header = self._decode(elements)
        except _MALFORMED as error:
            if elements:  # the next call meets the fault again
                return elements
            if isinstance(error, TooLargeError):
                raise
            raise FeedlineError(f"the stream holds a malformed message: {error}") from None
        if header is None:
            return elements or None
        if header["type"] == "error":
            raise error_named(header.get("error"), header.get("message"))
        self.ended = header["type"] == "end"
        return header

    def _decode(self, elements: deque[Any]) -> dict[str, Any] | None:
        """Adds elements up to a message of another type, which it returns if that comes first."""
        if self._large:
            (header, loan), self._large = self._large, None
            if header["type"] != "element":
                return header
            elements.append(_value(header["value"], loan, True))
            return None
        buffer = self._buffer
        while sizes := self._sizes():
            start, (header_size, body_size) = self._start, sizes
            body_start = start + header_size + _LEADS
            stop = body_start + body_size
            self._expect_large = body_size >= _LARGE_BODY
            if stop > self._stop and not self._expect_large:
                self._needed = stop - start
                break
            header_start = start + framing.HEADER_LEAD.size
            header = _header(buffer[header_start : header_start + header_size])
            if stop > self._stop:
                self._receive_apart(header, body_start, body_size)
                break
            if header["type"] != "element":
                if elements:
                    break
                self._start = stop
                return header
            elements.append(_value(header["value"], buffer[body_start:stop], False))
            self._start = stop
            if type(elements[-1]) in framing.BEFORE_STRING:
                self._add_strings(elements, type(elements[-1]))
            elif count := self._count_alike(start, body_start, stop):
                size = stop - start
                elements.extend(_values(header["value"], buffer, body_start + size, size, count))
                self._start += count * size
        return None

    def _sizes(self) -> tuple[int, int] | None:
        """The lengths of the next message's header and body, once both have come."""
        held = self._stop - self._start
        self._needed = framing.HEADER_LEAD.size
        if held < self._needed:
            return None
        tag, header_size = framing.HEADER_LEAD.unpack_from(self._buffer, self._start)
        if tag == framing.HEADER_TAG:
            if header_size > self._most:
                raise self._too_large(header_size)
            self._needed = header_size + _LEADS
            if held < self._needed:
                return None
            lead = self._start + self._needed - framing.BODY_LEAD.size
            tag, body_size = framing.BODY_LEAD.unpack_from(self._buffer, lead)
            if tag == framing.BODY_TAG:
                if header_size + body_size > self._most:
                    raise self._too_large(header_size + body_size)
                return header_size, body_size
        raise ValueError("it is not an array of two bin 32 values")

    def _too_large(self, size: int) -> TooLargeError:
        return TooLargeError(
            f"a compressed message would inflate to {size:,} bytes, over the limit of "
            f"{self._most:,}; use smaller batches, or raise the stream's `max_inflated`"
        )

    def _receive_apart(self, header: dict[str, Any], body_start: int, body_size: int) -> None:
        loan, held = self._pool.lend(body_size), self._stop - body_start
        loan.data[:held] = self._buffer[body_start : self._stop]
        self._large, self._missing = (header, loan), loan.data[held:]
        self._start = self._stop = self._needed = 0

    def _add_strings(self, elements: deque[Any], kind: type) -> None:
        """Adds the whole messages that follow, as long as each holds one string of this kind."""
        buffer, start, end = self._buffer, self._start, self._stop
        before, unpack = framing.BEFORE_STRING[kind], msgpack.unpackb
        lead = struct.Struct(f">2sI{len(framing.BEFORE_INDEX)}s8x{len(before)}s")
        expected = (framing.HEADER_TAG, framing.BEFORE_INDEX, before)
        while start + lead.size <= end:
            tag, size, first, second = lead.unpack_from(buffer, start)
            stop = start + size + _LEADS
            body = stop - len(framing.NO_BODY)
            if stop > end or (tag, first, second) != expected:
                return
            if buffer[body:stop] != framing.NO_BODY:
                return
            try:
                item = unpack(buffer[start + lead.size : body])
            except ValueError:  # perhaps further keys, which `_decode` allows
                return
            if type(item) is not kind:
                return
            elements.append(item)
            self._start = start = stop

    def _count_alike(self, start: int, body_start: int, stop: int) -> int:
        """How many whole messages after this one differ from it in index and body alone."""
        buffer, size = self._buffer, stop - start
        count = (self._stop - stop) // size
        lead = buffer[start + framing.HEADER_LEAD.size : start + framing.INDEX_START]
        if count < _SHORTEST_RUN or lead.tobytes() != framing.BEFORE_INDEX:
            return 0
        layout = buffer[start + framing.INDEX_STOP : body_start].tobytes()
        for later in range(1, _SHORTEST_RUN + 1):
            shift = later * size
            if buffer[start + shift + framing.INDEX_STOP : body_start + shift].tobytes() != layout:
                return 0
        count = min(count, 1024)  # so that a layout that keeps changing costs linear time
        heads = np.ndarray((count + 1, body_start - start), np.uint8, buffer, start, (size, 1))
        differs = heads != heads[0]
        differs[:, framing.INDEX_START : framing.INDEX_STOP] = False
        first = int(differs.argmax())
        return first // differs.shape[1] - 1 if first else count


def _allocate(size: int) -> memoryview:
    return np.empty(size, np.uint8).data


def _header(packed: memoryview) -> dict[str, Any]:
    """A parsed header. One in the form that `Encoder` writes comes without its index."""
    if len(packed) < _LONGEST_KEPT_TREE:
        whole = packed.tobytes()
        if whole.startswith(framing.BEFORE_INDEX):
            return _element_header(whole[len(framing.BEFORE_INDEX) + 8 :])
    header: dict[str, Any] = msgpack.unpackb(packed)
    return header


@lru_cache(maxsize=256)
def _element_header(after_index: bytes) -> dict[str, Any]:
    return {"type": "element", "value": msgpack.unpackb(b"\x81" + after_index)["value"]}


@lru_cache(maxsize=256)
def _dtype(name: str) -> np.dtype[Any]:
    # Commas and brackets would make NumPy parse the name as a record type.
    if not name.partition("[")[0].isalnum() or not is_numeric(dtype := numpy_dtype(name)):
        raise ValueError(f"{name!r} is not a numeric dtype")
    return dtype if np.little_endian else dtype.newbyteorder("<")


def _value(tree: Any, body: Any, may_share: bool) -> Any:
    """The element of a tree. With `may_share`, its large arrays are views of the body."""
    kind = tree[0]
    if kind == "array":
        _, dtype, shape, offset = tree
        if offset < 0 or -1 in shape:
            raise ValueError("an array has a negative offset or size")
        array: NDArray[Any] = np.ndarray(shape, _dtype(dtype), body, offset)
        if offset + array.nbytes > len(body):  # NumPy takes an empty buffer for none
            raise ValueError("an array ends past the body")
        if not shape:
            return array[()]
        return array if may_share and array.nbytes >= _COPIED_BELOW else array.copy()
    if kind == "dict":
        return {key: _value(child, body, may_share) for key, child in tree[1].items()}
    if kind == "tuple":
        return tuple([_value(child, body, may_share) for child in tree[1]])
    if kind in ("text", "bytes"):
        return _strings(*tree)
    if kind in _COMPOSITES:
        return _COMPOSITES[kind](*[_value(child, body, may_share) for child in tree[1:]])
    raise ValueError(f"{kind!r} is not a kind of tree")


def _strings(kind: str, shape: list[int], items: list[Any]) -> Any:
    if not {str if kind == "text" else bytes}.issuperset(map(type, items)):
        raise ValueError(f"a {kind} tree holds items of another type")
    if not shape:
        (item,) = items
        return item
    return np.fromiter(items, object, len(items)).reshape(shape)


def _values(tree: Any, buffer: memoryview, first: int, step: int, count: int) -> Iterable[Any]:
    """The elements of `count` bodies, `step` bytes apart, whose tree `_value` has accepted."""
    kind = tree[0]
    if kind == "array":
        _, dtype, shape, offset = tree
        row: NDArray[Any] = np.ndarray(shape, _dtype(dtype), buffer, first + offset)
        rows: NDArray[Any] = np.ndarray(
            (count, *shape), row.dtype, buffer, first + offset, (step, *row.strides)
        )
        return map(np.ndarray.copy, rows) if shape else rows.copy()
    if kind in ("text", "bytes"):
        return (_strings(*tree) for _ in range(count))
    children = tree[1].values() if kind == "dict" else tree[1] if kind == "tuple" else tree[1:]
    columns = [_values(child, buffer, first, step, count) for child in children]
    if kind in _COMPOSITES:
        return map(_COMPOSITES[kind], *columns)
    tuples = zip(*columns, strict=True) if columns else repeat((), count)
    return tuples if kind == "tuple" else map(dict, map(zip, repeat(tuple(tree[1])), tuples))


_COMPOSITES: dict[str, Any] = {"sparse": Sparse, "ragged": Ragged}
