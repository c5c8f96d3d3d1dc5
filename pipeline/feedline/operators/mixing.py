"""Sources that draw each element from one of several datasets."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from feedline import keys
from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline.elements.spec import ArraySpec, common_spec
from feedline.elements.tree import Tree
from feedline.graph.arguments import flag, integer, numbers
from feedline.graph.context import Context
from feedline.graph.node import INFINITE, UNKNOWN, Node, datasets, one_dataset
from feedline.operators.feed import Feed
from feedline.operators.sequencing import read_by_group
from feedline.operators.weaving import woven
from feedline_wire import SpecError


class _Inputs:
    """The datasets of a mixture as they are read. Its state says where each is, and if it ended."""

    def __init__(self, ctx: Context, sources: tuple[Node, ...], state: Any) -> None:
        state = state or [(None, False)] * len(sources)
        self._feeds = [
            Feed(ctx, source, cursor) for source, (cursor, _) in zip(sources, state, strict=True)
        ]
        self.ended = np.array([ended for _, ended in state])

    @property
    def state(self) -> Any:
        return list(zip((feed.cursor for feed in self._feeds), self.ended.tolist(), strict=True))

    def draw(self, choices: Indices) -> Block:
        """An element for each choice, up to the first of a dataset that has none left.

        That one is then marked as ended, and the block is shorter than the choices.
        """
        end = len(choices)
        for which, count in enumerate(np.bincount(choices).tolist()):
            if count and (there := self._feeds[which].fill(count)) < count:
                end = min(end, int(np.flatnonzero(choices == which)[there]))
        if end < len(choices):
            self.ended[choices[end]] = True
        if not end:
            return Block(None, 0)
        return read_by_group(
            choices[:end], lambda which, share: self._feeds[which].take(len(share))
        )


class Mixture(Node):
    datasets: tuple[Node, ...] = datasets()

    def prepare(self) -> Tree:
        return reduce(common_spec, (source.spec for source in self.datasets))


class SampleFromDatasets(Mixture, op="sample_from_datasets"):
    """Draws each element from a dataset that is picked at random, by weight."""

    weights: list[float] | None = numbers(default=None)
    seed: int | None = integer(default=None)
    stop_on_empty_dataset: bool = flag(default=False)

    def prepare(self) -> Tree:
        if len(self._weights) != len(self.datasets) or not self._weights.any():
            raise SpecError(
                f"`weights` needs a number for each of the {len(self.datasets)} datasets, not all "
                f"0; found {self.weights}"
            )
        return super().prepare()

    @property
    def _weights(self) -> Any:
        return np.ones(len(self.datasets)) if self.weights is None else np.array(self.weights)

    @property
    def is_random(self) -> bool:
        return True

    @property
    def cardinality(self) -> int:
        sizes = [
            d.cardinality for d, weight in zip(self.datasets, self._weights, strict=True) if weight
        ]
        if len(sizes) == 1:
            return sizes[0]
        if self.stop_on_empty_dataset:
            return INFINITE if set(sizes) == {INFINITE} else UNKNOWN
        return INFINITE if INFINITE in sizes else UNKNOWN if UNKNOWN in sizes else sum(sizes)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        position, places = state or (0, None)
        inputs, key, pace = (
            _Inputs(ctx, self.datasets, places),
            ctx.key(self, self.seed),
            ctx.pace(self),
        )
        while len(live := np.flatnonzero(self._weights * ~inputs.ended)):
            state, edges = (position, inputs.state), np.cumsum(self._weights[live])
            chance = keys.unit(keys.bits(key, np.arange(position, position + pace.rows)))
            choices = live[np.searchsorted(edges[:-1] / edges[-1], chance, "right")]
            block = pace.measure(len(choices), partial(inputs.draw, choices))
            yield block.at(state)
            ran_out = len(block) < len(choices)
            if ran_out and self.stop_on_empty_dataset:
                return
            position += len(block) + ran_out


class ChooseFromDatasets(Mixture, op="choose_from_datasets"):
    """Draws each element from the dataset whose index comes next in `choice_dataset`."""

    choice_dataset: Node = one_dataset()
    stop_on_empty_dataset: bool = flag(default=True)

    def prepare(self) -> Tree:
        spec = self.choice_dataset.spec
        if not isinstance(spec, ArraySpec) or spec.dtype.kind not in "iu" or spec.shape != ():
            raise SpecError(f"`choice_dataset` must give single integers, but gives {spec!r}")
        return super().prepare()

    @property
    def cardinality(self) -> int:
        endless = all(source.cardinality == INFINITE for source in self.datasets)
        return self.choice_dataset.cardinality if endless else UNKNOWN

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        cursor, places = state or (None, None)
        feed, inputs, pace = (
            Feed(ctx, self.choice_dataset, cursor),
            _Inputs(ctx, self.datasets, places),
            ctx.pace(self),
        )
        while not inputs.ended.all() and (waiting := feed.fill()):
            state = feed.cursor, inputs.state
            block, choices = self._screened(feed.peek(min(waiting, pace.rows)))
            live = np.flatnonzero(~inputs.ended[choices])
            slots = block.row_slots()[live]
            drawn = pace.measure(len(block), partial(inputs.draw, choices[live]))
            ran_out = len(drawn) < len(live)
            used = int(slots[len(drawn)]) + 1 if ran_out else len(block)
            yield woven(drawn, slots[: len(drawn)], block.slice(0, used).failures).at(state)
            if ran_out and self.stop_on_empty_dataset:
                return
            feed.drop(used)

    def _screened(self, block: Block) -> tuple[Block, Indices]:
        if not block.rows:
            return block, np.empty(0, np.int64)
        choices, count = block.columns.as_dense().array, len(self.datasets)
        wrong = np.flatnonzero((choices < 0) | (choices >= count))
        errors = {
            row: f"the choice {choices[row]} is no index of its {count} datasets"
            for row in wrong.tolist()
        }
        return block.without(errors, self.label), np.delete(choices, wrong).astype(np.int64)
