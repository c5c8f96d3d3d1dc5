"""Tells, without running them, the steps that take far longer than moving their rows."""

from feedline.expr.expression import Call
from feedline.graph.node import Node
from feedline.operators.calling import Calls
from feedline.python.binding import Bound
from feedline.python.opaque import Opaque

_COSTLY = ("fl.image.", "fl.audio.", "fl.text.tokenize")


def is_costly(node: Node) -> bool:
    """Whether it calls a Python function, or works on pictures or sound, or tokenizes."""
    callers = (part for part in node.parts if isinstance(part, Calls))
    return any(_is_costly(fn) for part in callers for fn in part.functions)


def _is_costly(fn: Bound) -> bool:
    return isinstance(fn, Opaque) or any(
        isinstance(expr, Call) and expr.primitive.name.startswith(_COSTLY)
        for expr in fn.region.walk()
    )
