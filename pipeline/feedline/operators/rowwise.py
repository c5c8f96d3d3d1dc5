"""The base of steps that turn each row into one row, and so can be fused and run in parallel."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline.graph.arguments import Workers, derived
from feedline.graph.context import Context
from feedline.graph.node import Transform


class Task(NamedTuple):
    block: Block
    position: int


class RowWise(Transform):
    workers: Workers = derived(1)
    """How many blocks are worked on at once."""

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        """`block.mapped(...)`, for a block that has rows. It may run on several threads at once.

        A random step gets the position of each slot in its input.
        """
        raise NotImplementedError

    @property
    def cardinality(self) -> int:
        return self.input.cardinality

    @property
    def indexed(self) -> bool:
        return self.input.indexed

    def read(self, ctx: Context, indices: Indices) -> Block:
        block = ctx.read(self.input, indices)
        return self.apply(ctx, block, indices) if block.rows else block

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        pace = ctx.pace(self)

        def tasks() -> Iterator[Task]:
            cursor, position = state or (None, 0)
            for block in ctx.open(self.input, cursor):
                start = 0
                while start < len(block):
                    piece = block.slice(start, start + pace.rows)
                    yield Task(piece, position + start)
                    start += len(piece)
                position += len(block)

        def work(task: Task) -> Block:
            block, position = task
            began = time.perf_counter()
            positions = np.arange(position, position + len(block)) if self.is_random else None
            result = self.apply(ctx, block, positions) if block.rows else block
            pace.record(len(block), result.nbytes, time.perf_counter() - began)
            return result.at((block.cursor, position))

        return ctx.parallel(self, work, tasks(), self.workers)
