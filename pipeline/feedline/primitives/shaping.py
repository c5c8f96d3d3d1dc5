"""Sizes, and the functions that give the same values another shape or order."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense, Strings, Varying
from feedline.elements.spec import ArraySpec, RaggedSpec, Shape
from feedline.elements.values import frozen
from feedline.expr.builder import Builder
from feedline.expr.expression import Call, Expr, flatten
from feedline.expr.primitive import (
    ATTRIBUTES,
    FUNCTIONS,
    Array,
    Loose,
    PerRow,
    Primitive,
    always,
    register,
    suspect,
    when_fixed,
)
from feedline.expr.semantics import View
from feedline.expr.typing import INT, describe, is_string, shape_of
from feedline.loading import lazy
from feedline.primitives.forms import (
    arrayed,
    as_axes,
    as_axis,
    block_axes,
    integers,
    is_vectors,
    like,
    new_shape,
    ranges,
    sizes_in,
    sizes_of,
    vectors,
    with_rank,
    with_values,
)
from feedline_wire import SpecError

pc = lazy("pyarrow.compute")


def total(shape: Shape) -> int | None:
    return None if shape is None or None in shape else prod(shape)  # type: ignore[arg-type]


def has_rank(call: Call) -> bool:
    return shape_of(call.args[0]) is not None


# Sizes


def _len_rule(value: PerRow, /) -> ArraySpec:
    return INT


def _len_whole(value: Column) -> Column | None:
    if not isinstance(value, Strings):
        return None
    count = pc.utf8_length if value.arrow.type == "large_string" else pc.binary_length
    return Dense(count(value.arrow).to_numpy())


def _len_dense(value: Dense) -> Column:
    if value.array.ndim == 1:
        return Dense(np.fromiter(map(len, value.array), np.int64, len(value)))
    return Dense(np.full(len(value), value.array.shape[1]))


def _len_ragged(value: Varying) -> Column:
    return Dense(frozen(value.shapes[:, 0]))


_LEN = Primitive("len", len, _len_rule, _len_dense, _len_ragged, _len_whole, safe=has_rank)


def _len(builder: Builder, value: Any) -> Any:
    if not isinstance(value, Expr):
        return len(value.items() if isinstance(value, View) else value)
    if not isinstance(value.spec, ArraySpec | RaggedSpec):
        raise TypeError(f"{describe(value)} has no length")
    if value.spec.shape == () and not is_string(value):
        raise SpecError(f"len needs an array or a string, found {describe(value)}")
    known = (value.spec.shape or (None,))[0]
    return builder.call(_LEN, value) if known is None else known


def _size_rule(a: Array, axis: int | None = None) -> ArraySpec:
    return INT


def _size_dense(a: Dense, axis: int | None = None) -> Column:
    return Dense(np.full(len(a), np.size(a.array[0], axis)))


def _size_ragged(a: Varying, axis: int | None = None) -> Column:
    return Dense(frozen(sizes_in(a) if axis is None else a.shapes[:, axis]))


_SIZE = Primitive("np.size", np.size, _size_rule, _size_dense, _size_ragged, safe=has_rank)
_NDIM = Primitive("np.ndim", np.ndim, _len_rule, safe=always)


def _size(builder: Builder, a: Any, axis: int | None = None) -> Any:
    shape = shape_of(a := builder.array(a))
    known = total(shape) if axis is None else shape and shape[as_axis(axis, len(shape))]
    return builder.call(_SIZE, a, *([] if axis is None else [axis])) if known is None else known


def _ndim(builder: Builder, a: Any) -> Any:
    shape = shape_of(a := builder.array(a))
    return builder.call(_NDIM, a) if shape is None else len(shape)


def _shape(builder: Builder, a: Any) -> Any:
    shape = shape_of(a := builder.array(a))
    if shape is None:
        raise TypeError("the rank is unknown, so use np.size(x, axis), or reshape it first")
    return tuple(
        _size(builder, a, axis) if axis else _len(builder, a) for axis in range(len(shape))
    )


# Reshaping


def _reshape_rule(a: Array, /, shape: PerRow) -> ArraySpec:
    sizes, size = sizes_of(shape), total(shape_of(a))
    if sizes is None:
        return like(a, None)
    free = [d for d in sizes if d is not None and d < 0]
    given = prod(d for d in sizes if d is not None and d >= 0)
    known = size is not None and None not in sizes
    if len(free) > 1 or (known and (not given or size % given if free else size != given)):  # type: ignore[operator]
        raise SpecError(f"cannot reshape {describe(a)} into {list(sizes)}")
    rest = size // given if known and free else None  # type: ignore[operator]
    return like(a, tuple(rest if d is not None and d < 0 else d for d in sizes))


def _reshape(a: Any, shape: Any) -> Any:
    return np.reshape(arrayed(a), shape)


def _reshape_dense(a: Any, shape: Any) -> Column | None:
    if not isinstance(a, Dense):
        return None
    if any(isinstance(size, Column) for size in flatten(shape)):
        return _reshape_ragged(a.as_varying(), shape)
    sizes = np.broadcast_to(0, a.array.shape[1:]).reshape(shape).shape
    return Dense(a.array.reshape(len(a), *sizes))


def _reshape_ragged(a: Any, shape: Any) -> Column | None:
    dims = shape if isinstance(shape, tuple | list) else [shape]
    if not isinstance(a, Varying) or not dims:
        return None
    shapes, sizes = np.stack([integers(d, len(a)) for d in dims], axis=1), sizes_in(a)
    free = shapes < 0
    given = np.where(free, 1, shapes).prod(axis=1, dtype=np.float64)
    shapes = np.where(free, (sizes // np.maximum(given, 1)).astype(np.int64)[:, None], shapes)
    suspect(
        (shapes.prod(axis=1, dtype=np.float64) != sizes) | (free.sum(axis=1) > 1) | (given == 0)
    )
    return Varying(a.values, shapes, a.offsets)


def _reshape_method(builder: Builder, a: Any, *shape: Any) -> Any:
    return builder.call("np.reshape", a, shape[0] if len(shape) == 1 else shape)


def _ravel_rule(a: Array) -> ArraySpec:
    return like(a, (total(shape_of(a)),))


def _ravel_dense(a: Dense) -> Column:
    return _reshape_dense(a, -1) or a


def _ravel_ragged(a: Varying) -> Column:
    return vectors(a.values, sizes_in(a), a.offsets)


def _rearranging(fn: Callable[..., Any]) -> Primitive:
    """A function that only adds, drops or reorders axes. It is tried on axes that have tags."""

    def sources(rank: int, args: Any, options: Any) -> list[int | None]:
        """For each axis of the result, which of the array's it is; None for a new one."""
        tagged = fn(np.broadcast_to(False, range(2, rank + 2)), *args, **options)
        return [None if size == 1 else size - 2 for size in tagged.shape]

    def rule(a: Array, *args: Any, **options: Any) -> ArraySpec:
        if args and fn.__name__.startswith("atleast"):
            raise TypeError("it takes one array")
        if (shape := shape_of(a)) is None:
            return like(a, None)
        return like(
            a, tuple(1 if i is None else shape[i] for i in sources(len(shape), args, options))
        )

    def dense(a: Dense, *args: Any, **options: Any) -> Column:
        axes = sources(a.array.ndim - 1, args, options)
        moved = a.array.transpose(0, *(i + 1 for i in axes if i is not None))
        return Dense(moved[(slice(None), *(None if i is None else slice(None) for i in axes))])

    def ragged(a: Varying, *args: Any, **options: Any) -> Column | None:
        axes = sources(a.shapes.shape[1], args, options)
        if [i for i in axes if i is not None] != list(range(a.shapes.shape[1])):
            return None
        columns = [np.ones(len(a), np.int64) if i is None else a.shapes[:, i] for i in axes]
        return Varying(a.values, np.stack(columns, axis=1), a.offsets)

    def row(a: Any, *args: Any, **options: Any) -> Any:
        return fn(arrayed(a), *args, **options)

    return Primitive(f"np.{fn.__name__}", row, rule, dense, ragged, safe=has_rank)


def _transpose_method(builder: Builder, a: Any, *axes: Any) -> Any:
    return builder.call("np.transpose", a, *(axes if len(axes) < 2 else [axes]))


def _squeeze_rule(a: Array, axis: Any = None) -> ArraySpec:
    shape = shape_of(a)
    if shape is None or (axis is None and None in shape):
        return like(a, None)
    axes = [i for i in as_axes(axis, len(shape)) if axis is not None or shape[i] == 1]
    if any(shape[i] not in (1, None) for i in axes):
        raise SpecError(f"cannot squeeze axis {axis} of {describe(a)}")
    return like(a, tuple(size for i, size in enumerate(shape) if i not in axes))


def _squeeze_dense(a: Dense, axis: Any = None) -> Column:
    return Dense(a.array.reshape(len(a), *np.squeeze(a.array[0, ...], axis).shape))


def _flip_rule(m: Array, axis: Any = None) -> ArraySpec:
    if (shape := shape_of(m)) is not None:
        as_axes(axis, len(shape))
    return like(m, shape)


def _flip_dense(m: Dense, axis: Any = None) -> Column:
    return Dense(np.flip(m.array, block_axes(axis, m)))


def _rotated(a: Varying, first: Any, step: int) -> Column:
    """Each row's values from position `first` on, a step at a time and wrapping around."""
    sizes = sizes_in(a)
    positions = ranges(first, sizes, step)[0]
    positions %= np.repeat(sizes, sizes)
    return with_values(a, a.values[positions + np.repeat(a.offsets[:-1], sizes)])


def _flip_ragged(m: Varying, axis: Any = None) -> Column | None:
    if axis is None or (is_vectors(m) and axis in (0, -1)):
        return _rotated(m, sizes_in(m) - 1, -1)
    return None


def _roll_rule(a: Array, shift: PerRow, axis: Any = None) -> ArraySpec:
    sizes_of(shift)
    return _flip_rule(a, axis)


def _roll_dense(a: Any, shift: Any, axis: Any = None) -> Column | None:
    if any(isinstance(each, Column) for each in flatten(shift)):
        return _roll_ragged(a.as_varying(), shift, axis) if isinstance(a, Dense) else None
    if axis is None:
        return Dense(np.roll(a.array.reshape(len(a), -1), shift, 1).reshape(a.array.shape))
    return Dense(np.roll(a.array, shift, block_axes(axis, a)))


def _roll_ragged(a: Any, shift: Any, axis: Any = None) -> Column | None:
    if isinstance(a, Varying) and (axis is None or (is_vectors(a) and axis in (0, -1))):
        return _rotated(a, -integers(shift, len(a)), 1)
    return None


def _rot90(builder: Builder, m: Any, k: Any = 1, axes: tuple[int, int] = (0, 1)) -> Any:
    def turned(times: int) -> Any:
        if times % 2 == 0:
            return builder.call("np.flip", m, tuple(axes)) if times else m
        return builder.call("np.swapaxes", builder.call("np.flip", m, axes[times == 1]), *axes)

    def from_on(times: int) -> Any:
        if times == 3:
            return turned(3)
        return builder.choose(
            builder.call("==", quarter, times), lambda: turned(times), lambda: from_on(times + 1)
        )

    if not isinstance(k, Expr):
        return turned(k % 4)
    quarter = builder.call("%", k, 4)
    return from_on(0)


def _broadcast_rule(array: Array, shape: Loose) -> ArraySpec:
    return like(array, new_shape(shape))


def _broadcast_dense(array: Dense, shape: Any) -> Column:
    sizes = np.broadcast_to(array.array[0, ...], shape).shape
    return Dense(np.broadcast_to(with_rank(array.array, len(sizes)), (len(array), *sizes)))


register(_len, "len", original=len)
for _name, _macro in (("size", _size), ("ndim", _ndim), ("shape", _shape)):
    register(_macro, f"np.{_name}")
    ATTRIBUTES[f"array.{_name}"] = _macro
register(
    Primitive(
        "np.reshape", _reshape, _reshape_rule, _reshape_dense, _reshape_ragged, safe=when_fixed
    )
)
register(_reshape_method, "array.reshape")
register(
    Primitive(
        "np.ravel",
        lambda a: np.ravel(arrayed(a)),
        _ravel_rule,
        _ravel_dense,
        _ravel_ragged,
        safe=always,
    ),
    "array.ravel",
    "array.flatten",
)
for _name in ("transpose", "expand_dims", "moveaxis", "swapaxes", "atleast_1d", "atleast_2d"):
    register(_rearranging(getattr(np, _name)))
register(FUNCTIONS["np.swapaxes"], "array.swapaxes")
register(_transpose_method, "array.transpose")
ATTRIBUTES["array.T"] = _transpose_method
register(
    Primitive("np.squeeze", np.squeeze, _squeeze_rule, _squeeze_dense, safe=when_fixed),
    "array.squeeze",
)
register(Primitive("np.flip", np.flip, _flip_rule, _flip_dense, _flip_ragged, safe=has_rank))
register(lambda builder, m: builder.call("np.flip", m, 0), "np.flipud")
register(lambda builder, m: builder.call("np.flip", m, 1), "np.fliplr")
register(_rot90, "np.rot90")
register(Primitive("np.roll", np.roll, _roll_rule, _roll_dense, _roll_ragged))
register(
    Primitive("np.broadcast_to", np.broadcast_to, _broadcast_rule, _broadcast_dense, grows=True)
)
