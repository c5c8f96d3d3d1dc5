"""What a thread knows of the stage that it works for: whether to stop, and its turn to compute."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

from feedline.expr.stopping import checking
from feedline.runtime.cores import CORES, Demand, Turn
from feedline.runtime.meters import THREAD, Tally, booked

T = TypeVar("T")


class Cancelled(BaseException):
    """Unwinds a worker whose results nobody wants. Operators must not take it for a failure."""


class Employer(Protocol):
    is_closed: bool


class _Worker(threading.local):
    stage: Employer | None = None
    turn: Turn | None = None


_worker = _Worker()


@contextmanager
def working_for(stage: Employer | None, demand: Demand | None = None) -> Iterator[None]:
    """Without a `demand`, the thread computes outside the CPU budget."""
    _worker.stage, _worker.turn = stage, Turn(demand) if demand else None
    try:
        with checking(partial(check_cancelled, True)):
            yield
    finally:
        if _worker.turn:
            CORES.release(_worker.turn)
        _worker.stage = _worker.turn = None


@contextmanager
def lent_to(stage: Employer) -> Iterator[None]:
    """The thread keeps its turn, but stops only when this stage closes."""
    own, _worker.stage = _worker.stage, stage
    try:
        yield
    finally:
        _worker.stage = own


def is_unwanted() -> bool:
    return (stage := _worker.stage) is not None and stage.is_closed


def check_cancelled(mid_block: bool = False) -> None:
    """Called between blocks. It is also where a thread gives way to other pipelines."""
    if is_unwanted():
        raise Cancelled
    keep_turn(mid_block)


def keep_turn(mid_block: bool = False) -> None:
    if (turn := _worker.turn) and CORES.must_queue(turn, mid_block):
        booked(Tally(), CORES.queue_for, turn)


@contextmanager
def waiting(tally: Tally | None = None) -> Iterator[None]:
    """Around a wait for another thread, which is not the step's work and needs no core."""
    clock, turn = THREAD.clock, _worker.turn
    before = clock.switch(tally)
    if turn:
        CORES.release(turn)
    _worker.turn = None
    try:
        yield
    finally:
        _worker.turn = turn
        clock.switch(before)


def on_behalf_of_caller(work: Callable[[Any], T]) -> Callable[[Any], T]:
    """`work` for another thread, cancelled with the stage that hands it over."""
    stage = _worker.stage

    def handed_over(task: Any) -> T:
        with working_for(stage):
            check_cancelled()
            return work(task)

    return handed_over
