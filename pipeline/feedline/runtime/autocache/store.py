"""Where results are kept, in the part of the memory budget that nothing else needs."""

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count, repeat
from typing import TypeAlias

from feedline.elements.block import elements_of
from feedline.elements.tree import Tree, leaves
from feedline.loading import lazy
from feedline.runtime.budget import BUDGET

psutil = lazy("psutil")

Entry: TypeAlias = tuple[int, Tree]
"""The number of a bundle, and one result in it."""

_SHARE = 0.75  # of the budget; the rest lets queues swell and shrink without evicting anything
_ENTRY_BYTES, _LEAF_BYTES = 200, 150  # of Python's own objects
# Other programs need memory too. With less of the machine's free, the store stops, or gives way.
_FREE_TO_GROW, _FREE_TO_STAY = 1 / 8, 1 / 16
_CHECK_SECONDS = 1.0
_RECLAIM_SECONDS = 0.1


@dataclass(slots=True)
class _Bundle:
    """Results that were made together, share their memory, and are evicted together."""

    function: str
    keys: Sequence[bytes]
    nbytes: int
    seconds_a_row: float
    used_at: int
    was_hit: bool = False


def cost_of(columns: Tree, rows: int) -> int:
    """The bytes that these results take in the store."""
    parts = leaves(columns)
    return int(sum(c.nbytes for c in parts)) + rows * (_ENTRY_BYTES + _LEAF_BYTES * len(parts))


class Store:
    def __init__(self) -> None:
        self.clock = 0
        """Counts the rows that were looked up."""
        self._entries: dict[str, dict[bytes, Entry]] = {}
        self._bundles: OrderedDict[int, _Bundle] = OrderedDict()  # the least recently used first
        self._numbers = count()
        self._checked_at = 0.0
        self._lock = threading.RLock()

    @property
    def capacity(self) -> int:
        return int(BUDGET.limit * _SHARE)

    def find(self, function: str, keys: Sequence[bytes]) -> tuple[list[Entry | None], float]:
        """The entry of each key, if there is one, and how long those took to make."""
        if self._bundles and (now := time.monotonic()) > self._checked_at + _CHECK_SECONDS:
            self._checked_at = now
            self.reclaim(-_free_beyond(_FREE_TO_STAY))
        with self._lock:
            self.clock += len(keys)
            found = list(map(self._entries.get(function, {}).get, keys))
            seconds = 0.0
            for number, hits in Counter([entry[0] for entry in found if entry]).items():
                bundle = self._bundles[number]
                bundle.used_at, bundle.was_hit = self.clock, True
                self._bundles.move_to_end(number)
                seconds += hits * bundle.seconds_a_row
        return found, seconds

    def room(self, wanted: int, idle_for: float) -> int:
        """The bytes that may be added. To reach `wanted`, it evicts what has been idle so long."""
        with self._lock:
            while (room := self._unused()) < wanted and self._bundles:
                number, oldest = next(iter(self._bundles.items()))
                if self.clock - oldest.used_at <= idle_for:
                    break
                self._evict(number)
        return min(room, _free_beyond(_FREE_TO_GROW)) if room > 0 else 0

    def _unused(self) -> int:
        return int((BUDGET.limit - BUDGET.held - BUDGET.queued) * _SHARE) - BUDGET.cached

    def add(
        self, function: str, keys: Sequence[bytes], columns: Tree, seconds_a_row: float
    ) -> int | None:
        """Keeps read-only columns, and gives their bundle's number. None if they do not fit."""
        nbytes, number = cost_of(columns, len(keys)), next(self._numbers)
        entries = dict(zip(keys, zip(repeat(number), elements_of(columns, len(keys))), strict=True))
        with self._lock:
            if BUDGET.held + BUDGET.queued + BUDGET.cached + nbytes > BUDGET.limit:
                return None
            BUDGET.charge(cached=nbytes)
            self._bundles[number] = _Bundle(function, keys, nbytes, seconds_a_row, self.clock)
            self._entries.setdefault(function, {}).update(entries)
        return number

    def drop_unused(self, numbers: Iterable[int]) -> None:
        with self._lock:
            for number in numbers:
                if number in self._bundles and not self._bundles[number].was_hit:
                    self._evict(number)

    def reclaim(self, nbytes: int) -> int:
        # The caller may hold a stage's lock, which a finalizer under this lock may want.
        if not self._lock.acquire(timeout=_RECLAIM_SECONDS):
            return 0
        try:
            freed = 0
            while freed < nbytes and self._bundles:
                freed += self._evict(next(iter(self._bundles)))
            return freed
        finally:
            self._lock.release()

    def _evict(self, number: int) -> int:
        bundle = self._bundles.pop(number)
        entries = self._entries.get(bundle.function, {})
        for key in bundle.keys:
            if key in entries and entries[key][0] == number:  # two workers may have made it
                del entries[key]
        if not entries:
            self._entries.pop(bundle.function, None)
        BUDGET.charge(cached=-bundle.nbytes)
        return bundle.nbytes


def _free_beyond(share: float) -> int:
    memory = psutil.virtual_memory()
    return int(memory.available - share * memory.total)


STORE = Store()
BUDGET.reclaimers.append(STORE.reclaim)
