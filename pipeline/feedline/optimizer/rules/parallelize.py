from feedline.expr.function import Function
from feedline.graph.node import Node
from feedline.operators.cost import is_costly
from feedline.operators.mapping import Filtering, Fused
from feedline.operators.nested.flattening import OverElements
from feedline.operators.rowwise import RowWise
from feedline.operators.shuffling import Shuffle
from feedline.optimizer.setting import Setting
from feedline.python.binding import Bound

_PLACES = frozenset({"files", "folder", "database"})  # the arguments of sources that name them


def parallelize(node: Node, setting: Setting) -> Node | None:
    """Runs functions on several workers.

    Before: a map, parse, filter or whole shuffle without a number of workers, or a `flat_map` or
    `interleave` that opens files or decodes.

    After: the runtime chooses its workers while it runs. Those of `flat_map` and `interleave` open
    the next files side by side.

    Safe: results keep their order. A number that the user gave stays, and Python code that must
    see its elements one at a time gets one worker.
    """
    if not isinstance(node, RowWise | Filtering | Shuffle | OverElements) or node.workers != 1:
        return None
    if setting.is_nested or isinstance(node, Fused) or _is_restricted(node):
        return None
    if isinstance(node, OverElements) and not (is_costly(node) or _opens_files(node.fn)):
        return None  # datasets in memory are made in less time than a thread takes to hand over
    # A whole shuffle reads by index, which runs its input's functions on its own workers.
    if isinstance(node, Shuffle) and (node.buffer_size or any(map(_is_restricted, node.walk()))):
        return None
    return node.copy(workers="auto")


def _opens_files(fn: Bound) -> bool:
    return isinstance(fn, Function) and any(_PLACES.intersection(call.kwargs) for call in fn.calls)


def _is_restricted(node: Node) -> bool:
    return any(
        part.is_stateful or getattr(part, "num_parallel_calls", "auto") == 1 for part in node.parts
    )
