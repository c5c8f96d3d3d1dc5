"""The base of steps that turn each row into one row, and so can be fused and run in parallel."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline.graph.arguments import Workers, derived
from feedline.graph.context import Context
from feedline.graph.node import Transform
from feedline.graph.pace import Pace
from feedline.operators.feed import Feed

Step: TypeAlias = Callable[[Context, Block, Indices | None], Block]

_WHOLE_BATCH_SECONDS = 0.25  # a batch that takes longer is shared out among the workers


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

    @property
    def keeps_slots(self) -> bool:
        return True

    def read(self, ctx: Context, indices: Indices) -> Block:
        block = ctx.read(self.input, indices)
        return self.apply(ctx, block, indices) if block.rows else block

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return run_in_pieces(self, ctx, state, self.apply, self.workers)


def run_in_pieces(
    node: Transform, ctx: Context, state: Any, step: Step, workers: Workers, batch_size: int = 1
) -> Iterator[Block]:
    """`step` on pieces of the node's input that suit its cost, and that end where batches do."""
    pace, is_random = ctx.pace(node), node.is_random

    def pieces() -> Iterator[tuple[Block, int]]:
        cursor, position = state or (None, 0)
        feed, start = Feed(ctx, node.input, cursor), position
        while waiting := feed.fill():
            piece = feed.take(_piece_size(pace, waiting, batch_size, position - start))
            yield piece, position
            position += len(piece)

    def work(task: tuple[Block, int]) -> Block:
        piece, position = task
        positions = np.arange(position, position + len(piece)) if is_random else None
        result = (
            pace.measure(len(piece), lambda: step(ctx, piece, positions)) if piece.rows else piece
        )
        return result.at((piece.cursor, position))

    return ctx.parallel(node, work, pieces(), workers)


def _piece_size(pace: Pace, waiting: int, batch_size: int, done: int) -> int:
    size = min(pace.rows, waiting)
    to_boundary = batch_size - done % batch_size
    if size >= to_boundary:
        return (
            size - (size - to_boundary) % batch_size if to_boundary == batch_size else to_boundary
        )
    affordable = pace.seconds_a_row * batch_size < _WHOLE_BATCH_SECONDS
    return to_boundary if affordable and to_boundary <= pace.limit else size
