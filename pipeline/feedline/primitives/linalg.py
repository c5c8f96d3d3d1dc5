"""Products and norms. Matrices are multiplied a row at a time: one large product rounds apart."""

from math import prod
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense
from feedline.elements.spec import ArraySpec
from feedline.expr import limits
from feedline.expr.builder import Builder
from feedline.expr.expression import Expr
from feedline.expr.primitive import Array, Primitive, always, register, when_fixed
from feedline.expr.typing import broadcast, describe, dtype_of, shape_of, type_of
from feedline.primitives.forms import aligned, c_order
from feedline_wire import SpecError
from feedline_wire.dtypes import is_bfloat16


def check_multiplications(count: int) -> None:
    if count > limits.MULTIPLICATIONS:
        raise ValueError(f"it takes {count:,} multiplications; the limit is 2**32")


def _matmul_rule(x1: Array, x2: Array, /) -> ArraySpec:
    if type_of(x1).is_string or type_of(x2).is_string:
        raise SpecError("strings cannot be multiplied as matrices")
    dtype, left, right = np.result_type(dtype_of(x1), dtype_of(x2)), shape_of(x1), shape_of(x2)
    if is_bfloat16(dtype):  # NumPy's `@` and `dot` disagree on the result's dtype
        raise SpecError("cast bfloat16 to float32 before multiplying it as matrices")
    if left is None or right is None:
        return ArraySpec(dtype, None)
    if not left or not right or len({left[-1], right[-2:][0]} - {None}) > 1:
        raise SpecError(f"cannot multiply {describe(x1)} by {describe(x2)} as matrices")
    stack = broadcast([left[:-2], right[:-2]]) or ()
    shape = (*stack, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))
    check_multiplications(prod(size or 1 for size in (*shape, left[-1])))
    return ArraySpec(dtype, shape)


def _matmul(x1: Any, x2: Any) -> Any:
    return np.matmul(c_order(x1), c_order(x2))


def _matmul_dense(x1: Any, x2: Any) -> Column | None:
    left, right = (c_order(x.array) if isinstance(x, Dense) else c_order(x)[None] for x in (x1, x2))
    if left.ndim < 2 or right.ndim < 2:
        return None
    vectors = [axis for axis, side in ((-2, left), (-1, right)) if side.ndim == 2]
    left = left[:, None] if left.ndim == 2 else left
    right = right[..., None] if right.ndim == 2 else right
    return Dense(np.matmul(*aligned([Dense(left), Dense(right)])).squeeze(tuple(vectors)))


def _dot(builder: Builder, a: Any, b: Any) -> Any:
    a, b = (builder.call("np.asarray", operand) for operand in (a, b))
    if () in (shape_of(a), shape_of(b)):
        return builder.call("*", a, b)
    if shape_of(a) is None or len(shape_of(b) or range(3)) > 2:
        raise TypeError("the second array must have one or two dimensions; use np.matmul")
    return builder.call("@", a, b)


def _outer(builder: Builder, a: Any, b: Any) -> Any:
    column = builder.call("np.expand_dims", builder.call("np.ravel", a), 1)
    return builder.call("*", column, builder.call("np.ravel", b))


def _norm(
    builder: Builder, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Any:
    """Written out as NumPy computes it, so that the bits are the same."""
    x = builder.call("np.asarray", x)
    if dtype_of(x).kind == "c":
        raise TypeError("complex values are not supported")
    x = x if dtype_of(x).kind == "f" else builder.call("np.astype", x, np.dtype(float))
    rank = builder.call("np.ndim", x)
    if axis is None and (ord is None or (ord, rank) in (("fro", 2), (2, 1))):
        flat = builder.call("np.ravel", x)
        norm = builder.call("np.sqrt", builder.call("@", flat, flat))
        return builder.call("np.reshape", norm, [1] * rank) if keepdims else norm
    over = {"axis": axis, "keepdims": keepdims}
    is_vector = isinstance(axis, int) or (axis is None and rank == 1)
    if ord is None or ord == (2 if is_vector else "fro"):
        return builder.call("np.sqrt", builder.call("np.sum", builder.call("*", x, x), **over))
    if not is_vector or ord not in (1, np.inf):
        raise TypeError("ord must be None, 'fro' for a matrix, or 1, 2 or np.inf for a vector")
    size = builder.call("np.abs", x)
    return (
        builder.call("np.sum", size, **over)
        if ord == 1
        else builder.call("np.max", size, initial=0, **over)
    )


def _average(builder: Builder, a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return builder.call("np.mean", a, axis)
    a, weights = builder.array(a), builder.array(weights)
    if (
        isinstance(weights, Expr)
        or not weights.sum()
        or shape_of(a) != shape_of(weights)
        or weights.ndim != 1
    ):
        raise TypeError("weights must be a constant vector as long as the array, with a sum")
    dtype = np.result_type(
        dtype_of(a), weights.dtype, *([float] if dtype_of(a).kind != "f" else [])
    )
    total = builder.call("np.sum", builder.call("np.multiply", a, weights, dtype=dtype), axis)
    return builder.call("/", total, weights.sum(dtype=dtype))


def _diagonal_rule(a: Array) -> ArraySpec:
    if len(shape := shape_of(a) or ()) != 2:
        raise TypeError(f"expected a matrix, found {describe(a)}")
    return ArraySpec(dtype_of(a), [None if None in shape else min(shape)])  # type: ignore[type-var]


def _triangle(name: str) -> None:
    fn = getattr(np, name)

    def rule(m: Array, k: int = 0) -> ArraySpec:
        if len(shape_of(m) or ()) < 2:
            raise TypeError(f"expected a matrix, found {describe(m)}")
        return ArraySpec(dtype_of(m), shape_of(m))

    register(Primitive(f"np.{name}", fn, rule, lambda m, k=0: Dense(fn(m.array, k)), safe=always))


register(
    Primitive(
        "@",
        _matmul,
        _matmul_rule,
        _matmul_dense,
        safe=when_fixed,
        grows=True,
        fresh=True,
        tidy=True,
    ),
    "np.matmul",
)
register(
    Primitive(
        "np.diagonal",
        np.diagonal,
        _diagonal_rule,
        lambda a: Dense(a.array.diagonal(0, 1, 2)),
        safe=always,
    ),
    "array.diagonal",
)
register(lambda builder, a: builder.call("np.sum", builder.call("np.diagonal", a)), "np.trace")
register(_dot, "np.dot", "array.dot")
register(_outer, "np.outer")
register(_norm, "np.linalg.norm")
register(_average, "np.average")
_triangle("tril")
_triangle("triu")
