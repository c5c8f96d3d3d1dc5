"""A run: the anyio task group that owns a pipeline's threads, and its last queue."""

import atexit
import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import anyio
import anyio.abc
import anyio.from_thread
import anyio.lowlevel
import anyio.to_thread

from feedline.runtime.meters import Meter
from feedline.runtime.stage import NotReady, Stage
from feedline.runtime.tuning import Tuner
from feedline.runtime.worker import Cancelled
from feedline_wire import FeedlineError, RunError

T = TypeVar("T")
Spawn: TypeAlias = Callable[[Callable[[], None]], None]

_EXIT_SECONDS = 0.5
_hosted: WeakKeyDictionary[threading.Thread, Stage[Any]] = WeakKeyDictionary()


class _Threads:
    """Starts the workers of a run as tasks of its group, each on one of anyio's threads."""

    group: anyio.abc.TaskGroup
    limiter: anyio.CapacityLimiter

    def start_soon(self, worker: Callable[[], None]) -> None:
        self.group.start_soon(self._run, worker)

    def spawn(self, worker: Callable[[], None]) -> None:
        anyio.from_thread.run_sync(self.start_soon, worker)

    async def _run(self, worker: Callable[[], None]) -> None:
        await anyio.to_thread.run_sync(worker, abandon_on_cancel=True, limiter=self.limiter)


class Run(Generic[T]):
    """Something must `host` it. It then works ahead of its reader, as far as its queues allow."""

    def __init__(
        self,
        make: Callable[[Spawn], Iterator[tuple[T, int, int]]],
        meter: Meter,
        tuner: Tuner,
        on_end: Callable[[], None],
    ) -> None:
        """`make` gives the results, each with its rows and bytes. It runs on the run's threads."""
        self._threads, self._on_end = _Threads(), on_end
        results, start = make(self._threads.spawn), self._threads.start_soon
        self._stage: Stage[tuple[T, int, int]] = Stage(
            results, None, lambda result: result[1:], start, meter, tuner
        )

    async def host(self) -> None:
        """Runs the workers, and returns when they have ended. Cancelling it closes the run."""
        self._threads.limiter = anyio.CapacityLimiter(math.inf)
        try:
            async with anyio.create_task_group() as self._threads.group:
                self._stage.staff(1)
        except BaseException:
            self.close()
            raise
        finally:
            self._on_end()

    def host_in_background(self) -> None:
        """Hosts the run on an event loop of its own, which ends with it."""
        thread = threading.Thread(
            target=anyio.run, args=(self.host,), name="feedline-run", daemon=True
        )
        _hosted[thread] = self._stage
        thread.start()

    def next(
        self, check: Callable[[], None] | None = None, wake: Callable[[], None] | None = None
    ) -> T | None:
        """The next result, or None at the end. `check` is called now and then while it waits."""
        try:
            return self._stage.take(check, wake)[0]
        except NotReady:
            raise
        except Cancelled:
            if self._stage.is_closed:
                return None
            raise
        except StopIteration:
            self.close()
            return None
        except Exception as error:
            self.close()
            if isinstance(error, FeedlineError):
                raise
            raise RunError(f"the run failed: {type(error).__name__}: {error}") from error

    async def receive(self) -> T | None:
        """As `next`, without blocking the event loop. Cancelling it loses nothing."""
        await anyio.lowlevel.checkpoint()
        loop: Any = anyio.lowlevel.current_token().native_token
        # Unlike anyio's own calls from a thread, these do not make the worker wait for the loop.
        call_soon = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon
        while True:
            ready = anyio.Event()
            try:
                return self.next(wake=partial(_signal, call_soon, ready))
            except NotReady:
                await ready.wait()

    def close(self) -> None:
        """Stops the work at the end of the current blocks. It never waits."""
        self._stage.close()


def _signal(call_soon: Callable[[Callable[[], None]], None], event: anyio.Event) -> None:
    with contextlib.suppress(RuntimeError):  # the reader's loop has closed
        call_soon(event.set)


@atexit.register
def _stop_hosted_runs() -> None:
    """A thread that is inside a library when the interpreter ends can crash the process."""
    hosted = dict(_hosted)
    for stage in hosted.values():
        stage.close()
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread in hosted:
        thread.join(max(deadline - time.monotonic(), 0))
