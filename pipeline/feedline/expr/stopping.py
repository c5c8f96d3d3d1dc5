"""Ending long work that passes no block on, once nobody waits for it or memory is short."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

CHECK_SECONDS = 0.02
"""How long a loop may go between two checks."""
NOTABLE_BYTES = 1 << 20
ROOM_CHECKS: list[Callable[[float], None]] = []
"""Each raises a `RunError` if the process cannot spare that many bytes. A server adds one."""


class _OnThread(threading.local):
    check: Callable[[], None] | None = None


_thread = _OnThread()


def check_wanted() -> None:
    """Raises a `BaseException` if the one for whom this thread works has left."""
    if check := _thread.check:
        check()


def check_room(nbytes: float) -> None:
    """For work that is about to take this much memory, or holds it and may take as much again."""
    if nbytes > NOTABLE_BYTES:
        check_wanted()
        for check in ROOM_CHECKS:
            check(nbytes)


def check_holding(values: Iterable[Any]) -> None:
    check_wanted()
    if ROOM_CHECKS:
        check_room(sum(getattr(value, "nbytes", 0) for value in values))


@contextmanager
def checking(check: Callable[[], None]) -> Iterator[None]:
    """Makes `check` this thread's answer to `check_wanted`."""
    before, _thread.check = _thread.check, check
    try:
        yield
    finally:
        _thread.check = before
