"""Tells, without running them, the steps that take far longer than moving their rows."""

from collections.abc import Iterator

import numpy as np

from feedline.elements.tree import leaves
from feedline.expr.expression import Call
from feedline.expr.function import Function
from feedline.expr.typing import fixed_bytes
from feedline.graph.node import Node
from feedline.operators.calling import Calls
from feedline.python.binding import Bound
from feedline.python.opaque import Opaque

_COSTLY = ("fl.image.", "fl.audio.", "fl.text.tokenize")
_LOOKUPS = ("[]", "np.take", "np.searchsorted")
_MANY_BYTES, _MANY_TIMES = 1 << 20, 16


def is_costly(node: Node) -> bool:
    """Whether it calls a Python function, works on pictures or sound, tokenizes, or computes on
    far more than its elements hold.
    """
    return any(map(_is_costly, _functions(node)))


def bytes_computed_on(node: Node) -> int:
    """For one element, as far as the shapes are known."""
    return sum(_computed_on(fn) for fn in _functions(node) if isinstance(fn, Function))


def _functions(node: Node) -> Iterator[Bound]:
    return (fn for part in node.parts if isinstance(part, Calls) for fn in part.functions)


def _calls(fn: Function) -> Iterator[Call]:
    return (expr for expr in fn.region.walk() if isinstance(expr, Call))


def _is_costly(fn: Bound) -> bool:
    if isinstance(fn, Opaque) or any(c.primitive.name.startswith(_COSTLY) for c in _calls(fn)):
        return True
    moved = sum(map(fixed_bytes, leaves((fn.parameter_specs, fn.spec))))
    return _computed_on(fn) >= max(_MANY_BYTES, _MANY_TIMES * moved)


def _computed_on(fn: Function) -> int:
    return sum(map(_largest_value, _calls(fn)))


def _largest_value(call: Call) -> int:
    if call.primitive.name in _LOOKUPS:
        return fixed_bytes(call.spec)
    constants = (arg.nbytes for arg in call.args if isinstance(arg, np.ndarray))
    return max([*constants, *(fixed_bytes(expr.spec) for expr in (call, *call.inputs))])
