"""Ending long work that passes no block on, once nobody waits for it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _OnThread(threading.local):
    check: Callable[[], None] | None = None


_thread = _OnThread()


def check_wanted() -> None:
    """Raises a `BaseException` if the one for whom this thread works has left."""
    if check := _thread.check:
        check()


@contextmanager
def checking(check: Callable[[], None]) -> Iterator[None]:
    """Makes `check` this thread's answer to `check_wanted`."""
    before, _thread.check = _thread.check, check
    try:
        yield
    finally:
        _thread.check = before
