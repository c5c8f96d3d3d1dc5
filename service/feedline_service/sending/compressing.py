"""Compressing a stream beside the event loop, and on several cores where the link wants that."""

from collections.abc import Awaitable, Callable
from typing import Literal

import anyio
import anyio.to_thread

from feedline_service.sending.outlets import cut_into
from feedline_wire.compression import FRAME_BYTES, compress, store
from feedline_wire.encoding import Piece

Compression = Literal["zstd", "auto"] | None

_ON_LOOP_BELOW = 1 << 14  # bytes that take about as long as a hop to a thread
_FRAMES_AT_ONCE = 8
# A full socket wakes its writer only when a good part is free, so even then few writes wait.
_RISE, _FALL = 0.05, 0.001


class Compressor:
    """With "auto" it compresses as many of the frames as it can while the link stays full."""

    def __init__(self, compression: str) -> None:
        self._adapts = compression == "auto"
        self._share, self._credit = 0.0 if self._adapts else 1.0, 0.0
        # A limiter of its own, as streams must not use up the threads that answer requests.
        self._threads = anyio.CapacityLimiter(_FRAMES_AT_ONCE)

    async def write(
        self, pieces: list[Piece], write: Callable[[list[Piece]], Awaitable[bool]]
    ) -> None:
        """Writes each frame while the next ones are compressed. `write` tells if it waited."""
        if sum(map(len, pieces)) < _ON_LOOP_BELOW:
            await write([compress(pieces)])
            return
        room, written = anyio.Semaphore(_FRAMES_AT_ONCE), anyio.Event()
        written.set()

        async def in_turn(group: list[Piece], before: anyio.Event, written: anyio.Event) -> None:
            frame = await self._frame(group)
            await before.wait()
            self._adapt(await write(frame))
            written.set()
            room.release()

        async with anyio.create_task_group() as tasks:
            for group in cut_into(pieces, FRAME_BYTES):
                await room.acquire()
                before, written = written, anyio.Event()
                tasks.start_soon(in_turn, group, before, written)

    async def _frame(self, group: list[Piece]) -> list[Piece]:
        self._credit += self._share
        if self._credit < 1:
            return store(group)
        self._credit -= 1
        return [await anyio.to_thread.run_sync(compress, group, limiter=self._threads)]

    def _adapt(self, waited: bool) -> None:
        if self._adapts:
            self._share = min(max(self._share + (_RISE if waited else -_FALL), 0), 1)
