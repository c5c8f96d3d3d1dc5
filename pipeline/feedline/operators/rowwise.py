"""The base of steps that turn each row into one row, and so can be fused and run in parallel."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from feedline.elements.block import Block, Cursor
from feedline.elements.segments import Indices
from feedline.expr.limits import BlockTooLarge
from feedline.graph.arguments import Workers, derived
from feedline.graph.context import Context
from feedline.graph.node import SlotForSlot, Transform
from feedline.graph.pace import Pace
from feedline.operators.feed import Feed

Step: TypeAlias = Callable[[Context, Block, Indices | None], Block]

# A batch that takes longer is shared out among the workers. The first ones are sooner, so that
# they come quickly, and a short dataset uses all the workers.
_WHOLE_BATCH_SECONDS, _FIRST_BATCH_SECONDS = 2.0, 0.25
# Where joining the pieces adds no noticeable share to the time, only a short batch stays whole.
_SHORT_BATCH_SECONDS, _NOTICEABLE, _COPIED_A_SECOND = 0.05, 0.005, 3e9


class RowWise(SlotForSlot):
    workers: Workers = derived(1)
    """How many blocks are worked on at once."""

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        """`block.mapped(...)`, for a block that has rows. It may run on several threads at once.

        A random step gets the position of each slot in its input.
        """
        raise NotImplementedError

    @property
    def can_fail(self) -> bool:
        return True

    def read(self, ctx: Context, indices: Indices) -> Block:
        block = ctx.read(self.input, indices)
        return self.apply(ctx, block, indices) if block.rows else block

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return run_in_pieces(self, ctx, state, self.apply, self.workers)


class _Undone(Block):
    """A piece of input, in the place of results that would not fit in one block."""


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

    def work(task: tuple[Block, int], pace: Pace = pace) -> Block:
        piece, position = task
        positions = np.arange(position, position + len(piece)) if is_random else None
        result = piece
        try:
            if piece.rows:
                result = pace.measure(len(piece), lambda: step(ctx, piece, positions))
        except BlockTooLarge:
            if node.is_stateful or piece.rows == 1:  # calls that have effects are never repeated
                raise
            return _Undone(
                piece.columns,
                piece.rows,
                piece.failures,
                piece.origins,
                Cursor((piece.cursor, position)),
                piece.positions,
            )
        return result.at((piece.cursor, position))

    def finished(block: Block) -> Iterator[Block]:
        """The block or, one small piece at a time, the results that were too large for it."""
        if not isinstance(block, _Undone):
            yield block
            return
        cursor, position = block.state
        piece, slow, start = block.at(*cursor), Pace(len(block) // 2), 0
        while start < len(piece):
            part = piece.slice(start, start + slow.rows)
            yield from finished(work((part, position + start), slow))
            start += len(part)

    return chain.from_iterable(map(finished, ctx.parallel(node, work, pieces(), workers)))


def _piece_size(pace: Pace, waiting: int, batch_size: int, done: int) -> int:
    # In equal pieces, as a small remainder would stay a block of its own through every later step.
    size = min(-(-waiting // max(round(waiting / pace.rows), 1)), pace.limit)
    to_boundary = batch_size - done % batch_size
    if size >= to_boundary:
        return (
            size - (size - to_boundary) % batch_size if to_boundary == batch_size else to_boundary
        )
    seconds = _WHOLE_BATCH_SECONDS if done >= 2 * batch_size else _FIRST_BATCH_SECONDS
    if pace.bytes_a_row / _COPIED_A_SECOND < _NOTICEABLE * pace.seconds_a_row:
        seconds = _SHORT_BATCH_SECONDS
    affordable = pace.seconds_a_row * batch_size < seconds
    return to_boundary if affordable and to_boundary <= pace.limit else size
