"""Raw bytes as numbers, and windows, filters and spectra over a vector."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline.elements.columns import Column, Dense
from feedline.elements.spec import BYTES, ArraySpec
from feedline.expr.primitive import Array, DType, Effort, Primitive, register, suspect
from feedline.expr.typing import INT, describe, dtype_of, is_string, shape_of
from feedline.primitives.forms import as_axis, block_axis, c_order, like, vectors
from feedline.primitives.linalg import check_multiplications
from feedline_wire import SpecError


def _frombuffer_rule(buffer: Array, dtype: DType = None) -> ArraySpec:
    if not is_string(buffer) or dtype_of(buffer) != BYTES:
        raise SpecError(f"np.frombuffer takes bytes, found {describe(buffer)}")
    if np.dtype(dtype).kind not in "iufc":
        raise TypeError("the dtype must be one of numbers")
    return ArraySpec(np.dtype(dtype), [None])


def _frombuffer_dense(buffer: Dense, dtype: Any = None) -> Column:
    items, size = buffer.array.tolist(), np.dtype(dtype).itemsize
    lengths = np.fromiter(map(len, items), np.int64, len(items))
    suspect(lengths % size != 0)
    return vectors(np.frombuffer(bytearray().join(items), dtype), lengths // size)


def _ord_rule(character: Array, /) -> ArraySpec:
    if not is_string(character):
        raise SpecError(f"ord takes a string, found {describe(character)}")
    return INT


def _with_size(shape: tuple[int | None, ...], axis: int, size: int | None) -> list[int | None]:
    return [size if at == as_axis(axis, len(shape)) else old for at, old in enumerate(shape)]


def _windows_rule(x: Array, window_shape: int, axis: int | None = None) -> ArraySpec:
    shape = shape_of(x)
    if not shape or (axis is None and len(shape) > 1) or not isinstance(window_shape, int):
        raise TypeError("give an array of known rank, one window size and, for a matrix, an axis")
    size = shape[as_axis(axis or 0, len(shape))]
    count = None if size is None else max(size - window_shape + 1, 0)
    return like(x, (*_with_size(shape, axis or 0, count), window_shape))


def _windows_dense(x: Dense, window_shape: int, axis: int | None = None) -> Column:
    return Dense(sliding_window_view(x.array, window_shape, block_axis(axis or 0, x)))


def _convolve_rule(a: Array, v: Array, mode: str = "full") -> ArraySpec:
    dtype = np.convolve(np.ones(1, dtype_of(a)), np.ones(1, dtype_of(v)), mode).dtype  # type: ignore[call-overload]
    first, second = ((shape_of(side) or (None,))[0] for side in (a, v))
    if first is None or second is None:
        return ArraySpec(dtype, [None])
    check_multiplications(first * second)
    sizes = {
        "full": first + second - 1,
        "same": max(first, second),
        "valid": abs(first - second) + 1,
    }
    return ArraySpec(dtype, [sizes[mode]])


def _convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return np.convolve(c_order(a), c_order(v), mode)


def _rfft_rule(a: Array, n: int | None = None, axis: int = -1) -> ArraySpec:
    dtype, shape = np.fft.rfft(np.ones(1, dtype_of(a))).dtype, shape_of(a)
    if shape is None:
        raise TypeError("the rank must be known")
    size = shape[as_axis(axis, len(shape))] if n is None else n
    return ArraySpec(dtype, _with_size(shape, axis, None if size is None else size // 2 + 1))


register(Primitive("np.frombuffer", np.frombuffer, _frombuffer_rule, _frombuffer_dense))
register(Primitive("ord", ord, _ord_rule), original=ord)
register(
    Primitive(
        "np.lib.stride_tricks.sliding_window_view",
        sliding_window_view,
        _windows_rule,
        _windows_dense,
        grows=True,
    )
)
register(Primitive("np.convolve", _convolve, _convolve_rule, grows=True, effort=Effort.CACHED))
register(Primitive("np.fft.rfft", np.fft.rfft, _rfft_rule, grows=True, effort=Effort.CACHED))
