"""Steps that call a function on each element alone."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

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
    keeps_positions: bool = derived(False)
    """A step was moved ahead of it, so it draws by the positions that its blocks carry."""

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
        positions = block.positions if self.keeps_positions else positions
        return applied(ctx, self, self.fn, block, positions)


class Fused(Node):
    """Stands for several steps, and has the facts of any of them."""

    @property
    def calls_a_block(self) -> int:
        return sum(part.calls_a_block for part in self.parts)

    @property
    def is_random(self) -> bool:
        return any(part.is_random for part in self.parts)

    @property
    def can_fail(self) -> bool:
        return any(part.can_fail for part in self.parts)

    @property
    def is_stateful(self) -> bool:
        return any(part.is_stateful for part in self.parts)


class Filtering(Transform):
    """A step that drops rows, and judges each one alone."""

    workers: Workers = derived(1)

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        """The rows that it keeps of a block that has some, and the failures. As in `RowWise`."""
        raise NotImplementedError

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return run_in_pieces(self, ctx, state, self.apply, self.workers)

    @staticmethod
    def where(block: Block, verdicts: NDArray[np.bool_]) -> Block:
        kept = np.flatnonzero(verdicts)
        return block if len(kept) == block.rows else block.keep(kept)


class _InTurn(Fused):
    steps: tuple[RowWise | Filtering, ...] = derived()

    @classmethod
    def of(cls, first: RowWise | Filtering, second: RowWise | Filtering) -> Self:
        link: dict[str, Any] = {"input": first.input, "workers": second.workers}
        steps: Any = (*first.parts, *second.parts)
        return cls(steps=steps, number=second.number, site=second.site, **link)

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


class FusedMap(_InTurn, RowWise, op="fused_map", internal=True):
    """Several row-wise steps on one worker, while the block is in its cache."""


class FusedFilter(_InTurn, Filtering, op="fused_filter", internal=True):
    """Row-wise steps and filters on one worker. No step after the first filter is random."""


class Predicate(Calls, Transform):
    fn: Bound = function()

    def prepare(self) -> Tree:
        self.settle(fn=bind_to_input(self.fn, self.input, gives="b"))
        return self.input.spec

    def judged(self, ctx: Context, block: Block, positions: Indices | None) -> tuple[Block, Any]:
        """The block with the function's failures in it, and the verdict on each row left."""
        return scalars_of(ctx, self, self.fn, block, positions)


class Filter(Predicate, Filtering, op="filter"):
    """Keeps the elements for which a function is true."""

    is_sieved: bool = derived(False)
    """A rule has put a copy of it upstream."""

    @property
    def does_nothing(self) -> bool:
        return self.fn.is_always_true

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        return self.where(*self.judged(ctx, block, positions))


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
