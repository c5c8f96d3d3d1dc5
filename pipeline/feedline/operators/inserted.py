"""Steps that only the optimizer's rules put in a plan."""

from dataclasses import replace
from typing import Any

import numpy as np

from feedline.elements.block import Block, Cursor
from feedline.elements.segments import Indices
from feedline.elements.tree import Tree, as_arguments
from feedline.expr.paths import Path, restricted
from feedline.graph.arguments import derived, function
from feedline.graph.context import Context
from feedline.operators.calling import Calls, applied, evaluate
from feedline.operators.mapping import Filter, Filtering
from feedline.operators.rowwise import RowWise
from feedline.python.binding import Bound


class Numbered(RowWise, op="numbered", internal=True):
    """Gives each slot its position, so that maps draw the same after it was chosen or shuffled."""

    @property
    def is_random(self) -> bool:
        return True  # it is the first half of a random map

    @property
    def can_fail(self) -> bool:
        return False

    def state_at(self, position: int) -> Any:
        state = self.input.state_at(position)
        return None if state is None else (Cursor(state), position)

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        return replace(block, positions=positions)


class Select(RowWise, op="select", internal=True):
    """Leaves out the leaves that nothing reads, before a step that would copy them."""

    kept: frozenset[Path] = derived()

    def prepare(self) -> Tree:
        return restricted(self.input.spec, self.kept)

    @property
    def can_fail(self) -> bool:
        return False

    @property
    def does_nothing(self) -> bool:
        return bool(self.spec == self.input.spec)

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        return block.mapped(restricted(block.columns, self.kept), {}, self.label)


class Sieve(Filter, op="sieve", internal=True):
    """An early copy of a filter. It keeps the rows that it fails on, for the steps after it."""

    def prepare(self) -> Tree:
        return self.input.spec

    @property
    def can_fail(self) -> bool:
        return False

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        with self.blamed():
            column, errors = evaluate(ctx, self.fn, as_arguments(block.columns), block.rows, None)
        verdicts = np.ones(block.rows, bool)
        if len(errors) < block.rows:
            verdicts[np.delete(np.arange(block.rows), list(errors))] = column.as_dense().array
        return self.where(block, verdicts)


class SharingFilter(Calls, Filtering, op="filter", internal=True):
    """A filter that hands on what it computed: `fn` gives the verdict and the next element."""

    fn: Bound = function()

    def prepare(self) -> Tree:
        return self.fn.spec[1]

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        block = applied(ctx, self, self.fn, block, positions)
        if not block.rows:
            return block
        verdicts, element = block.columns
        return self.where(block.mapped(element, {}, self.label), verdicts.as_dense().array)
