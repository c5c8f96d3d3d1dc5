"""Steps that gather consecutive elements into batches, and that take batches apart."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from feedline.elements.block import Block, Cursor, concat_blocks
from feedline.elements.segments import Indices, run_indices
from feedline.elements.tree import Tree, leaves, map_tree, rebuild
from feedline.expr.stopping import check_room
from feedline.expr.typing import fixed_bytes
from feedline.graph.arguments import INT64_MAX, Workers, derived, flag, integer
from feedline.graph.context import Context
from feedline.graph.node import UNKNOWN, Node, Transform
from feedline.graph.pace import Pace
from feedline.operators.feed import Feed
from feedline.operators.mapping import Fused
from feedline.operators.rowwise import RowWise, run_in_pieces
from feedline.operators.splitting import row_spec, split_rows
from feedline.operators.stacking import batch_spec, stacked
from feedline.operators.weaving import woven
from feedline_wire import SpecError


class Batching(Transform):
    """As in tf.data, a failure takes the unfinished batch with it, and the next starts after it."""

    batch_size: int = integer(minimum=1)
    drop_remainder: bool = flag(default=False)
    workers: Workers = derived(1)

    enlarges: ClassVar[bool] = False
    """Whether a batch can be much larger than its rows, so that a block of them is too many."""

    def assemble(self, rows: Block, offsets: Indices) -> Block:
        """A slot for each run of rows between two offsets."""
        raise NotImplementedError

    def screened(self, block: Block) -> Block:
        """The block with the rows that can be in no batch turned into failures."""
        return block

    @property
    def known_size(self) -> int | None:
        return self.batch_size if self.drop_remainder else None

    @property
    def cardinality(self) -> int:
        size = self.input.cardinality
        if size < 0:
            return size
        return size // self.batch_size if self.drop_remainder else -(-size // self.batch_size)

    @property
    def indexed(self) -> bool:
        return self.input.indexed

    @property
    def least_read(self) -> int:
        return -(-self.input.least_read // self.batch_size)

    def read(self, ctx: Context, indices: Indices) -> Block:
        return self.gathered(indices, lambda members: ctx.read(self.input, members))

    def gathered(self, indices: Indices, read: Callable[[Indices], Block]) -> Block:
        starts = indices * self.batch_size
        sizes = np.minimum(self.batch_size, self.input.cardinality - starts)
        row_bytes = sum(map(fixed_bytes, leaves(self.input.spec)))
        check_room(sizes.sum(dtype=float) * (sizes.itemsize + row_bytes))
        members, offsets = run_indices(starts, sizes)
        return self.of_runs(read(members), offsets)

    def of_runs(self, slots: Block, offsets: Indices) -> Block:
        """A batch for each run between two offsets, or the first failure in it."""
        block = self.screened(slots)
        if not block.failures:
            return self.assemble(block, offsets)
        pieces = (block.slice(start, stop) for start, stop in pairwise(offsets.tolist()))
        return concat_blocks(
            [
                Block.failed(next(iter(p.failures.values()))) if p.failures else self._one(p)
                for p in pieces
            ]
        )

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return self.batches(ctx, ctx.open(self.input, state))

    def batches(self, ctx: Context, blocks: Iterator[Block]) -> Iterator[Block]:
        """The batches of these blocks. Each one's state is the cursor of its first row."""
        pace = ctx.pace(self) if self.enlarges else None
        tasks, work = self._gatherings(ctx, blocks, pace), partial(self._assembled, pace)
        if self.workers == 1:
            return map(work, tasks)
        return ctx.parallel(self, work, tasks, self.workers)

    def _gatherings(
        self, ctx: Context, blocks: Iterator[Block], pace: Pace | None
    ) -> Iterator[list[Block]]:
        """Pieces that make whole batches, or the last batch, or that end in a failure."""
        size, waiting, count, nbytes = self.batch_size, list[Block](), 0, 0
        with ctx.hold(self) as holding:
            for block in blocks:
                for piece in self.screened(block).runs():
                    if piece.failures:
                        yield [*waiting[:1], piece]
                        waiting, count = [], 0
                        continue
                    start = min(size - count, piece.rows) if waiting else 0
                    if waiting:
                        waiting.append(piece.slice(0, start))
                        count += start
                        if count == size:
                            yield waiting
                            waiting, count = [], 0
                    stop = piece.rows - (piece.rows - start) % size
                    while start < stop:
                        end = min(start + max(pace.rows // size, 1) * size, stop) if pace else stop
                        yield [piece.slice(start, start := end)]
                    if stop < piece.rows:
                        waiting = [piece.slice(stop, piece.rows)]
                        count = piece.rows - stop
                        nbytes = 0
                    elif waiting:
                        holding.resize(nbytes := nbytes + waiting[-1].nbytes)
            if waiting and not self.drop_remainder:
                yield waiting

    def _assembled(self, pace: Pace | None, pieces: list[Block]) -> Block:
        if pieces[-1].failures:
            return pieces[-1].at(pieces[0].cursor)
        rows = concat_blocks(pieces)
        offsets = np.arange(0, rows.rows + 1, min(self.batch_size, rows.rows))
        batches = self.assemble(rows, offsets)
        if pace:
            pace.record(rows.rows, batches.nbytes)
        return batches.at(rows.cursor)

    def _one(self, rows: Block) -> Block:
        return self.assemble(rows, np.array([0, rows.rows]))


class Batch(Batching, op="batch"):
    """Stacks `batch_size` elements of one shape along a new first dimension."""

    def prepare(self) -> Tree:
        return map_tree(lambda leaf: batch_spec(leaf, self.known_size), self.input.spec)

    @property
    def can_fail(self) -> bool:
        return not all(leaf.is_fixed for leaf in leaves(self.input.spec))

    def assemble(self, rows: Block, offsets: Indices) -> Block:
        return stacked(rows, offsets, self.input.spec, self.label)


class MapAndBatch(Fused, Transform, op="map_and_batch", internal=True):
    """Gives each worker whole batches, so that the function's output already is the batch."""

    mapper: RowWise = derived()
    batcher: Batch = derived()
    workers: Workers = derived(1)

    def prepare(self) -> Tree:
        return self.batcher.spec

    @property
    def parts(self) -> tuple[Node, ...]:
        return (*self.mapper.parts, self.batcher)

    @property
    def cardinality(self) -> int:
        return self.batcher.cardinality

    @property
    def indexed(self) -> bool:
        return self.input.indexed

    def indexing(self, ctx: Context, inputs: Callable[[Node], Node]) -> Node:
        mapper = self.mapper.copy(input=inputs(self.input))
        return self if mapper.input is self.input else self.batcher.copy(input=mapper)

    def read(self, ctx: Context, indices: Indices) -> Block:
        mapper = self.mapper.copy(input=self.input)
        return self.batcher.gathered(indices, lambda members: mapper.read(ctx, members))

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        if state:  # a map keeps slots, so those to skip can be skipped in its input
            (cursor, position), skip = state
            state = Cursor(*cursor).after(skip), position + skip
        mapped = run_in_pieces(
            self, ctx, state, self.mapper.apply, self.workers, self.batcher.batch_size
        )
        return self.batcher.batches(ctx, mapped)


def unbatched(block: Block, step: str) -> Block:
    """The slices of every row along the first dimension of its leaves."""
    if not block.rows:
        return block
    parts = [split_rows(column) for column in leaves(block.columns)]
    counts = np.array([of_leaf for _, of_leaf in parts])
    odd = np.flatnonzero((counts != counts[0]).any(axis=0) | (counts[0] < 0)).tolist()
    if odd:
        cause = "its leaves need one first dimension, but have {}"
        errors = {
            row: cause.format([n if n >= 0 else None for n in counts[:, row].tolist()])
            for row in odd
        }
        return unbatched(block.without(errors, step), step)
    origins = block.origins and block.origins.take(np.arange(block.rows).repeat(counts[0]))
    rows = Block(
        rebuild(block.columns, (column for column, _ in parts)), len(parts[0][0]), {}, origins
    )
    return (
        woven(rows, block.row_slots().repeat(counts[0]), block.failures) if block.failures else rows
    )


class Unbatch(Transform, op="unbatch"):
    """Splits each element along its first dimension."""

    def prepare(self) -> Tree:
        if not leaves(self.input.spec):
            raise SpecError(f"there is nothing to take apart in {self.input.spec!r}")
        spec = map_tree(row_spec, self.input.spec)
        if len(sizes := self._first_dimensions - {None}) > 1:
            raise SpecError(f"every leaf needs the same first dimension; found {sorted(sizes)}")
        return spec

    @property
    def _first_dimensions(self) -> set[Any]:
        return {leaf.shape[0] if leaf.shape else None for leaf in leaves(self.input.spec)}

    @property
    def cardinality(self) -> int:
        size, each = self.input.cardinality, max(self._first_dimensions - {None}, default=None)
        if size <= 0:
            return size
        return UNKNOWN if each is None or size * each > INT64_MAX else size * each

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return (
            unbatched(block, self.label).at(block.cursor) for block in ctx.open(self.input, state)
        )


class SlidingWindowBatch(Transform, op="sliding_window_batch"):
    """Batches of `window_size` elements, `window_stride` apart, that start every `window_shift`."""

    window_size: int = integer(minimum=1)
    window_shift: int = integer(minimum=1, default=1)
    window_stride: int = integer(minimum=1, default=1)

    def prepare(self) -> Tree:
        return map_tree(lambda leaf: batch_spec(leaf, self.window_size), self.input.spec)

    @property
    def _span(self) -> int:
        return (self.window_size - 1) * self.window_stride + 1

    def _windows_in(self, rows: int) -> int:
        return max(0, (rows - self._span) // self.window_shift + 1)

    @property
    def cardinality(self) -> int:
        size = self.input.cardinality
        return size if size < 0 else self._windows_in(size)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        # From the cursor, the next window starts after `gap` rows; `told` slots have been seen.
        cursor, gap, told = state or (None, 0, 0)
        feed, pace, short = Feed(ctx, self.input, cursor), ctx.pace(self), self._span + gap
        with ctx.hold(self) as holding:
            while feed.fill(told + 1, holding) > told:
                waiting = feed.fill(told + min(short, pace.limit), holding)
                state = feed.cursor, gap, told
                block = feed.peek(
                    min(waiting, told + max(short, 1) + (pace.rows - 1) * self.window_shift)
                )
                count, slots = self._windows_in(block.rows - gap), block.row_slots()
                starts = gap + np.arange(count) * self.window_shift
                windows = pace.measure(max(count, 1), partial(self._windows, block.good(), starts))
                failures = {slot: error for slot, error in block.failures.items() if slot >= told}
                yield woven(
                    windows, slots[starts + self._span - 1] if count else starts, failures
                ).at(state)
                following = gap + count * self.window_shift
                used = int(slots[following]) if following < block.rows else len(block)
                feed.drop(used)
                gap, told = max(following - block.rows, 0), len(block) - used
                short = following + self._span - block.rows

    def _windows(self, rows: Block, starts: Indices) -> Block:
        if not len(starts):
            return Block(None, 0)
        check_room(len(starts) * self.window_size * (starts.itemsize + rows.nbytes / rows.rows))
        members = (starts[:, None] + np.arange(self.window_size) * self.window_stride).ravel()
        return stacked(
            rows.take(members),
            np.arange(0, len(members) + 1, self.window_size),
            self.input.spec,
            self.label,
        )
