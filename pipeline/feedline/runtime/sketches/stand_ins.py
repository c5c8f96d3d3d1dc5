"""Steps that stand in for others and only note the work, each with the function that does it later.

A stand-in has the slots and the cursors of its original, so a checkpoint suits both.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from feedline.elements.block import Block, Cursor, concat_blocks
from feedline.elements.columns import Dense, Objects
from feedline.elements.segments import Indices, offsets_of, run_indices
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree, leaves, map_tree
from feedline.graph.arguments import derived
from feedline.graph.context import Context
from feedline.graph.node import Node, SlotForSlot
from feedline.operators.batching import Batching
from feedline.operators.mapping import Fused
from feedline.operators.rowwise import RowWise
from feedline.operators.sequencing import read_by_group, zipped
from feedline.operators.weaving import woven
from feedline.runtime.places.batches import Members, rows_between

Finish: TypeAlias = Callable[[Context, Block], Block]
"""Does the work that was noted in a block without failures. It gives a slot for each row."""

# A run that does the work at once may resume at a stand-in's cursor, and then computes the
# stand-in's block up to there. So that block holds no more than this many of the original's.
_BLOCKS_NOTED = 16
_POSITION, _PASS = ArraySpec(np.int64), ArraySpec(np.uint64)


def as_it_is(ctx: Context, block: Block) -> Block:
    return block


def finished(finish: Callable[[Block], Block], block: Block) -> Block:
    """The block's rows finished, with its failures in their slots."""
    if not block.rows:
        return block
    if not block.failures:
        return finish(block)
    done, slots = finish(_rows_of(block)), block.row_slots()
    whole = woven(done, slots, block.failures)
    if done.positions is not None:
        whole.positions = np.zeros(len(block), np.int64)
        whole.positions[slots] = done.positions
    return whole


def _rows_of(block: Block) -> Block:
    return block.take(block.row_slots()) if block.failures else block


class StandIn(Fused):
    original: Node = derived()

    @classmethod
    def of(cls, original: Node, **fields: Any) -> Self:
        return cls(original=original, number=original.number, site=original.site, **fields)

    @property
    def parts(self) -> tuple[Node, ...]:
        return self.original.parts

    def state_at(self, position: int) -> Any:
        return self.original.state_at(position)

    def block_rows(self, ctx: Context) -> int:
        pace = ctx.pace(self.original)
        return min(pace.rows * _BLOCKS_NOTED, pace.limit)


def _noted(ctx: Context, positions: Indices) -> tuple[Dense, Dense]:
    """What decides the random draws of the rows at these positions."""
    return Dense(positions), Dense(np.full(len(positions), ctx.pass_key, np.uint64))


def _by_pass(ctx: Context, passes: Dense, work: Callable[[Context, Indices], Block]) -> Block:
    """`work` on the rows of each pass, in the context that the pass had."""
    known, which = np.unique(passes.array, return_inverse=True)
    return read_by_group(which, lambda n, rows: work(ctx.in_pass(int(known[n])), rows))


class Addresses(StandIn, op="addresses", internal=True):
    """For a step that reads by index and whose state is a position: gives the indices."""

    size: int = derived()

    def prepare(self) -> Tree:
        return _POSITION, _PASS

    @property
    def parts(self) -> tuple[Node, ...]:
        return tuple(part for node in self.original.walk() for part in node.parts)

    @property
    def cardinality(self) -> int:
        return self.original.cardinality

    @property
    def indexed(self) -> bool:
        return self.original.indexed

    def read(self, ctx: Context, indices: Indices) -> Block:
        return Block(_noted(ctx, indices), len(indices))

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        position = state or 0
        while position < self.size:
            stop = min(position + self.block_rows(ctx), self.size)
            yield self.read(ctx, np.arange(position, stop)).at(position)
            position = stop


@dataclass(frozen=True)
class Reading:
    source: Node

    def __call__(self, ctx: Context, block: Block) -> Block:
        indices, passes = block.columns

        def read(ctx: Context, rows: Indices) -> Block:
            return self.source.read(ctx, indices.array[rows])

        return ctx.pace(self.source).measure(block.rows, lambda: _by_pass(ctx, passes, read))


class Unmapped(StandIn, SlotForSlot, op="unmapped", internal=True):
    """For a row-wise step: gives its input, with what a random one would have drawn from."""

    def prepare(self) -> Tree:
        noted = self.input.spec, (_POSITION, _PASS), _POSITION
        return noted if self.is_random else self.input.spec

    def read(self, ctx: Context, indices: Indices) -> Block:
        return self._keyed(ctx, ctx.read(self.input, indices), indices)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        cursor, position = state or (None, 0)
        for block in ctx.open(self.input, cursor):
            done = 0
            while done < len(block):
                piece = block.slice(done, done + self.block_rows(ctx))
                positions = np.arange(position, position + len(piece))
                yield self._keyed(ctx, piece, positions).at((piece.cursor, position))
                done, position = done + len(piece), position + len(piece)

    def _keyed(self, ctx: Context, block: Block, positions: Indices) -> Block:
        if not (self.is_random and block.rows):
            return block
        # The positions that an earlier `Numbered` gave would not last through a zip or a batch.
        carried = positions if block.positions is None else block.positions
        slots = block.row_slots()
        noted = block.columns, _noted(ctx, positions[slots]), Dense(carried[slots])
        return replace(block, columns=noted)


@dataclass(frozen=True)
class Mapping:
    step: RowWise
    before: Finish

    def __call__(self, ctx: Context, block: Block) -> Block:
        if not self.step.is_random:
            return self._applied(ctx, self.before(ctx, block), None)
        columns, (positions, passes), carried = block.columns
        given = self.before(ctx, replace(block, columns=columns, positions=carried.array))

        def apply(ctx: Context, slots: Indices) -> Block:
            of_pass = given if len(slots) == len(given) else given.take(slots)
            return self._applied(ctx, of_pass, positions.array[slots])

        return _by_pass(ctx, passes, apply)

    def _applied(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        if not block.rows:
            return block
        pace = ctx.pace(self.step)
        return pace.measure(len(block), lambda: self.step.apply(ctx, block, positions))


class Unstacked(StandIn, Batching, op="unstacked", internal=True):
    """For a batching step: gives the `Members` of each batch."""

    def prepare(self) -> Tree:
        return ArraySpec(bytes)  # it has the storage of any Python object

    def assemble(self, rows: Block, offsets: Indices) -> Block:
        row_bytes = rows.nbytes // rows.rows
        spans = (range(start, stop) for start, stop in pairwise(offsets.tolist()))
        batches = [Members(rows, span, span, row_bytes) for span in spans]
        return Block(Objects(batches), len(batches))


@dataclass(frozen=True)
class Stacking:
    step: Batching
    before: Finish
    is_divisible: bool
    """Whether some rows of a batch are the same as a batch of those rows alone."""

    def __call__(self, ctx: Context, block: Block) -> Block:
        batches: list[Members] = list(block.columns.rows())
        if all(
            each.wanted == each.whole or (self.is_divisible and each.wanted) for each in batches
        ):
            return self._stacked(ctx, batches)
        return concat_blocks([self._cut(ctx, each) for each in batches])

    def _stacked(self, ctx: Context, batches: Sequence[Members]) -> Block:
        rows = concat_blocks(
            [
                _rows_in(source, [each.wanted for each in run])
                for source, run in groupby(batches, lambda each: each.rows)
            ]
        )
        offsets = offsets_of(np.array([len(each) for each in batches]))
        return self.step.of_runs(self.before(ctx, rows), offsets)

    def _cut(self, ctx: Context, batch: Members) -> Block:
        whole = self._stacked(ctx, [replace(batch, wanted=batch.whole)])
        if whole.failures:
            return whole
        start = batch.wanted.start - batch.whole.start
        return Block.of([rows_between(next(whole.elements()), start, start + len(batch))])


def _rows_in(rows: Block, spans: Sequence[range]) -> Block:
    if len(spans) == 1:
        return rows.slice(spans[0].start, spans[0].stop)
    starts, sizes = np.array([(span.start, len(span)) for span in spans]).T
    return rows.take(run_indices(starts, sizes)[0])


@dataclass(frozen=True)
class Zipping:
    sides: Tree
    """A `Finish` for each of the datasets."""

    def __call__(self, ctx: Context, block: Block) -> Block:
        def side(finish: Finish, columns: Tree) -> Block:
            return finish(ctx, replace(block, columns=columns))

        return zipped(self.sides, leaves(map_tree(side, self.sides, block.columns)))


class Box(NamedTuple):
    branch: int
    rows: Block
    row: int
    nbytes: int

    def __reduce__(self) -> tuple[Any, ...]:
        return Box, (self.branch, self.rows.slice(self.row, self.row + 1), 0, self.nbytes)


class Boxed(SlotForSlot, op="boxed", internal=True):
    """Puts each row in a `Box`, so that inputs with different notes can be mixed."""

    branch: int = derived()

    def prepare(self) -> Tree:
        return ArraySpec(bytes)

    def read(self, ctx: Context, indices: Indices) -> Block:
        return self._boxed(ctx.read(self.input, indices))

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return map(self._boxed, ctx.open(self.input, Cursor(state)))

    def _boxed(self, block: Block) -> Block:
        rows, nbytes = _rows_of(block), block.nbytes // max(block.rows, 1)
        boxes = [Box(self.branch, rows, row, nbytes) for row in range(block.rows)]
        return Block(Objects(boxes), block.rows, block.failures, None, block.cursor)


@dataclass(frozen=True)
class Unboxing:
    branches: Sequence[Finish]

    def __call__(self, ctx: Context, block: Block) -> Block:
        boxes: list[Box] = list(block.columns.rows())

        def finish(branch: int, members: Indices) -> Block:
            runs = groupby((boxes[at] for at in members), lambda box: box.rows)
            pieces = [rows.take(np.array([box.row for box in run])) for rows, run in runs]
            return self.branches[branch](ctx, concat_blocks(pieces))

        return read_by_group(np.array([box.branch for box in boxes]), finish)
