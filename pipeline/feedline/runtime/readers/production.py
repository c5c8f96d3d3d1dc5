"""Computes the stream that all ranks share."""

from collections.abc import Callable, Iterator
from typing import Any

from feedline.elements.block import Block
from feedline.graph.context import Endings
from feedline.graph.node import Node
from feedline.graph.options import Options
from feedline.graph.scope import Scope
from feedline.operators.passing import Prefetch
from feedline.runtime.allocator import keep_freed_memory
from feedline.runtime.meters import Meter
from feedline.runtime.places.evening import Rounds, evened
from feedline.runtime.places.place import Place, Placed, Reader
from feedline.runtime.sketches.postponing import indexed_in
from feedline.runtime.sketches.rank_share import Served, for_ranks, shared_out
from feedline.runtime.staged import StagedContext
from feedline.runtime.statistics import PlanStats, RunStats
from feedline.runtime.tuning import Tuner
from feedline.stats.recorder import Recorder


class Production:
    """One pass over a plan from a place, for the reader's rounds, which begin at its position.

    With `served`, only those ranks' elements need be finished; see `rank_share`.
    """

    def __init__(
        self,
        root: Node,
        scope: Scope,
        options: Options,
        stats: PlanStats,
        recorder: Recorder,
        offload: Callable[[Node], Node] | None,
        reader: Reader,
        place: Place,
        served: Served | None,
    ) -> None:
        self._root, self._place, self._reader, self._served = root, place, reader, served
        self._offload = offload
        self._rounds = Rounds(reader.round_size, place.position, place.cuts)
        self._stats = RunStats(stats)
        self._ctx = StagedContext(scope, options, place.epoch, place.eras, self._stats)
        self._ctx.recorder = recorder
        self._ctx.endings.update(place.endings or ())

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
        for block in self._blocks():
            yield Placed(
                meter.count(block), position, self._rounds.cuts, self._place.eras, self._endings()
            )
            position += len(block)

    def _blocks(self) -> Iterator[Block]:
        ctx, root = self._ctx, evened(self._root, self._rounds)
        root = self._offload(root) if self._offload else root
        if self._served and (work := shared_out(root, self._reader.global_batch, indexed_in(ctx))):
            return for_ranks(ctx, work, self._place, self._reader, self._served)
        return ctx.open(root, self._place.cursor)

    def _endings(self) -> Endings | None:
        if self._place.endings is None:
            return None
        return tuple(sorted(self._ctx.endings.copy().items()))

    def close(self) -> None:
        self._ctx.close()
        self._stats.plan.end_run(self._stats)

    def counters(self) -> list[dict[str, Any]]:
        """What each step of the plan has done so far."""
        return self._stats.stages()
