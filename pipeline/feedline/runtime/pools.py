"""The private pools of threads that steps ask for."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from feedline.runtime.worker import Cancelled

T = TypeVar("T")


class _PoolThread(threading.Thread):
    pass


class Pool:
    """Threads that work for the steps of one run that name this pool, and for nothing else.

    They are daemons, unlike an executor's, so that a stuck function cannot hold up the exit.
    """

    def __init__(self, name: str, size: int) -> None:
        self.size = size
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self._lock = threading.Lock()
        # A worker that outlasts its run can still make a pool, which nobody then closes.
        self._dismiss = weakref.finalize(self, _dismiss, self._jobs, size)
        self._dismiss.atexit = False
        for index in range(size):
            label = f"feedline-{name}-{index}"
            _PoolThread(target=_work, args=(self._jobs,), name=label, daemon=True).start()

    @staticmethod
    def is_current() -> bool:
        """Whether this thread is a pool's. It must not wait for a pool, which may be its own."""
        return isinstance(threading.current_thread(), _PoolThread)

    def run(self, work: Callable[[Any], T], task: Any) -> T:
        future: Future[T] = Future()
        with self._lock:
            if not self._dismiss.alive:  # no thread would take the job
                raise Cancelled
            self._jobs.put((future, work, task))
        return future.result()

    def close(self) -> None:
        with self._lock:
            self._dismiss()


def _dismiss(jobs: SimpleQueue[Any], threads: int) -> None:
    for _ in range(threads):
        jobs.put(None)


def _work(jobs: SimpleQueue[Any]) -> None:
    while job := jobs.get():
        future, work, task = job
        try:
            future.set_result(work(task))
        except BaseException as error:
            future.set_exception(error)
        del job, future, work, task
