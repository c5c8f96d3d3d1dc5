"""Sums, extremes and statistics over axes, and the functions that run along one axis."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense, Varying
from feedline.elements.segments import offsets_of
from feedline.elements.spec import ArraySpec, Shape
from feedline.expr.builder import Builder
from feedline.expr.expression import Call
from feedline.expr.primitive import Array, DType, Primitive, register, suspect
from feedline.expr.typing import describe, dtype_of, shape_of, type_of
from feedline.primitives.forms import (
    as_axes,
    as_axis,
    block_axes,
    block_axis,
    c_order,
    is_vectors,
    runs,
    sizes_in,
    vectors,
)

_UFUNCS = {
    "sum": np.add, "prod": np.multiply, "any": np.logical_or, "all": np.logical_and,
    "max": np.maximum, "min": np.minimum,
}  # fmt: skip
_BUFFER = 8192  # values that NumPy converts at a time; a longer sum is rounded at those seams


def _numeric(a: Any) -> np.dtype[Any]:
    if type_of(a).is_string:
        raise TypeError(f"expected numbers, found {describe(a)}")
    return dtype_of(a)


def _reduced(shape: Shape, axis: Any, keepdims: bool) -> Shape:
    if shape is None:
        return () if axis is None and not keepdims else None
    axes = as_axes(axis, len(shape))
    return tuple(1 if i in axes else d for i, d in enumerate(shape) if keepdims or i not in axes)


def _spec(fn: Callable[..., Any], a: Any, axis: Any, keepdims: bool, **options: Any) -> ArraySpec:
    given = {key: value for key, value in options.items() if value is not None}
    result = np.asarray(fn(np.ones(2, _numeric(a)), **given))
    return ArraySpec(result.dtype, _reduced(shape_of(a), axis, keepdims))


def _rule(name: str, fn: Callable[..., Any]) -> Callable[..., ArraySpec]:
    def plain(a: Array, axis: Any = None, *, keepdims: bool = False) -> ArraySpec:
        return _spec(fn, a, axis, keepdims)

    def extreme(a: Array, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
        return _spec(fn, a, axis, keepdims, initial=initial)

    def typed(a: Array, axis: Any = None, *, dtype: DType = None, keepdims: bool = False) -> Any:
        return _spec(fn, a, axis, keepdims, dtype=dtype)

    def spread(a: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> ArraySpec:
        return _spec(fn, a, axis, keepdims)

    rules = {"max": extreme, "min": extreme, "std": spread, "var": spread}
    return typed if name in ("sum", "prod", "mean") else rules.get(name, plain)  # type: ignore[return-value]


def _quiet(name: str, fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` without NumPy's warnings about too few values, which a filter cannot hide on threads."""
    core = name.removeprefix("nan")
    if core not in ("mean", "std", "var", "median") and name not in ("nanmax", "nanmin"):
        return fn

    def quiet(a: Any, axis: Any = None, **options: Any) -> Any:
        a = np.asarray(a)
        fewest = options.get("ddof", 0) + 1
        count = prod(a.shape[i] for i in as_axes(axis, a.ndim))
        if count < fewest and core not in ("max", "min"):
            dtype = np.asarray(fn(np.ones(2, a.dtype), **_only(options, "dtype"))).dtype
            shape = _reduced(a.shape, axis, options.get("keepdims", False))
            return np.full(shape, np.nan, dtype)
        if name == core or a.dtype.kind != "f" or not count:
            return fn(a, axis, **options)
        lacking = (~np.isnan(a)).sum(axis, keepdims=True) < fewest
        result = np.asarray(fn(np.where(lacking, 0, a), axis, **options))
        return np.where(lacking.reshape(result.shape), np.nan, result)

    return quiet


def _only(options: dict[str, Any], key: str) -> dict[str, Any]:
    return {key: options[key]} if key in options else {}


def _segment_reduce(ufunc: np.ufunc, a: Varying, dtype: Any) -> Any:
    sizes, starts, values = sizes_in(a), a.offsets[:-1], a.values
    if ufunc.identity is None:
        suspect(sizes == 0)
        return ufunc.reduceat(values, starts)
    dtype = ufunc.reduce(values[:0], dtype=dtype).dtype
    if dtype.kind in "biu":
        filled = sizes > 0
        if filled.all():
            return ufunc.reduceat(values, starts, dtype=dtype)
        result = np.full(len(a), ufunc.identity, dtype)
        result[filled] = ufunc.reduceat(values, starts[filled], dtype=dtype)
        return result
    # With the identity before each row, `reduceat` adds in the same order as `reduce`.
    if dtype != values.dtype:
        suspect(sizes > _BUFFER)
    starts = starts + np.arange(len(a))
    padded = np.full(len(values) + len(a), ufunc.identity, dtype)
    padded[runs(starts + 1, sizes, len(padded))] = values
    return ufunc.reduceat(padded, starts)


def _reduction(name: str) -> None:
    fn, ufunc = _quiet(name, getattr(np, name)), _UFUNCS.get(name)
    flat_only = name.endswith(("argmax", "argmin"))

    def row(a: Any, axis: Any = None, **options: Any) -> Any:
        if ufunc is not None and name not in ("any", "all"):
            return ufunc.reduce(c_order(a), axis, **options)
        return fn(c_order(a), axis, **options)

    def dense(a: Dense, axis: Any = None, **options: Any) -> Column | None:
        array = c_order(a.array)
        converts = "dtype" in options or (
            array.dtype.name not in ("float32", "float64") and not ufunc
        )
        if converts and not flat_only and array[0].size > _BUFFER:
            return None
        if axis is not None:
            return Dense(
                row(array, block_axis(axis, a) if flat_only else block_axes(axis, a), **options)
            )
        result = row(array.reshape(len(array), -1), 1, **options)
        return Dense(
            result.reshape(-1, *[1] * (array.ndim - 1)) if options.get("keepdims") else result
        )

    def ragged(a: Varying, axis: Any = None, *, dtype: Any = None, **options: Any) -> Column | None:
        if (
            any(options.values())
            or "initial" in options
            or a.values.dtype.name in ("float16", "bfloat16", "complex64", "complex128")
        ):
            return None
        if not (axis is None or (axis in (0, -1) and is_vectors(a))):
            return None
        if ufunc is not None:
            return Dense(_segment_reduce(ufunc, a, dtype))
        if name == "count_nonzero":
            return Dense(np.diff(offsets_of(a.values != 0)[a.offsets]))
        if name != "mean" or dtype is not None:
            return None
        total = _segment_reduce(np.add, a, None if a.values.dtype.kind == "f" else np.float64)
        return Dense((total / sizes_in(a)).astype(total.dtype, copy=False))

    def safe(call: Call) -> bool:
        shape = shape_of(call.args[0])
        needs_values = name.endswith(("max", "min", "ptp"))
        return (
            shape is not None and not name.startswith("nanarg") and (not needs_values or all(shape))
        )

    rule = _rule(name.removeprefix("nan"), getattr(np, name))
    entry = Primitive(f"np.{name}", row, rule, dense, ragged, safe=safe, tidy=ufunc is not None)
    aliases = [f"np.a{name}"] if name in ("max", "min") else []
    register(entry, *aliases, *([f"array.{name}"] if hasattr(np.ndarray, name) else []))


def _quantile(name: str) -> None:
    fn = getattr(np, name)

    def rule(a: Array, q: Any, axis: Any = None, *, method: str = "linear") -> ArraySpec:
        shape = _reduced(shape_of(a), axis, False)
        dtype = fn(np.ones(2, _numeric(a)), q, method=method).dtype
        return ArraySpec(dtype, None if shape is None else (*np.shape(q), *shape))

    def dense(a: Dense, q: Any, axis: Any = None, **options: Any) -> Column | None:
        result = fn(a.array, q, block_axes(axis, a), **options)
        return Dense(np.ascontiguousarray(np.moveaxis(result, np.ndim(q), 0)))

    register(Primitive(f"np.{name}", fn, rule, dense, grows=True))


def _along(shape: Shape, axis: Any) -> Shape:
    """The shape of a result that has a value for each of the array's. No axis flattens it."""
    if axis is None:
        return (None if shape is None or None in shape else prod(shape),)  # type: ignore[arg-type]
    if shape is not None:
        as_axis(axis, len(shape))
    return shape


def _along_dense(fn: Callable[..., Any], default: int | None) -> Callable[..., Column]:
    def dense(a: Dense, axis: Any = default, **options: Any) -> Column:
        if axis is None:
            return Dense(fn(a.array.reshape(len(a), -1), 1, **options))
        return Dense(fn(a.array, block_axis(axis, a), **options))

    return dense


def _has_rank(call: Call) -> bool:
    return shape_of(call.args[0]) is not None


def _cumulative(name: str, ragged: Any = None) -> None:
    fn = getattr(np, name)

    def rule(a: Array, axis: Any = None, *, dtype: DType = None) -> ArraySpec:
        return ArraySpec(fn(np.ones(1, _numeric(a)), dtype=dtype).dtype, _along(shape_of(a), axis))

    entry = Primitive(f"np.{name}", fn, rule, _along_dense(fn, None), ragged, safe=_has_rank)
    register(entry, f"array.{name}")


def _cumsum_ragged(a: Varying, axis: Any = None, *, dtype: Any = None) -> Column | None:
    if a.values.dtype.kind not in "biu" or dtype or not is_vectors(a) or axis not in (None, 0, -1):
        return None
    # Integers wrap around, so a running total over all rows can be undone exactly.
    totals = np.cumsum(np.concatenate([np.zeros(1, a.values.dtype), a.values]))
    return vectors(totals[1:] - np.repeat(totals[a.offsets[:-1]], sizes_in(a)), sizes_in(a))


def _sorting(name: str) -> None:
    def row(a: Any, axis: Any = -1, **_: Any) -> Any:
        # Equal integers cannot be told apart, and NumPy's other sort is much the quicker.
        stable = name == "argsort" or np.asarray(a).dtype.kind not in "biu"
        return getattr(np, name)(a, axis, stable=stable)

    def rule(a: Array, axis: Any = -1, *, kind: Any = None, stable: Any = None) -> ArraySpec:
        return ArraySpec(np.int64 if name == "argsort" else dtype_of(a), _along(shape_of(a), axis))

    entry = Primitive(f"np.{name}", row, rule, _along_dense(row, -1), safe=_has_rank)
    register(entry, *(["array.argsort"] if name == "argsort" else []))


def _diff_rule(a: Array, n: int = 1, axis: int = -1) -> ArraySpec:
    if not 0 <= n <= 1000:
        raise ValueError("n must lie between 0 and 1000")
    dtype, shape = np.diff(np.ones(2, _numeric(a))).dtype, shape_of(a)
    if shape is None:
        return ArraySpec(dtype, None)
    at = as_axis(axis, len(shape))
    return ArraySpec(
        dtype, [d if i != at or d is None else max(d - n, 0) for i, d in enumerate(shape)]
    )


def _diff_dense(a: Dense, n: int = 1, axis: int = -1) -> Column:
    return Dense(np.diff(a.array, n, block_axis(axis, a)))


def _diff_ragged(a: Varying, n: int = 1, axis: int = -1) -> Column | None:
    if not is_vectors(a) or axis not in (0, -1):
        return None
    steps, counts = np.diff(a.values, n), np.maximum(sizes_in(a) - n, 0)
    return vectors(steps[runs(np.minimum(a.offsets[:-1], len(steps)), counts, len(steps))], counts)


def _array_equal(builder: Builder, a1: Any, a2: Any) -> Any:
    shapes = [builder.call("np.shape", side) for side in (a1, a2)]
    alike = len(shapes[0]) == len(shapes[1]) and builder.call(
        "all", [builder.call("==", *sizes) for sizes in zip(*shapes, strict=True)]
    )
    return builder.choose(
        alike,
        lambda: builder.call("bool", builder.call("np.all", builder.call("np.equal", a1, a2))),
        lambda: False,
    )


_DIFF = Primitive("np.diff", np.diff, _diff_rule, _diff_dense, _diff_ragged, safe=_has_rank)


def _diff(builder: Builder, a: Any, n: int = 1, axis: int = -1, **ends: Any) -> Any:
    parts = [ends.pop("prepend", None), a, ends.pop("append", None)]
    if n and any(part is not None for part in parts[::2]):
        arrays = [builder.array(part) for part in parts if part is not None]
        a = builder.call("np.concatenate", [x if shape_of(x) != () else [x] for x in arrays], axis)
    return builder.call(_DIFF, a, *([] if (n, axis) == (1, -1) else [n, axis]), **ends)


for _name in (*_UFUNCS, "mean", "std", "var", "median", "ptp", "argmax", "argmin", "count_nonzero"):
    _reduction(_name)
for _name in ("sum", "prod", "max", "min", "mean", "std", "var", "median", "argmax", "argmin"):
    _reduction(f"nan{_name}")
_quantile("quantile")
_quantile("percentile")
_cumulative("cumsum", _cumsum_ragged)
_cumulative("cumprod")
_sorting("sort")
_sorting("argsort")
register(_array_equal, "np.array_equal")
register(_diff, "np.diff")
