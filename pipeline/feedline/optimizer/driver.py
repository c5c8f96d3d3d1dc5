"""Applies the rules until none fires, and checks what each one did."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from feedline.graph.node import Node, Transform
from feedline.operators.passing import AssertNext
from feedline.optimizer.rules.decode_only_crops import decode_only_crops
from feedline.optimizer.rules.eliminate_noops import eliminate_noops
from feedline.optimizer.rules.fuse_map_and_batch import fuse_map_and_batch
from feedline.optimizer.rules.fuse_maps import fuse_maps
from feedline.optimizer.rules.inject_prefetch import inject_prefetch
from feedline.optimizer.rules.parallelize import parallelize

Rule: TypeAlias = Callable[[Node], Node | None]

# Each phase runs to its fixed point before the next. No-ops go first, as they would keep maps
# apart. Workers are settled before fusion, which joins only steps that agree on them. A batch
# takes in its map last, when that map is whole.
PHASES: Sequence[Rule] = (
    eliminate_noops,
    decode_only_crops,
    parallelize,
    fuse_maps,
    fuse_map_and_batch,
)
AT_THE_END: Sequence[Rule] = (inject_prefetch,)
_MOST_PASSES = 16


class Optimized(NamedTuple):
    root: Node
    rewrites: list[str]
    """The names of the rules that fired."""


def optimize(root: Node) -> Optimized:
    rewrites = []
    for rule in (*PHASES, *AT_THE_END):
        before = root
        root = (_checked(rule, root) or root) if rule in AT_THE_END else _to_fixed_point(rule, root)
        if root is not before:
            rewrites.append(rule.__name__)
    return Optimized(root, rewrites)


def _to_fixed_point(rule: Rule, root: Node) -> Node:
    for _ in range(_MOST_PASSES):
        rewritten: dict[Node, Node] = {}
        for node in root.walk():
            rebuilt = node.map_inputs(rewritten.__getitem__)
            rewritten[node] = _checked(rule, rebuilt) or rebuilt
        if rewritten[root] is root:
            return root
        root = rewritten[root]
    raise AssertionError(f"the rule {rule.__name__} does not settle")


def _checked(rule: Rule, node: Node) -> Node | None:
    result = rule(node)
    if result is not None and result.spec != node.spec:
        raise AssertionError(f"the rule {rule.__name__} turned {node!r} into {result!r}")
    return result


def check_assertions(root: Node) -> None:
    """Holds each `assert_next` against the plan that will run."""
    consumer = {node.input: node for node in root.walk() if isinstance(node, Transform)}
    for node in consumer.values():
        if isinstance(node, AssertNext):
            following: list[Node] = [node]
            while following[-1] in consumer:
                following.append(consumer[following[-1]])
            node.check(following[1:])
