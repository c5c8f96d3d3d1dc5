"""One reader's run of a plan: the anyio task group that owns its threads, and its last queue."""

import atexit
import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import anyio
import anyio.abc
import anyio.from_thread
import anyio.lowlevel
import anyio.to_thread

from feedline.graph.node import Node
from feedline.graph.options import Options
from feedline.graph.scope import Scope
from feedline.operators.passing import Prefetch
from feedline.runtime.checkpoint import Place
from feedline.runtime.ranks import Delivery, Reader, deliveries
from feedline.runtime.stage import Cancelled, Counters, NotReady, Stage
from feedline.runtime.staged import StagedContext
from feedline_wire import FeedlineError, RunError

T = TypeVar("T")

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
    """Something must `host` it. It then works ahead of the reader, as far as its queues allow."""

    def __init__(
        self,
        root: Node,
        scope: Scope,
        options: Options,
        start: Place,
        reader: Reader,
        package: Callable[[Delivery], T],
        write: Callable[[Place], dict[str, Any]],
    ) -> None:
        self._root, self.start, self.reader, self._write = root, start, reader, write
        self._threads = _Threads()
        self._ctx = ctx = StagedContext(scope, options, start.epoch, self._threads.spawn)
        # The last queue is the plan's final prefetch. Without one it holds a single block.
        ahead: int | None = 1
        if isinstance(root, Prefetch):
            ahead = None if root.buffer_size == "auto" else max(root.buffer_size, 1)

        def packages() -> Iterator[tuple[T, int, int]]:
            source = root.input if isinstance(root, Prefetch) else root
            for delivery in deliveries(ctx.open(source, start.cursor), start, reader, write):
                yield package(delivery), delivery.block.rows, delivery.block.nbytes

        counters = ctx.counters_of(root) if isinstance(root, Prefetch) else Counters()
        self._stage: Stage[tuple[T, int, int]] = Stage(
            packages(),
            None,
            lambda packed: packed[1:],
            counters,
            self._threads.start_soon,
            1,
            ahead,
        )

    async def host(self) -> None:
        """Runs the workers, and returns when they have ended. Cancelling it closes the run."""
        self._threads.limiter = anyio.CapacityLimiter(math.inf)
        try:
            async with anyio.create_task_group() as self._threads.group:
                self._stage.start(1)
        except BaseException:
            self.close()
            raise
        finally:
            self._ctx.close()

    def host_in_background(self) -> None:
        """Hosts the run on an event loop of its own, which ends with it."""
        thread = threading.Thread(
            target=anyio.run, args=(self.host,), name="feedline-run", daemon=True
        )
        _hosted[thread] = self._stage
        thread.start()

    def next(self, wake: Callable[[], None] | None = None) -> T | None:
        """The next package, or None at the end."""
        try:
            return self._stage.take(wake=wake)[0]
        except NotReady:
            raise
        except (StopIteration, Cancelled):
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
                return self.next(partial(_signal, call_soon, ready))
            except NotReady:
                await ready.wait()

    def checkpoint(self) -> dict[str, Any]:
        """The state of a reader that has taken nothing yet."""
        return self._write(self.start)

    def close(self) -> None:
        """Stops the work at the end of the current blocks. It never waits."""
        self._stage.close()

    def counters(self) -> list[dict[str, Any]]:
        """What each step of the plan has done so far."""
        steps = self._root.walk()
        return [
            {"step": node.label, **dataclasses.asdict(self._ctx.counters_of(node))}
            for node in steps
        ]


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
