"""uvicorn's protocols, with an outlet for each connection and limits on a request's head."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from feedline_service.sending.outlets import Outlet

MOST_HEAD_BYTES = 1 << 16
_HEAD_SECONDS = 30


class _WithOutlet(asyncio.Protocol):
    """Puts the connection's outlet into the state of each of its requests."""

    app_state: dict[str, Any]

    def connection_made(self, transport: Any) -> None:
        self._outlet = Outlet(transport)
        self.app_state = {**self.app_state, "outlet": self._outlet}
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._outlet.lost.set()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._outlet.writable.clear()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._outlet.writable.set()

    def shutdown(self) -> None:
        if self._outlet.streaming:
            self._outlet.cut()
        else:
            super().shutdown()  # type: ignore[misc]


class HttpProtocol(_WithOutlet, HttpToolsProtocol):
    """A head comes before the token's check, and uvicorn would keep one of any size for good."""

    _head_bytes: int | None = 0
    """None while a body is coming."""
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_waiting()

    def data_received(self, data: bytes | memoryview) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            self._await_head()
        super().data_received(data)
        if (self._head_bytes or 0) > MOST_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's head is over {MOST_HEAD_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._stop_waiting()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def _await_head(self) -> None:
        self._timer = self._timer or self.loop.call_later(_HEAD_SECONDS, self.transport.abort)

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


class WebSocketProtocol(_WithOutlet, WebSocketsSansIOProtocol):
    pass
