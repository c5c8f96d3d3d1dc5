from feedline.graph.node import Node, Transform
from feedline.operators.mapping import Filter, Map
from feedline.operators.passing import Prefetch
from feedline.operators.selecting import Shard, Skip, Take
from feedline.operators.sequencing import Repeat
from feedline.operators.shuffling import Shuffle


def eliminate_noops(node: Node) -> Node | None:
    """Removes a step that passes on every element and failure as it is.

    These are take(-1), skip(0), shard(1, 0), shuffle(1), prefetch(0), an identity map, a filter
    that is always true, and repeat(1) unless it gives a random input its keys.
    """
    return node.input if isinstance(node, Transform) and _does_nothing(node) else None


def _does_nothing(node: Transform) -> bool:
    match node:
        case Take():
            return node.count < 0
        case Skip(count=0) | Shard(num_shards=1) | Shuffle(buffer_size=1) | Prefetch(buffer_size=0):
            return True
        case Repeat(count=1):
            return not any(step.is_random for step in node.input.walk())
        case Map():
            return node.fn.is_identity and node.spec == node.input.spec
        case Filter():
            return node.fn.is_always_true
    return False
