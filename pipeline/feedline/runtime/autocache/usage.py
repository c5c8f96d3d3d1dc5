"""What has been learned about one function on one source, and so what is worth keeping.

Results are kept once the inputs that were missed turn out to come again, which a small sample of
their keys shows. Before that some are kept on trial: a few, or a pass if epochs are likely.
Nothing that is in use is evicted for a new result: a pass over more than fits would evict each
result just before its next use.
"""

import math
import threading
from collections.abc import Sequence
from functools import lru_cache
from weakref import WeakSet

import numpy as np

from feedline.graph.costly import Source
from feedline.runtime.autocache.store import STORE

TRIAL_BYTES = 1 << 26
# Where epochs are expected, these shares of the capacity: for data of a known size, and for other.
_TRIAL_OF_ALL, _TRIAL_OF_SOME = 1 / 2, 1 / 8
_SIZE_MARGIN = 1.5
_LEAST_PART = 1 / 32  # of all results; a smaller part is not worth its memory
_SAMPLED_KEYS = 2048
_WEIGHT = 1 / 16  # of a sampled key, in the share that came again
_RECURRING_SHARE = 0.4
_IDLE_CYCLES = 2
# Work is costly if it takes this long for a row and for each byte: thrice what a hit takes.
_ROW_SECONDS, _BYTE_SECONDS = 4e-6, 3e-10
# Look-ups that gain nothing get this share of the work's time, and so does the trial. Each has some
# seconds to start with, which cover a small dataset.
_MOST_WASTED, _FIRST_SECONDS = 0.02, 0.01


class Usage:
    """Shared by all workers. Its figures only steer, so most need no lock."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._runs = WeakSet[object]()
        self._is_later_epoch = False
        self.seconds_a_row = 0.0
        self.bytes_a_row = 0.0
        """What one result takes in the store."""
        self._all_rows = float(source.rows)
        self.is_costly = True
        self._for_look_ups = self._for_trial = _FIRST_SECONDS
        self._last_seen: dict[int, int] = {}  # by the store's clock, for the sampled keys
        self._one_in = 1
        self._came_again = 0.0
        self._cycle = 0
        """The longest time, by that clock, after which an input came again."""
        self._passed = self._looked_up = 0
        self._on_trial: list[int] = []
        self._trial_bytes = 0
        self._lock = threading.Lock()

    def looks_up(self, run: object, rows: int) -> bool:
        """Whether the next block should go through the cache at all."""
        if run not in self._runs:
            self._runs.add(run)
            self._is_later_epoch |= self._passed > self._all_rows / 2
            self._for_look_ups = _FIRST_SECONDS
        looks = self.is_costly and self._for_look_ups > 0
        if not self._recurs:
            self._passed += rows
            self._looked_up += rows * looks
        return looks

    def note_work(self, rows: int, seconds: float, nbytes: int, input_bytes: int) -> None:
        self.seconds_a_row, self.bytes_a_row = seconds / rows, nbytes / rows
        self._all_rows = self._source.rows or self._source.nbytes * rows / max(input_bytes, 1)
        self.is_costly = seconds > rows * _ROW_SECONDS + (nbytes + input_bytes) * _BYTE_SECONDS

    def note_busy(self, seconds: float) -> None:
        self._for_look_ups = min(self._for_look_ups + seconds * _MOST_WASTED, _FIRST_SECONDS)
        self._for_trial += seconds * _MOST_WASTED

    def note_waste(self, seconds: float, has_kept: bool) -> None:
        """What the cache has cost a block, beyond the work that it spared."""
        if not has_kept:  # a pause of the garbage collector must not stop look-ups for long
            self._for_look_ups -= min(seconds, _FIRST_SECONDS / 2)
        elif not self._recurs:
            self._for_trial -= seconds

    def note_misses(self, keys: Sequence[bytes]) -> None:
        numbers, now = np.frombuffer(b"".join(keys), np.uint64)[::2], STORE.clock
        weight = _WEIGHT * self._coverage
        with self._lock:
            for number in set(numbers[numbers % self._one_in == 0].tolist()):
                before = self._last_seen.get(number)
                self._last_seen[number] = now
                self._came_again += weight * ((before is not None) - self._came_again)
                self._cycle = max(self._cycle, now - (before or now))
            while len(self._last_seen) > _SAMPLED_KEYS:
                self._one_in *= 2
                seen = self._last_seen.items()
                self._last_seen = {n: at for n, at in seen if n % self._one_in == 0}
            has_failed = self._all_bytes > max(self._trial_bytes / _LEAST_PART, TRIAL_BYTES)
            if has_failed and not self._recurs:
                STORE.drop_unused(self._on_trial)
                self._on_trial = []

    @property
    def _coverage(self) -> float:
        """The share of inputs that could have been sampled, as the rest passed unseen."""
        return max(self._looked_up, 1) / max(self._passed, 1)

    @property
    def _recurs(self) -> bool:
        return self._came_again > _RECURRING_SHARE * self._coverage

    @property
    def _all_bytes(self) -> float:
        """About what the results for all different inputs so far would take."""
        return len(self._last_seen) * self._one_in / self._coverage * self.bytes_a_row

    def allowance(self, wanted: int) -> int:
        """How many more bytes of results to keep now."""
        if not self.is_costly or STORE.capacity < _LEAST_PART * self._all_bytes:
            return 0
        if self._recurs:
            return STORE.room(wanted, _IDLE_CYCLES * self._cycle)
        trial = max(TRIAL_BYTES * (self._for_trial > 0), int(self._trial_for_epochs()))
        left = trial - self._trial_bytes
        return min(left, STORE.room(wanted, math.inf)) if left > self.bytes_a_row else 0

    def _trial_for_epochs(self) -> float:
        if not (self._source.expects_epochs or self._is_later_epoch):
            return 0
        if not (expected := self._all_rows * self.bytes_a_row):
            return _TRIAL_OF_SOME * STORE.capacity
        most = 1 / _LEAST_PART if self._is_later_epoch else _TRIAL_OF_ALL
        return _SIZE_MARGIN * expected if expected < most * STORE.capacity else 0

    def note_kept(self, bundle: int, nbytes: int) -> None:
        if not self._recurs:
            self._on_trial.append(bundle)
            self._trial_bytes += nbytes


@lru_cache(maxsize=256)
def usage_of(function: str, source: Source) -> Usage:
    return Usage(source)
