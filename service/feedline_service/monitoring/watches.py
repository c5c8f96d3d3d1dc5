"""What one server has seen of one pipeline. Used on the event loop alone."""

import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from feedline.api.plan import Plan
from feedline_service.monitoring.readers import Reader, Totals

Stages: TypeAlias = list[dict[str, Any]]

MOST_RANK_LABELS = 128
_MOST_ENDED, _MOST_ENDED_SHOWN, _MOST_ERRORS = 128, 16, 16


def rank_label(reader: Reader) -> str:
    return str(reader.rank) if reader.rank < MOST_RANK_LABELS else "higher"


class Watch:
    def __init__(self, plan: Plan) -> None:
        self.readers: OrderedDict[str, Reader] = OrderedDict()
        self.errors: deque[dict[str, Any]] = deque(maxlen=_MOST_ERRORS)
        self.events: Counter[str] = Counter()
        self._retired: defaultdict[str, Totals] = defaultdict(Totals)
        self._follow(plan)

    def _follow(self, plan: Plan) -> None:
        self._plan = weakref.ref(plan)  # the registry decides which plans stay in memory

    @contextmanager
    def serving(self, reader: Reader, plan: Plan) -> Iterator[None]:
        if plan is not self._plan():
            self._follow(plan)
        self.readers[reader.id] = reader
        try:
            yield
        finally:
            self._retire()

    def sample(self) -> bool:
        """Moves the windows on, and tells whether anyone still reads."""
        live = [reader for reader in self.readers.values() if reader.is_live]
        for reader in live:
            reader.sample()
        return bool(live)

    def _retire(self) -> None:
        ended = self._ended()
        for reader in ended[: max(len(ended) - _MOST_ENDED, 0)]:
            label = rank_label(self.readers.pop(reader.id))
            self._retired[label] = Totals.sum([self._retired[label], reader.totals()])

    def _ended(self) -> list[Reader]:
        return [each for each in self.readers.values() if not (each.is_live or each.is_connected)]

    def shown_readers(self) -> list[Reader]:
        hidden = set(self._ended()[:-_MOST_ENDED_SHOWN])
        return [reader for reader in self.readers.values() if reader not in hidden]
