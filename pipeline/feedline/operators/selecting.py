"""Steps that choose elements by their position. A failure has no position: it always passes."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from feedline import keys
from feedline.elements.block import Block, Cursor
from feedline.elements.segments import Indices
from feedline.elements.tree import Tree
from feedline.graph.arguments import derived, integer, numbers
from feedline.graph.context import Context
from feedline.graph.node import INFINITE, UNKNOWN, Node, Transform
from feedline.graph.pace import MOST_ROWS
from feedline.operators.shuffling import Shuffle, in_spans
from feedline_wire import SpecError

_INDEXED_UP_TO = 1 << 26  # elements; random access to a part of a split lists its members

_LEAST_BLOCK_ROWS = 16


def counted(ctx: Context, source: Node, state: Any) -> Iterator[tuple[Block, int]]:
    """An input's blocks, each with the number of rows before it, and marked with that."""
    cursor, seen = state or (None, 0)
    for block in ctx.open(source, cursor):
        yield block.at((block.cursor, seen)), seen
        seen += block.rows


class Selecting(Transform):
    @property
    def can_fail(self) -> bool:
        return False

    @property
    def indexed(self) -> bool:
        return self.input.indexed


class Take(Selecting, op="take"):
    """The first `count` elements; all of them if it is -1."""

    count: int = integer()

    @property
    def cardinality(self) -> int:
        size = self.input.cardinality
        if self.count <= 0:
            return size if self.count else 0
        return self.count if size == INFINITE else min(size, self.count)

    @property
    def does_nothing(self) -> bool:
        return self.count < 0

    def read(self, ctx: Context, indices: Indices) -> Block:
        return ctx.read(self.input, indices)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        if self.count == 0:
            return
        source = next(self.input.walk())
        if (
            self.count > 0
            and source.reads_files
            and 0 < source.cardinality == self.input.cardinality
        ):
            # Or it would read several whole blocks ahead, of rows that nothing takes.
            ctx = ctx.with_blocks_of(max(self.count // 4, _LEAST_BLOCK_ROWS))
        for block, seen in counted(ctx, self.input, state):
            if 0 < self.count <= seen + block.rows:
                yield block.slice(0, int(block.row_slots()[self.count - seen - 1]) + 1)
                return
            yield block


class Skip(Selecting, op="skip"):
    """Leaves out the first `count` elements; all of them if it is -1."""

    count: int = integer()
    jumps: bool = derived(False)
    """It starts its input after `count` slots."""

    def prepare(self) -> Tree:
        pending, seen = [self.input] if self.count else [], set()
        while pending:
            step = pending.pop()
            if isinstance(step, Shuffle) and step.reshuffle_each_iteration is None:
                raise SpecError(
                    f"{step.label} gives another order in each epoch, so the skipped elements "
                    "would differ and validation data would leak into training; use split(), "
                    "or give that shuffle reshuffle_each_iteration"
                )
            if getattr(step, "shuffle_files", False):
                raise SpecError(
                    f"{step.label} reads its files in another order in each epoch, so validation "
                    "data would leak into training; use split(), or shuffle after the skip"
                )
            if step not in seen and not step.fixes_input and step.op != "repeat":
                seen.add(step)
                pending += step.inputs
        return self.input.spec

    @property
    def cardinality(self) -> int:
        size = self.input.cardinality
        return 0 if self.count < 0 else size if size < 0 else max(size - self.count, 0)

    @property
    def does_nothing(self) -> bool:
        return self.count == 0

    def read(self, ctx: Context, indices: Indices) -> Block:
        return ctx.read(self.input, indices + self.count)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        if self.count < 0:
            return
        if self.jumps and state is None and (start := self.input.state_at(self.count)) is not None:
            state = Cursor(start), self.count
        for block, seen in counted(ctx, self.input, state):
            if dropped := min(max(self.count - seen, 0), block.rows):
                rest = (
                    block.keep(np.arange(dropped, block.rows))
                    if block.failures
                    else block.slice(dropped, block.rows)
                )
                yield rest.at(block.state)
            else:
                yield block


class Shard(Selecting, op="shard"):
    """Every `num_shards`-th element, starting at `index`."""

    num_shards: int = integer(minimum=1)
    index: int = integer(minimum=0)
    jumps: bool = derived(False)
    """It reads only its own slots, by index."""

    def prepare(self) -> Tree:
        if self.index >= self.num_shards:
            raise SpecError(
                f"`index` must be below num_shards ({self.num_shards}), found {self.index}"
            )
        return self.input.spec

    @property
    def cardinality(self) -> int:
        size = self.input.cardinality
        return size if size < 0 else len(range(self.index, size, self.num_shards))

    @property
    def does_nothing(self) -> bool:
        return self.num_shards == 1

    @property
    def state_form(self) -> list[Any]:
        return [*super().state_form, self.jumps]

    def read(self, ctx: Context, indices: Indices) -> Block:
        return ctx.read(self.input, indices * self.num_shards + self.index)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        if self.jumps:
            return in_spans(self, ctx, state, self.cardinality, partial(self.read, ctx), "auto")
        return (
            block.every(self.num_shards, (self.index - seen) % self.num_shards).at(block.state)
            for block, seen in counted(ctx, self.input, state)
        )


class Split(Selecting, op="split"):
    """Part `index` of a random division into parts that is the same in every epoch."""

    fractions: list[float] = numbers()
    index: int = integer(minimum=0)
    seed: int | None = integer(default=None)
    by_chance: bool = derived(False)
    """It divides as it does an input of unknown size, though an index has told the size."""

    fixes_input = True

    def indexing(self, ctx: Context, inputs: Callable[[Node], Node]) -> Node:
        if (source := inputs(self.input)) is self.input:
            return self
        return self.copy(input=source, by_chance=self.by_chance or self.input.cardinality < 0)

    def prepare(self) -> Tree:
        if abs(sum(self.fractions) - 1) > 1e-6:
            raise SpecError(
                f"`fractions` must add up to 1; {self.fractions} add up to {sum(self.fractions):g}"
            )
        if self.index >= len(self.fractions):
            raise SpecError(f"`index` must be below {len(self.fractions)}, found {self.index}")
        return self.input.spec

    @property
    def indexed(self) -> bool:
        return self.input.indexed and self.input.cardinality <= _INDEXED_UP_TO

    @property
    def _division(self) -> "_Division":
        edges = np.cumsum([0, *self.fractions])
        low, high = edges[self.index : self.index + 2] / edges[-1]
        key = keys.derive(2, self.seed or 0)
        return _Division(key, self.input.cardinality, float(low), float(high), self.by_chance)

    @property
    def cardinality(self) -> int:
        division = self._division
        if division.by_chance and division.size > 0:
            return len(_members(division))
        if division.size >= 0:
            return len(division.ranks)
        return division.size if self.fractions[self.index] else UNKNOWN

    def read(self, ctx: Context, indices: Indices) -> Block:
        return ctx.first_pass(seed=0).read(self.input, _members(self._division)[indices])

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        # Parts that run under different `seed` options must still not overlap.
        division = self._division
        for block, seen in counted(ctx.first_pass(seed=0), self.input, state):
            yield block.keep(division.among(seen, block.rows)).at(block.state)


class _Division(NamedTuple):
    """One part. Of a known number of elements it has an exact share, else one by chance."""

    key: int
    size: int
    low: float
    high: float
    by_chance: bool

    @property
    def ranks(self) -> range:
        return range(
            *(min(round(Fraction(edge) * self.size), self.size) for edge in (self.low, self.high))
        )

    def among(self, first: int, count: int) -> Indices:
        """Which of the `count` positions from `first` on belong to the part, counted from 0."""
        positions = np.arange(first, first + count)
        if self.size <= 0 or self.by_chance:
            chance = keys.unit(keys.bits(self.key, positions))
            return np.flatnonzero((chance >= self.low) & (chance < self.high))
        ranks = keys.permutation(self.key, self.size).at(
            positions % self.size if first + count > self.size else positions
        )
        return np.flatnonzero((ranks >= self.ranks.start) & (ranks < self.ranks.stop))


@lru_cache(maxsize=4)
def _members(division: _Division) -> Indices:
    starts = range(0, division.size, MOST_ROWS)
    return np.concatenate(
        [at + division.among(at, min(MOST_ROWS, division.size - at)) for at in starts]
    )
