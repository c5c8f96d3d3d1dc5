"""Operators, ufuncs and the other functions that work value by value."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense, Varying
from feedline.elements.spec import ArraySpec
from feedline.expr.builder import Builder
from feedline.expr.expression import Call, Expr
from feedline.expr.primitive import CONSTANTS, FUNCTIONS, Array, DType, Primitive, register, suspect
from feedline.expr.typing import (
    PythonSpec,
    broadcast,
    describe,
    dtype_of,
    is_python,
    promoted,
    shape_of,
    type_of,
)
from feedline.primitives import numbers, strings
from feedline.primitives.casts import narrowed
from feedline.primitives.converting import Converted
from feedline.primitives.forms import aligned, arrayed, c_order, example, flattened, with_values
from feedline_wire import SpecError

_OPERATORS = {
    "+": "add", "-": "subtract", "*": "multiply", "/": "divide", "//": "floor_divide",
    "%": "remainder", "**": "power", "&": "bitwise_and", "|": "bitwise_or", "^": "bitwise_xor",
    "<<": "left_shift", ">>": "right_shift", "==": "equal", "!=": "not_equal", "<": "less",
    "<=": "less_equal", ">": "greater", ">=": "greater_equal", "-x": "negative", "+x": "positive",
    "~x": "invert", "abs": "absolute",
}  # fmt: skip
# These are correctly rounded, so neither layout nor NumPy's scalar arithmetic shows in a result.
_EXACT = {*_OPERATORS.values(), "maximum", "minimum", "sqrt", "square", "floor", "ceil"} - {"power"}
_WEAK = {"i": int, "f": float, "c": complex}
_SPECIAL_POWERS = (-1, 0, 0.5, 1, 2)


def _loop(ufunc: np.ufunc, operands: Sequence[Any], dtype: Any) -> tuple[np.dtype[Any], ...]:
    """The dtypes in which NumPy computes: those of the operands, then the result's."""
    specs = list(map(type_of, operands))
    weak = [_WEAK.get(spec.dtype.kind) if type(spec) is PythonSpec else None for spec in specs]
    kinds = [(not all(weak) and kind) or spec.dtype for kind, spec in zip(weak, specs, strict=True)]
    try:
        return ufunc.resolve_dtypes((*kinds, None), signature=(*[None] * ufunc.nin, dtype))
    except TypeError:
        found = " and ".join(map(describe, operands))
        raise SpecError(f"{ufunc.__name__} does not take {found}; cast with .astype") from None


def _may_mismatch(operands: Sequence[Any]) -> bool:
    arrays = [type_of(o) for o in operands if o is not None and shape_of(o) != ()]
    return len(arrays) > 1 and not all(spec.is_fixed for spec in arrays)


def _can_grow(operands: Sequence[Any]) -> bool:
    """Whether broadcasting can give more values than any operand has."""
    shapes = [shape_of(o) for o in operands if o is not None]
    return _may_mismatch(operands) and any(shape is None or len(shape) > 1 for shape in shapes)


def _python_operands(operands: Sequence[Any], dtypes: Sequence[Any]) -> list[tuple[int, Any]]:
    """The Python numbers that vary and must first take another dtype, by position."""
    return [
        (position, dtype)
        for position, (o, dtype) in enumerate(zip(operands, dtypes, strict=False))
        if isinstance(o, Expr) and is_python(o) and dtype is not None and dtype != dtype_of(o)
    ]


def _forms(
    compute: Callable[..., NDArray[Any]], casts: Sequence[tuple[int, Any]] = ()
) -> dict[str, Any]:
    """The block forms of a function of arrays that broadcast."""

    def cast(operands: Sequence[Any]) -> Sequence[Any]:
        changed = list(operands)
        for position, dtype in casts:
            changed[position] = narrowed(changed[position], dtype)
        return changed

    def dense(*operands: Any, **options: Any) -> Column:
        return Dense(compute(*aligned(cast(operands) if casts else operands), **options))

    def ragged(*operands: Any, **options: Any) -> Column | None:
        found = flattened(cast(operands) if casts else operands)
        return found and with_values(found[1], compute(*found[0], **options))

    return {"dense": dense, "ragged": ragged}


def _remainder(dividend: NDArray[Any], divisor: Any, out: NDArray[Any] | None = None) -> Any:
    """NumPy vectorizes `//` by a constant, but not `%`."""
    if divisor & (divisor - 1) == 0:
        return np.bitwise_and(dividend, divisor - 1, out=out)
    multiple = dividend // divisor
    multiple *= divisor
    return np.subtract(dividend, multiple, out=multiple if out is None else out)


def _computation(ufunc: np.ufunc, call: Call, loop: Sequence[Any]) -> Callable[..., Any]:
    operands, result = call.args, loop[-1]
    if ufunc.__name__ not in _EXACT or loop[0].kind == "c":
        return lambda *arrays, **options: ufunc(*map(c_order, arrays), **options)
    compute: Callable[..., Any] = ufunc
    if ufunc is np.remainder and result.kind in "iu" and not call.kwargs:
        constant = isinstance(operands[1], int | np.integer) and operands[1] > 0
        compute = _remainder if constant and dtype_of(operands[0]) == result else ufunc
    spare = call.spare
    if spare is None or spare.spec.dtype != result or _may_mismatch(operands):
        return compute
    if spare.spec.shape != call.spec.shape:
        return compute
    position = next(i for i, operand in enumerate(operands) if operand is spare)

    def in_place(*arrays: Any, **options: Any) -> Any:
        out = arrays[position]
        return compute(*arrays, out=out if out.flags.writeable else None, **options)

    return in_place


def _specialize(ufunc: np.ufunc, python: Any, call: Call) -> Primitive:
    operands = call.args
    if python and all(map(is_python, operands)):
        return numbers.specialize(ufunc, python, call)
    if any(type_of(operand).is_string for operand in operands):
        return strings.specialize_operator(ufunc, python, call)
    loop = _loop(ufunc, operands, call.kwargs.get("dtype"))
    exact = ufunc.__name__ in _EXACT and loop[0].kind != "c"
    compute = _computation(ufunc, call, loop)
    casts = _python_operands(operands, loop)
    forms = _forms(compute, casts)
    if ufunc is np.power and isinstance(operands[1], Expr):
        forms = {key: partial(_power, form) for key, form in forms.items()}
    elif exact and len(operands) == 2 and not call.kwargs and loop[0].kind == "f":
        forms["dense"] = partial(_converting, ufunc, loop, forms["dense"])
    elif type(operands[-1]) is int and not call.kwargs and not casts:  # the commonest of all
        forms["dense"] = lambda column, number: Dense(compute(column.array, number))
    row = (python or ufunc) if exact else compute
    return replace(call.primitive, row=row, grows=_can_grow(operands), **forms)


def _power(form: Callable[..., Any], base: Any, exponent: Any, **options: Any) -> Any:
    if isinstance(exponent, Dense):
        # Negative powers of integers fail, and NumPy has other code for some lone exponents.
        values = exponent.array
        whole = values.dtype.kind != "f" and _storage(base).kind in "biu"
        suspect(values < 0 if whole else np.isin(values, _SPECIAL_POWERS))
    elif _storage(base).kind not in "biu":
        return None
    return form(base, exponent, **options)


def _storage(operand: Any) -> np.dtype[Any]:
    if isinstance(operand, Dense | Varying):
        return (operand.array if isinstance(operand, Dense) else operand.values).dtype
    return dtype_of(operand)


def _converting(ufunc: np.ufunc, loop: Any, form: Callable[..., Any], left: Any, right: Any) -> Any:
    """`x.astype(float) / 255` in one pass."""
    if type(left) is Converted and left.dtype == loop[0] and not isinstance(right, Column):
        return left.combined(ufunc, loop, right)
    return form(left, right)


def _ufunc(name: str, ufunc: np.ufunc, python: Any = None) -> Primitive:
    def spec(operands: Sequence[Any], dtype: Any) -> ArraySpec:
        if python and all(map(is_python, operands)):
            return numbers.rule(python, operands)
        specs = list(map(type_of, operands))
        shape = broadcast([each.shape for each in specs])
        if any(each.is_string for each in specs):
            return strings.operator_rule(ufunc, python, operands, shape)
        result = _loop(ufunc, operands, dtype)[-1]
        try:
            ufunc(*(example(o, () if shape_of(o) != () else None) for o in operands), dtype=dtype)
        except (OverflowError, ValueError) as error:
            raise SpecError(f"{name}: {error}; cast with .astype") from None
        return ArraySpec(result, shape)

    def unary(x: Array, /, *, dtype: DType = None) -> ArraySpec:
        return spec([x], dtype)

    def binary(x1: Array, x2: Array, /, *, dtype: DType = None) -> ArraySpec:
        return spec([x1, x2], dtype)

    def safe(call: Call) -> bool:
        operands = call.args
        if python and all(map(is_python, operands)):
            return numbers.is_safe(ufunc, operands)
        if _may_mismatch(operands) or (
            ufunc is np.power and call.spec.dtype.kind in "iu" and not isinstance(operands[1], int)
        ):
            return False
        if any(type_of(operand).is_string for operand in operands):
            return bool(call.spec.dtype == bool)
        return (call.spec.dtype == bool and ufunc.__name__ in _EXACT) or all(
            map(numbers.fits_any_dtype, operands)
        )

    rule = unary if ufunc.nin == 1 else binary
    specialize = partial(_specialize, ufunc, python)
    return Primitive(name, ufunc, rule, safe=safe, specialize=specialize, fresh=True, tidy=True)


def _function(name: str, row: Callable[..., Any], rule: Callable[..., Any], weak: slice) -> None:
    """Registers a function that broadcasts like a ufunc. `weak` are the operands that promote."""

    def specialize(call: Call) -> Primitive:
        dtypes: list[Any] = [None] * len(call.args)
        dtypes[weak] = [call.spec.dtype] * len(dtypes[weak])
        forms = _forms(row, _python_operands(call.args, dtypes))
        return replace(call.primitive, grows=_can_grow(call.args), **forms)

    def safe(call: Call) -> bool:
        return not _may_mismatch(call.args) and all(map(numbers.fits_any_dtype, call.args))

    register(Primitive(name, row, rule, safe=safe, specialize=specialize))


def _tried(fn: Callable[..., Any], *operands: Any, **options: Any) -> ArraySpec:
    given = [o for o in operands if o is not None]
    scalars = [o if o is None else example(o, () if shape_of(o) != () else None) for o in operands]
    return ArraySpec(np.asarray(fn(*scalars, **options)).dtype, broadcast([*map(shape_of, given)]))


def _where(condition: Any, x: Any, y: Any) -> Any:
    return np.where(condition, arrayed(x), arrayed(y))


def _where_rule(condition: Array, x: Array, y: Array, /) -> ArraySpec:
    return ArraySpec(promoted(x, y), broadcast([shape_of(o) for o in (condition, x, y)]))


def _where_or_nonzero(builder: Builder, condition: Any, *values: Any) -> Any:
    return builder.call(_WHERE if values else "np.nonzero", condition, *values)


def _clip_rule(a: Array, a_min: Array, a_max: Array) -> ArraySpec:
    return _tried(np.clip, a, a_min, a_max)


def _clip(builder: Builder, a: Any, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Any:
    return builder.call(_CLIP, a, bounds.pop("min", a_min), bounds.pop("max", a_max), **bounds)


def _round_rule(a: Array, decimals: int = 0) -> ArraySpec:
    if abs(decimals) > 300:
        raise ValueError("decimals must lie between -300 and 300")
    return _tried(np.round, a, decimals=decimals)


def _nan_to_num_rule(x: Array, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    return _tried(np.nan_to_num, x, nan=nan, posinf=posinf, neginf=neginf)


def _isclose_rule(
    a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> ArraySpec:
    return _tried(np.isclose, a, b, rtol=rtol, atol=atol)


def _specialize_isclose(call: Call) -> Primitive:
    python = any(isinstance(operand, Expr) and is_python(operand) for operand in call.args)
    forms = {} if python else _forms(np.isclose)
    return replace(call.primitive, grows=_can_grow(call.args), **forms)


def _unary_rule(fn: Callable[..., Any]) -> Callable[..., ArraySpec]:
    def rule(x: Array, /) -> ArraySpec:
        return _tried(fn, x)

    return rule


def _divmod(builder: Builder, a: Any, b: Any) -> Any:
    return builder.call("//", a, b), builder.call("%", a, b)


for _symbol, _name in _OPERATORS.items():
    _python = numbers.PYTHON_OPERATORS[_symbol]
    register(
        _ufunc(_symbol, getattr(np, _name), _python), original=abs if _symbol == "abs" else _python
    )
for _name, _found in vars(np).items():
    if isinstance(_found, np.ufunc) and _found.nout == 1 and _found.signature is None:
        _known = FUNCTIONS.get(f"np.{_found.__name__}")
        register(_known or _ufunc(f"np.{_found.__name__}", _found), f"np.{_name}")

_function("np.where", _where, _where_rule, slice(1, 3))
_function("np.clip", np.clip, _clip_rule, slice(0, 3))
_function("np.round", np.round, _round_rule, slice(0))
_function("np.nan_to_num", np.nan_to_num, _nan_to_num_rule, slice(0))
for _name in ("isposinf", "isneginf", "real", "imag", "sinc"):
    _function(f"np.{_name}", getattr(np, _name), _unary_rule(getattr(np, _name)), slice(0))
register(Primitive("np.isclose", np.isclose, _isclose_rule, specialize=_specialize_isclose))
_WHERE, _CLIP = FUNCTIONS["np.where"], FUNCTIONS["np.clip"]
register(_where_or_nonzero, "np.where")
register(_clip, "np.clip", "array.clip")
register(FUNCTIONS["np.round"], "np.around", "array.round")
register(_divmod, "divmod", original=divmod)
register(lambda builder, a, b: builder.call("**", a, b), "pow", original=pow)
CONSTANTS.update({f"np.{n}": getattr(np, n) for n in ("pi", "e", "inf", "nan", "newaxis")})
CONSTANTS.update({"np.True_": np.True_, "np.False_": np.False_})
