from typing import Any

from feedline.expr.expression import Expr
from feedline.expr.function import Function
from feedline.expr.paths import Path, by_path
from feedline.expr.rewriting import Draft, checks_of, is_rewritable, paths_among
from feedline.graph.node import Node
from feedline.operators.mapping import Filter, Map
from feedline.operators.selecting import Selecting
from feedline.operators.sequencing import Repeat
from feedline.operators.shuffling import Shuffle
from feedline.optimizer.moving import TRANSPARENT
from feedline.optimizer.setting import Setting
from feedline_wire import SpecError


def fold_constants(node: Node, setting: Setting) -> Node | None:
    """Computes once what is the same for every element.

    Before: a map gives a constant, and a later map or filter computes with it. Within one function,
    constants are folded when it is built.

    After: the later function holds the result.

    Safe: the same code computes it. If that fails, or a type would change, the step stays as it is.
    """
    if not isinstance(node, Map | Filter) or not isinstance(fn := node.fn, Function):
        return None
    constants = _constants_of(node.input)
    if not constants or paths_among(fn, fn.region.captured).isdisjoint(constants):
        return None
    if setting.in_last_batches or fn.stand_ins or not is_rewritable(fn):
        return None
    draft = Draft(node.input.spec)
    try:
        element = by_path(draft.element) | constants
        outputs, _ = draft.copied(fn, element, (fn.region.outputs, checks_of(fn)))
    except SpecError:
        return None
    folded = draft.function(outputs)
    return node.copy(fn=folded) if folded.spec == fn.spec else None


def _constants_of(node: Node) -> dict[Path, Any]:
    while isinstance(node, Filter | Selecting | Shuffle | Repeat | TRANSPARENT):
        node = node.input
    if not isinstance(node, Map) or not isinstance(node.fn, Function):
        return {}
    outputs = by_path(node.fn.region.outputs)
    return {at: value for at, value in outputs.items() if not isinstance(value, Expr)}
