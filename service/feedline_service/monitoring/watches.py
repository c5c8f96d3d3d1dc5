"""What one server has seen of one pipeline. Used on the event loop alone."""

import time
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from feedline.api.plan import Plan
from feedline_service.monitoring.readers import PAUSE_SECONDS, WINDOW_SECONDS, Reader, Totals
from feedline_service.monitoring.verdicts import Finding, find_limit

MOST_RANK_LABELS = 128
_MOST_ENDED, _MOST_ENDED_SHOWN, _MOST_ERRORS = 128, 16, 16


class Sample(NamedTuple):
    time: float
    stages: list[dict[str, Any]]


@dataclass(frozen=True)
class Readings:
    """A watch's figures at one moment, which a thread can work on."""

    plan: Plan | None = None
    earlier: Sample | None = None
    """The plan's stages at the beginning of the window."""
    finding: Finding | None = None
    readers: list[dict[str, Any]] = field(default_factory=list)
    ranks: Mapping[str, Totals] = field(default_factory=dict)
    """Of all readers so far, by `rank_label`."""
    events: Counter[str] = field(default_factory=Counter)
    errors: list[dict[str, Any]] = field(default_factory=list)

    @property
    def live_readers(self) -> list[dict[str, Any]]:
        return [reader for reader in self.readers if reader["live"]]


def rank_label(rank: int) -> str:
    return str(rank) if rank < MOST_RANK_LABELS else "higher"


class Watch:
    def __init__(self, plan: Plan) -> None:
        self.readers: dict[str, Reader] = {}
        self.errors: deque[dict[str, Any]] = deque(maxlen=_MOST_ERRORS)
        self.events: Counter[str] = Counter()
        self._retired: defaultdict[str, Totals] = defaultdict(Totals)
        self._begin_window(plan)

    def _begin_window(self, plan: Plan) -> None:
        self._plan = weakref.ref(plan)  # the registry decides which plans stay in memory
        self._history = deque([Sample(time.monotonic(), plan.stats.stages())])

    @contextmanager
    def serving(self, reader: Reader, plan: Plan) -> Iterator[None]:
        is_new = time.monotonic() - self._history[-1].time > PAUSE_SECONDS
        if plan is not self._plan() or (
            is_new and not any(r.is_live for r in self.readers.values())
        ):
            self._begin_window(plan)
        if reader.id not in self.readers:
            any(map(reader.follow, reversed(self.readers.values())))
        self.readers[reader.id] = reader
        try:
            yield
        finally:
            for ended in self._ended()[:-_MOST_ENDED]:
                _add(self._retired, self.readers.pop(ended.id))

    def sample(self) -> int:
        """Moves the windows on, and tells how many still read."""
        live = [reader for reader in self.readers.values() if reader.is_live]
        for reader in live:
            reader.sample()
        if live and (plan := self._plan()):
            history = self._history
            history.append(Sample(time.monotonic(), plan.stats.stages()))
            while history[-1].time - history[1].time >= WINDOW_SECONDS:
                history.popleft()
        return len(live)

    def readings(self) -> Readings:
        ranks, readers = self._retired.copy(), list(self.readers.values())
        for reader in readers:
            _add(ranks, reader)
        hidden = set(self._ended()[:-_MOST_ENDED_SHOWN])
        return Readings(
            self._plan(),
            self._history[0],
            find_limit(readers),
            [reader.describe() for reader in readers if reader not in hidden],
            ranks,
            self.events.copy(),
            list(self.errors),
        )

    def _ended(self) -> list[Reader]:
        return [each for each in self.readers.values() if not (each.is_live or each.is_connected)]


def _add(ranks: defaultdict[str, Totals], reader: Reader) -> None:
    label = rank_label(reader.rank)
    ranks[label] = Totals.sum([ranks[label], reader.totals()])
