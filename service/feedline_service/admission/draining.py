"""Leaving without harm: no new work, streams handed on, and requests in flight finished."""

import math
import time

from starlette.types import ASGIApp, Receive, Scope, Send

from feedline_service.limits import Gate
from feedline_service.refusals import refusal
from feedline_wire import TransportError

_NOTICE_SECONDS = 1.0  # for a load balancer to see /readyz fail before the readers come back
_STALLED_SECONDS = 2.5  # a reader that takes nothing is cut in the middle of a message
_ALWAYS_ANSWERED = ("/healthz", "/metrics")
_GO_ON = "the server is shutting down; go on at a replica, or when it is back"


class ShuttingDownError(TransportError):
    """No failure: the reader goes on elsewhere."""


class Drain:
    def __init__(self, timeout: float, streams: Gate) -> None:
        self.in_flight = 0
        """Requests of any kind, streams among them."""
        self._timeout, self._streams = timeout, streams
        self._began = math.inf

    def begin(self) -> None:
        self._began = time.monotonic()

    @property
    def has_begun(self) -> bool:
        return self._began < math.inf

    def check_stream(self) -> None:
        """Raises when it is time for streams to move on."""
        if time.monotonic() > self._began + _NOTICE_SECONDS:
            raise ShuttingDownError(_GO_ON)

    @property
    def is_over(self) -> bool:
        seconds = time.monotonic() - self._began
        given_up = self._streams.taken if seconds > _STALLED_SECONDS else 0
        return self.has_begun and (self.in_flight <= given_up or seconds >= self._timeout)


class RefuseWhileDraining:
    def __init__(self, app: ASGIApp, drain: Drain) -> None:
        self._app, self._drain = app, drain

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._drain.has_begun and scope["path"] not in _ALWAYS_ANSWERED:
            await refusal(ShuttingDownError(_GO_ON))(scope, receive, send)
            return
        self._drain.in_flight += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._drain.in_flight -= 1
