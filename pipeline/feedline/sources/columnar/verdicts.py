"""What a filter can say of the rows of a group, when only their columns' ranges are known."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.expr.expression import Call, Choice, Expr, Pick, Region
from feedline.expr.function import Function


class Range(NamedTuple):
    """For each group, values of a column that lie between two bounds. NaN is a range of its own."""

    low: NDArray[Any]
    high: NDArray[Any]
    occurs: Any


class Ranges(NamedTuple):
    parts: list[Range]
    unknown: Any
    """The groups that may hold other values, or rows that fail."""


class _May(NamedTuple):
    """For each group, whether some row may give each answer."""

    true: Any
    false: Any

    def negated(self) -> "_May":
        return _May(self.false, self.true)


_Test = Callable[[NDArray[Any], NDArray[Any]], _May]
_ANYTHING = _May(np.True_, np.True_)
_COMPARISONS: dict[str, Any] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_BY_NAME = {f"np.{ufunc.__name__}": ufunc for ufunc in _COMPARISONS.values()}
_AND, _OR = ("&", "np.logical_and"), ("|", "np.logical_or")
_NOT = ("not", "~x", "np.logical_not")
_MOST_STATEMENTS = 200  # each may cost some frames of Python's stack


def can_judge(fn: Function) -> bool:
    """Whether any ranges could tell something about this predicate."""
    asked: list[str] = []
    rejected([fn], asked.append)
    return bool(asked)


def rejected(filters: Sequence[Function], ranges_of: Callable[[str], Ranges | None]) -> Any:
    """The groups of which no row passes these filters, nor fails in one."""
    found: Any = np.False_
    for fn in reversed(filters):
        is_modest = sum(1 for _ in fn.region.walk()) <= _MOST_STATEMENTS
        judge = _Judge(fn, ranges_of if is_modest else None)
        found = (found | ~judge.may(fn.region.outputs).true) & ~judge.may_fail(fn.region)
    return found


class _Judge:
    def __init__(self, fn: Function, ranges_of: Callable[[str], Ranges | None] | None) -> None:
        row = fn.parameters[0]
        self._names = {
            leaf: name
            for name, leaf in row.items()
            if isinstance(leaf, Expr) and leaf.spec.shape == ()
        }
        self._ranges_of = ranges_of
        self._known: dict[Expr, _May] = {}

    def may_fail(self, region: Region) -> Any:
        fails: Any = np.False_
        for statement in region.statements:
            if isinstance(statement, Choice):
                true, false = self.may(statement.condition)
                fails = fails | true & self.may_fail(statement.then)
                fails = fails | false & self.may_fail(statement.otherwise)
            else:
                fails = fails | statement.can_fail
        return fails

    def may(self, value: Any) -> _May:
        if isinstance(value, bool | np.bool_):
            return _May(np.bool_(value), np.bool_(not value))
        if self._ranges_of is None or not _is_one_bool(value):
            return _ANYTHING
        if value not in self._known:
            self._known[value] = self._found(value)
        return self._known[value]

    def _found(self, expr: Expr) -> _May:
        if expr in self._names:
            return self._tested(expr, _monotone(np.asarray))
        if isinstance(expr, Pick):
            true, false = self.may(expr.choice.condition)
            a, b = (self.may(region.outputs[expr.index]) for region in expr.choice.regions)
            return _May(true & a.true | false & b.true, true & a.false | false & b.false)
        if not isinstance(expr, Call) or expr.kwargs:
            return _ANYTHING
        name, args = expr.primitive.name, expr.args
        if name == "np.asarray" or name in _NOT:
            return self.may(args[0]).negated() if name in _NOT else self.may(args[0])
        if name in _AND + _OR and len(args) == 2:
            a, b = map(self.may, args)
            if name in _AND:
                return _May(a.true & b.true, a.false | b.false)
            return _May(a.true | b.true, a.false & b.false)
        if len(expr.inputs) == 1 and (column := expr.inputs[0]) in self._names:
            return self._tested(column, _test_of(name, args, column))
        return _ANYTHING

    def _tested(self, column: Expr, test: _Test | None) -> _May:
        if not (test and self._ranges_of and (ranges := self._ranges_of(self._names[column]))):
            return _ANYTHING
        true = false = ranges.unknown
        for low, high, occurs in ranges.parts:
            with np.errstate(all="ignore"):
                may = test(low, high)
            true, false = true | occurs & may.true, false | occurs & may.false
        return _May(true, false)


def _is_one_bool(value: Any) -> bool:
    spec = value.spec if isinstance(value, Expr) else None
    return getattr(spec, "shape", None) == () and getattr(spec, "dtype", None) == np.bool_


def _test_of(name: str, args: tuple[Any, ...], column: Expr) -> _Test | None:
    dtype = column.spec.dtype
    if name == "np.isnan" and dtype.kind == "f":
        return _monotone(np.isnan)
    if name in ("in", "np.isin") and len(args) == 2 and args[0] is column:
        return _membership(args[1], dtype)
    ufunc = _COMPARISONS.get(name) or (_BY_NAME.get(name) if dtype.kind not in "US" else None)
    if ufunc is None or len(args) != 2:
        return None
    is_first = args[0] is column
    if (constant := _comparable(args[is_first], dtype)) is None:
        return None
    if ufunc not in (np.equal, np.not_equal):
        return _monotone(lambda x: ufunc(x, constant) if is_first else ufunc(constant, x))

    def test(low: NDArray[Any], high: NDArray[Any]) -> _May:
        equal = _May((low <= constant) & (high >= constant), (low != constant) | (high != constant))
        return equal if ufunc is np.equal else equal.negated()

    return test


def _comparable(constant: Any, dtype: np.dtype[Any]) -> Any:
    """The constant, if comparing with it keeps the order of the column's values."""
    if dtype.kind in "US":
        fits = type(constant) is (str if dtype.kind == "U" else bytes)
        return np.array(constant, object) if fits else None
    if dtype.kind == "M":  # in a finer unit, the values could overflow
        fits = isinstance(constant, np.datetime64) and np.result_type(constant, dtype) == dtype
    else:
        is_number = isinstance(constant, float | np.floating | np.integer | np.bool_)
        fits = dtype.kind in "biuf" and (
            is_number or (isinstance(constant, int) and abs(constant) < 2**63)
        )
    return constant if fits else None


def _monotone(holds: Callable[[NDArray[Any]], Any]) -> _Test:
    """For an answer that changes at most once between the bounds."""
    return lambda low, high: _May(holds(low) | holds(high), ~holds(low) | ~holds(high))


def _membership(given: Any, dtype: np.dtype[Any]) -> _Test | None:
    """Only for integers and text: `in` and `np.isin` would each round floats in their own way."""
    is_array = isinstance(given, np.ndarray) and given.dtype.kind in "iO"
    items = given.ravel().tolist() if is_array else given
    kind = {"i": int, "U": str, "S": bytes}.get(dtype.kind)
    if type(items) is not list or set(map(type, items)) != {kind}:
        return None
    members = np.array(sorted(items), object)

    def test(low: NDArray[Any], high: NDArray[Any]) -> _May:
        low, high = low.astype(object), high.astype(object)
        meets = members.searchsorted(low) < members.searchsorted(high, "right")
        return _May(meets, ~meets | (low != high))

    return test
