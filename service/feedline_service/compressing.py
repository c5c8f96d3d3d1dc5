"""Compressing a stream beside the event loop, and on several cores where the link wants that."""

from collections.abc import Awaitable, Callable
from typing import Literal

import anyio
import anyio.to_thread

from feedline_service.outlets import cut_into
from feedline_wire.compression import FRAME_BYTES, compress
from feedline_wire.encoding import Piece

Compression = Literal["zstd"] | None

_ON_LOOP_BELOW = 1 << 14  # bytes that take about as long as a hop to a thread
_FRAMES_AT_ONCE = 8


async def write_compressed(
    pieces: list[Piece], write: Callable[[list[Piece]], Awaitable[None]]
) -> None:
    """Writes each frame while the next ones are compressed."""
    if sum(map(len, pieces)) < _ON_LOOP_BELOW:
        return await write([compress(pieces)])
    groups = cut_into(pieces, FRAME_BYTES)
    # A limiter of its own, as streams must not use up the threads that answer requests.
    threads = anyio.CapacityLimiter(_FRAMES_AT_ONCE)

    async def in_turn(group: list[Piece], before: anyio.Event, written: anyio.Event) -> None:
        frame = await anyio.to_thread.run_sync(compress, group, limiter=threads)
        await before.wait()
        await write([frame])
        written.set()
        room.release()

    room = anyio.Semaphore(_FRAMES_AT_ONCE)
    written = anyio.Event()
    written.set()
    async with anyio.create_task_group() as tasks:
        for group in groups:
            await room.acquire()
            before, written = written, anyio.Event()
            tasks.start_soon(in_turn, group, before, written)
    return None
