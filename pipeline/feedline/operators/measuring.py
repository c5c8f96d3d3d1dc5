"""The statistics stages. They pass their input on, and record in an aggregator what passed."""

import time
from collections.abc import Iterator
from typing import Any

from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline.graph.arguments import INT64_MAX, argument, as_text, derived, expected
from feedline.graph.context import Context
from feedline.graph.node import Node
from feedline.operators.passing import Unchanged
from feedline.stats.aggregator import DEFAULT_NAME, StatsAggregator
from feedline.stats.recorder import Aggregators
from feedline.stats.sizes import Sizes, bytes_in_rows

_LONGEST_NAME = 200
_NAME_SCHEMA = {"type": "string", "maxLength": _LONGEST_NAME}


def _as_name(value: Any) -> str:
    if len(as_text(value)) > _LONGEST_NAME:
        raise expected(f"at most {_LONGEST_NAME} characters", value)
    return str(value)


def _as_aggregator(value: Any) -> StatsAggregator | str:
    if isinstance(value, StatsAggregator):
        _as_name(value.name)
        return value
    if not isinstance(value, str):
        raise expected("a name or an fl.StatsAggregator", value)
    return _as_name(value)


class Measuring(Unchanged):
    """A step that must see the same elements with and without the optimizer's rules."""

    tag: str = argument(_as_name, _NAME_SCHEMA)
    wanted: int | None = derived()
    """The most elements that later steps take from one pass, where that is known."""

    def record(self, aggregator: StatsAggregator, name: str, block: Block, seconds: float) -> None:
        """Takes note of a block with at least one row, which the input took so long to give."""
        raise NotImplementedError

    def read(self, ctx: Context, indices: Indices) -> Block:
        began = time.perf_counter()
        block = super().read(ctx, indices)
        self.note(ctx, block, time.perf_counter() - began)
        return block

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        began, left = time.perf_counter(), INT64_MAX if self.wanted is None else self.wanted
        for block in super().run(ctx, state):
            seconds = time.perf_counter() - began
            if block.rows <= left:
                self.note(ctx, block, seconds)
            elif left > 0:
                self.note(ctx, block.good().slice(0, left), seconds * left / len(block))
            left -= block.rows
            yield block
            began = time.perf_counter()

    def note(self, ctx: Context, block: Block, seconds: float) -> None:
        if block.rows and (recorder := ctx.recorder):
            self.record(recorder.aggregator, recorder.name_of(self.tag), block, seconds)


class LatencyStats(Measuring, op="latency_stats"):
    """Records the seconds that it waits for each element, in the histogram `tag`."""

    def record(self, aggregator: StatsAggregator, name: str, block: Block, seconds: float) -> None:
        aggregator.add_repeated(name, seconds / len(block), block.rows)


class BytesProducedStats(Measuring, op="bytes_produced_stats"):
    """Records the bytes of each element, in the histogram `tag`."""

    def record(self, aggregator: StatsAggregator, name: str, block: Block, seconds: float) -> None:
        add_sizes(aggregator, name, bytes_in_rows(block.columns), block.rows)


def add_sizes(aggregator: StatsAggregator, name: str, sizes: Sizes, rows: int) -> int:
    """Adds each row's size to a histogram, and gives their sum."""
    if isinstance(sizes, int):
        aggregator.add_repeated(name, sizes, rows)
        return sizes * rows
    aggregator.add_to_histogram(name, sizes)
    return int(sizes.sum())


class WithStatsAggregator(Unchanged, op="with_stats_aggregator"):
    """Has the statistics stages upstream record in an aggregator, with a prefix on their tags."""

    prefix: str = argument(_as_name, _NAME_SCHEMA, default="")
    aggregator: StatsAggregator | str = argument(_as_aggregator, _NAME_SCHEMA, default=DEFAULT_NAME)

    def inside(self, ctx: Context) -> Context:
        if ctx.recorder is None:
            return ctx
        return ctx.recording(ctx.recorder._replace(chosen=self.aggregator, prefix=self.prefix))

    def read(self, ctx: Context, indices: Indices) -> Block:
        return super().read(self.inside(ctx), indices)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return super().run(self.inside(ctx), state)


def aggregators_of(root: Node) -> Aggregators:
    """Those that the steps use. Nested datasets add theirs when they run."""
    attached: list[StatsAggregator | str] = []
    unattached: set[Node] = set()
    for node in root.walk():
        if isinstance(node, WithStatsAggregator):
            attached.append(node.aggregator)
        elif isinstance(node, Measuring) or not unattached.isdisjoint(node.inputs):
            unattached.add(node)
    return Aggregators([*attached, DEFAULT_NAME] if root in unattached else attached)
