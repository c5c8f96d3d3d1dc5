"""Work whose cost a request's sender chooses: building a pipeline, or reading from it."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import anyio
import anyio.to_thread

from feedline.expr.stopping import checking
from feedline_service.limits import Limits
from feedline_service.sending.outlets import Outlet
from feedline_wire import TransportError

T = TypeVar("T")

_FREE_SECONDS = 0.1
_STARTING_AT_ONCE = 4
_SLICE_SECONDS = 0.01
_LONGEST_PAUSE = 2.0


class _Stopped(BaseException):
    """Unwinds an errand. Operators must not take it for an element's failure."""


class _OnThread(threading.local):
    outlasts_sender = False


_thread = _OnThread()


@contextmanager
def outlasting_its_sender() -> Iterator[None]:
    """For work that the sender's next try will need, and might never wait long enough for."""
    _thread.outlasts_sender = True
    try:
        yield
    finally:
        _thread.outlasts_sender = False


class Errands:
    """Each has a thread, so a quick one never queues behind slow ones. The slow ones take turns,
    and together use one core.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._threads = anyio.CapacityLimiter(math.inf)  # the gates bound their number
        # The ranks of a large job arrive together, and a thread for each would hog the GIL.
        self._starting = asyncio.Semaphore(_STARTING_AT_ONCE)
        self._slow: set[_Errand] = set()

    async def run(self, outlet: Outlet, work: Callable[..., T], *args: Any) -> T:
        """The work's result. It stops when the connection is lost or its time is used up."""
        errand = _Errand(outlet, self._slow, self._limits)
        await self._starting.acquire()
        started = cache(self._starting.release)  # so that it happens once
        timer = asyncio.get_running_loop().call_later(_FREE_SECONDS, started)
        try:
            return await anyio.to_thread.run_sync(
                errand.run, lambda: work(*args), abandon_on_cancel=True, limiter=self._threads
            )
        finally:
            errand.is_abandoned = True
            timer.cancel()
            started()


class _Errand:
    def __init__(self, outlet: Outlet, slow: set["_Errand"], limits: Limits) -> None:
        self.is_abandoned = False
        self._outlet, self._slow, self._limits = outlet, slow, limits

    def run(self, work: Callable[[], T]) -> T:
        self._began = time.thread_time()
        self._paid, self._due = _FREE_SECONDS, time.monotonic() + _SLICE_SECONDS
        try:
            with checking(self._check):
                return work()
        except _Stopped as stopped:
            raise stopped.args[0] from None
        finally:
            self._slow.discard(self)

    def _check(self) -> None:
        if time.monotonic() < self._due:
            return
        if (self.is_abandoned or self._outlet.lost.is_set()) and not _thread.outlasts_sender:
            raise _Stopped(TransportError("the request's sender has left"))
        used = time.thread_time() - self._began
        if used > self._limits.max_work_seconds:
            raise _Stopped(self._limits.past("max_work_seconds", "the request took too long"))
        if used > self._paid:
            self._slow.add(self)
            time.sleep(min((used - self._paid) * (len(self._slow) - 1), _LONGEST_PAUSE))
            self._paid = used
        self._due = time.monotonic() + _SLICE_SECONDS
