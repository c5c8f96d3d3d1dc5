"""The private pools of threads that steps ask for."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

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
        for index in range(size):
            _PoolThread(target=self._work, name=f"feedline-{name}-{index}", daemon=True).start()

    @staticmethod
    def is_current() -> bool:
        """Whether this thread is a pool's. It must not wait for a pool, which may be its own."""
        return isinstance(threading.current_thread(), _PoolThread)

    def run(self, work: Callable[[Any], T], task: Any) -> T:
        future: Future[T] = Future()
        self._jobs.put((future, work, task))
        return future.result()

    def close(self) -> None:
        for _ in range(self.size):
            self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            future, work, task = job
            try:
                future.set_result(work(task))
            except BaseException as error:
                future.set_exception(error)
            del job, future, work, task
