"""A run: the anyio task group that owns a pipeline's threads, and its last queue."""

import atexit
import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import anyio
import anyio.abc
import anyio.lowlevel
import anyio.to_thread

from feedline.runtime.cores import CORES
from feedline.runtime.meters import Meter
from feedline.runtime.stage import NotReady, Stage
from feedline.runtime.tuning import Tuner
from feedline.runtime.worker import Cancelled, check_cancelled
from feedline_wire import FeedlineError, RunError

T = TypeVar("T")
Spawn: TypeAlias = Callable[[Callable[[], None]], None]

_EXIT_SECONDS = 0.5
_hosted: "WeakKeyDictionary[threading.Thread, Run[Any]]" = WeakKeyDictionary()


class _Threads:
    """Starts the workers of a run as tasks of its group, each on one of anyio's threads."""

    _group: anyio.abc.TaskGroup

    def __init__(self) -> None:
        self.is_hosted = threading.Event()
        self._has_ended = False

    async def host(self, hosting: AbstractContextManager[None]) -> None:
        self._limiter, self._on_loop = anyio.CapacityLimiter(math.inf), _caller_on_loop()
        self._ended = anyio.Event()
        async with anyio.create_task_group() as self._group:
            self.is_hosted.set()
            with hosting:
                if not self._has_ended:
                    await self._ended.wait()

    def end(self) -> None:
        """Lets `host` return once the workers have."""
        self._has_ended = True
        if self.is_hosted.is_set():
            self._on_loop(self._ended.set)

    def spawn(self, worker: Callable[[], None]) -> None:
        self._on_loop(partial(self._start, worker))

    def spawn_last(self, worker: Callable[[], None]) -> None:
        """For the worker of the last queue. The others end with it."""

        def to_the_end() -> None:
            try:
                worker()
            finally:
                self.end()

        self.spawn(to_the_end)

    def _start(self, worker: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # the run was cancelled meanwhile
            self._group.start_soon(self._run, worker)

    async def _run(self, worker: Callable[[], None]) -> None:
        await anyio.to_thread.run_sync(worker, abandon_on_cancel=True, limiter=self._limiter)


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
        self._failure: Exception | None = None
        """Why it was cut short, which its reader must not take for the end."""
        self._results, spawn = make(self._threads.spawn), self._threads.spawn_last
        self._stage: Stage[tuple[T, int, int]] = Stage(
            self._results, None, lambda result: result[1:], spawn, meter, tuner
        )

    async def host(self) -> None:
        """Runs the workers, and returns when they have ended. Cancelling it closes the run."""
        try:
            await self._threads.host(self._hosting())
        except BaseException as error:
            self._abort(error)
            raise
        finally:
            self._on_end()

    @contextlib.contextmanager
    def _hosting(self) -> Iterator[None]:
        del self._results  # whoever drops them last unwinds the steps, and that is the worker
        self._stage.staff(1)
        yield

    def _abort(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Exception):
            self._failure = error
        self.close()

    def host_in_background(self) -> None:
        """Hosts the run on an event loop of its own, which ends with it."""

        def on_own_loop() -> None:
            try:
                anyio.run(self.host)
            except Exception as error:
                self._abort(error)

        thread = threading.Thread(target=on_own_loop, name="feedline-run", daemon=True)
        _hosted[thread] = self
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
            if self._failure:
                raise _run_error(self._failure) from self._failure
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
            raise _run_error(error) from error

    async def receive(self) -> T | None:
        """As `next`, without blocking the event loop. Cancelling it loses nothing."""
        await anyio.lowlevel.checkpoint()
        on_loop = _caller_on_loop()
        while True:
            ready = anyio.Event()
            try:
                return self.next(wake=partial(on_loop, ready.set))
            except NotReady:
                await ready.wait()

    def close(self) -> None:
        """Stops the work at the end of the current blocks. It never waits."""
        self._stage.close()
        self._threads.end()

    def close_for_exit(self) -> None:
        self.close()


class SharedRun(Run[T]):
    """A run whose readers are the workers of other runs.

    Among many runs they do its work themselves, which spares hand-offs and a queue's memory.
    """

    @contextlib.contextmanager
    def _hosting(self) -> Iterator[None]:
        """Its first reader decides on a worker. Without one, its host unwinds the steps."""
        try:
            yield
        finally:
            del self._results

    def draw(self) -> T | None:
        """As `next`, for one reader at a time."""
        while not (self._stage.is_closed or self._threads.is_hosted.wait(CORES.poll_seconds)):
            pass
        self._stage.staff_or_help()
        return self.next(check_cancelled)

    def close_for_exit(self) -> None:
        """A server on a daemon thread is still sending to its readers."""
        self._abort(InterruptedError("the server's process is ending"))


def _run_error(cause: Exception) -> RunError:
    return RunError(f"the run failed: {type(cause).__name__}: {cause}")


def _caller_on_loop() -> Spawn:
    """Unlike anyio's own calls from a thread, it does not make the thread wait for the loop."""
    loop: Any = anyio.lowlevel.current_token().native_token
    call_soon = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon

    def on_loop(call: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            call_soon(call)

    return on_loop


@atexit.register
def _stop_hosted_runs() -> None:
    """A thread that is inside a library when the interpreter ends can crash the process."""
    hosted = dict(_hosted)
    for run in hosted.values():
        run.close_for_exit()
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread in hosted:
        thread.join(max(deadline - time.monotonic(), 0))
