"""Moves a step that chooses or reorders rows ahead of steps that treat each row alone."""

from collections.abc import Iterator, Sequence

from feedline.graph.node import Node, Transform
from feedline.operators.inserted import Numbered
from feedline.operators.mapping import Filter, Fused, Map
from feedline.operators.measuring import WithStatsAggregator
from feedline.operators.passing import Prefetch, WithThreadPool
from feedline.operators.rowwise import RowWise
from feedline.operators.selecting import Take
from feedline.python.opaque import Opaque

TRANSPARENT = Prefetch | WithThreadPool | WithStatsAggregator
"""Steps that neither change their elements nor mind which ones they get."""


def is_passable(step: Node) -> bool:
    """Whether it gives the same for a row, whichever rows it has seen before."""
    if not isinstance(step, Map | Filter):
        return isinstance(step, RowWise | TRANSPARENT) and not isinstance(step, Fused | Numbered)
    if isinstance(fn := step.fn, Opaque) and (fn.is_stateful or not fn.declaration.pure):
        return False
    return isinstance(step, Map) or not fn.is_random


def passable_before(mover: Transform, *, filters: bool = False) -> Iterator[Transform]:
    """The steps that it may move ahead of, the nearest first."""
    step, needs_numbers = mover.input, False
    while isinstance(step, Transform) and is_passable(step):
        # New positions would take the place of those that an earlier map has been given.
        is_in_the_way = needs_numbers and isinstance(step, Map) and step.keeps_positions
        if is_in_the_way or (isinstance(step, Filter) and not filters):
            return
        needs_numbers = needs_numbers or _counts_positions(step)
        if needs_numbers and isinstance(step, Filter):
            return  # a map after it counts the rows that it kept
        yield step
        step = step.input


def ahead_of(passed: Sequence[Transform], mover: Transform) -> Node:
    """The plan with `mover` before these steps, given nearest first. Maps draw as they did."""
    node: Node = passed[-1].input
    shifts_rows = not isinstance(mover, Take)
    if shifts_rows and any(map(_counts_positions, passed)):
        node = Numbered(input=node, number=passed[-1].number, site=passed[-1].site)
    node = mover.copy(input=node, spec=node.spec)
    for step in reversed(passed):
        node = step.copy(input=node)
        if shifts_rows and _counts_positions(step):
            node = node.copy(keeps_positions=True)
    return node


def _counts_positions(step: Node) -> bool:
    return isinstance(step, Map) and step.fn.is_random and not step.keeps_positions
