"""A stage: workers that draw tasks in turn, work on them at once, and queue the results in order.

Drawing a task runs whatever sequential steps lie upstream, so they need no thread of their own.
A worker draws only while the queue has room, and that is the backpressure.
"""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Generic, TypeVar

from feedline.python.usage import ON_WORKERS
from feedline.runtime.budget import BUDGET
from feedline.runtime.cores import CORES, Demand, cpu_time
from feedline.runtime.meters import Meter, booked
from feedline.runtime.tuning import Cost, Tuner
from feedline.runtime.worker import (
    Cancelled,
    check_cancelled,
    is_unwanted,
    keep_turn,
    lent_to,
    waiting,
    working_for,
)

T = TypeVar("T")


class NotReady(Exception):
    pass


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
        spawn: Callable[[Callable[[], None]], None],
        meter: Meter,
        tuner: Tuner,
    ) -> None:
        """`work` books its own time, and `weigh` gives a result's rows and bytes."""
        self._tasks, self._work, self._weigh = tasks, work, weigh
        self._spawn, self._meter, self._tuner = spawn, meter, tuner
        self._demand = Demand(meter.account)
        self._lock = threading.RLock()  # a finalizer may close the stage from any thread
        self._has_result = threading.Condition(self._lock)
        self._has_room = threading.Condition(self._lock)
        self._drawing = threading.Lock()
        self._results: dict[int, _Result] = {}
        self._drawn = self._taken = self._rows = self._nbytes = 0
        self._workers = self._dismissed = self._running = self._computing = 0
        self._exhausted = False
        self._wake: Callable[[], None] | None = None
        self._dry_since = 0.0
        self.is_closed = False
        tuner.passes += 1

    @property
    def gauges(self) -> dict[str, Any]:
        ahead_rows, depth = self._tuner.ahead_rows, self._tuner.depth(self._workers, self._nbytes)
        fill = len(self._results) / depth if ahead_rows is None else self._rows / max(ahead_rows, 1)
        return {
            "workers": max(self._workers, 1),
            "queue_blocks": depth if ahead_rows is None else None,
            "queue_fill": min(fill, 1.0),
            "queued_bytes": self._nbytes,
        }

    # The consumer's side

    def staff(self, workers: int) -> None:
        """Starts or dismisses workers. One that is dismissed finishes its task."""
        with self._lock:
            if not self.is_closed:
                self._meter.queues.add(self)
            self._dismissed += self._workers - workers
            self._workers, missing = workers, max(-self._dismissed, 0)
            self._dismissed += missing
            self._tuner.last_workers = workers or self._tuner.last_workers
            # However many the user asked for, they can all be at work at once.
            self._demand.most_weight = min(CORES.limit / max(workers, 1), 1)
        for _ in range(missing):
            if is_unwanted():
                raise Cancelled
            self._spawn(self.serve)

    def results(self, eager: int) -> Iterator[T]:
        """The results, from `eager` workers at once and from more as they prove useful."""
        try:
            self.staff(eager)
            while True:
                if not self._workers and self._tuner.is_worth_threads:
                    self.staff(self._tuner.first_workers)
                if not self._workers:
                    self._step()
                try:
                    result = self.take(check_cancelled)
                except StopIteration:
                    return
                yield result
                del result
        finally:
            self.close()

    def staff_or_help(self) -> None:
        """For a consumer that is a worker itself, and that this stage may outlast."""
        if self._workers:
            return
        with lent_to(self):
            if CORES.is_crowded and self._tuner.ahead_rows is None:
                self._step()
            elif not self.is_closed:
                self.staff(1)

    def take(
        self, check: Callable[[], None] | None = None, wake: Callable[[], None] | None = None
    ) -> T:
        """The next result. With `wake` it does not wait, but raises `NotReady` and calls later."""
        if (result := self._next_result(wake)) is None:
            self._dry_since = self._dry_since or perf_counter()
            if wake:
                raise NotReady
            with waiting():
                while (result := self._next_result(None)) is None:
                    self._wait_or_hire()
                    if check:
                        check()
            keep_turn()
        if self._dry_since:
            self._tuner.note_wait(perf_counter() - self._dry_since)
            self._dry_since = 0.0
        if (
            self._workers > 1
            and (needed := self._tuner.workers_needed(self._workers)) < self._workers
        ):
            self.staff(needed)
        if result.error:
            try:
                raise result.error
            finally:
                del result  # or the traceback would keep itself alive
        value: T = result.value
        return value

    def _next_result(self, wake: Callable[[], None] | None) -> _Result | None:
        with self._lock:
            if self.is_closed:
                raise Cancelled
            if result := self._results.pop(self._taken, None):
                self._taken += 1
                self._count(-result.rows, -result.nbytes)
                self._has_room.notify()
            else:
                self._wake = wake
            return result

    def _wait_or_hire(self) -> None:
        with self._lock:
            wanted = self._workers
            if self._work and 0 < wanted <= self._computing and not self._exhausted:
                wanted = self._tuner.workers_if_short(wanted)
            if wanted == self._workers:
                if not self.is_closed and self._taken not in self._results:
                    self._has_result.wait(CORES.poll_seconds)
                return
        self.staff(wanted)

    def close(self) -> None:
        """Drops what is queued and lets the workers go. It never waits for them."""
        with self._lock:
            self.is_closed = True
            self._results.clear()
            self._count(-self._rows, -self._nbytes)
            if self in self._meter.queues:
                self._meter.last_gauges = self.gauges
                self._meter.queues.discard(self)
            self._has_room.notify_all()
            self._tell_consumer()
            tasks = self._release_tasks()
        del tasks  # closes what lies upstream, outside the lock

    # The workers' side

    def serve(self) -> None:
        with self._lock:
            self._running += 1
        try:
            with working_for(self, self._demand):
                # The time between tasks is booked with them, which spares the clock two switches.
                booked(self._meter.parallel if self._work else self._meter.serial, self._steps)
        finally:
            with self._lock:
                self._running -= 1
                tasks = self._release_tasks()
            del tasks

    def _steps(self) -> None:
        while self._step():
            pass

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
        if self._tuner.ahead_rows is not None:
            return self._rows >= self._tuner.ahead_rows
        return ahead >= self._tuner.depth(self._workers, self._nbytes)

    def _step(self) -> bool:
        """Draws one task and works on it. Gives False when this worker will get no more."""
        if not self._drawing.acquire(blocking=False):
            with waiting():
                self._drawing.acquire()
        try:
            if (place := self._admitted()) is None:
                return False
            keep_turn()
            began = perf_counter()
            try:
                task = booked(self._meter.serial, next, self._tasks)
            except BaseException as error:
                self._exhausted = True
                self._finish(place, _Result(error=error))
                return False
            with self._lock:
                self._computing += 1
                if self._computing == self._workers < self._tuner.most_workers:
                    self._has_result.notify_all()  # a consumer that waits may want another worker
        finally:
            self._drawing.release()
        result, cost = self._worked_on(task, perf_counter() if self._work else began)
        with self._lock:
            self._computing -= 1
            self._tuner.record(cost)
            self._finish(place, result)
        return True

    def _admitted(self) -> int | None:
        """Waits for room, and gives the place of the next result."""
        if self._is_full():
            self._tuner.note_full()
            with waiting(self._meter.blocked), self._lock:
                while self._is_full():
                    self._has_room.wait()
        with self._lock:
            if self._dismissed:
                self._dismissed -= 1
                return None
            if self.is_closed or self._exhausted:
                return None
            self._drawn += 1
            return self._drawn - 1

    def _worked_on(self, task: Any, began: float) -> tuple[_Result, Cost]:
        loads, cpu = ON_WORKERS.loads, cpu_time() + ON_WORKERS.delayed_seconds
        try:
            value = self._work(task) if self._work else task
            result = _Result(value, None, *self._weigh(value))
        except BaseException as error:
            self._exhausted = True
            result = _Result(error=error)
        cpu = cpu_time() + ON_WORKERS.delayed_seconds - cpu
        loaded = ON_WORKERS.process_bytes if ON_WORKERS.loads > loads else 0
        return result, Cost(began, perf_counter() - began, cpu, result.rows, loaded)

    def _finish(self, place: int, result: _Result) -> None:
        if result.error:  # its frames would keep the steps upstream, and their memory, alive
            traceback.clear_frames(result.error.__traceback__)
        with self._lock:
            if not self.is_closed:
                self._results[place] = result
                self._count(result.rows, result.nbytes)
                if place == self._taken:
                    self._tell_consumer()

    def _tell_consumer(self) -> None:
        self._has_result.notify_all()
        wake, self._wake = self._wake, None
        if wake:
            wake()

    def _count(self, rows: int, nbytes: int) -> None:
        self._rows += rows
        self._nbytes += nbytes
        BUDGET.charge(queued=nbytes)
