from feedline.graph.node import Node, Transform
from feedline.optimizer.setting import Setting


def eliminate_noops(node: Node, setting: Setting) -> Node | None:
    """Removes steps that do nothing.

    Before: `take(-1)`, `skip(0)`, `shard(1, 0)`, `shuffle(1)`, `repeat(1)`, `prefetch(0)`, an
    identity map, or a filter that is always true.

    After: the step is gone.

    Safe: it passed on every element and failure as it was. `repeat(1)` stays after a random step,
    whose draws it keys. The filter stays before a `split`, which divides an input of known size
    in another way.
    """
    if not isinstance(node, Transform) or not node.does_nothing:
        return None
    if setting.is_split_later and node.cardinality != node.input.cardinality:
        return None
    return node.input
