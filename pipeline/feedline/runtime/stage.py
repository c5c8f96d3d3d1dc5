"""A stage: workers that draw tasks in turn, work on them at once, and queue the results in order.

Drawing a task runs whatever sequential steps lie upstream, so they need no thread of their own.
A worker draws only while the queue has room, and that is the backpressure.
"""

from __future__ import annotations

import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from feedline.runtime.budget import BUDGET

T = TypeVar("T")

_QUEUED_BYTES = 1 << 25
_SPARE_RESULTS = 2
POLL_SECONDS = 0.05
# A thread is worth starting for this much work in one pass, in tasks of at least this length.
_WORTH_A_THREAD = 2e-3
_WORTH_A_HANDOFF = 3e-4


class Cancelled(BaseException):
    """Unwinds a worker whose results nobody wants. Operators must not take it for a failure."""


class NotReady(Exception):
    pass


@dataclass
class Counters:
    """What a step has done in one run. Times are summed over its workers."""

    elements: int = 0
    blocks: int = 0
    failures: int = 0
    dropped: int = 0
    latest_dropped: list[str] = field(default_factory=list)
    passes: int = 0
    tasks: int = 0
    workers: int = 0
    busy_seconds: float = 0.0
    drawing_seconds: float = 0.0
    blocked_seconds: float = 0.0
    queued_bytes: int = 0


_working_for = threading.local()


def check_cancelled() -> None:
    stage: Stage[Any] | None = getattr(_working_for, "stage", None)
    if stage is not None and stage.is_closed:
        raise Cancelled


def on_behalf_of_caller(work: Callable[[Any], T]) -> Callable[[Any], T]:
    """`work` for another thread, cancelled with the stage that hands it over."""
    stage = getattr(_working_for, "stage", None)

    def handed_over(task: Any) -> T:
        _working_for.stage = stage
        try:
            check_cancelled()
            return work(task)
        finally:
            _working_for.stage = None

    return handed_over


@dataclass(slots=True)
class _Result:
    value: Any = None
    error: BaseException | None = None
    rows: int = 0
    nbytes: int = 0


class Stage(Generic[T]):
    def __init__(
        self,
        tasks: Iterator[Any],
        work: Callable[[Any], T] | None,
        weigh: Callable[[T], tuple[int, int]],
        counters: Counters,
        spawn: Callable[[Callable[[], None]], None],
        most_workers: int = 1,
        ahead_rows: int | None = None,
    ) -> None:
        """`weigh` gives a result's rows and bytes. `ahead_rows` replaces the usual queue limit."""
        self._tasks, self._work, self._weigh = tasks, work, weigh
        self._counters, self._spawn = counters, spawn
        self._most_workers, self._ahead_rows = most_workers, ahead_rows
        self._lock = threading.RLock()  # a finalizer may close the stage from any thread
        self._has_result = threading.Condition(self._lock)
        self._has_room = threading.Condition(self._lock)
        self._drawing = threading.Lock()
        self._results: dict[int, _Result] = {}
        self._drawn = self._taken = self._rows = self._nbytes = 0
        self._started = self._running = self._computing = 0
        self._exhausted = False
        self._wake: Callable[[], None] | None = None
        self.is_closed = False
        counters.passes += 1

    # The consumer's side

    def start(self, workers: int) -> None:
        for _ in range(workers):
            with self._lock:
                self._started += 1
                self._counters.workers = max(self._counters.workers, self._started)
            self._spawn(self.serve)

    @property
    def is_worth_threads(self) -> bool:
        done = self._counters
        seconds = done.busy_seconds if self._work else done.drawing_seconds
        return seconds > _WORTH_A_THREAD * done.passes and seconds > _WORTH_A_HANDOFF * done.tasks

    def results(self, eager: int) -> Iterator[T]:
        """The results, from `eager` workers at once and from more as they prove useful."""
        try:
            self.start(eager)
            while True:
                if not self._started and self.is_worth_threads:
                    self.start(1)
                if not self._started:
                    self._step()
                try:
                    result = self.take(check_cancelled)
                except StopIteration:
                    return
                yield result
                del result
        finally:
            self.close()

    def take(
        self, check: Callable[[], None] | None = None, wake: Callable[[], None] | None = None
    ) -> T:
        """The next result. With `wake` it does not wait, but raises `NotReady` and calls later."""
        while True:
            with self._lock:
                if self.is_closed:
                    raise Cancelled
                if result := self._results.pop(self._taken, None):
                    self._taken += 1
                    self._count(-result.rows, -result.nbytes)
                    self._has_room.notify()
                    break
                if wake:
                    self._wake = wake
                    raise NotReady
                understaffed = (
                    self._computing == self._started < self._most_workers and not self._exhausted
                )
                if not (understaffed and self._started):
                    self._has_result.wait(
                        POLL_SECONDS if self._started >= self._most_workers else _WORTH_A_THREAD
                    )
                    understaffed = False
            if understaffed:
                self.start(1)
            if check:
                check()
        if result.error:
            try:
                raise result.error
            finally:
                del result  # or the traceback would keep itself alive
        value: T = result.value
        return value

    def close(self) -> None:
        """Drops what is queued and lets the workers go. It never waits for them."""
        with self._lock:
            self.is_closed = True
            self._results.clear()
            self._count(-self._rows, -self._nbytes)
            self._has_room.notify_all()
            self._tell_consumer()
            tasks = self._release_tasks()
        del tasks  # closes what lies upstream, outside the lock

    # The workers' side

    def serve(self) -> None:
        _working_for.stage = self
        with self._lock:
            self._running += 1
        try:
            while self._step():
                pass
        finally:
            _working_for.stage = None
            with self._lock:
                self._running -= 1
                tasks = self._release_tasks()
            del tasks

    def _release_tasks(self) -> Iterator[Any] | None:
        if self._running or not (self.is_closed or self._exhausted):
            return None
        tasks, self._tasks = self._tasks, iter(())
        return tasks

    def _is_full(self) -> bool:
        ahead = self._drawn - self._taken
        # One result is always admitted, or a full budget would hang.
        if not ahead or self.is_closed:
            return False
        if BUDGET.is_used_up:
            return True
        if self._ahead_rows is not None:
            return self._rows >= self._ahead_rows
        return ahead >= self._started + (_SPARE_RESULTS if self._nbytes < _QUEUED_BYTES else 1)

    def _step(self) -> bool:
        """Draws one task and works on it. Gives False when there will be no more."""
        with self._drawing:
            began = time.perf_counter()
            with self._lock:
                while self._is_full():
                    self._has_room.wait()
                if self.is_closed or self._exhausted:
                    return False
                turn = self._drawn
                self._drawn += 1
            admitted = time.perf_counter()
            try:
                task = next(self._tasks)
            except BaseException as error:
                self._exhausted = True
                self._finish(turn, _Result(error=error))
                return False
            drawn = time.perf_counter()
            with self._lock:
                self._computing += 1
        try:
            value = self._work(task) if self._work else task
            result = _Result(value, None, *self._weigh(value))
        except BaseException as error:
            self._exhausted = True
            result = _Result(error=error)
        with self._lock:
            self._computing -= 1
            self._counters.tasks += 1
            self._counters.blocked_seconds += admitted - began
            self._counters.drawing_seconds += drawn - admitted
            self._counters.busy_seconds += time.perf_counter() - drawn
            self._finish(turn, result)
        return True

    def _finish(self, turn: int, result: _Result) -> None:
        if result.error:  # its frames would keep the steps upstream, and their memory, alive
            traceback.clear_frames(result.error.__traceback__)
        with self._lock:
            if not self.is_closed:
                self._results[turn] = result
                self._count(result.rows, result.nbytes)
                if turn == self._taken:
                    self._tell_consumer()

    def _tell_consumer(self) -> None:
        self._has_result.notify_all()
        wake, self._wake = self._wake, None
        if wake:
            wake()

    def _count(self, rows: int, nbytes: int) -> None:
        self._rows += rows
        self._nbytes += nbytes
        self._counters.queued_bytes += nbytes
        BUDGET.charge(queued=nbytes)
