"""A distribution in bounded memory: exact totals, and counts in buckets that grow by a tenth."""

from bisect import bisect_left
from collections import Counter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

LARGEST = 1e100
"""The size of a value. Below it, no sum of squares overflows."""
_QUANTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}

_POSITIVE = [*(float(f"{1e-12 * 1.1**power:.4g}") for power in range(774)), LARGEST]
_BOUNDS = [*(-bound for bound in reversed(_POSITIVE)), 0.0, *_POSITIVE]
_BOUND_ARRAY = np.array(_BOUNDS)


def lower_bound(upper: float) -> float:
    """Where the bucket begins that ends at `upper`. A value on a bound is in the lower bucket."""
    return _BOUNDS[max(bisect_left(_BOUNDS, upper) - 1, 0)]


class Histogram:
    def __init__(self) -> None:
        self._buckets: Counter[float] = Counter()
        self._count, self._sum, self._squares = 0, 0.0, 0.0
        self._min, self._max = LARGEST, -LARGEST

    def add(self, value: float, times: int) -> None:
        self._buckets[_BOUNDS[bisect_left(_BOUNDS, value)]] += times
        self._tally(times, value * times, value * value * times, value, value)

    def add_all(self, values: NDArray[np.float64]) -> None:
        """One or more values."""
        least, most = float(values.min()), float(values.max())
        if least == most:
            self.add(least, len(values))
            return
        # Sorting is far quicker than a search for each value.
        first, last = bisect_left(_BOUNDS, least), bisect_left(_BOUNDS, most) + 1
        reached = np.sort(values).searchsorted(_BOUND_ARRAY[first:last], "right")
        counts = np.diff(reached, prepend=0)
        for place in np.flatnonzero(counts).tolist():
            self._buckets[_BOUNDS[first + place]] += int(counts[place])
        self._tally(len(values), float(values.sum()), float(np.square(values).sum()), least, most)

    def _tally(self, count: int, total: float, squares: float, least: float, most: float) -> None:
        self._count += count
        self._sum += total
        self._squares += squares
        self._min, self._max = min(self._min, least), max(self._max, most)

    def summary(self) -> dict[str, Any]:
        buckets = sorted(self._buckets.items())
        return {
            "count": self._count,
            "sum": self._sum,
            "sum_squares": self._squares,
            "min": self._min,
            "max": self._max,
            "mean": self._sum / self._count,
            **{name: self._quantile(buckets, share) for name, share in _QUANTILES.items()},
            "buckets": [list(bucket) for bucket in buckets],
        }

    @classmethod
    def from_summary(cls, summary: dict[str, Any]) -> Self:
        made = cls()
        made._buckets.update({float(upper): int(count) for upper, count in summary["buckets"]})
        totals = (float(summary[key]) for key in ("sum", "sum_squares", "min", "max"))
        made._tally(made._buckets.total(), *totals)
        return made

    def _quantile(self, buckets: list[tuple[float, int]], share: float) -> float:
        """Takes the values of a bucket to be spread evenly over it."""
        wanted = share * self._count
        for upper, count in buckets:
            if wanted <= count:
                low, high = max(lower_bound(upper), self._min), min(upper, self._max)
                return low + (high - low) * wanted / count
            wanted -= count
        return self._max
