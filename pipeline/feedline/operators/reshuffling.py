"""Many shuffled passes over a short dataset, made at once."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline import keys
from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline.graph.arguments import INT64_MAX, derived
from feedline.graph.context import Context
from feedline.graph.node import INFINITE, Node, Transform
from feedline.operators.mapping import Fused
from feedline.operators.sequencing import Repeat
from feedline.operators.shuffling import Shuffle, in_spans


class ShuffleAndRepeat(Fused, Transform, op="shuffle_and_repeat", internal=True):
    """Its input is the same in every pass, has random access, and fits the shuffle's buffer."""

    shuffler: Shuffle = derived()
    repeater: Repeat = derived()

    @property
    def parts(self) -> tuple[Node, ...]:
        return self.shuffler, self.repeater

    @property
    def cardinality(self) -> int:
        return self.repeater.cardinality

    @property
    def indexed(self) -> bool:
        return self.repeater.indexed

    def indexing(self, ctx: Context, inputs: Callable[[Node], Node]) -> Node:
        return self.repeater.copy(input=self.shuffler.copy(input=inputs(self.input)))

    def read(self, ctx: Context, indices: Indices) -> Block:
        size = self.input.cardinality
        passes, which = np.unique(indices // size, return_inverse=True)
        pass_keys = [self.shuffler.key_for_all(ctx.repetition(n)) for n in passes.tolist()]
        # What `keys.Permutation` does for a small size, for all passes in one sort.
        orders = np.argsort(keys.bits(np.array(pass_keys, np.uint64)[:, None], np.arange(size)))
        return ctx.read(self.input, orders[which, indices % size])

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        size = INT64_MAX if self.cardinality == INFINITE else self.cardinality
        return in_spans(self, ctx, state, size, lambda at: self.read(ctx, at), 1)
