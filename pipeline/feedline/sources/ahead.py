"""Work on files that waits for a network, done on threads of its own."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_REQUESTS, _MOST_AHEAD = 16, 32
_SLOW_SECONDS = 1e-3
_JUDGED_CALLS = 4


def started(work: Callable[[], T]) -> Future[T]:
    """On a daemon thread: a pool's would hold up the interpreter's exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="feedline-fetch", daemon=True).start()
    return future


def side_by_side(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`work` on each item, with several requests under way at once."""
    if len(items) == 1:
        return [work(items[0])]
    size = -(-len(items) // _MOST_REQUESTS) or 1
    shares = [map(work, items[at : at + size]) for at in range(0, len(items), size)]
    futures: list[Future[list[R]]] = [started(partial(list, share)) for share in shares]
    return [result for future in futures for result in future.result()]


def ahead(work: Callable[[T], R], items: Iterable[T], is_remote: bool) -> Iterator[R]:
    """`map`, with later calls already under way for as long as every call has to wait.

    So a network file system gets them too, and a local disk is spared the threads.
    """
    left, pending = iter(items), deque[Future[R]]()
    waits, most = deque([float(is_remote)] * _JUDGED_CALLS, _JUDGED_CALLS), 1

    def timed(item: T) -> R:
        began, cpu = time.perf_counter(), time.thread_time()
        result = work(item)
        waits.append(time.perf_counter() - began - (time.thread_time() - cpu))
        return result

    while True:
        if min(waits.copy()) > _SLOW_SECONDS:
            most = min(2 * most, _MOST_AHEAD)
            pending += (started(partial(timed, item)) for item in islice(left, most - len(pending)))
        if pending:
            yield pending.popleft().result()
        elif following := list(islice(left, 1)):
            yield timed(following[0])
        else:
            return
