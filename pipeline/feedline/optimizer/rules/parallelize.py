from feedline.graph.node import Node
from feedline.operators.mapping import Filter
from feedline.operators.rowwise import RowWise
from feedline.operators.shuffling import Shuffle


def parallelize(node: Node) -> Node | None:
    """Lets the runtime choose the workers of a map, parse, filter or whole shuffle.

    Results keep their order. It leaves alone a number that the user gave, and Python code that
    must see its elements one at a time.
    """
    if not isinstance(node, RowWise | Filter | Shuffle) or node.workers != 1:
        return None
    if getattr(node, "num_parallel_calls", "auto") != "auto" or node.is_stateful:
        return None
    # A whole shuffle reads by index, which runs its input's functions on its own workers.
    if isinstance(node, Shuffle) and (node.buffer_size or any(map(_is_restricted, node.walk()))):
        return None
    return node.copy(workers="auto")


def _is_restricted(node: Node) -> bool:
    return node.is_stateful or getattr(node, "num_parallel_calls", "auto") == 1
