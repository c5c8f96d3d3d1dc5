"""Python's own arithmetic, for numbers such as `len(x)`: exact, and failing on division by zero."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense
from feedline.elements.spec import ArraySpec
from feedline.expr import limits
from feedline.expr.builder import Builder
from feedline.expr.expression import Call, Expr
from feedline.expr.primitive import CONSTANTS, Array, Primitive, register, suspect
from feedline.expr.typing import BOOL, FLOAT, INT, describe, shape_of, type_of
from feedline.primitives.forms import example

PYTHON_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "**": operator.pow, "&": operator.and_,
    "|": operator.or_, "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift,
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge, "-x": operator.neg, "+x": operator.pos, "~x": operator.invert,
    "abs": operator.abs,
}  # fmt: skip
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_LENGTHS = ("len", "np.size", "np.ndim")


def is_length(value: Any) -> bool:
    return isinstance(value, Call) and value.primitive.name in _LENGTHS


def fits_any_dtype(value: Any) -> bool:
    """False for a Python integer that varies, which NumPy refuses where it does not fit."""
    return not (isinstance(value, Expr) and value.spec == INT)


def rule(python: Callable[..., Any], operands: Sequence[Any]) -> ArraySpec:
    samples = [example(operand, ()) for operand in operands]
    if python is operator.invert and type_of(operands[0]) == BOOL:
        raise TypeError("~ of a Python bool is a negative number; use `not`")
    if python is operator.pow:
        exponent = operands[1]
        if not isinstance(exponent, Expr):
            samples[1] = exponent
        elif type(samples[0]) is not float and exponent.spec == INT and not is_length(exponent):
            raise TypeError("the result may be an int or a float; make the base a float")
    return type_of(python(*samples))  # type: ignore[no-any-return]


def is_safe(ufunc: np.ufunc, operands: Sequence[Any]) -> bool:
    return ufunc in _COMPARISONS or (
        all(type_of(operand) == BOOL for operand in operands) and ufunc not in _DIVISIONS
    )


def specialize(ufunc: np.ufunc, python: Callable[..., Any], call: Call) -> Primitive:
    kind = type(example(call, ()))
    bound = 2**31 if ufunc is np.multiply and kind is int else 2**53

    def row(*values: Any) -> Any:
        if (
            kind is int
            and ufunc in (np.power, np.left_shift)
            and values[0] not in (0, 1, -1)[: 3 if ufunc is np.power else 1]
        ):
            _check_bits(values[1] * (values[0].bit_length() - 1 if ufunc is np.power else 1))
        result = python(*values)
        if type(result) is not kind:
            raise ValueError(f"the result is a {type(result).__name__}, not a {kind.__name__}")
        if kind is int:
            _check_bits(result.bit_length())
        return result

    def dense(*operands: Any) -> Column | None:
        arrays = [o.array if isinstance(o, Dense) else np.asarray(o) for o in operands]
        for position, array in enumerate(arrays):
            if array.dtype == bool and kind is not bool:
                arrays[position] = array.astype(np.int64)
            elif array.dtype.kind not in "bf":
                inexact = (array >= bound) | (array <= -bound)
                if array.ndim:
                    suspect(inexact)
                elif inexact:
                    return None
        if ufunc in _DIVISIONS:
            suspect(np.broadcast_arrays(*arrays)[1] == 0)
        return Dense(ufunc(*arrays))

    by_rows = ufunc in (np.power, np.left_shift, np.right_shift) or kind is complex
    return replace(call.primitive, row=row, dense=None if by_rows else dense)


def _check_bits(bits: int) -> None:
    if bits > limits.INTEGER_BITS:
        raise OverflowError(f"an integer would pass the limit of {limits.INTEGER_BITS} bits")


def scalar(value: Any) -> None:
    """Checks an argument of a function that takes one Python number."""
    if shape_of(value) not in ((), None):
        raise TypeError(f"expected a scalar, found {describe(value)}; use NumPy's function")


def _math(name: str, spec: ArraySpec, ufunc: np.ufunc | None = None) -> None:
    """`math` calls the C library, whose last bits only NumPy's exact functions match."""

    def rule(*values: Array) -> ArraySpec:
        for value in values:
            scalar(value)
        getattr(math, name)(*(example(value, ()) + (name == "log") for value in values))
        return spec

    def dense(x: Dense) -> Column | None:
        if ufunc is None or x.array.ndim > 1 or x.array.dtype.kind != "f":
            return None
        result = ufunc(x.array.astype(np.float64, copy=False))
        if spec != BOOL:
            suspect(~(np.abs(result) < 2**62))
        return Dense(result.astype(spec.dtype, copy=False))

    found = getattr(math, name)
    register(Primitive(f"math.{name}", found, rule, dense if ufunc else None), original=found)


def _round_rule(number: Array, ndigits: int | None = None) -> ArraySpec:
    scalar(number)
    if abs(ndigits or 0) > 300:
        raise ValueError("ndigits must lie between -300 and 300")
    return type_of(round(example(number, ()), ndigits))  # type: ignore[no-any-return]


def _round_dense(number: Dense, ndigits: int | None = None) -> Column | None:
    if ndigits is not None or number.array.ndim > 1 or number.array.dtype.kind != "f":
        return None
    suspect(~(np.abs(number.array.astype(np.float64)) < 2**62))
    return Dense(np.rint(number.array).astype(np.int64))


def _complex(builder: Builder, real: Any, imag: Any = 0.0) -> complex:
    return complex(real, imag)


for _name in [
    "log",
    "log2",
    "log10",
    "log1p",
    "exp",
    "expm1",
    "sin",
    "cos",
    "tan",
    "tanh",
    "atan",
    "atan2",
    "pow",
    "hypot",
    "erf",
]:
    _math(_name, FLOAT)
for _name in ("sqrt", "fabs", "radians", "degrees"):
    _math(_name, FLOAT, {"sqrt": np.sqrt, "fabs": np.fabs}.get(_name))
for _name in ("floor", "ceil"):
    _math(_name, INT, getattr(np, _name))
for _name in ("isnan", "isinf", "isfinite"):
    _math(_name, BOOL, getattr(np, _name))
CONSTANTS.update({f"math.{n}": getattr(math, n) for n in ("pi", "e", "tau", "inf", "nan")})
register(Primitive("round", round, _round_rule, _round_dense, tidy=True), original=round)
register(_complex, "complex", original=complex)
