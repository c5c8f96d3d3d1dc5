from feedline.graph.node import Node
from feedline.operators.shuffling import Shuffle
from feedline.optimizer.estimates import element_bytes, underestimate_of_records
from feedline.optimizer.moving import ahead_of, passable_before
from feedline.optimizer.setting import Setting

_LEAST_GROWTH = 2
_LARGE_ROW = 256  # bytes


def shuffle_before_maps(node: Node, setting: Setting) -> Node | None:
    """Shuffles elements while they are small.

    Before: `map(f).shuffle(n)`, where `f` makes elements at least twice as large, as decoding does.

    After: `shuffle(n).map(f)`. The buffer holds the small elements, and is full at once.

    Safe: the order depends only on positions, and a failure moves like an element. Rows carry
    their positions and origins, so `f` draws and fails as before. Python code must be declared
    pure.
    """
    if not isinstance(node, Shuffle) or setting.in_last_batches:
        return None
    passed = list(passable_before(node))
    if not passed or (size := element_bytes(node.input)) < _LARGE_ROW:
        return None
    if node.buffer_size is None and node.input.reads_as_it_runs:
        return None  # it permutes indices, and holds nothing
    sizes = [element_bytes(step.input) for step in passed]
    if min(sizes) * _LEAST_GROWTH > size:
        return None
    passed = passed[: sizes.index(min(sizes)) + 1]
    # Large files that decode to small pictures must not come to fill the buffer.
    if min(sizes) * underestimate_of_records(passed[-1].input) > size:
        return None
    return ahead_of(passed, node)
