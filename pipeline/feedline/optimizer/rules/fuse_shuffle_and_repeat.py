from feedline.graph.node import UNKNOWN, Node
from feedline.operators.cost import COSTLY, cost_of
from feedline.operators.reshuffling import ShuffleAndRepeat
from feedline.operators.sequencing import Repeat
from feedline.operators.shuffling import Shuffle
from feedline.optimizer.setting import Setting

_SHORT = 4096  # elements; for more, starting a pass costs little beside the pass


def fuse_shuffle_and_repeat(node: Node, setting: Setting) -> Node | None:
    """Makes many shuffled passes over a short dataset at once.

    Before: `shuffle().repeat()` over at most 4,096 elements, all of which fit the buffer.

    After: `shuffle_and_repeat`, whose blocks span passes.

    Safe: each pass has the order that it had, and ends before the next begins. The input must have
    random access, and be the same in every pass.
    """
    if not isinstance(node, Repeat) or not isinstance(shuffle := node.input, Shuffle):
        return None
    source = shuffle.input
    if not 0 < source.cardinality <= min(shuffle.buffer_size or _SHORT, _SHORT):
        return None
    steps = [part for step in source.walk() for part in step.parts]
    if any(step.is_random or step.is_stateful or cost_of(step) >= COSTLY for step in steps):
        return None
    if node.cardinality == UNKNOWN or not source.reads_as_it_runs or not _is_at_hand(source):
        return None
    return ShuffleAndRepeat(
        input=source, shuffler=shuffle, repeater=node, number=node.number, site=node.site
    )


def _is_at_hand(source: Node) -> bool:
    """Reading files at random on one thread would cost more than the passes do."""
    return source.op == "cache" or (not source.reads_files and all(map(_is_at_hand, source.inputs)))
