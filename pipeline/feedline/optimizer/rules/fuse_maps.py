from feedline.graph.node import Node
from feedline.operators.mapping import FusedMap
from feedline.operators.rowwise import RowWise


def fuse_maps(node: Node) -> Node | None:
    """map(f), map(g) becomes fused_map(f, g), if the two have the same workers.

    Each part keeps its own step name and random keys, and a row that fails in one skips the rest.
    """
    if not isinstance(node, RowWise) or not isinstance(first := node.input, RowWise):
        return None
    if first.workers != node.workers:
        return None
    steps = tuple(part for part in (*first.parts, *node.parts) if isinstance(part, RowWise))
    return FusedMap(
        input=first.input, steps=steps, workers=node.workers, number=node.number, site=node.site
    )
