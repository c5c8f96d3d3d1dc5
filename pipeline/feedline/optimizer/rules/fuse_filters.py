from feedline.graph.node import Node
from feedline.operators.mapping import Filtering, FusedFilter
from feedline.optimizer.setting import Setting


def fuse_filters(node: Node, setting: Setting) -> Node | None:
    """Makes one task of filters in a row.

    Before: `filter(p).filter(q)`, with the same workers, and maybe fused maps before each.

    After: `fused_filter(p, q)`.

    Safe: `q` still sees only the rows that `p` kept. Not if it is random, as its draws depend on
    how many rows came before.
    """
    if not isinstance(node, Filtering) or not isinstance(first := node.input, Filtering):
        return None
    if first.workers != node.workers or node.is_random:
        return None
    return FusedFilter.of(first, node)
