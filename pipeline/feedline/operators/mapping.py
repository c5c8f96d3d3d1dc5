"""Steps that call a function on each element alone."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline.elements.tree import Tree
from feedline.graph.arguments import Workers, count_or_auto, derived, function
from feedline.graph.context import Context
from feedline.graph.node import Node, Transform
from feedline.operators.calling import Calls, applied, bind_to_input, scalars_of
from feedline.operators.rowwise import RowWise, run_in_pieces
from feedline.python.binding import Bound


class Map(Calls, RowWise, op="map"):
    """Replaces each element by what a function gives for it."""

    fn: Bound = function()
    num_parallel_calls: Workers = count_or_auto()

    def prepare(self) -> Tree:
        explicit = self.num_parallel_calls != "auto"
        self.settle(
            fn=bind_to_input(
                self.fn, self.input, parallel=self.num_parallel_calls not in (1, "auto")
            )
        )
        if explicit and not self.is_stateful:
            self.settle(workers=self.num_parallel_calls)
        return self.fn.spec

    @property
    def does_nothing(self) -> bool:
        return self.fn.is_identity and self.spec == self.input.spec

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        return applied(ctx, self, self.fn, block, positions)


class Fused(Node):
    """Stands for several steps, and has the facts of any of them."""

    @property
    def is_random(self) -> bool:
        return any(part.is_random for part in self.parts)

    @property
    def can_fail(self) -> bool:
        return any(part.can_fail for part in self.parts)

    @property
    def is_stateful(self) -> bool:
        return any(part.is_stateful for part in self.parts)


class FusedMap(Fused, RowWise, op="fused_map", internal=True):
    """Several row-wise steps on one worker, while the block is in its cache."""

    steps: tuple[RowWise, ...] = derived()

    def prepare(self) -> Tree:
        return self.steps[-1].spec

    @property
    def parts(self) -> tuple[Node, ...]:
        return self.steps

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        for step in self.steps:
            if block.rows:
                block = ctx.as_part(self, step, partial(step.apply, ctx, block, positions))
        return block


class Predicate(Calls, Transform):
    fn: Bound = function()

    def prepare(self) -> Tree:
        self.settle(fn=bind_to_input(self.fn, self.input, gives="b"))
        return self.input.spec

    def judged(self, ctx: Context, block: Block, positions: Indices | None) -> tuple[Block, Any]:
        """The block with the function's failures in it, and the verdict on each row left."""
        return scalars_of(ctx, self, self.fn, block, positions)


class Filter(Predicate, op="filter"):
    """Keeps the elements for which a function is true."""

    workers: Workers = derived(1)

    @property
    def does_nothing(self) -> bool:
        return self.fn.is_always_true

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        def keep(ctx: Context, block: Block, positions: Indices | None) -> Block:
            block, verdicts = self.judged(ctx, block, positions)
            kept = np.flatnonzero(verdicts)
            return block if len(kept) == block.rows else block.keep(kept)

        return run_in_pieces(self, ctx, state, keep, self.workers)


class TakeWhile(Predicate, op="take_while"):
    """Ends before the first element for which a function is false."""

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        stopped = False

        def cut(ctx: Context, block: Block, positions: Indices | None) -> Block:
            nonlocal stopped
            block, verdicts = self.judged(ctx, block, positions)
            if verdicts.all():
                return block
            stopped = True
            return block.slice(0, int(block.row_slots()[verdicts.argmin()]))

        for block in run_in_pieces(self, ctx, state, cut, workers=1):
            yield block
            if stopped:
                return
