"""From the bytes of a stream, cut anywhere, to elements and other messages."""

import struct
from collections import deque
from typing import Any, TypeAlias

import msgpack
import numpy as np
from numpy.typing import NDArray

from feedline_wire import framing
from feedline_wire.errors import FeedlineError, TooLargeError, TransportError, error_named
from feedline_wire.memory import BufferPool
from feedline_wire.trees import Layout, value_of

Event: TypeAlias = deque[Any] | dict[str, Any]
"""Consecutive elements, or the header of a message of another type."""

_BUFFER_BYTES = 1 << 19
_LARGE_BODY = 1 << 17  # from this size a body is received into the memory of its arrays
_LOOK_AHEAD = 1 << 12  # read after a large body, so that little of the next is copied twice
_WORTH_A_LAYOUT = 1000  # bytes of equal headers
_HEADER_START, _BODY_LEAD_SIZE = framing.HEADER_LEAD.size, framing.BODY_LEAD.size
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
        self._large: tuple[bytes, NDArray[np.uint8]] | None = None
        self._missing = memoryview(b"")  # the part of the large body that has not come
        self._head = b""  # the last element's message up to its body
        self._size = 0  # of the last message or run
        self._tree: Any = None
        self._layout: Layout | None = None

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
            (head, loan), self._large = self._large, None
            if not self._repeats(head):
                return self._add(elements, head, loan, True)
            if self._repeated().has_large_array:
                elements.append(value_of(self._tree, loan, True))
            else:
                elements.extend(self._repeated().values(loan, 0, 0, 1))
            return None
        buffer = self._buffer
        while sizes := self._sizes():
            start, (head_size, body_size) = self._start, sizes
            body_start = start + head_size
            stop = body_start + body_size
            self._expect_large = body_size >= _LARGE_BODY
            if stop > self._stop and not self._expect_large:
                self._needed = stop - start
                break
            head = buffer[start:body_start].tobytes()
            if stop > self._stop:
                self._receive_apart(head, body_start, body_size)
                break
            if self._repeats(head) and (count := self._count_alike(head, start, stop - start)):
                elements.extend(self._repeated().values(buffer, body_start, stop - start, count))
                stop = start + count * (stop - start)
            elif header := self._add(elements, head, buffer[body_start:stop], False):
                if elements:
                    break
                self._start = stop
                return header
            self._start = stop
            if type(elements[-1]) in framing.BEFORE_STRING:
                self._add_strings(elements, type(elements[-1]))
            elif stop - start != self._size:
                self._add_uneven(elements)
            self._size = stop - start
        return None

    def _add_strings(self, elements: deque[Any], kind: type) -> None:
        """Adds the whole messages that follow, as long as each holds one string of this kind."""
        buffer, start, end = self._buffer, self._start, self._stop
        before, unpack = framing.BEFORE_STRING[kind], msgpack.unpackb
        lead = struct.Struct(f">2sI{len(framing.BEFORE_INDEX)}s8x{len(before)}s")
        expected = (framing.HEADER_TAG, framing.BEFORE_INDEX, before)
        while start + lead.size <= end:
            tag, size, first, second = lead.unpack_from(buffer, start)
            body = start + _HEADER_START + size
            stop = body + _BODY_LEAD_SIZE
            if stop > end or size > self._most or (tag, first, second) != expected:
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

    def _add_uneven(self, elements: deque[Any]) -> None:
        """Adds small elements for as long as their sizes vary, with less work for each."""
        buffer, start, end, size = self._buffer, self._start, self._stop, 0
        header_lead, body_lead = framing.HEADER_LEAD.unpack_from, framing.BODY_LEAD.unpack_from
        unpack, tags = msgpack.unpackb, (framing.HEADER_TAG, framing.BODY_TAG)
        while (header_start := start + _HEADER_START) <= end:
            header_tag, header_size = header_lead(buffer, start)
            header_stop = header_start + header_size
            if header_size >= _WORTH_A_LAYOUT or (body := header_stop + _BODY_LEAD_SIZE) > end:
                return
            body_tag, body_size = body_lead(buffer, header_stop)
            stop = body + body_size
            if stop > end or (header_tag, body_tag) != tags or stop - start > self._most:
                return
            header = unpack(buffer[header_start:header_stop])
            if header["type"] != "element" or stop - start == size:
                return
            elements.append(value_of(header["value"], buffer[body:stop], False))
            size = stop - start
            self._start = start = stop

    def _add(
        self, elements: deque[Any], head: bytes, body: Any, may_share: bool
    ) -> dict[str, Any] | None:
        """Adds a message's element, or else gives its header."""
        header: dict[str, Any] = msgpack.unpackb(head[_HEADER_START:-_BODY_LEAD_SIZE])
        if header["type"] != "element":
            return header
        elements.append(value_of(header["value"], body, may_share))
        self._head, self._tree, self._layout = head, header["value"], None
        return None

    def _sizes(self) -> tuple[int, int] | None:
        """The lengths of the next message up to its body, and of that, once both are known."""
        held = self._stop - self._start
        if held < _HEADER_START:
            self._needed = _HEADER_START
            return None
        tag, header_size = framing.HEADER_LEAD.unpack_from(self._buffer, self._start)
        if tag == framing.HEADER_TAG:
            if header_size > self._most:
                raise self._too_large(header_size)
            self._needed = head_size = _HEADER_START + header_size + _BODY_LEAD_SIZE
            if held < head_size:
                return None
            lead = self._start + head_size - _BODY_LEAD_SIZE
            tag, body_size = framing.BODY_LEAD.unpack_from(self._buffer, lead)
            if tag == framing.BODY_TAG:
                if header_size + body_size > self._most:
                    raise self._too_large(header_size + body_size)
                return head_size, body_size
        raise ValueError("it is not an array of two bin 32 values")

    def _too_large(self, size: int) -> TooLargeError:
        return TooLargeError(
            f"a compressed message would inflate to {size:,} bytes, over the limit of "
            f"{self._most:,}; use smaller batches, or raise the stream's `max_inflated`"
        )

    def _receive_apart(self, head: bytes, body_start: int, body_size: int) -> None:
        loan, held = self._pool.lend(body_size), self._stop - body_start
        loan.data[:held] = self._buffer[body_start : self._stop]
        self._large, self._missing = (head, loan), loan.data[held:]
        self._start = self._stop = self._needed = 0

    def _repeats(self, head: bytes) -> bool:
        """Whether a message differs from the last element's in its index and body alone."""
        last = self._head
        return (
            len(head) == len(last)
            and head[framing.INDEX_STOP :] == last[framing.INDEX_STOP :]
            and head.startswith(framing.BEFORE_INDEX, _HEADER_START)
            and last.startswith(framing.BEFORE_INDEX, _HEADER_START)
        )

    def _repeated(self) -> Layout:
        self._layout = self._layout or Layout(self._tree)
        return self._layout

    def _count_alike(self, head: bytes, start: int, size: int) -> int:
        """How many whole messages from `start` on repeat one head; 0 if too few to be worth it."""
        buffer, count = self._buffer, (self._stop - start) // size
        fewest = -(-_WORTH_A_LAYOUT // len(head))
        if count < fewest:
            return 0
        last = start + (fewest - 1) * size
        if not self._repeats(buffer[last : last + len(head)].tobytes()):
            return 0
        count = min(count, 1024)  # so that a layout that keeps changing costs linear time
        heads = np.ndarray((count, len(head)), np.uint8, buffer, start, (size, 1))
        differs = heads != heads[0]
        differs[:, framing.INDEX_START : framing.INDEX_STOP] = False
        return int(differs.argmax()) // len(head) or count


def _allocate(size: int) -> memoryview:
    return np.empty(size, np.uint8).data
