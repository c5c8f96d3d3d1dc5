"""How many elements the steps after a statistics stage will take from it.

A stage sees whole blocks, of which a later `take` may want only a part. Told how many are wanted,
it counts the same elements wherever the optimizer puts that `take`.
"""

from typing import NamedTuple

from feedline.graph.node import Node
from feedline.operators.batching import Batching
from feedline.operators.measuring import Measuring
from feedline.operators.passing import IgnoreErrors
from feedline.operators.rowwise import RowWise
from feedline.operators.selecting import Skip, Take


class _Demand(NamedTuple):
    most: int | None = None
    """In one pass. None: all, or an unknown number."""
    survives_failures: bool = False
    """Whether more elements are asked for in place of those that fail."""


def with_demands(root: Node) -> Node:
    """A written tree again, with each statistics stage knowing the most that is wanted of it."""
    steps = list(root.walk())
    if not any(isinstance(step, Measuring) for step in steps):
        return root
    demands = {root: _Demand()}
    for step in reversed(steps):
        demands |= dict.fromkeys(step.inputs, _on_input(step, demands[step]))
    made: dict[Node, Node] = {}
    for step in steps:
        made[step] = step.map_inputs(made.__getitem__)
        if isinstance(step, Measuring):
            made[step] = made[step].copy(wanted=demands[step].most)
    return made[root]


def _on_input(step: Node, demand: _Demand) -> _Demand:
    most, survives = demand
    if isinstance(step, IgnoreErrors):
        return _Demand(most, True)
    # A failure also takes its batch's other rows, or its partners in a zip, with it.
    if survives and (step.can_fail or isinstance(step, Batching) or step.op == "zip"):
        return _Demand(None, True)
    own = step.count if isinstance(step, Take) else step.cardinality if step.op == "zip" else -1
    if own >= 0:
        return _Demand(own if most is None else min(most, own), survives)
    if most is not None and isinstance(step, Batching):
        return _Demand(most * step.batch_size, survives)
    if most is not None and isinstance(step, Skip) and step.count >= 0:
        return _Demand(most + step.count, survives)
    is_one_for_one = isinstance(step, RowWise | Take) or step.op in ("enumerate", "zip")
    return _Demand(most if is_one_for_one or step.only_tunes else None, survives)
