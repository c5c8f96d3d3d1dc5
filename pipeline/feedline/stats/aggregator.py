"""`StatsAggregator`: histograms, counters and scalars by name."""

import os
import threading
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline.stats.events import append_event, new_file_name
from feedline.stats.histogram import LARGEST, Histogram
from feedline_wire import RunError, SpecError

DEFAULT_NAME = "default"
MOST_NAMES = 1000
"""In one aggregator. A nested dataset can make its tags from the data."""


class StatsAggregator:
    """Collects what the statistics stages before `with_stats_aggregator` measure.

    It is thread-safe. A spec holds its `name` alone, and a copy in another process starts empty.
    """

    def __init__(self, name: str = DEFAULT_NAME) -> None:
        self.name = _text(name)
        self._lock = threading.Lock()
        self._file_name = new_file_name()
        self.clear()

    def clear(self) -> None:
        """Forgets all that was recorded."""
        with self._lock:
            self._histograms: dict[str, Histogram] = {}
            self._counters: dict[str, int] = {}
            self._scalars: dict[str, float] = {}
            self._left_out = 0

    def add_to_histogram(self, name: str, values: ArrayLike) -> None:
        """Adds a number, or all numbers of an array."""
        numbers = _numbers(values).ravel()
        with self._lock:
            if len(numbers) and (histogram := self._histogram(name)):
                histogram.add_all(numbers)

    def add_repeated(self, name: str, value: float, times: int) -> None:
        """Adds one number to a histogram so many times."""
        value, times = _number(value), _count("times", times)
        with self._lock:
            if times and (histogram := self._histogram(name)):
                histogram.add(value, times)

    def increment_counter(self, name: str, by: int = 1) -> None:
        by = _count("by", by)
        with self._lock:
            if self._admits(self._counters, name):
                self._counters[name] = self._counters.get(name, 0) + by

    def set_scalar(self, name: str, value: float) -> None:
        """Only the latest value is kept."""
        value = _number(value)
        with self._lock:
            if self._admits(self._scalars, name):
                self._scalars[name] = value

    def _histogram(self, name: str) -> Histogram | None:
        if not self._admits(self._histograms, name):
            return None
        return self._histograms.get(name) or self._histograms.setdefault(name, Histogram())

    def _admits(self, known: dict[str, Any], name: str) -> bool:
        if _text(name) in known:
            return True
        is_full = len(self._histograms) + len(self._counters) + len(self._scalars) >= MOST_NAMES
        self._left_out += is_full
        return not is_full

    def summary(self) -> dict[str, Any]:
        """All that was recorded so far, ready for JSON.

        `left_out` counts the updates that were dropped because their name was one too many.
        """
        with self._lock:
            histograms = sorted(self._histograms.items())
            return {
                "histograms": {name: histogram.summary() for name, histogram in histograms},
                "counters": dict(sorted(self._counters.items())),
                "scalars": dict(sorted(self._scalars.items())),
                "left_out": self._left_out,
            }

    @classmethod
    def from_summary(cls, summary: dict[str, Any], name: str = DEFAULT_NAME) -> Self:
        """An aggregator that holds what a summary says, such as one from a server."""
        made = cls(name)
        try:
            for key, histogram in summary["histograms"].items():
                made._histograms[_text(key)] = Histogram.from_summary(histogram)
            for key, count in summary["counters"].items():
                made.increment_counter(key, count)
            for key, value in summary["scalars"].items():
                made.set_scalar(key, value)
            made._left_out = _count("left_out", summary["left_out"])
        except (AttributeError, KeyError, TypeError, ValueError):
            raise SpecError(
                f"expected the summary of one aggregator, found {summary!r:.80}"
            ) from None
        return made

    def write_events(self, logdir: str | os.PathLike[str], step: int = 0) -> Path:
        """Appends the summary to this aggregator's TensorBoard file in a folder, and gives that."""
        path = Path(logdir, self._file_name)
        try:
            append_event(path, self.summary(), _count("step", step))
        except OSError as error:
            raise RunError(f"cannot write the events to {path}: {error}") from None
        return path

    def to_spec(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name,)

    def __repr__(self) -> str:
        return f"StatsAggregator({self.name!r})"


def _text(name: Any) -> str:
    if not isinstance(name, str):
        raise SpecError(f"a name in statistics is a string, found {name!r:.80}")
    return name


def _count(argument: str, value: Any) -> int:
    if not isinstance(value, int | np.integer) or not 0 <= value < 2**63:
        raise SpecError(f"`{argument}`: expected an integer from 0 up, found {value!r:.80}")
    return int(value)


def _number(value: Any) -> float:
    if isinstance(value, int | float) and abs(value) <= LARGEST:
        return float(value)
    if (numbers := _numbers(value)).size != 1:
        raise SpecError(f"expected one number, found {value!r:.80}")
    return numbers.item()


def _numbers(values: Any) -> NDArray[np.float64]:
    try:
        numbers = np.asarray(values).astype(np.float64, casting="same_kind", copy=False)
        if np.abs(numbers).max(initial=0) <= LARGEST:
            return numbers
    except (TypeError, ValueError):
        pass
    raise SpecError(f"expected finite numbers within ±{LARGEST:g}, found {values!r:.80}")
