"""The context that cuts a running plan into stages, and counts what each step does."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline.graph.arguments import Workers
from feedline.graph.context import Context, Era, Holding
from feedline.graph.node import Node
from feedline.graph.options import Options
from feedline.graph.scope import Scope
from feedline.runtime.budget import Charged
from feedline.runtime.pools import Pool, core_count
from feedline.runtime.stage import Counters, Stage, check_cancelled, on_behalf_of_caller
from feedline_wire import DataError

T = TypeVar("T")

MOST_WORKERS = 256
_DROPPED_KEPT = 5
_STEPS_A_STACK = 48  # a longer chain on one thread could overflow Python's stack


def _weigh(block: Block) -> tuple[int, int]:
    return len(block), block.nbytes


class StagedContext(Context):
    spawn: Callable[[Callable[[], None]], None]
    """Starts a worker on a thread. The run sets it."""

    def __init__(self, scope: Scope, options: Options, epoch: int, eras: tuple[Era, ...]) -> None:
        super().__init__(scope, options.seed, epoch, options.max_block_rows, eras)
        self._counters: defaultdict[Any, Counters] = defaultdict(Counters)
        self._pool: Pool | None = None
        self._pools: dict[tuple[str, int], Pool] = {}

    def counters_of(self, node: Node) -> Counters:
        return self._counters[self._place(node)]

    def open(self, node: Node, cursor: Sequence[Any] | None = None) -> Iterator[Block]:
        blocks = map(partial(_counted, self.counters_of(node)), super().open(node, cursor))
        if node.number % _STEPS_A_STACK or self._nesting or Pool.is_current():
            return blocks
        return Stage(blocks, None, _weigh, Counters(), self.spawn).results(eager=1)

    def read(self, node: Node, indices: Indices) -> Block:
        return _counted(self.counters_of(node), super().read(node, indices))

    def parallel(
        self, node: Node, work: Callable[[T], Block], tasks: Iterable[T], workers: Workers = "auto"
    ) -> Iterator[Block]:
        if pool := self._pool:
            work = partial(_on_pool, pool, work)
        if workers == 1 or self._nesting or Pool.is_current():
            return map(work, tasks)
        most = (
            (pool.size if pool else core_count())
            if workers == "auto"
            else min(workers, MOST_WORKERS)
        )
        stage = Stage(iter(tasks), work, _weigh, self.counters_of(node), self.spawn, most)
        return self._results(node, stage, 0 if workers == "auto" else most)

    def prefetch(self, node: Node, blocks: Iterator[Block], elements: Workers) -> Iterator[Block]:
        if self._nesting or Pool.is_current():
            return blocks
        ahead = None if elements == "auto" else elements
        return self._results(
            node, Stage(blocks, None, _weigh, self.counters_of(node), self.spawn, 1, ahead), 1
        )

    def _results(self, node: Node, stage: Stage[Block], asked: int) -> Iterator[Block]:
        # A short input that is repeated would otherwise start threads again for every pass.
        first_pass = self.counters_of(node).passes == 1
        return stage.results(asked if first_pass or stage.is_worth_threads else 0)

    def in_pool(self, name: str, size: int) -> Self:
        if (name, size) not in self._pools:
            self._pools[name, size] = Pool(name, size or core_count())
        return self._with(_pool=self._pools[name, size])

    def check_cancelled(self) -> None:
        check_cancelled()

    def dropped(self, node: Node, errors: Sequence[DataError]) -> None:
        counters = self.counters_of(node)
        counters.dropped += len(errors)
        counters.latest_dropped = [*counters.latest_dropped, *map(str, errors[-_DROPPED_KEPT:])][
            -_DROPPED_KEPT:
        ]

    def hold(self, node: Node) -> Holding:
        return Charged(node)

    def close(self) -> None:
        """Lets the private pools' threads go."""
        for pool in list(self._pools.values()):
            pool.close()


def _counted(counters: Counters, block: Block) -> Block:
    counters.blocks += 1
    counters.elements += block.rows
    counters.failures += len(block.failures)
    return block


def _on_pool(pool: Pool, work: Callable[[T], Block], task: T) -> Block:
    return work(task) if Pool.is_current() else pool.run(on_behalf_of_caller(work), task)
