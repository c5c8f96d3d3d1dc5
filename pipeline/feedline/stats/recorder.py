"""Where a statistics stage records: one of its plan's aggregators, under a prefix."""

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

from feedline.stats.aggregator import DEFAULT_NAME, StatsAggregator

MOST_AGGREGATORS = 64
"""In one plan. What further names would get goes to the default one."""


class Aggregators:
    """A plan's aggregators by name. They add up over all of its runs."""

    def __init__(self, attached: Iterable[StatsAggregator | str] = ()) -> None:
        self._named: dict[str, StatsAggregator] = {}
        self._lock = threading.Lock()
        # Objects go first, so that a step which gives the name of one shares it.
        for aggregator in sorted(attached, key=lambda each: isinstance(each, str)):
            self.resolve(aggregator)

    def resolve(self, given: StatsAggregator | str) -> StatsAggregator:
        """The object itself, or the one of this name, which is made if there is none."""
        name = given if isinstance(given, str) else given.name
        if name not in self._named:
            with self._lock:
                if len(self._named) < MOST_AGGREGATORS or name == DEFAULT_NAME:
                    made = StatsAggregator(given) if isinstance(given, str) else given
                    self._named.setdefault(name, made)
        if not isinstance(given, str):
            return given
        return self._named.get(name) or self.resolve(DEFAULT_NAME)

    def by_name(self) -> dict[str, StatsAggregator]:
        with self._lock:
            return dict(self._named)

    def summary(self) -> dict[str, dict[str, Any]]:
        return {name: aggregator.summary() for name, aggregator in self.by_name().items()}


class Recorder(NamedTuple):
    aggregators: Aggregators
    chosen: StatsAggregator | str = DEFAULT_NAME
    prefix: str = ""

    @property
    def aggregator(self) -> StatsAggregator:
        return self.aggregators.resolve(self.chosen)

    def name_of(self, tag: str) -> str:
        return f"{self.prefix}::{tag}" if self.prefix else tag
