"""Sources whose blocks are each made by a task, so that one set of workers can serve all passes."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import call
from typing import Any, TypeAlias

import numpy as np

from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline.graph.arguments import Workers, derived
from feedline.graph.context import Context
from feedline.graph.node import Node

Task: TypeAlias = Callable[[], Block]
"""It may run beside others on any thread, and marks its block with a cursor."""


class TaskSource(Node):
    """It has as many slots in every pass."""

    passes: range | None = derived()
    """Set by a `repeat`: it then makes these passes, and marks blocks with that step's states."""

    def tasks(self, ctx: Context, state: Any) -> Iterator[Task]:
        raise NotImplementedError

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        tasks = self.tasks(ctx, state) if self.passes is None else self._repeated(ctx, self.passes)
        return done(ctx, self, tasks, getattr(self, "num_parallel_reads", "auto"))

    def _repeated(self, ctx: Context, passes: range) -> Iterator[Task]:
        for number in passes:
            for task in self.tasks(ctx.repetition(number), None):
                yield partial(_in_pass, number, task)


def _in_pass(number: int, task: Task) -> Block:
    block = task()
    return block.at((number, block.cursor))


def spans(
    node: Node, ctx: Context, state: int | None, size: int, read: Callable[[Indices], Block]
) -> Iterator[Task]:
    """The tasks of a node that can read the slots at any positions. A state is a position."""
    pace, position = ctx.pace(node), state or 0
    least = min(node.least_read, pace.limit)

    def work(start: int, stop: int) -> Block:
        return pace.measure(stop - start, lambda: read(np.arange(start, stop))).at(start)

    while position < size:
        stop = min(position + max(pace.rows, least), size)
        yield partial(work, position, stop)
        position = stop


def done(ctx: Context, node: Node, tasks: Iterable[Task], workers: Workers) -> Iterator[Block]:
    """The blocks of these tasks in order, none longer than the node's limit."""
    limit = ctx.pace(node).limit
    for block in ctx.parallel(node, call, tasks, workers):
        for start in range(0, len(block), limit):
            yield block.slice(start, start + limit)
