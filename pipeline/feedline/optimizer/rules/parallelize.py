from feedline.graph.node import Node
from feedline.operators.mapping import Filtering, Fused
from feedline.operators.nested.flattening import OverElements
from feedline.operators.rowwise import RowWise
from feedline.operators.shuffling import Shuffle
from feedline.optimizer.setting import Setting


def parallelize(node: Node, setting: Setting) -> Node | None:
    """Runs functions on several workers.

    Before: a map, parse, filter, `flat_map`, `interleave` or whole shuffle without a number of
    workers.

    After: the runtime chooses its workers while it runs. Those of `flat_map` and `interleave` open
    the next files side by side.

    Safe: results keep their order. A number that the user gave stays, and Python code that must
    see its elements one at a time gets one worker.
    """
    if not isinstance(node, RowWise | Filtering | Shuffle | OverElements) or node.workers != 1:
        return None
    if setting.is_nested or isinstance(node, Fused) or _is_restricted(node):
        return None
    # A whole shuffle reads by index, which runs its input's functions on its own workers.
    if isinstance(node, Shuffle) and (node.buffer_size or any(map(_is_restricted, node.walk()))):
        return None
    return node.copy(workers="auto")


def _is_restricted(node: Node) -> bool:
    return any(
        part.is_stateful or getattr(part, "num_parallel_calls", "auto") == 1 for part in node.parts
    )
