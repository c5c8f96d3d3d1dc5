from feedline.graph.node import Node
from feedline.operators.mapping import Filtering, FusedFilter
from feedline.operators.rowwise import RowWise
from feedline.optimizer.setting import Setting


def fuse_map_and_filter(node: Node, setting: Setting) -> Node | None:
    """Makes one task of a map and the filter after it.

    Before: `map(f).filter(p)`, with the same workers.

    After: `fused_filter(f, p)`, so rows that are dropped never wait in a queue.

    Safe: a map keeps every position, so both draw as before. Not after the last batching step.
    """
    if not isinstance(node, Filtering) or not isinstance(first := node.input, RowWise):
        return None
    if first.workers != node.workers or setting.in_last_batches:
        return None
    return FusedFilter.of(first, node)
