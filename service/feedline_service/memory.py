"""The ceiling on a server's memory, for what the budget does not count: work in progress."""

import ctypes
import gc
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil

from feedline.expr.stopping import ROOM_CHECKS
from feedline.runtime.budget import BUDGET, machine_memory
from feedline_wire import RunError

_LARGEST_AT_ONCE = 4
_OF_THE_MACHINE = 0.85
_FRESH_SECONDS = 0.01
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGEST_FROM_HEAP, _KEPT_FREE = 1 << 25, 1 << 28  # faulting pages in again costs more than a step


def share_one_heap() -> None:
    """glibc and Arrow give threads heaps of their own, each of which keeps its peak for good."""
    if mallopt := _from_libc("mallopt"):
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # read when Arrow is loaded
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_FROM_HEAP)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE)


def _from_libc(name: str) -> Any:
    return getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None


def give_back_memory() -> None:
    """Frees garbage, and returns to the system what the allocators keep for reuse."""
    gc.collect()
    if pool := getattr(sys.modules.get("pyarrow"), "default_memory_pool", None):
        pool().release_unused()
    if trim := _from_libc("malloc_trim"):
        trim(0)


class _Ceiling:
    def __init__(self, largest: int) -> None:
        self._process = psutil.Process()
        self._read()
        self._at_start, self._lock, self._taken_back = self._used, threading.Lock(), 0.0
        wanted = self._used + BUDGET.limit + _LARGEST_AT_ONCE * largest
        self._most = min(wanted, _OF_THE_MACHINE * machine_memory())

    def check(self, nbytes: float) -> None:
        if time.monotonic() > self._stale:
            self._read()
        # Twice, as most work copies. So the largest is refused first, and the rest goes on.
        if 0 < (short := int(self._used + 2 * nbytes - self._most)) <= BUDGET.cached:
            for reclaim in BUDGET.reclaimers:
                self._used -= reclaim(short)
        if self._used + 2 * nbytes > self._most and self._at_start + 2 * nbytes < self._most:
            self._take_back()
        if self._used + 2 * nbytes > self._most:
            raise RunError(
                f"the server has no room for {nbytes / 1e6:,.0f} MB more: it uses "
                f"{self._used / 1e6:,.0f} MB of the {self._most / 1e6:,.0f} MB that "
                "--memory-budget, --max-element-size and its machine allow; make smaller elements "
                "or batches"
            )

    def _take_back(self) -> None:
        """What ended runs left behind must not count against this one."""
        asked = time.monotonic()
        with self._lock:
            if self._taken_back < asked:  # or another thread has just done it
                give_back_memory()
                self._taken_back = time.monotonic()
            self._read()

    def _read(self) -> None:
        memory = self._process.memory_info()
        self._used = memory.rss - getattr(memory, "shared", 0)  # mapped files can be given back
        self._stale = time.monotonic() + _FRESH_SECONDS


@contextmanager
def memory_ceiling(largest_element: int) -> Iterator[None]:
    """Fails the work that would pass it, rather than let the kernel end the whole process."""
    ROOM_CHECKS.append(check := _Ceiling(largest_element).check)
    try:
        yield
    finally:
        ROOM_CHECKS.remove(check)
