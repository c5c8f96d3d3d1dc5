"""`window`: runs of elements as datasets."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from feedline.elements.block import Block
from feedline.elements.columns import Groups
from feedline.elements.segments import offsets_of, run_indices
from feedline.elements.spec import DatasetSpec
from feedline.elements.tree import Tree, map_tree
from feedline.graph.arguments import flag, integer
from feedline.graph.context import Context
from feedline.graph.node import Transform
from feedline.operators.feed import Feed
from feedline.operators.nested.inner import piece_size
from feedline.primitives.forms import ranges
from feedline_wire import DataError


class Window(Transform, op="window"):
    """For each leaf, datasets of `size` elements, `stride` apart, that start every `shift`."""

    size: int = integer(minimum=1)
    shift: int | None = integer(minimum=1, default=None)
    stride: int = integer(minimum=1, default=1)
    drop_remainder: bool = flag(default=False)

    def prepare(self) -> Tree:
        return map_tree(DatasetSpec, self.input.spec)

    @property
    def can_fail(self) -> bool:
        return False

    @property
    def _shift(self) -> int:
        return self.shift or self.size

    @property
    def _span(self) -> int:
        return (self.size - 1) * self.stride + 1

    def _windows_in(self, slots: int, whole: bool) -> int:
        return max(0, (slots - (self._span if whole else 1)) // self._shift + 1)

    @property
    def cardinality(self) -> int:
        size = self.input.cardinality
        return size if size < 0 else self._windows_in(size, self.drop_remainder)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        """As in tf.data, a failure keeps its place, and fails each window that it is in."""
        feed, pace = Feed(ctx, self.input, state), ctx.pace(self)
        with ctx.hold(self) as holding:
            while waiting := feed.fill(self._span, holding):
                whole = waiting >= self._span or self.drop_remainder
                count = piece_size(pace, self._windows_in(waiting, whole))
                if not count:
                    return
                slots = feed.peek(min((count - 1) * self._shift + self._span, waiting))
                yield pace.measure(count, partial(self._windows, slots, count)).at(feed.cursor)
                feed.skip(count * self._shift)

    def _windows(self, slots: Block, count: int) -> Block:
        stride = min(self.stride, len(slots))
        starts = np.arange(count) * min(self._shift, len(slots))
        lengths = np.minimum((len(slots) - 1 - starts) // stride + 1, self.size)
        if stride > 1 or (count > 1 and self._shift != self.size):
            slots = slots.take(ranges(starts, lengths, stride)[0])
        elif self._shift < self.size:
            slots = slots.frozen()  # the next window has some of these rows too
        offsets, failures = offsets_of(lengths), dict[int, DataError]()
        if slots.failures:
            failed = np.searchsorted(offsets, list(slots.failures), "right") - 1
            for window, error in zip(failed.tolist(), slots.failures.values(), strict=True):
                failures.setdefault(window, error)
            members, offsets = run_indices(
                np.delete(offsets[:-1], failed), np.delete(lengths, failed)
            )
            slots = slots.take(members)
        if not slots.rows:
            return Block(None, 0, failures)
        columns = map_tree(lambda spec, c: Groups(c, offsets, spec), self.input.spec, slots.columns)
        return Block(columns, len(offsets) - 1, failures)
