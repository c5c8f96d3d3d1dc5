"""Sending messages to one reader, for as long as it is there."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
import anyio.to_thread
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from feedline.runtime.run import Run
from feedline_service.refusals import failing_as
from feedline_service.sending.compressing import Compression, Compressor
from feedline_service.sending.feeds import Parcel, RunFeed
from feedline_service.sending.outlets import Framing, Outlet, as_chunk
from feedline_wire import FeedlineError, RunError
from feedline_wire.encoding import Piece, encode_error, encode_message
from feedline_wire.framing import MEDIA_TYPE

T = TypeVar("T")

_HEARTBEAT_SECONDS = 1.0
_HEARTBEAT, _END = encode_message("heartbeat"), encode_message("end")


async def on_thread(work: Callable[..., T], *args: Any) -> T:
    return await anyio.to_thread.run_sync(work, *args, abandon_on_cancel=True)


async def while_connected(
    outlet: Outlet, work: Callable[[], Awaitable[None]], run: Run[Any] | None = None
) -> None:
    """Does the work, with `run` going, and stops both when the reader or the server leaves."""
    outlet.streaming = True
    try:
        async with anyio.create_task_group() as tasks:

            async def stop_after(event: Callable[[], Awaitable[Any]]) -> None:
                await event()
                tasks.cancel_scope.cancel()
                if run:
                    run.close()

            if run:
                tasks.start_soon(run.host)
            # In a task of its own, each wake-up need not pass through the frames of the framework.
            tasks.start_soon(stop_after, work)
            await stop_after(outlet.lost.wait)
    finally:
        outlet.streaming = False
        if run:
            run.close()


class Sender:
    def __init__(
        self, scope: Scope, framing: Framing, idle_timeout: float, compression: Compression = None
    ) -> None:
        self.scope, self.outlet = scope, Outlet.of(scope)
        self.error: FeedlineError | None = None
        self._framing, self._idle_timeout = framing, idle_timeout
        self._compressor = Compressor(compression) if compression else None

    async def send(self, *pieces: Piece) -> None:
        if filled := [piece for piece in pieces if len(piece)]:
            await (
                self._compressor.write(filled, self._write)
                if self._compressor
                else self._write(filled)
            )

    async def _write(self, pieces: list[Piece]) -> bool:
        return await self.outlet.write(self._framing(pieces), self._idle_timeout)

    async def send_parcels(self, receive: Callable[[], Awaitable[Parcel | None]]) -> None:
        """Sends parcels up to an `end` or `error` message. It asks for one only when the socket
        has taken the last, which is how a slow reader slows the run.
        """
        try:
            while parcel := await receive():
                await self.send(*parcel.pieces)
                if parcel.error:
                    raise parcel.error
        except FeedlineError as error:
            self.error = error
            await self.send(encode_error(error))
        else:
            await self.send(_END)

    async def send_run(self, feed: RunFeed, check: Callable[[], None]) -> None:
        """`check` may end the stream between two messages, by raising."""

        async def receive() -> Parcel | None:
            check()
            heartbeat = anyio.move_on_after(_HEARTBEAT_SECONDS)
            with feed.waiting, heartbeat, failing_as(RunError, "the run"):
                return await feed.receive()
            return Parcel([_HEARTBEAT], 0)

        await while_connected(self.outlet, lambda: self.send_parcels(receive), feed.run)


class MessageResponse(Response):
    """A response whose body is what `write` sends."""

    media_type = MEDIA_TYPE

    def __init__(
        self,
        write: Callable[[Sender], Awaitable[None]],
        idle_timeout: float,
        compression: Compression = None,
    ) -> None:
        self.status_code, self.background = 200, None
        encoding = {"Content-Encoding": "zstd"} if compression else {}
        self.init_headers({"Cache-Control": "no-store", "X-Accel-Buffering": "no", **encoding})
        self._write, self._idle_timeout, self._compression = write, idle_timeout, compression

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await self._write(Sender(scope, as_chunk, self._idle_timeout, self._compression))
        await send({"type": "http.response.body"})
