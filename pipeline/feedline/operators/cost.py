"""What a step costs for one element, told without running it.

`cost_of` guesses where shapes are unknown, as it only chooses between equal plans. `is_costly` does
not: it decides what a rank leaves to others, and so which failures it learns of.
"""

from collections.abc import Iterable, Iterator
from math import prod
from weakref import WeakKeyDictionary

import numpy as np

from feedline.elements.spec import Typed
from feedline.elements.tree import leaves
from feedline.expr.expression import Call, Choice, Expr, Region
from feedline.expr.function import Function
from feedline.expr.primitive import Effort
from feedline.expr.typing import fixed_bytes
from feedline.graph.node import Node
from feedline.operators.calling import Calls
from feedline.operators.inserted import Numbered, Select
from feedline.operators.restructuring import Restructure
from feedline.operators.rowwise import RowWise
from feedline.python.binding import Bound
from feedline.python.opaque import Opaque

# Costs are about nanoseconds, and sizes bytes.
COSTLY = 50
"""Work that takes clearly longer than choosing rows does."""
HEAVY = 1000
"""Work so long that it is left out even if it might have failed."""

_BYTES_A_NANOSECOND = 16
_LIBRARY_FACTOR = 64  # for pictures, sound and text, over a NumPy pass of as many bytes
_LOOKUPS = frozenset({"[]", "len", ".shape=", "np.shape", "np.size", "np.ndim", "fl.image.size_of"})
_UNKNOWN_LENGTH, _UNKNOWN_STRING = 64, 256

_GATHERS = ("[]", "np.take", "np.searchsorted")
_MANY_BYTES, _MANY_TIMES = 1 << 20, 16

_costs: WeakKeyDictionary[Region, float] = WeakKeyDictionary()


def typical_bytes(spec: object) -> float:
    if not isinstance(spec, Typed):
        return 0
    shape = (None,) if spec.shape is None else spec.shape
    items = prod(_UNKNOWN_LENGTH if size is None else size for size in shape)
    return items * (_UNKNOWN_STRING if spec.dtype.kind in "US" else spec.dtype.itemsize)


def cost_of_work(exprs: Iterable[Expr]) -> float:
    return sum(map(_cost_of_statement, exprs))


def _cost_of_statement(expr: Expr) -> float:
    if isinstance(expr, Choice):
        return max(cost_of_work(side.statements) for side in expr.regions)
    if not isinstance(expr, Call):
        return 0
    if expr.primitive.name in _LOOKUPS:
        return 1
    touched = max(typical_bytes(each.spec) for each in (expr, *expr.inputs))
    factor = _LIBRARY_FACTOR if expr.primitive.effort >= Effort.LIBRARY else 1
    return touched / _BYTES_A_NANOSECOND * factor


def cost_of(step: Node) -> float:
    """Of a map, parse or filter. Python code and parsers count as heavy."""
    if isinstance(step, Calls):
        return sum(map(_cost_of_function, step.functions))
    is_parser = isinstance(step, RowWise) and not isinstance(step, Numbered | Select | Restructure)
    return HEAVY if is_parser else 0


def _cost_of_function(fn: Bound) -> float:
    if not isinstance(fn, Function):
        return HEAVY
    if (cost := _costs.get(fn.region)) is None:
        cost = _costs[fn.region] = cost_of_work(fn.region.statements)
    return cost


def is_costly(node: Node) -> bool:
    """Whether it calls a Python function or a costly primitive, or computes on far more than its
    elements hold.
    """
    return any(map(_is_costly, _functions(node)))


def bytes_computed_on(node: Node) -> int:
    """For one element, as far as the shapes are known."""
    return sum(_computed_on(fn) for fn in _functions(node) if isinstance(fn, Function))


def _functions(node: Node) -> Iterator[Bound]:
    return (fn for part in node.parts if isinstance(part, Calls) for fn in part.functions)


def _is_costly(fn: Bound) -> bool:
    if isinstance(fn, Opaque) or fn.effort >= Effort.COSTLY:
        return True
    moved = sum(map(fixed_bytes, leaves((fn.parameter_specs, fn.spec))))
    return _computed_on(fn) >= max(_MANY_BYTES, _MANY_TIMES * moved)


def _computed_on(fn: Function) -> int:
    return sum(map(_largest_value, fn.calls))


def _largest_value(call: Call) -> int:
    if call.primitive.name in _GATHERS:
        return fixed_bytes(call.spec)
    constants = (arg.nbytes for arg in call.args if isinstance(arg, np.ndarray))
    return max([*constants, *(fixed_bytes(expr.spec) for expr in (call, *call.inputs))])
