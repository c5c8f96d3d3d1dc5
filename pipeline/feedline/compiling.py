"""How kernels are compiled, and the machine operations that numba lacks.

A kernel has one signature, runs without the GIL and allocates nothing: its caller passes the
output arrays. NUMBA_BOUNDSCHECK=1 checks every access but the wide ones, which test the length.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])

INT, BOOL = types.int64, types.boolean
_I64 = ir.IntType(64)
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy"}


def reads(dtype: Any, rank: int = 1) -> Any:
    """The type of an input array. Writable arrays pass as it too."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), rank, "C", readonly=True)


def writes(dtype: Any, rank: int = 1) -> Any:
    return types.Array(numba.from_dtype(np.dtype(dtype)), rank, "C")


BYTES, INTS = reads(np.uint8), reads(np.int64)


def kernel(*parameters: Any) -> Callable[[F], F]:
    """Compiles a function that Python calls."""

    def compiled(function: F) -> F:
        try:
            dispatcher = numba.njit(cache=True, **_OPTIONS)(function)
        except RuntimeError:  # neither the package's folder nor the user's cache is writable
            dispatcher = numba.njit(**_OPTIONS)(function)
        dispatcher.compile(parameters)
        dispatcher.disable_compile()
        return cast(F, dispatcher)

    return compiled


def helper(function: F) -> F:
    """Compiles a function that only kernels call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """A helper whose code is put where it is called."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
    return cast(F, numba.njit(forceinline=True, **options)(function))


def operation(definition: Callable[..., Any]) -> Callable[..., int]:
    """A function that is written in LLVM's instructions."""
    return cast(Callable[..., int], intrinsic(definition))


def _address(context: Any, builder: Any, array_type: Any, array: Any, at: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), _I64.as_pointer())


def _padded_load(
    context: Any, builder: Any, array_type: Any, array: Any, at: Any, size: int
) -> Any:
    """`size` bytes as one integer, with zeros for those past the array's end."""
    wide = ir.IntType(8 * size)
    address = builder.bitcast(_address(context, builder, array_type, array, at), wide.as_pointer())
    left = builder.sub(context.make_array(array_type)(context, builder, array).nitems, at)
    result, spare = (cgutils.alloca_once(builder, wide) for _ in range(2))
    with builder.if_else(builder.icmp_signed(">=", left, _I64(size)), likely=True) as (
        inside,
        edge,
    ):
        with inside:
            builder.store(builder.load(address, align=1), result)
        with edge:
            builder.store(wide(0), spare)
            count = builder.select(builder.icmp_signed(">", left, _I64(0)), left, _I64(0))
            cgutils.raw_memcpy(builder, spare, address, count, 1)
            builder.store(builder.load(spare), result)
    return builder.load(result)


@operation
def word(_: Any, data: Any, at: Any) -> Any:
    """Eight bytes as a little-endian integer. Those past the array's end are zero."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _padded_load(context, builder, data, values[0], values[1], 8)

    return INT(data, INT), build


@operation
def inner_word(_: Any, data: Any, at: Any) -> Any:
    """Like `word`, for a caller that has checked that all eight bytes exist."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, data, *values), align=1)

    return INT(data, INT), build


@operation
def _store_word(_: Any, data: Any, at: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, data, *values[:2]), align=1)
        return values[2]

    return INT(data, INT, INT), build


@operation
def trailing_zeros(_: Any, bits: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return INT(INT), build


@operation
def count_bits(_: Any, bits: Any) -> Any:
    return INT(INT), lambda context, builder, signature, values: builder.ctpop(values[0])


@operation
def shift_right(_: Any, bits: Any, count: Any) -> Any:
    """Fills with zeros, where `>>` would repeat the sign."""
    return INT(INT, INT), lambda context, builder, signature, values: builder.lshr(*values)


@operation
def times(_: Any, a: Any, b: Any) -> Any:
    """A product that may wrap around."""
    return INT(INT, INT), lambda context, builder, signature, values: builder.mul(*values)


@inlined
def index(at: int) -> Any:
    """Unsigned, which spares the test for an index that counts from the end."""
    return np.uint64(at)


@inlined
def byte(data: Any, at: int) -> Any:
    return np.int64(data[index(at)])


@inlined
def put_word(data: Any, at: int, value: int) -> None:
    if at + 8 <= len(data):
        _store_word(data, at, value)


@operation
def _copy(_: Any, data: Any, at: Any, target: Any, to: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(data)(context, builder, values[0]).data
        base = builder.bitcast(
            context.make_array(target)(context, builder, values[2]).data, source.type
        )
        places = builder.gep(base, [values[3]]), builder.gep(source, [values[1]])
        cgutils.raw_memcpy(builder, *places, values[4], 1)
        return values[4]

    return INT(data, INT, target, INT, INT), build


@inlined
def copy_bytes(data: Any, at: int, target: Any, to: int, size: int) -> None:
    """Copies to the byte `to` of an array of any type, or not at all if either is too short."""
    if size > 0 and at + size <= len(data) and to + size <= len(target) * target.itemsize:
        _copy(data, at, target, to, size)


@inlined
def low_bytes(value: int, count: int) -> int:
    """The first `count` bytes of a word, for a count of at least 1."""
    return value & shift_right(-1, 64 - 8 * min(count, 8))


HIGH_BITS = 0x8080808080808080 - 2**64


@operation
def _compare_64(_: Any, data: Any, at: Any, mask: Any, wanted: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, lane = ir.VectorType(ir.IntType(8), 64), ir.IntType(32)

        def spread(value: Any) -> Any:
            first = builder.insert_element(
                vector(None), builder.trunc(value, vector.element), lane(0)
            )
            return builder.shuffle_vector(first, first, ir.VectorType(lane, 64)(None))

        loaded = _padded_load(context, builder, data, values[0], values[1], 64)
        masked = builder.and_(builder.bitcast(loaded, vector), spread(values[2]))
        return builder.bitcast(builder.icmp_unsigned("==", masked, spread(values[3])), _I64)

    return INT(data, INT, INT, INT), build


@inlined
def matching_bytes(data: Any, at: int, end: int, mask: int, wanted: int) -> int:
    """A bit for each of up to 64 bytes from `at`, before `end`: whether `byte & mask == wanted`."""
    return _compare_64(data, at, mask, wanted) & shift_right(-1, 64 - min(end - at, 64))
