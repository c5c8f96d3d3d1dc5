"""The context that cuts a running plan into stages, and meters each step."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from time import perf_counter
from typing import Any, Self, TypeVar

from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline.graph.arguments import Workers
from feedline.graph.context import Context, Era, Holding, is_stack_deep
from feedline.graph.costly import Recall
from feedline.graph.node import Node
from feedline.graph.options import Options
from feedline.graph.pace import Pace
from feedline.graph.scope import Scope
from feedline.runtime.autocache.recall import recalled
from feedline.runtime.budget import Charged
from feedline.runtime.cores import CORES
from feedline.runtime.meters import THREAD, Meter, Metered, Tally, as_input, booked
from feedline.runtime.pools import Pool
from feedline.runtime.stage import Stage
from feedline.runtime.statistics import DROPPED_KEPT, RunStats
from feedline.runtime.tuning import Tuner, block_bytes
from feedline.runtime.worker import check_cancelled, on_behalf_of_caller, waiting
from feedline_wire import DataError

T = TypeVar("T")


def _weigh(block: Block) -> tuple[int, int]:
    return len(block), block.nbytes


class StagedContext(Context):
    spawn: Callable[[Callable[[], None]], None]
    """Starts a worker on a thread. The run sets it."""

    def __init__(
        self, scope: Scope, options: Options, epoch: int, eras: tuple[Era, ...], stats: RunStats
    ) -> None:
        super().__init__(scope, options.seed, epoch, options.max_block_rows, eras)
        self._stats = stats
        self._host: Meter | None = None
        """Inside a nested dataset, that of the step which made it."""
        self._tuners: dict[Any, Tuner] = {}
        self._pool: Pool | None = None
        self._pools: dict[tuple[str, int], Pool] = {}

    def meter_of(self, node: Node) -> Meter:
        return self._host or self._stats.meters[self._stats.plan.place_of(node)[0]]

    def tuner_of(self, node: Node, workers: Workers, ahead_rows: int | None = None) -> Tuner:
        index, earlier = self._stats.plan.place_of(node)[0], self._stats.plan.tuners
        key = (index, self._place(node), workers)
        if key not in self._tuners:
            self._tuners[key] = tuner = Tuner(workers, ahead_rows)
            if key in earlier:
                tuner.follow(earlier[key])
            earlier[key] = tuner
        return self._tuners[key]

    def open(self, node: Node, cursor: Sequence[Any] | None = None) -> Iterator[Block]:
        blocks = super().open(node, cursor)
        if self._host:
            return blocks
        index, is_output = self._stats.plan.place_of(node)
        meter = self._stats.meters[index]
        blocks = Metered(meter, blocks, is_output)
        if not is_stack_deep() or Pool.is_current():
            return blocks
        return Stage(blocks, None, _weigh, self.spawn, Meter(meter.account), Tuner()).results(1)

    def read(self, node: Node, indices: Indices) -> Block:
        if self._host:
            return super().read(node, indices)
        index, is_output = self._stats.plan.place_of(node)
        meter = self._stats.meters[index]
        tally = meter.parallel if THREAD.clock.in_parallel else meter.serial
        block = as_input(tally, super().read, node, indices)
        return meter.count(block) if is_output else block

    def on_new_stack(self, work: Callable[[T], Block], task: T) -> Block:
        return as_input(Tally(), super().on_new_stack, on_behalf_of_caller(work), task)

    def parallel(
        self, node: Node, work: Callable[[T], Block], tasks: Iterable[T], workers: Workers = "auto"
    ) -> Iterator[Block]:
        meter, work = self.meter_of(node), partial(self.scope.running.call, work)
        is_staged = workers != 1 and not self._host and not Pool.is_current()
        if is_staged or self._pool:
            work = partial(booked, meter.parallel if is_staged else meter.serial, work)
        if pool := self._pool:
            work = partial(_on_pool, pool, work)
        if not is_staged:
            return map(work, tasks)
        tuner = self.tuner_of(node, pool.size if pool and workers == "auto" else workers)
        stage = Stage(iter(tasks), work, _weigh, self.spawn, meter, tuner)
        return _results(stage, tuner, 0 if workers == "auto" else tuner.most_workers)

    def prefetch(self, node: Node, blocks: Iterator[Block], elements: Workers) -> Iterator[Block]:
        if self._host or Pool.is_current():
            return blocks
        tuner = self.tuner_of(node, 1, None if elements == "auto" else elements)
        return _results(
            Stage(blocks, None, _weigh, self.spawn, self.meter_of(node), tuner), tuner, 1
        )

    def nested(self, node: Node, position: int) -> Self:
        inside = super().nested(node, position)
        inside._host = self.meter_of(node)
        return inside

    def in_pool(self, name: str, size: int) -> Self:
        if self._host:  # each element could name another pool
            return self
        if (name, size) not in self._pools:
            self._pools[name, size] = Pool(name, size or CORES.limit)
        return self._with(_pool=self._pools[name, size])

    def as_part(self, whole: Node, part: Node, work: Callable[[], T]) -> T:
        began = perf_counter()
        try:
            return work()
        finally:
            seconds = perf_counter() - began
            if not self._host:
                self.meter_of(whole).parts[part.label] += seconds

    def elsewhere(self) -> AbstractContextManager[None]:
        return waiting(THREAD.clock.tally)

    def check_cancelled(self) -> None:
        check_cancelled()

    def dropped(self, node: Node, errors: Sequence[DataError]) -> None:
        meter, count = self.meter_of(node), len(errors)
        meter.dropped += count
        latest = [*meter.latest_dropped, *map(str, errors[-DROPPED_KEPT:])]
        meter.latest_dropped = latest[-DROPPED_KEPT:]

    def cached(self, node: Node, hits: int, misses: int) -> None:
        meter = self.meter_of(node)
        meter.cache_hits += hits
        meter.cache_misses += misses

    def recall_for(self, node: Node) -> Recall:
        return partial(recalled, partial(self.cached, node), run=self._stats)

    def drew(self, mixture: Node, counts: Sequence[int]) -> None:
        drawn = self.meter_of(mixture).drawn
        for index, count in enumerate(() if self._host else counts):
            drawn[index] += count

    def hold(self, node: Node) -> Holding:
        return Charged(node)

    def new_pace(self, node: Node) -> Pace:
        return Pace(self._max_block_rows, node.calls_a_block, block_bytes)

    def close(self) -> None:
        """Lets the private pools' threads go."""
        for pool in list(self._pools.values()):
            pool.close()


def _results(stage: Stage[Block], tuner: Tuner, asked: int) -> Iterator[Block]:
    # A short input that is repeated would otherwise start threads again for every pass.
    return stage.results(asked if tuner.passes == 1 or tuner.is_worth_threads else 0)


def _on_pool(pool: Pool, work: Callable[[T], Block], task: T) -> Block:
    if Pool.is_current():
        return work(task)
    with waiting():
        return pool.run(on_behalf_of_caller(work), task)
