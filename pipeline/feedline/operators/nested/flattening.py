"""`flat_map`: each element's dataset, one after another."""

from collections.abc import Iterator
from typing import Any

import cloudpickle
import numpy as np

from feedline.elements.block import Block
from feedline.elements.tree import Tree, as_arguments
from feedline.graph.arguments import function
from feedline.graph.context import Context
from feedline.graph.node import Node
from feedline.operators.feed import Feed
from feedline.operators.nested.calls import learning_from
from feedline.operators.nested.inner import Flattening, Lazy
from feedline.operators.weaving import woven
from feedline.python.binding import Bound
from feedline.python.probe import first_elements


class OverElements(Flattening):
    """Its function takes one element of the input."""

    fn: Bound = function()

    def prepare(self) -> Tree:
        return self.bind_maker("fn", as_arguments(self.input.spec), self._examples)

    def _examples(self) -> Iterator[tuple[Tree, ...]]:
        return map(as_arguments, first_elements(self.input))

    # A traced function travels as text, and may need the input's first element to type a file.

    def __getstate__(self) -> tuple[dict[str, Any], bytes]:
        return {**vars(self), "fn": None}, cloudpickle.dumps(self.fn)

    def __setstate__(self, state: tuple[dict[str, Any], bytes]) -> None:
        self.settle(**state[0])
        with learning_from(self._examples):
            self.settle(fn=cloudpickle.loads(state[1]))


class FlatMap(OverElements, op="flat_map"):
    """The elements of the dataset that a function gives for each element, in order."""

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return flattened(self, ctx, self.fn, self.input, state)


def flattened(
    node: Flattening, ctx: Context, fn: Bound, source: Node, state: Any
) -> Iterator[Block]:
    """The state is the cursor and position of a slot of `source`, and a cursor in its dataset."""

    def read(lazy: Lazy, within: Any = None) -> Iterator[Block]:
        for block in node.opened(ctx, lazy, within):
            yield block.at((lazy.cursor, lazy.position, block.cursor))

    cursor, position, within = state or (None, 0, None)
    feed = Feed(ctx, source, cursor)
    if within is not None:
        yield from read(node.dataset_at(ctx, fn, feed, position), within)
        position += 1
    for part in node.datasets(ctx, fn, feed, position):
        if isinstance(part, Lazy):
            yield from read(part)
            continue
        block = part.members
        if part.failures:
            block = woven(
                block, np.repeat(np.arange(part.slots), np.diff(part.offsets)), part.failures
            )
        yield block.at((part.cursor, part.position, None))
