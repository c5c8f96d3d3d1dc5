from feedline.graph.node import Node, Transform


def eliminate_noops(node: Node) -> Node | None:
    """Removes a step that passes on every element and failure as it is.

    These are take(-1), skip(0), shard(1, 0), shuffle(1), prefetch(0), an identity map, a filter
    that is always true, and repeat(1) unless it gives a random input its keys.
    """
    return node.input if isinstance(node, Transform) and node.does_nothing else None
