"""Steps that lay datasets side by side or end to end."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, takewhile
from typing import Any

import numpy as np

from feedline import keys
from feedline.elements.block import Block, Cursor, concat_blocks
from feedline.elements.columns import Dense
from feedline.elements.segments import Indices, stable_order
from feedline.elements.spec import ArraySpec, common_spec
from feedline.elements.tree import Tree, map_tree, rebuild
from feedline.graph.arguments import INT64_MAX, derived, integer
from feedline.graph.context import Context, cursor_of
from feedline.graph.node import INFINITE, UNKNOWN, Node, Transform, datasets, one_dataset
from feedline.graph.tasks import TaskSource
from feedline.operators.feed import Feed
from feedline.operators.origin import by_position
from feedline_wire import SpecError

_TILED_UP_TO = 256  # elements; many passes this short are read by index into one block


class Arranging(Node):
    @property
    def can_fail(self) -> bool:
        return False

    @property
    def keeps_slots(self) -> bool:
        return True

    @property
    def indexed(self) -> bool:
        return self.cardinality >= 0 and all(source.indexed for source in self.inputs)


def read_by_group(groups: Indices, read: Callable[[int, Indices], Block]) -> Block:
    """Reads each group's share at once, given where it stands, and restores the order."""
    order = stable_order(groups)
    shares = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    blocks = [read(int(groups[share[0]]), share) for share in shares]
    if len(blocks) == 1:
        return blocks[0]
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return concat_blocks(blocks).take(places)


class Repeat(Arranging, Transform, op="repeat"):
    """The input `count` times over; for ever if `count` is left out or -1."""

    count: int | None = integer(default=None)
    is_idle: bool = derived(False)
    """As written, it makes one pass and keys no draws. That decides where ranks cut batches, so it
    must not change when a rule removes a random step.
    """

    def prepare(self) -> Tree:
        self.settle(is_idle=self.count == 1 and not any(s.is_random for s in self.input.walk()))
        return self.input.spec

    @property
    def _endless(self) -> bool:
        return self.count is None or self.count < 0

    @property
    def cardinality(self) -> int:
        size = self.input.cardinality
        if size == 0 or self.count == 0:
            return 0
        if self.count is None or self.count < 0:
            return INFINITE
        return (
            size if size < 0 else size * self.count if size * self.count <= INT64_MAX else UNKNOWN
        )

    @property
    def _passes_differ(self) -> bool:
        return any(step.is_random or step.is_stateful for step in self.input.walk())

    @property
    def _is_tiled(self) -> bool:
        short = 0 <= self.input.cardinality <= _TILED_UP_TO and self.cardinality != UNKNOWN
        return short and self.input.reads_as_it_runs and not self._passes_differ

    @property
    def state_form(self) -> list[Any]:
        return [*super().state_form, self._is_tiled]

    @property
    def does_nothing(self) -> bool:
        return self.is_idle

    def read(self, ctx: Context, indices: Indices) -> Block:
        passes = indices // self.input.cardinality
        within = indices - passes * self.input.cardinality
        if not self._passes_differ:
            return ctx.read(self.input, within)
        return read_by_group(passes, lambda n, at: ctx.repetition(n).read(self.input, within[at]))

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        if self._is_tiled:
            size = self.input.cardinality
            yield from by_position(
                self,
                ctx,
                state,
                lambda a, b: ctx.read(
                    self.input, keys.below(np.arange(a, b).view(np.uint64), size)
                ),
            )
            return
        done, cursor = state or (0, None)
        while self._endless or done < (self.count or 0):
            empty = cursor is None
            for block in ctx.repetition(done).open(self.input, cursor):
                empty = False
                yield block.at((done, block.cursor))
            if empty and (self._endless or self.cardinality == 0 or not self._passes_differ):
                return
            ctx.check_cancelled()
            done, cursor = done + 1, None
            if not empty and isinstance(self.input, TaskSource):  # its workers need not pause
                passes = range(done, INT64_MAX if self._endless else self.count or 0)
                yield from ctx.open(self.input.copy(passes=passes))
                return


class Concatenate(Arranging, Transform, op="concatenate"):
    """The input, and then another dataset of the same structure and dtypes."""

    dataset: Node = one_dataset()

    def prepare(self) -> Tree:
        return common_spec(self.input.spec, self.dataset.spec)

    @property
    def cardinality(self) -> int:
        sizes = (self.input.cardinality, self.dataset.cardinality)
        return INFINITE if INFINITE in sizes else UNKNOWN if UNKNOWN in sizes else sum(sizes)

    @property
    def indexed(self) -> bool:
        return all(source.indexed for source, _, _ in self._joined())

    def _joined(self, state: Any = None) -> Iterator[tuple[Node, Any, tuple[int, ...]]]:
        """The datasets under this and the concatenations that it reads, from a state on.

        A loop builds hundreds of those, so the last one does the work of all. Each dataset comes
        with its cursor, and with the side that it is on in each of them, innermost first.
        """
        pending: list[tuple[Node, Any, tuple[int, ...]]] = [(self, Cursor(state), ())]
        while pending:
            node, cursor, sides = pending.pop()
            if not isinstance(node, Concatenate):
                yield node, cursor, sides
                continue
            side, within = (cursor and cursor[0]) or (0, None)
            pending.append((node.dataset, within if side else None, (1, *sides)))
            if not side:
                pending.append((node.input, within, (0, *sides)))

    def read(self, ctx: Context, indices: Indices) -> Block:
        sources = [source for source, _, _ in self._joined()]
        sizes = (source.cardinality for source in sources[:-1])
        starts = [min(start, INT64_MAX) for start in accumulate(sizes, initial=0)]
        which = np.searchsorted(starts, indices, "right") - 1
        return read_by_group(which, lambda n, at: ctx.read(sources[n], indices[at] - starts[n]))

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        for source, start, sides in self._joined(state):
            for block in ctx.open(source, start):
                cursor = cursor_of(block)
                for side in sides:
                    cursor = Cursor((side, cursor))
                yield block.at(cursor.state)


class Zip(Arranging, op="zip"):
    """One element from each dataset, as a tuple or a dict, until one of them ends."""

    datasets: Tree = datasets(keyed=True)

    @classmethod
    def by_name(cls, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        return super().by_name([tuple(positional)] if len(positional) > 1 else positional, named)

    def prepare(self) -> Tree:
        return map_tree(lambda source: source.spec, self.datasets)

    @property
    def cardinality(self) -> int:
        sizes = {source.cardinality for source in self.inputs}
        return min(sizes - {INFINITE}, default=INFINITE)

    @property
    def keeps_slots(self) -> bool:
        return len({source.cardinality for source in self.inputs}) == 1

    def read(self, ctx: Context, indices: Indices) -> Block:
        return zipped(self.datasets, [ctx.read(source, indices) for source in self.inputs])

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        cursors = state or [None] * len(self.inputs)
        feeds = [Feed(ctx, source, at) for source, at in zip(self.inputs, cursors, strict=True)]
        while all(feed.fill() for feed in feeds):
            state, size = [feed.cursor for feed in feeds], min(feed.fill() for feed in feeds)
            yield zipped(self.datasets, [feed.take(size) for feed in feeds]).at(state)
        # As in tf.data, a failure counts if it is met before the input that has ended.
        for feed in takewhile(Feed.fill, feeds):
            if (block := feed.take(1)).failures:
                yield block.unmarked()
                return
        # A cache is complete only once its end is seen, and the inputs may all end here.
        for source, feed in zip(self.inputs, feeds, strict=True):
            if any(step.op == "cache" for step in source.walk()):
                feed.fill()


def zipped(structure: Tree, blocks: list[Block]) -> Block:
    """The blocks side by side. A failure in any of them fails the slot."""
    failures = {slot: error for block in blocks[::-1] for slot, error in block.failures.items()}
    if failures:
        whole = np.delete(np.arange(len(blocks[0])), list(failures))
        blocks = [block.take(whole) for block in blocks]
    columns = rebuild(structure, (block.columns for block in blocks))
    origins = next((block.origins for block in blocks if block.origins), None)
    return Block(columns, blocks[0].rows, dict(sorted(failures.items())), origins)


class Enumerate(Arranging, Transform, op="enumerate"):
    """Pairs each element with its number. A failure uses a number up, as in tf.data."""

    start: int = integer(default=0)

    def prepare(self) -> Tree:
        if self.start + self.input.cardinality - 1 > INT64_MAX:
            raise SpecError(f"from a `start` of {self.start}, the numbers would not fit int64")
        return ArraySpec(np.int64), self.input.spec

    @property
    def cardinality(self) -> int:
        return self.input.cardinality

    def read(self, ctx: Context, indices: Indices) -> Block:
        return self._numbered(ctx.read(self.input, indices), indices + self.start)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        cursor, position = state or (None, 0)
        for block in ctx.open(self.input, cursor):
            numbers = np.arange(position, position + len(block))
            numbers += self.start
            yield self._numbered(block, numbers).at((block.cursor, position))
            position += len(block)

    def _numbered(self, block: Block, numbers: Indices) -> Block:
        numbers = numbers[block.row_slots()] if block.failures else numbers
        return (
            block.mapped((Dense(numbers), block.columns), {}, self.label) if block.rows else block
        )
