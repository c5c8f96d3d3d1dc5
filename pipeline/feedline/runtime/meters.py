"""Counts what each step does, and books every moment of a worker's time to one step."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

from feedline.elements.block import Block
from feedline.runtime.cores import Account, cpu_time

T = TypeVar("T")

_BRIEF_SECONDS, _LONG_SECONDS = 5e-5, 2e-3
# A thread that makes this many switches in so short a time then estimates for a multiple of it.
_SAMPLED_SWITCHES, _SAMPLE_SECONDS, _ESTIMATED_FOR, _MOST_ESTIMATED_SECONDS = 64, 0.15, 19, 1.0
_KNOWN_AFTER_SECONDS = 0.05  # of a tally's measured time


@dataclass(slots=True, eq=False)
class Tally:
    """Time of one kind, summed over threads."""

    seconds: float = 0.0
    cpu_seconds: float = 0.0
    starved_seconds: float = 0.0
    """Spent meanwhile in other steps, or waiting for them."""
    is_parallel: bool = False
    on_core: float = 1.0
    """The part of its time that it has lately spent on a core."""
    measured_seconds: float = 0.0
    """How much time stands behind that figure."""


class Queue(Protocol):
    @property
    def gauges(self) -> dict[str, Any]: ...


@dataclass(eq=False)
class Meter:
    """What one step has done in one run."""

    account: Account = field(default_factory=Account)
    elements: int = 0
    blocks: int = 0
    bytes: int = 0
    failures: int = 0
    dropped: int = 0
    latest_dropped: list[str] = field(default_factory=list)
    cache_hits: int = 0
    cache_misses: int = 0
    drawn: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    """By a mixture, from each input."""
    serial: Tally = field(default_factory=Tally)
    """Work that one thread at a time can do."""
    parallel: Tally = field(default_factory=lambda: Tally(is_parallel=True))
    parts: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """How much of that time went to each of the steps that were fused into it, by label."""
    blocked: Tally = field(default_factory=Tally)
    queues: set[Queue] = field(default_factory=set)
    last_gauges: dict[str, Any] | None = None
    """Of the queue that closed last."""

    def count(self, block: Block) -> Block:
        nbytes = block.nbytes
        self.elements += block.rows
        self.blocks += 1
        self.bytes += nbytes
        if block.failures:
            self.failures += len(block.failures)
        return block


class Clock:
    """A thread's. It runs for one tally at a time."""

    __slots__ = (
        "__weakref__",
        "cpu",
        "estimates_until",
        "sample_began",
        "sampled",
        "since",
        "tally",
    )

    def __init__(self) -> None:
        self.tally: Tally | None = None
        self.since = self.cpu = self.estimates_until = self.sample_began = 0.0
        self.sampled = 0

    @property
    def in_parallel(self) -> bool:
        return self.tally is not None and self.tally.is_parallel

    def switch(self, tally: Tally | None) -> Tally | None:
        """Books the time since the last switch, and gives the tally that got it."""
        if (before := self.tally) is tally:
            return before
        now = perf_counter()
        seconds = now - self.since
        if now >= self.estimates_until or (
            seconds > _LONG_SECONDS and before and before.measured_seconds < _KNOWN_AFTER_SECONDS
        ):
            self._measure(now, seconds)
        elif before:
            before.seconds += seconds
            before.cpu_seconds += seconds * before.on_core
        self.tally, self.since = tally, now
        return before

    def _measure(self, now: float, seconds: float) -> None:
        """Asking the kernel is slow, so a thread that switches often asks only now and then."""
        is_first, self.estimates_until = self.estimates_until > 0, 0.0
        # A thread seldom loses its core in a brief time.
        cpu = self.cpu + seconds if seconds < _BRIEF_SECONDS and not is_first else cpu_time()
        if tally := self.tally:
            used = seconds * tally.on_core if is_first else max(cpu - self.cpu, 0)
            tally.seconds += seconds
            tally.cpu_seconds += used
            earlier = min(tally.measured_seconds, _KNOWN_AFTER_SECONDS)
            tally.measured_seconds = earlier + seconds
            tally.on_core = min((tally.on_core * earlier + used) / (earlier + seconds or 1), 1)
        self.cpu = cpu
        if is_first or self.sampled == _SAMPLED_SWITCHES:
            if not is_first and (took := now - self.sample_began) < _SAMPLE_SECONDS:
                self.estimates_until = now + min(_ESTIMATED_FOR * took, _MOST_ESTIMATED_SECONDS)
            self.sample_began, self.sampled = now, 0
        self.sampled += 1


class _OwnClock(threading.local):
    def __init__(self) -> None:
        self.clock = Clock()
        with _clocks_lock:
            _clocks.add(self.clock)


_clocks: WeakSet[Clock] = WeakSet()
_clocks_lock = threading.RLock()
THREAD = _OwnClock()


def unbooked() -> dict[Tally, float]:
    """The time of calls that have not returned yet. A step that hangs shows only here."""
    with _clocks_lock:
        clocks = list(_clocks)
    now, seconds = perf_counter(), defaultdict[Tally, float](float)
    for clock in clocks:
        if tally := clock.tally:
            seconds[tally] += max(now - clock.since, 0)
    return seconds


def booked(tally: Tally, call: Callable[..., T], *arguments: Any) -> T:
    """Calls for a step's own work."""
    clock = THREAD.clock
    outer = clock.switch(tally)
    try:
        return call(*arguments)
    finally:
        clock.switch(outer)


def as_input(tally: Tally, call: Callable[..., T], *arguments: Any) -> T:
    """As `booked`, for work that the calling step is starved by."""
    clock = THREAD.clock
    if (outer := clock.switch(tally)) is tally:
        return call(*arguments)
    began = clock.since
    try:
        return call(*arguments)
    finally:
        clock.switch(outer)
        if outer:
            outer.starved_seconds += clock.since - began


class Metered:
    """A step's blocks. Unless it has a queue, it is blocked from one to the call for the next."""

    def __init__(self, meter: Meter, blocks: Iterator[Block], is_output: bool) -> None:
        self._meter, self._blocks, self._is_output = meter, blocks, is_output
        self._gave_at = 0.0

    def __iter__(self) -> Metered:
        return self

    def __next__(self) -> Block:
        meter = self._meter
        if self._gave_at and not meter.queues:
            meter.blocked.seconds += perf_counter() - self._gave_at
        block: Block = as_input(meter.serial, next, self._blocks)
        if not self._is_output:
            return block
        self._gave_at = perf_counter()
        return meter.count(block)
