from feedline.graph.node import Node, Transform
from feedline.optimizer.setting import Setting


def eliminate_noops(node: Node, setting: Setting) -> Node | None:
    """Removes steps that do nothing.

    Before: `take(-1)`, `skip(0)`, `shard(1, 0)`, `shuffle(1)`, `repeat(1)`, `prefetch(0)`, an
    identity map, or a filter that is always true.

    After: the step is gone.

    Safe: it passed on every element and failure as it was. `repeat(1)` stays after a random step,
    whose draws it keys.
    """
    return node.input if isinstance(node, Transform) and node.does_nothing else None
