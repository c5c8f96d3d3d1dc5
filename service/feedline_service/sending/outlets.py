"""A stream's way to its socket.

uvicorn copies each chunk or frame to put its few bytes of framing in front, which halves the rate
for large batches, and it cannot drop a reader that has stalled. So after the response's head, a
stream writes to the connection's transport itself.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import cast

import anyio
import anyio.lowlevel
from starlette.types import Scope

from feedline_wire.encoding import Piece

Framing = Callable[[list[Piece]], list[Piece]]

_FRAME_BYTES = 1 << 20  # the most that common WebSocket libraries take by default
_BINARY_FRAME = b"\x82"


class Outlet:
    def __init__(self, transport: asyncio.Transport) -> None:
        self.lost = asyncio.Event()
        self.writable = asyncio.Event()
        self.writable.set()
        self.streaming = False
        """While set, the server's shutdown cuts the connection instead of waiting for it."""
        self._transport = transport

    @staticmethod
    def of(scope: Scope) -> "Outlet":
        return cast(Outlet, scope["state"]["outlet"])

    async def write(self, framed: list[Piece], patience: float) -> bool:
        """Returns once the kernel has taken nearly all. Cuts a reader that takes nothing for
        `patience` seconds. Once the connection is going, it waits to be cancelled.
        Tells whether the socket was full.
        """
        if not self._transport.is_closing():
            self._transport.writelines(framed)
        await anyio.lowlevel.checkpoint()  # a fast reader must not starve the others
        was_full = not self.writable.is_set()
        while not self.writable.is_set():
            waiting = self._transport.get_write_buffer_size()
            with anyio.move_on_after(patience) as wait:
                await self.writable.wait()
            if wait.cancelled_caught and self._transport.get_write_buffer_size() >= waiting:
                break
        if self._transport.is_closing() or not self.writable.is_set():
            self.cut()
            await anyio.sleep_forever()
        return was_full

    def cut(self) -> None:
        self._transport.abort()


def as_chunk(pieces: list[Piece]) -> list[Piece]:
    return [b"%x\r\n" % sum(map(len, pieces)), *pieces, b"\r\n"]


def as_frames(pieces: list[Piece]) -> list[Piece]:
    framed: list[Piece] = []
    for frame in cut_into(pieces, _FRAME_BYTES):
        size = sum(map(len, frame))
        code, width = (size, 0) if size < 126 else (126, 2) if size < 1 << 16 else (127, 8)
        framed += [_BINARY_FRAME + bytes([code]) + (size.to_bytes(width) if width else b""), *frame]
    return framed


def cut_into(pieces: Iterable[Piece], size: int) -> Iterator[list[Piece]]:
    group: list[Piece] = []
    room = size
    for piece in pieces:
        while len(piece) >= room:
            view = memoryview(piece)
            yield [*group, view[:room]]
            piece, group, room = view[room:], [], size
        if piece:
            group.append(piece)
            room -= len(piece)
    if group:
        yield group
