from feedline.graph.node import Node
from feedline.operators.mapping import FusedMap
from feedline.operators.rowwise import RowWise
from feedline.optimizer.setting import Setting


def fuse_maps(node: Node, setting: Setting) -> Node | None:
    """Makes one task of maps in a row.

    Before: `map(f).map(g)`, or parses, with the same workers.

    After: `fused_map(f, g)`, which hands a block over once.

    Safe: each part keeps its name and its random keys, and a row that fails in one skips the rest.
    """
    if not isinstance(node, RowWise) or not isinstance(first := node.input, RowWise):
        return None
    return FusedMap.of(first, node) if first.workers == node.workers else None
