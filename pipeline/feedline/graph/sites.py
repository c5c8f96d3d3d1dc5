"""Gives each random step its own source of randomness, before any rule moves it."""

import itertools
import zlib
from collections import Counter

from feedline import keys
from feedline.graph.node import Node, Transform


def assign_sites(root: Node, seen: Counter[str] | None = None, salt: int = 0) -> Node:
    """The graph as a tree in which the n-th step of each op, counted from the sources, has the
    n-th site of that op. So adding steps downstream, or of another op, changes no draw.
    """
    counts = Counter() if seen is None else seen
    chain = [root]
    while isinstance(chain[-1], Transform) and not chain[-1].fixes_input:
        chain.append(chain[-1].input)
    last: Node | None = None
    for node in reversed(chain):
        changes: dict[str, Node] = {}
        if isinstance(node, Transform):
            changes["input"] = last or assign_sites(node.input)
            if node.fixes_input:
                counts.update(upstream.op for upstream in node.input.walk())
        if not node.parts_inputs:
            node = node.map_inputs(lambda other: assign_sites(other, counts, salt), main=False)
        counts[node.op] += 1
        site = keys.derive(salt, zlib.crc32(node.op.encode()), counts[node.op])
        if node.parts_inputs:
            node = _with_parted_inputs(node, site)
        last = node.copy(site=site, **changes)
    assert last is not None
    return last


def _with_parted_inputs(node: Node, site: int) -> Node:
    index = itertools.count()
    return node.map_inputs(lambda other: assign_sites(other, None, keys.derive(site, next(index))))
