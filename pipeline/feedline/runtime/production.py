"""Computes the stream that all ranks share."""

from collections.abc import Callable, Iterator
from typing import Any

from feedline.graph.node import Node
from feedline.graph.options import Options
from feedline.graph.scope import Scope
from feedline.operators.passing import Prefetch
from feedline.runtime.allocator import keep_freed_memory
from feedline.runtime.evening import Rounds, evened
from feedline.runtime.meters import Meter
from feedline.runtime.place import Place, Placed
from feedline.runtime.staged import StagedContext
from feedline.runtime.statistics import PlanStats, RunStats
from feedline.runtime.tuning import Tuner
from feedline.stats.recorder import Recorder


class Production:
    """One pass over a plan from a place, for rounds of `round_size` that begin at its position."""

    def __init__(
        self,
        root: Node,
        scope: Scope,
        options: Options,
        stats: PlanStats,
        place: Place,
        round_size: int,
        recorder: Recorder,
    ) -> None:
        self._root, self._place = root, place
        self._rounds = Rounds(round_size, place.position, place.cuts)
        self._stats = RunStats(stats)
        self._ctx = StagedContext(scope, options, place.epoch, place.eras, self._stats)
        self._ctx.recorder = recorder

    @property
    def queue(self) -> tuple[Meter, Tuner]:
        """The last queue is the plan's final prefetch. Without one, it holds a single block."""
        if not isinstance(root := self._root, Prefetch):
            return Meter(self._stats.plan.account), Tuner(ahead_rows=1)
        ahead_rows = None if root.buffer_size == "auto" else max(root.buffer_size, 1)
        return self._ctx.meter_of(root), self._ctx.tuner_of(root, 1, ahead_rows)

    def stream(self, spawn: Callable[[Callable[[], None]], None]) -> Iterator[Placed]:
        """`spawn` starts the threads that its stages want."""
        keep_freed_memory()
        self._stats.plan.begin_run(self._stats)
        self._ctx.spawn = spawn
        position, (meter, _) = self._place.cursor_position, self.queue
        for block in self._ctx.open(evened(self._root, self._rounds), self._place.cursor):
            yield Placed(meter.count(block), position, self._rounds.cuts)
            position += len(block)

    def close(self) -> None:
        self._ctx.close()
        self._stats.plan.end_run(self._stats)

    def counters(self) -> list[dict[str, Any]]:
        """What each step of the plan has done so far."""
        return self._stats.stages()
