"""The datasets that a step's function gives for its input, in the two ways they can be read."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from threading import Semaphore
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedline.elements.block import Block, Cursor
from feedline.elements.columns import Column
from feedline.elements.segments import Indices, offsets_of
from feedline.elements.spec import DatasetSpec
from feedline.elements.tree import Tree
from feedline.expr.expression import Call
from feedline.expr.function import Function
from feedline.expr.limits import BlockTooLarge
from feedline.expr.paths import Path, restricted
from feedline.expr.primitive import Suspects
from feedline.graph.arguments import Workers, derived
from feedline.graph.context import Context, cursor_of
from feedline.graph.node import Node, Transform
from feedline.graph.pace import BLOCK_BYTES, CHUNK_BYTES, Pace
from feedline.graph.sites import assign_sites
from feedline.operators.calling import Calls, applied, bind_for
from feedline.operators.feed import Feed
from feedline.operators.inserted import Select
from feedline.operators.nested.ahead import MOST_OPEN, Begun
from feedline.operators.nested.calls import Examples, learning_from
from feedline.operators.nested.measuring import noting
from feedline.operators.nested.planned import Segments, expanded
from feedline.python.binding import Bound
from feedline.python.probe import Unlearned
from feedline_wire import DataError, RunError, SpecError

Planner: TypeAlias = Callable[[Node], Node]
"""Rewrites a dataset that is about to run. Its `repr` tells apart those that differ in how."""


class Small(NamedTuple):
    """Consecutive slots of the input whose datasets are in memory. A failed slot has no members."""

    cursor: Cursor
    position: int
    members: Block
    offsets: Indices
    failures: dict[int, DataError]

    @property
    def slots(self) -> int:
        return len(self.offsets) - 1

    def slice(self, start: int, stop: int) -> "Small":
        offsets = self.offsets[start : stop + 1]
        return Small(
            self.cursor.after(start),
            self.position + start,
            self.members.slice(int(offsets[0]), int(offsets[-1])),
            offsets - offsets[0],
            {slot - start: e for slot, e in self.failures.items() if start <= slot < stop},
        )


class Lazy(NamedTuple):
    """One slot of the input, whose dataset runs as a pipeline of its own."""

    cursor: Cursor
    position: int
    node: Node
    begun: Begun | None = None


class _Made(Block):
    """The datasets of some slots, in the form that a stage's queue can weigh."""

    def __init__(self, parts: Iterator[Small | Lazy], slots: int, nbytes: int) -> None:
        super().__init__(None, slots)
        self.parts, self._nbytes = parts, nbytes


class Flattening(Calls, Transform):
    """A step that gives the elements of the datasets that its function makes."""

    workers: Workers = derived(1)
    """They make datasets, and begin to read those of files."""
    planner: Planner | None = derived()
    kept: frozenset[Path] | None = derived()
    """The leaves of those elements that it passes on, if not all."""

    @property
    def state_form(self) -> list[Any]:
        return [*super().state_form, repr(self.planner), self.kept is None]

    @property
    def is_random(self) -> bool:
        return True  # as those datasets may be

    @property
    def can_fail(self) -> bool:
        return True

    @property
    def ends_in_batching(self) -> bool:
        """Whether a batching step is the last thing that its function does to a dataset."""
        made = (fn.region.outputs for fn in self.functions if isinstance(fn, Function))
        return any(
            isinstance(call, Call) and call.primitive.name.endswith("batch") for call in made
        )

    def bind_maker(self, key: str, parameters: tuple[Tree, ...], examples: Examples) -> Tree:
        """Binds the function that makes the datasets, and gives the spec of their elements."""
        with learning_from(examples):
            fn = bind_for(getattr(self, key), parameters, examples)
        self.settle(**{key: fn})
        if isinstance(fn.spec, Unlearned):
            return fn.spec
        if not isinstance(fn.spec, DatasetSpec):
            raise SpecError(
                f"`{key}` gives {fn.spec!r}, but must give one dataset, "
                "such as Dataset.from_tensor_slices(x) or Dataset.zip([a, b])"
            )
        return fn.spec.element_spec

    def datasets(
        self, ctx: Context, fn: Bound, feed: Feed, position: int
    ) -> Iterator[Small | Lazy]:
        """What `fn` gives for the rest of the feed, which stands at this position."""
        pace, permits = ctx.pace(self), Semaphore(MOST_OPEN if self.workers != 1 else 0)

        def pieces(position: int) -> Iterator[tuple[Block, int]]:
            while waiting := feed.fill():
                piece = feed.take(piece_size(pace, waiting))
                yield piece, position
                position += len(piece)

        def work(task: tuple[Block, int]) -> Block:
            began, (piece, position) = time.perf_counter(), task
            made = _parts(ctx, self._made(ctx, fn, piece, position), position)
            parts, ready, slots, nbytes = map(self._narrowed, made), [], 0, 0
            while nbytes < BLOCK_BYTES and (part := next(parts, None)):
                if isinstance(part, Small):
                    slots, nbytes = slots + part.slots, nbytes + part.members.nbytes
                else:
                    part = self._begun(ctx, part, permits)
                    slots, nbytes = slots + 1, nbytes + (part.begun.nbytes if part.begun else 0)
                ready.append(part)
                ctx.check_cancelled()
            pace.record(slots, nbytes, time.perf_counter() - began)
            return _Made(chain(ready, parts), len(piece), nbytes)

        for result in ctx.parallel(self, work, pieces(position), self.workers):
            assert isinstance(result, _Made)
            yield from result.parts

    def _narrowed(self, part: Small | Lazy) -> Small | Lazy:
        if self.kept is None or isinstance(part, Lazy) or not part.members.rows:
            return part
        columns = restricted(part.members.columns, self.kept)
        return part._replace(members=replace(part.members, columns=columns))

    def _begun(self, ctx: Context, lazy: Lazy, permits: Semaphore) -> Lazy:
        """The dataset with its first blocks, if it reads files and may do so before its turn."""
        steps = list(lazy.node.walk()) if self.workers != 1 else []
        if not any(step.reads_files for step in steps) or any(step.is_stateful for step in steps):
            return lazy
        if not permits.acquire(blocking=False):
            return lazy
        return lazy._replace(begun=Begun(self.opened(ctx, lazy, None), permits, CHUNK_BYTES))

    def dataset_at(self, ctx: Context, fn: Bound, feed: Feed, position: int) -> Lazy:
        """The next slot's dataset, for one that a checkpoint left half read."""
        made = self._made(ctx, fn, feed.take(1), position)
        if not made.rows:
            raise RunError(f"{self.label}: the input is not what it was at the checkpoint")
        return Lazy(cursor_of(made), position, next(iter(made.columns.rows())))

    def _made(self, ctx: Context, fn: Bound, piece: Block, position: int) -> Block:
        positions = np.arange(position, position + len(piece))
        return applied(ctx, self, fn, piece, positions) if piece.rows else piece

    def opened(self, ctx: Context, lazy: Lazy, cursor: Sequence[Any] | None) -> Iterator[Block]:
        if lazy.begun:
            return iter(lazy.begun)
        node = lazy.node
        if any(step.is_random for step in node.walk()):
            node = assign_sites(node)
        if self.kept is not None:
            node = Select(input=node, kept=self.kept, number=node.number)
        if self.planner:
            node = self.planner(node)
        return map(self._blamed, ctx.nested(self, lazy.position).open(node, cursor))

    def _blamed(self, block: Block) -> Block:
        if not block.failures:
            return block
        where = f"in a dataset of {self.label}"
        return replace(
            block, failures={s: DataError(f"{where}, {e}") for s, e in block.failures.items()}
        )


def piece_size(pace: Pace, waiting: int) -> int:
    """A block that is only a little too large stays whole, as its pieces would be joined again."""
    return waiting if waiting <= min(2 * pace.rows, pace.limit) else pace.rows


def _parts(ctx: Context, made: Block, position: int) -> Iterator[Small | Lazy]:
    """A block of datasets, cut where one must be read lazily."""
    try:
        small, segments = _small_ones(ctx, made.columns, made.rows)
    except BlockTooLarge:
        half = len(made) // 2
        yield from _parts(ctx, made.slice(0, half), position)
        yield from _parts(ctx, made.slice(half, len(made)), position + half)
        return
    slots, lengths = made.row_slots(), np.zeros(len(made), np.int64)
    lengths[slots[small]] = segments.lengths
    whole = Small(
        cursor_of(made), position, segments.members, offsets_of(lengths), dict(made.failures)
    )
    start = 0
    for row in np.delete(np.arange(made.rows), small).tolist() if len(small) < made.rows else ():
        slot = int(slots[row])
        if slot > start:
            yield whole.slice(start, slot)
        (node,) = made.columns.slice(row, row + 1).rows()
        yield Lazy(whole.cursor.after(slot), position + slot, node)
        start = slot + 1
    if start < len(made):
        yield whole.slice(start, len(made)) if start else whole


def _small_ones(ctx: Context, datasets: Column, rows: int) -> tuple[Indices, Segments]:
    """The rows whose datasets can be made at once, and their elements."""
    small = np.arange(rows)
    while len(small):
        try:
            with noting(ctx):
                return small, expanded(datasets if len(small) == rows else datasets.take(small))
        except Suspects as suspects:
            small = small[~suspects.rows]
        except BlockTooLarge:
            if rows > 1:
                raise
            small = small[:0]
    return small, Segments(Block(None, 0), np.zeros(1, np.int64))
