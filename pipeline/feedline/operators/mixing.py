"""Sources that draw each element from one of several datasets."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import compress
from typing import Any

import numpy as np

from feedline import keys
from feedline.elements.block import Block, Cursor
from feedline.elements.segments import Indices
from feedline.elements.spec import ArraySpec, common_spec
from feedline.elements.tree import Tree
from feedline.graph.arguments import INT64_MAX, flag, integer, numbers
from feedline.graph.context import Context, Era
from feedline.graph.node import INFINITE, UNKNOWN, Node, datasets, one_dataset
from feedline.operators.feed import Feed
from feedline.operators.selecting import Take
from feedline.operators.sequencing import Concatenate, Repeat, read_by_group
from feedline.operators.weaving import woven
from feedline_wire import SpecError

_UNREAD = (None, False)


class _Inputs:
    """The datasets of a mixture as they are read. Its state says where each is, and if it ended."""

    def __init__(self, ctx: Context, mixture: Node, sources: tuple[Node, ...], state: Any) -> None:
        self._report = partial(ctx.drew, mixture)
        state = state or [_UNREAD] * len(sources)
        self._feeds = [
            Feed(ctx, source, cursor) for source, (cursor, _) in zip(sources, state, strict=True)
        ]
        self.ended = np.array([ended for _, ended in state])

    @property
    def state(self) -> Any:
        return list(zip((feed.cursor for feed in self._feeds), self.ended.tolist(), strict=True))

    def draw(self, choices: Indices, empty_at: int | None = None) -> Block:
        """An element for each choice, up to the first of a dataset that has none left.

        That one is then marked as ended, and the block is shorter than the choices. The choice
        at `empty_at` is taken to find its dataset empty.
        """
        end = len(choices) if empty_at is None else empty_at
        for which, count in enumerate(np.bincount(choices).tolist()):
            if count and (there := self._feeds[which].fill(count)) < count:
                end = min(end, int(np.flatnonzero(choices == which)[there]))
        if end < len(choices):
            self.ended[choices[end]] = True
        if not end:
            return Block(None, 0)
        self._report(np.bincount(choices[:end]).tolist())
        return read_by_group(
            choices[:end], lambda which, share: self._feeds[which].take(len(share))
        )


class Mixture(Node):
    datasets: tuple[Node, ...] = datasets()

    parts_inputs = True

    def prepare(self) -> Tree:
        return reduce(common_spec, (source.spec for source in self.datasets))


class SampleFromDatasets(Mixture, op="sample_from_datasets"):
    """Draws each element from a dataset that is picked at random, by weight."""

    weights: list[float] | None = numbers(default=None)
    seed: int | None = integer(default=None)
    stop_on_empty_dataset: bool = flag(default=False)

    def prepare(self) -> Tree:
        if len(self.shares) != len(self.datasets) or not self.shares.any():
            raise SpecError(
                f"`weights` needs a number for each of the {len(self.datasets)} datasets, not all "
                f"0; found {self.weights}"
            )
        return super().prepare()

    @property
    def shares(self) -> Any:
        return np.ones(len(self.datasets)) if self.weights is None else np.array(self.weights)

    @property
    def is_random(self) -> bool:
        return True

    @property
    def cardinality(self) -> int:
        sizes = [
            d.cardinality for d, weight in zip(self.datasets, self.shares, strict=True) if weight
        ]
        if len(sizes) == 1:
            return sizes[0]
        if self.stop_on_empty_dataset:
            return INFINITE if set(sizes) == {INFINITE} else UNKNOWN
        return INFINITE if INFINITE in sizes else UNKNOWN if UNKNOWN in sizes else sum(sizes)

    @staticmethod
    def position_of(cursor: Cursor) -> int:
        """How many draws lie before one of its cursors."""
        return int(cursor.state[0] + cursor.skip if cursor.state else cursor.skip)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        position, places = state or (0, [])
        key, pace = ctx.key(self, self.seed), ctx.pace(self)
        for era in (*ctx.eras, Era(INT64_MAX, tuple(self.shares), ())):
            if position > era.until:
                continue
            inputs = self._inputs_in(era, ctx.without_eras(), places, position)
            weights, met_an_end = np.array(era.weights), False
            while position < era.until and len(live := np.flatnonzero(weights * ~inputs.ended)):
                state, edges = (position, inputs.state), np.cumsum(weights[live])
                # The draw that met an ended input is made again, and must not be the same.
                draws = np.arange(position, min(position + pace.rows, era.until))
                chance = keys.unit(keys.bits(keys.derive(key, int(inputs.ended.sum())), draws))
                choices = live[np.searchsorted(edges[:-1] / edges[-1], chance, "right")]
                draw = partial(inputs.draw, choices, _known_ending(era, position, choices))
                block = pace.measure(len(choices), draw)
                # No state tells of an end met at its own draw, which other weights may not meet.
                block = block.unmarked() if met_an_end else block.at(state)
                met_an_end = len(block) < len(choices)
                if met_an_end and (ended := int(choices[len(block)])) not in era.gone:
                    ctx.endings[ended] = position + len(block)
                yield block
                if met_an_end and self.stop_on_empty_dataset:
                    return
                position += len(block)
            places = [_UNREAD if i in era.gone else place for i, place in enumerate(inputs.state)]

    def _inputs_in(self, era: Era, ctx: Context, places: list[Any], position: int) -> _Inputs:
        sources, known, run_out = [], [], {i for i, draw in era.endings if draw < position}
        for index in range(len(era.weights)):
            cursor, ended = places[index] if index < len(places) else _UNREAD
            is_gone = index in era.gone or index >= len(self.datasets)
            sources.append(self._filler() if is_gone else self.datasets[index])
            known.append((None if is_gone else cursor, ended or index in run_out))
        return _Inputs(ctx, self, tuple(sources), known)

    def _filler(self) -> Node:
        """Draws from an input that is gone are only replayed and dropped: any element will do."""
        drawn = compress(self.datasets, self.shares)  # some of them may be empty
        joined = reduce(lambda first, second: Concatenate(input=first, dataset=second), drawn)
        return Repeat(input=Take(input=joined, count=1))


def _known_ending(era: Era, position: int, choices: Indices) -> int | None:
    """The first of the choices from `position` on that once found an input empty which is gone."""
    places = ((index, draw - position) for index, draw in era.endings)
    found = (at for index, at in places if 0 <= at < len(choices) and choices[at] == index)
    return min(found, default=None)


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
        endless = [source.cardinality == INFINITE for source in self.datasets]
        choices = self.choice_dataset.cardinality
        goes_on = choices == INFINITE and any(endless) and not self.stop_on_empty_dataset
        return choices if all(endless) or goes_on else UNKNOWN

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        cursor, places = state or (None, None)
        feed = Feed(ctx, self.choice_dataset, cursor)
        inputs = _Inputs(ctx, self, self.datasets, places)
        pace = ctx.pace(self)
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
