"""Waiting for a busy server for as long as it asks."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from feedline_client.steps import Steps, Wait
from feedline_wire import BusyError

T = TypeVar("T")

_SHORTEST_PAUSE = 0.05


def retry_after(header: str) -> float:
    """The seconds that a Retry-After header asks for. A proxy may send a date."""
    if header.isascii() and header.isdigit():
        return float(header)
    from email.utils import parsedate_to_datetime  # slow to load, and seldom needed

    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    return BusyError.retry_after


def patiently(attempt: Callable[[], Steps[T]], deadline: float) -> Steps[T]:
    """Tries again after each refusal, unless its wait would end more than `deadline` from now."""
    give_up = time.monotonic() + deadline
    while True:
        try:
            return (yield from attempt())
        except BusyError as busy:
            # Spread, so that the ranks of a job do not all come back at once.
            pause = max(busy.retry_after, _SHORTEST_PAUSE) * random.SystemRandom().uniform(1, 1.25)
            if time.monotonic() + pause > give_up:
                raise
        yield Wait(pause)
