"""The one memory budget of a process, and what is charged to it."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

from feedline.graph.context import Holding
from feedline.graph.node import Node
from feedline.loading import load
from feedline.remembering import cached_property
from feedline.runtime.cores import local_ranks
from feedline_wire import RunError, SpecError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def machine_memory() -> int:
    """What the machine or its container has."""
    limits: list[int] = [load("psutil").virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _default_limit() -> int:
    """FEEDLINE_MEMORY_BUDGET, or this rank's part of half of the memory."""
    if given := os.environ.get("FEEDLINE_MEMORY_BUDGET"):
        pydantic = load("pydantic")
        try:
            return int(pydantic.TypeAdapter(pydantic.ByteSize).validate_python(given))
        except ValueError:
            raise SpecError(
                f"FEEDLINE_MEMORY_BUDGET is {given!r}; give a size such as 4GB"
            ) from None
    return machine_memory() // 2 // local_ranks()


class Budget:
    """Queues stop filling when it is used up. Operators that must hold data stop with an error."""

    def __init__(self) -> None:
        self.held = 0
        self.queued = 0
        self.cached = 0
        """Kept only while nothing else needs the room."""
        self.reclaimers: list[Callable[[int], int]] = []
        """Each is asked to free that many cached bytes, and tells how many it did."""
        self._lock = threading.RLock()  # finalizers may come back in

    @cached_property
    def limit(self) -> int:
        return _default_limit()

    @property
    def is_used_up(self) -> bool:
        return self.held + self.queued >= self.limit

    def charge(self, held: int = 0, queued: int = 0, cached: int = 0) -> None:
        with self._lock:
            self.held += held
            self.queued += queued
            self.cached += cached
        if self.cached and (held > 0 or queued > 0):
            short = self.held + self.queued + self.cached - self.limit
            for reclaim in self.reclaimers:
                if short > 0:
                    short -= reclaim(short)


BUDGET = Budget()


class Charged(Holding):
    def __init__(self, node: Node) -> None:
        self._node, self._nbytes = node, 0

    def resize(self, nbytes: int) -> None:
        grows, self._nbytes = nbytes - self._nbytes, nbytes
        BUDGET.charge(held=grows)
        if grows > 0 and BUDGET.held > BUDGET.limit:
            self.resize(0)
            raise RunError(
                f"{self._node.label} needs to hold {nbytes / 1e6:,.1f} MB or more, which the "
                "memory budget "
                f"of {BUDGET.limit / 1e6:,.1f} MB has no room for ({BUDGET.held / 1e6:,.1f} MB are "
                "held by other steps); "
                "hold less, or raise FEEDLINE_MEMORY_BUDGET (on a server, --memory-budget)"
            )

    def keep_for(self, owner: object) -> None:
        weakref.finalize(owner, BUDGET.charge, -self._nbytes)
        self._nbytes = 0
