"""Batches of elements that have about the same length."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from feedline.elements.block import Block, concat_blocks
from feedline.elements.segments import Indices, offsets_of, run_indices, stable_order
from feedline.elements.splicing import splice
from feedline.elements.tree import Tree, map_tree
from feedline.graph.arguments import INT64_MAX, derived, flag, function, integer, integers
from feedline.graph.context import Context
from feedline.graph.node import Transform
from feedline.operators.calling import Calls, bind_to_input, scalars_of
from feedline.operators.padding import Padding, mirroring, padded
from feedline.operators.weaving import woven
from feedline.python.binding import Bound
from feedline_wire import SpecError

_NONE = np.empty(0, np.int64)
_Group = tuple[int, int, int, int]
"""Batches that leave together: when, from which bucket, their first row, and how many rows."""


class BucketBySequenceLength(Calls, Transform, op="bucket_by_sequence_length"):
    """Sorts elements into buckets by length, and gives a padded batch whenever one is full."""

    length_fn: Bound = function()
    bucket_boundaries: list[int] = integers()
    bucket_batch_sizes: list[int] = integers(minimum=1)
    padded_shapes: Any = mirroring()
    padding_values: Any = mirroring()
    pad_to_bucket_boundary: bool = flag(default=False)
    drop_remainder: bool = flag(default=False)
    max_wait: int | None = integer(minimum=0, default=None)
    batches_together: int = integer(minimum=1, default=1)
    plan: Tree = derived()

    def prepare(self) -> Tree:
        boundaries, sizes = self.bucket_boundaries, self.bucket_batch_sizes
        if len(sizes) != len(boundaries) + 1:
            raise SpecError(
                f"{len(boundaries)} boundaries need {len(boundaries) + 1} batch sizes, found "
                f"{len(sizes)}"
            )
        if any(a > b for a, b in pairwise(boundaries)):
            raise SpecError(f"`bucket_boundaries` must rise, found {boundaries}")
        if self.drop_remainder and self.max_wait is not None:
            raise SpecError(
                "`max_wait` makes short batches, which `drop_remainder` would lose; give only one"
            )
        if self.batches_together > 1 and self.max_wait is not None:
            raise SpecError("`max_wait` could break up `batches_together`; give only one")
        self.settle(length_fn=bind_to_input(self.length_fn, self.input, gives="iu"))
        self.settle(plan=Padding.plan(self.input.spec, self.padded_shapes, self.padding_values))
        size = sizes[0] if self.drop_remainder and len(set(sizes)) == 1 else None
        return map_tree(lambda leaf: leaf.batch_spec(size), self.plan)

    @property
    def can_fail(self) -> bool:
        return True

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        """The state is a cursor at or before the oldest row held, with its position; the position
        reached; and for each bucket, the position from which on its rows are still held.
        """
        cursor, position, reached, held_from = state or (
            None,
            0,
            0,
            [0] * len(self.bucket_batch_sizes),
        )
        buckets, marks = _Buckets(self), [(cursor, position)]
        with ctx.hold(self) as holding:
            for whole in ctx.open(self.input, cursor):
                for block in whole.cut_at(reached - position):
                    state = (*marks[0], position, buckets.held_from(position))
                    marks.append((block.cursor, position))
                    positions = np.arange(position, position + len(block))
                    block, lengths = scalars_of(ctx, self, self.length_fn, block, positions)
                    numbers = np.searchsorted(self.bucket_boundaries, lengths, "right")
                    positions = positions[block.row_slots()]
                    if position < reached:
                        again = np.flatnonzero(positions >= np.array(held_from)[numbers])
                        buckets.add(block.good().take(again), numbers[again], positions[again])
                    else:
                        buckets.add(block.good(), numbers, positions)
                        batches, finished_at = buckets.finished(position + len(block))
                        yield woven(batches, finished_at - position, block.failures).at(state)
                    position += len(block)
                    marks = _needed(marks, buckets.held_from(position))
                    holding.resize(buckets.nbytes)
            state = (*marks[0], position, buckets.held_from(position))
            yield buckets.finished(None)[0].at(state)

    def batches(self, rows: Block, sizes: Indices, numbers: Indices) -> Block:
        """`sizes[i]` rows make a batch of bucket `numbers[i]`."""
        if not self.pad_to_bucket_boundary:
            return padded(rows, offsets_of(sizes), self.plan, self.label)
        longest = np.array([*self.bucket_boundaries, 1])[numbers] - 1
        beyond = np.flatnonzero(numbers == len(self.bucket_boundaries)).tolist()
        cause = (
            "pad_to_bucket_boundary needs every length below the last boundary; add a larger one"
        )
        refused = dict.fromkeys(beyond, cause)
        return padded(rows, offsets_of(sizes), self.plan, self.label, longest, refused)

    def keeps_rest(self, number: int) -> bool:
        """Whether a bucket's last rows make a batch. Those that are too long always fail."""
        too_long = self.pad_to_bucket_boundary and number == len(self.bucket_boundaries)
        return too_long or not self.drop_remainder


def _needed(marks: list[tuple[Any, int]], held_from: list[int]) -> list[tuple[Any, int]]:
    """The marks that are the last before some bucket's oldest row."""
    starts = [position for _, position in marks]
    return [marks[i] for i in sorted({bisect_right(starts, first) - 1 for first in held_from})]


class _Buckets:
    """The rows that wait, in the order in which they came."""

    def __init__(self, node: BucketBySequenceLength) -> None:
        self._node = node
        self._blocks: list[Block] = []
        self._numbers = self._positions = _NONE
        self.nbytes = 0

    def add(self, rows: Block, numbers: Indices, positions: Indices) -> None:
        self._blocks.append(rows)
        self._numbers = np.concatenate([self._numbers, numbers])
        self._positions = np.concatenate([self._positions, positions])
        self.nbytes += rows.nbytes

    def held_from(self, position: int) -> list[int]:
        firsts = np.full(len(self._node.bucket_batch_sizes), position)
        firsts[self._numbers[::-1]] = self._positions[::-1]
        return firsts.tolist()  # type: ignore[no-any-return]

    def finished(self, end: int | None) -> tuple[Block, Indices]:
        """The batches that are due before the position `end`, or all, and when each was."""
        order = stable_order(self._numbers)
        edges = offsets_of(
            np.bincount(self._numbers, minlength=len(self._node.bucket_batch_sizes))
        ).tolist()
        groups = (
            self._leftovers(edges) if end is None else self._due(self._positions[order], edges, end)
        )
        found = [
            (due, number, *batch)
            for due, number, start, size in groups
            if end is not None or self._node.keeps_rest(number)
            for batch in self._parted(start, size)
        ]
        if not found:
            return Block(None, 0), _NONE
        finished_at, numbers, starts, sizes = np.array(sorted(found)).T
        members = order[run_indices(starts, sizes)[0]]
        rest = np.delete(np.arange(len(order)), members)
        rows = concat_blocks(self._blocks, splice)
        self._blocks = [rows.take(rest)]
        self._numbers = self._numbers[rest]
        self._positions = self._positions[rest]
        self.nbytes = self._blocks[0].nbytes
        return self._node.batches(rows.take(members), sizes, numbers), finished_at

    def _parted(self, start: int, size: int) -> list[tuple[int, int]]:
        """The start and size of each batch of a group."""
        parts = min(self._node.batches_together, size)
        bounds = [start + size * part // parts for part in range(parts + 1)]
        return [(first, last - first) for first, last in pairwise(bounds)]

    def _group_size(self, number: int) -> int:
        return self._node.bucket_batch_sizes[number] * self._node.batches_together

    def _due(self, positions: Indices, edges: list[int], end: int) -> Iterator[_Group]:
        wait = self._node.max_wait
        for number, (start, last) in enumerate(pairwise(edges)):
            size = self._group_size(number)
            while start < last:
                full_at = int(positions[start + size - 1]) if start + size <= last else INT64_MAX
                due = full_at if wait is None else min(full_at, int(positions[start]) + wait)
                if due >= end:
                    break
                count = (
                    size
                    if due == full_at
                    else int(np.searchsorted(positions[start:last], due, "right"))
                )
                yield due, number, start, count
                start += count

    def _leftovers(self, edges: list[int]) -> Iterator[_Group]:
        """Rows too few for a whole group join those of the next bucket."""
        start = 0
        for number, last in enumerate(edges[1:]):
            while last - start >= (1 if last == edges[-1] else self._node.batches_together):
                count = min(last - start, self._group_size(number))
                yield 0, number, start, count
                start += count
