"""Arrays made from a shape or a range."""

from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense, Varying
from feedline.elements.spec import ArraySpec
from feedline.expr.builder import Builder
from feedline.expr.expression import Call, flatten, holes
from feedline.expr.primitive import (
    Array,
    DType,
    Loose,
    PerRow,
    Primitive,
    register,
    reserve,
    suspect,
)
from feedline.expr.typing import dtype_of, shape_of
from feedline.primitives.forms import (
    arrayed,
    example,
    integers,
    new_shape,
    ranges,
    reserved_shapes,
    row_count,
    stacked,
    vectors,
    with_rank,
)
from feedline.primitives.numbers import scalar


def _full_rule(shape: PerRow, fill_value: Array, dtype: DType = None) -> ArraySpec:
    return ArraySpec(dtype_of(fill_value) if dtype is None else dtype, new_shape(shape))


def _full_row(shape: Any, fill_value: Any) -> Any:
    return np.full(shape, arrayed(fill_value))


def _full_dense(shape: Any, fill_value: Any) -> Column | None:
    rows = row_count(shape, fill_value)
    fill = stacked(fill_value, rows)
    if not any(isinstance(size, Column) for size in flatten(shape)):
        sizes = np.broadcast_to(fill[0, ...], shape).shape
        return Dense(np.full((rows, *sizes), with_rank(fill, len(sizes))))
    if fill.ndim > 1:
        return None
    shapes = reserved_shapes(shape, rows, fill.itemsize)
    return Varying(
        np.repeat(fill, shapes[:, 0] if shapes.shape[1] == 1 else shapes.prod(axis=1)), shapes
    )


_FULL = Primitive("np.full", _full_row, _full_rule, _full_dense, grows=True, fresh=True)


def _full(builder: Builder, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    if dtype is not None:
        fill_value = builder.call("np.asarray", fill_value, dtype)
    return builder.call(_FULL, shape, fill_value)


def _full_like(builder: Builder, a: Any, fill_value: Any, dtype: Any = None) -> Any:
    a = builder.array(builder.plain(a))
    dtype = dtype_of(a) if dtype is None else dtype
    if shape_of(a) is None:
        return builder.call(
            "np.where",
            builder.call("np.asarray", a, np.dtype(bool)),
            *[builder.call("np.asarray", fill_value, dtype)] * 2,
        )
    return _full(builder, builder.call("np.shape", a), fill_value, dtype)


def _filled(name: str, value: int) -> None:
    def filled(builder: Builder, shape: Any, dtype: Any = None) -> Any:
        return _full(builder, shape, value, np.dtype(float) if dtype is None else dtype)

    def filled_like(builder: Builder, a: Any, dtype: Any = None) -> Any:
        return _full_like(builder, a, value, dtype)

    register(filled, f"np.{name}")
    register(filled_like, f"np.{name}_like")


def _arange_rule(*bounds: PerRow, dtype: DType = None) -> ArraySpec:
    for bound in bounds:
        scalar(bound)
    found = np.arange(*(example(bound, ()) for bound in bounds), dtype=dtype).dtype
    if holes(bounds):
        return ArraySpec(found, [None])
    start, stop, step = (np.asarray(bound).item() for bound in _three(bounds))
    # With fractions NumPy may round the length the other way, but this is near enough to size it.
    return ArraySpec(found, [max(ceil((stop - start) / step), 0)])


def _three(bounds: Any) -> Any:
    return (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]


def _specialize_arange(call: Call) -> Primitive:
    def dense(*bounds: Any, dtype: Any = None) -> Column | None:
        rows = row_count(bounds)
        start, stop, step = (integers(bound, rows) for bound in _three(bounds))
        span = stop - start
        suspect((step == 0) | (np.abs(span) > 2**40))
        counts = np.maximum(-(-span // step), 0)
        reserve(counts, 8)
        values, offsets = ranges(start, counts, step)
        if call.spec.dtype != np.int64:
            suspect(np.maximum(np.abs(start), np.abs(stop)) + np.abs(step) >= 2**24)
        return vectors(values.astype(call.spec.dtype, copy=False), counts, offsets)

    wide = all(dtype_of(bound) == np.int64 for bound in call.args)
    exact = wide and call.spec.dtype.name in ("int64", "int32", "float64", "float32")
    return replace(call.primitive, dense=dense if exact else None)


def _eye_rule(N: Loose, M: Loose = None, k: Loose = 0, dtype: DType = None) -> ArraySpec:
    return ArraySpec(float if dtype is None else dtype, new_shape([N, N if M is None else M]))


def _linspace_rule(
    start: Array, stop: Array, num: Loose = 50, endpoint: bool = True, *, dtype: DType = None
) -> ArraySpec:
    scalar(start)
    scalar(stop)
    found = np.linspace(example(start, ()), example(stop, ()), 2, dtype=dtype).dtype
    return ArraySpec(found, new_shape([num]))


register(_full, "np.full")
register(_full_like, "np.full_like")
_filled("zeros", 0)
_filled("ones", 1)
register(
    Primitive(
        "np.arange", np.arange, _arange_rule, specialize=_specialize_arange, grows=True, fresh=True
    )
)
register(Primitive("np.eye", np.eye, _eye_rule, grows=True))
register(lambda builder, n, dtype=None: builder.call("np.eye", n, dtype=dtype), "np.identity")
register(Primitive("np.linspace", np.linspace, _linspace_rule, grows=True))
