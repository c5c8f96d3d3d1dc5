"""Arrays made from several: stacked, joined, padded and repeated."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense, Varying
from feedline.elements.segments import offsets_of
from feedline.elements.spec import ArraySpec, Shape
from feedline.expr import limits
from feedline.expr.builder import Builder
from feedline.expr.expression import Call, flatten, holes, substitute
from feedline.expr.primitive import (
    Array,
    Arrays,
    DType,
    Loose,
    PerRow,
    Primitive,
    register,
    reserve,
    suspect,
    when_fixed,
)
from feedline.expr.semantics import items_of
from feedline.expr.typing import describe, dtype_of, promoted, shape_of, type_of
from feedline.primitives.forms import (
    arrayed,
    as_axis,
    block_axis,
    integers,
    is_vectors,
    joined_runs,
    like,
    new_shape,
    row_count,
    runs,
    sizes_in,
    stacked,
    vectors,
    with_rank,
)
from feedline.primitives.numbers import fits_any_dtype
from feedline.primitives.shaping import total
from feedline_wire import SpecError

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _common_dtype(arrays: Sequence[Any], dtype: Any) -> np.dtype[Any]:
    if not arrays:
        raise SpecError("there must be at least one array to join")
    if any(type_of(array).is_string for array in arrays):
        return promoted(*arrays)
    found = np.result_type(*set(map(dtype_of, arrays)))
    if dtype is not None and not np.can_cast(found, dtype, "same_kind"):
        raise SpecError(f"cannot join {found} values as {dtype}; use .astype")
    return found if dtype is None else dtype


def _agreed(arrays: Sequence[Any], axis: int | None = None) -> list[int | None] | None:
    """The shape that the arrays must share, with the sizes along `axis` added up."""
    shapes = [shape for shape in map(shape_of, arrays) if shape is not None]
    if not shapes:
        return None
    at = None if axis is None else as_axis(axis, len(shapes[0]))
    sizes = list(zip(*shapes, strict=False))
    known = [set(column) - {None} for column in sizes]
    if len(set(map(len, shapes))) > 1 or any(len(s) > 1 for i, s in enumerate(known) if i != at):
        raise SpecError(f"the shapes do not match: {', '.join(map(describe, arrays)):.200}")
    dims = [next(iter(found), None) for found in known]
    if at is not None:
        dims[at] = None if None in sizes[at] or len(shapes) < len(arrays) else sum(sizes[at])
    return dims


def _checked(arrays: Sequence[Any]) -> list[Any]:
    limits.check_row_bytes(sum([getattr(array, "nbytes", 0) for array in arrays]))
    return [arrayed(array) for array in arrays]


def _joins_safely(call: Call) -> bool:
    return when_fixed(call) and all(map(fits_any_dtype, call.inputs))


def _stack_rule(arrays: Arrays, axis: int = 0, *, dtype: DType = None) -> ArraySpec:
    found, dims = _common_dtype(arrays, dtype), _agreed(arrays)
    if dims is not None:
        dims.insert(as_axis(axis, len(dims) + 1), len(arrays))
    return ArraySpec(found, dims)


def _stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Any:
    if dtype is None and axis == 0 and isinstance(arrays[0], np.number):
        return np.array(arrays)
    return np.stack(_checked(arrays), axis, dtype=dtype)


def _blocks(arrays: Sequence[Any]) -> list[NDArray[Any]]:
    rows = len(next(array for array in arrays if isinstance(array, Column)))
    blocks = [stacked(array, rows) for array in arrays]
    if (nbytes := sum([block.nbytes for block in blocks])) > limits.STEP_BYTES:
        reserve(np.full(rows, nbytes // rows), 1)
    return blocks


def _stack_dense(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Column:
    blocks = _blocks(arrays)
    first = blocks[0]
    at = as_axis(axis, first.ndim) + 1
    alike = first.dtype.kind in "biuf" and all(
        b.ndim == 1 and b.dtype == first.dtype and b.flags.c_contiguous for b in blocks
    )
    if not alike or dtype is not None or len(blocks) < 4:
        return Dense(np.stack(blocks, at, dtype=dtype))
    # NumPy would let go of the GIL for each column, and then wait to have it back.
    # Columns a multiple of 4 KiB apart would compete for the same few cache lines.
    spacer = bytes((64 - first.nbytes) % 128)
    joined = np.frombuffer(spacer.join([*blocks, b""]), first.dtype)  # type: ignore[list-item]
    return Dense(joined.reshape(len(blocks), -1)[:, : len(first)].T.copy())


def _concatenate_rule(arrays: Arrays, /, axis: int | None = 0, *, dtype: DType = None) -> ArraySpec:
    found = _common_dtype(arrays, dtype)
    if axis is not None:
        return ArraySpec(found, _agreed(arrays, axis))
    sizes = [total(shape_of(array)) for array in arrays]
    return ArraySpec(found, [None if None in sizes else sum(filter(None, sizes))])


def _concatenate(arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> Any:
    arrays = _checked(arrays)
    return np.concatenate(
        arrays if axis is not None else [*map(np.ravel, arrays)], axis or 0, dtype=dtype
    )


def _concatenate_dense(arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> Column:
    blocks = _blocks(arrays)
    if axis is None:
        blocks, axis = [block.reshape(len(block), block[:1].size) for block in blocks], 0
    return Dense(np.concatenate(blocks, as_axis(axis, blocks[0].ndim - 1) + 1, dtype=dtype))


def _concatenate_ragged(
    arrays: Sequence[Any], axis: Any = 0, *, dtype: Any = None
) -> Column | None:
    rows = row_count(arrays)
    reserve(
        np.full(rows, sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))), 1
    )
    columns = [
        a if isinstance(a, Varying) else Dense(stacked(a, rows)).as_varying() for a in arrays
    ]
    shapes = columns[0].shapes
    if axis is not None:
        if as_axis(axis, shapes.shape[1]) or any(c.shapes.shape != shapes.shape for c in columns):
            return None
        for column in columns[1:] if shapes.shape[1] > 1 else ():
            suspect(column.shapes[:, 1:] != shapes[:, 1:])
    found = np.result_type(*(column.values.dtype for column in columns)) if dtype is None else dtype
    values, offsets = joined_runs([(c.values, sizes_in(c)) for c in columns], found)
    if axis is None or shapes.shape[1] == 1:
        return vectors(values, offsets[1:] - offsets[:-1], offsets)
    lengths = sum(column.shapes[:, 0] for column in columns)
    return Varying(values, np.column_stack([lengths, shapes[:, 1:]]), offsets)


def _with_rank(builder: Builder, arrays: Any, name: str) -> tuple[list[Any], int]:
    found = [builder.array(array) for array in items_of(builder, arrays)]
    if any(shape_of(array) is None for array in found):
        raise TypeError("the ranks must be known; use np.concatenate")
    least = int(name[-2])
    found = [a if len(shape_of(a) or ()) >= least else builder.call(name, a) for a in found]
    return found, len(shape_of(found[0]) or ())


def _hstack(builder: Builder, tup: Any, **options: Any) -> Any:
    arrays, rank = _with_rank(builder, tup, "np.atleast_1d")
    return builder.call("np.concatenate", arrays, int(rank > 1), **options)


def _vstack(builder: Builder, tup: Any, **options: Any) -> Any:
    return builder.call("np.concatenate", _with_rank(builder, tup, "np.atleast_2d")[0], **options)


def _column_stack(builder: Builder, tup: Any) -> Any:
    arrays = _with_rank(builder, tup, "np.atleast_1d")[0]
    columns = [
        a if len(shape_of(a) or ()) > 1 else builder.call("np.expand_dims", a, 1) for a in arrays
    ]
    return builder.call("np.concatenate", columns, 1)


def _dstack(builder: Builder, tup: Any) -> Any:
    arrays = _with_rank(builder, tup, "np.atleast_2d")[0]
    deep = [
        a if len(shape_of(a) or ()) > 2 else builder.call("np.expand_dims", a, 2) for a in arrays
    ]
    return builder.call("np.concatenate", deep, 2)


def _append(builder: Builder, arr: Any, values: Any, axis: int | None = None) -> Any:
    return builder.call("np.concatenate", [arr, values], axis)


def _split(builder: Builder, ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    shape, cuts = shape_of(ary), indices_or_sections
    at = as_axis(axis, len(shape))  # type: ignore[arg-type]
    if isinstance(cuts, int):
        size = shape[at]  # type: ignore[index]
        if size is None or cuts < 1 or size % cuts:
            raise ValueError(f"{describe(ary)} is not known to divide into {cuts} equal parts")
        cuts = range(size // cuts, size, size // cuts)
    edges = [None, *items_of(builder, cuts), None]
    return [
        builder.call("[]", ary, (*[slice(None)] * at, slice(*ends))) for ends in pairwise(edges)
    ]


def _widths(pad_width: Any, rank: int) -> NDArray[Any]:
    """A pair for each axis, of integers, expressions or columns."""
    nested = np.empty(
        np.shape(substitute(pad_width, lambda w: w if isinstance(w, np.ndarray) else 0)), object
    )
    for position, width in enumerate(
        w
        for leaf in flatten(pad_width)
        for w in (leaf.flat if isinstance(leaf, np.ndarray) else [leaf])
    ):
        nested.flat[position] = width
    return np.broadcast_to(nested, (rank, 2))


def _pad_rule(
    array: Array, pad_width: PerRow, mode: str = "constant", *, constant_values: Loose = 0
) -> ArraySpec:
    if mode not in _PAD_MODES:
        raise ValueError(f"the mode must be one of {', '.join(_PAD_MODES)}")
    if (shape := shape_of(array)) is None:
        return like(array, None)
    if type_of(array).is_string and mode == "constant":
        promoted(array, constant_values)
    if any(shape_of(width) != () for width in holes(pad_width)):
        return like(array, (None,) * len(shape))
    pairs = [new_shape(list(pair)) or () for pair in _widths(pad_width, len(shape))]
    sizes = [(size, *pair) for size, pair in zip(shape, pairs, strict=True)]
    return like(array, tuple(None if None in three else sum(three) for three in sizes))  # type: ignore[arg-type]


def _pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Any:
    fill = {key: arrayed(value) for key, value in options.items()}
    return np.pad(array, pad_width, mode, **fill)  # type: ignore[call-overload]


def _pad_dense(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Column | None:
    if (
        not isinstance(array, Dense)
        or np.ndim(options.get("constant_values", 0))
        or array.array.ndim < 2
    ):
        return None
    if any(isinstance(width, Column) for width in flatten(pad_width)):
        return _pad_ragged(array.as_varying(), pad_width, mode, **options)
    widths = [(0, 0), *_widths(pad_width, array.array.ndim - 1).tolist()]
    return Dense(_pad(array.array, widths, mode, **options))


def _pad_ragged(
    array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> Column | None:
    if not is_vectors(array) or mode != "constant" or np.ndim(constant_values):
        return None
    before, after = (integers(width, len(array)) for width in _widths(pad_width, 1)[0])
    suspect((before < 0) | (after < 0))
    lengths = before + sizes_in(array) + after
    reserve(lengths, array.values.itemsize)
    offsets = offsets_of(lengths)
    fill = _pad(array.values[:0], (1, 0), constant_values=constant_values)
    values = (
        np.full(offsets[-1], fill[0], fill.dtype)
        if fill.dtype.hasobject or fill.view(np.uint8).any()
        else np.zeros(offsets[-1], fill.dtype)
    )
    values[runs(offsets[:-1] + before, sizes_in(array), len(values))] = array.values
    return vectors(values, lengths, offsets)


def _times(size: int | None, count: int | None) -> int | None:
    return None if size is None or count is None else size * count


def _tile_rule(A: Array, reps: Loose) -> ArraySpec:
    shape, counts = shape_of(A), new_shape(reps)
    if shape is None or counts is None:
        return like(A, None)
    extra = len(counts) - len(shape)
    return like(A, tuple(map(_times, (*[1] * extra, *shape), (*[1] * -extra, *counts))))


def _tile_dense(A: Dense, reps: Any) -> Column:
    return Dense(np.tile(with_rank(A.array, np.size(reps)), reps))


def _repeat_rule(a: Array, repeats: PerRow, axis: int | None = None) -> ArraySpec:
    shape: Shape = (total(shape_of(a)),) if axis is None else shape_of(a)
    if shape is None:
        return like(a, None)
    at, size = as_axis(axis or 0, len(shape)), None
    if not holes(repeats):
        counts = np.asarray(repeats)
        if counts.dtype.kind not in "biu" or (counts < 0).any():
            raise ValueError("the repeats must be integers that are not negative")
        size = (
            _times(shape[at], int(counts.item()))
            if counts.size == 1
            else int(counts.sum(dtype=object))
        )
    return like(a, (*shape[:at], size, *shape[at + 1 :]))


def _repeat_dense(a: Any, repeats: Any, axis: int | None = None) -> Column | None:
    if any(isinstance(count, Column) for count in flatten(repeats)):
        return _repeat_ragged(Dense(stacked(a, row_count(repeats))).as_varying(), repeats, axis)
    if axis is None:
        return Dense(np.repeat(a.array.reshape(len(a), a.array[:1].size), repeats, 1))
    return Dense(np.repeat(a.array, repeats, block_axis(axis, a)))


def _repeat_ragged(a: Any, repeats: Any, axis: int | None = None) -> Column | None:
    if not isinstance(a, Varying) or not (axis is None or (is_vectors(a) and axis in (0, -1))):
        return None
    counts, sizes = integers(repeats, len(a)), sizes_in(a)
    suspect(counts < 0)
    reserve(counts * sizes.astype(np.float64), a.values.itemsize)
    return vectors(np.repeat(a.values, np.repeat(counts, sizes)), counts * sizes)


def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    return np.repeat(arrayed(a), repeats, axis)


register(Primitive("np.stack", _stack, _stack_rule, _stack_dense, safe=_joins_safely, fresh=True))
register(
    Primitive(
        "np.concatenate",
        _concatenate,
        _concatenate_rule,
        _concatenate_dense,
        _concatenate_ragged,
        safe=_joins_safely,
        fresh=True,
    ),
    "np.concat",
)
register(_hstack, "np.hstack")
register(_vstack, "np.vstack")
register(_column_stack, "np.column_stack")
register(_dstack, "np.dstack")
register(_append, "np.append")
register(_split, "np.split")
register(Primitive("np.pad", _pad, _pad_rule, _pad_dense, _pad_ragged, grows=True))
register(
    Primitive(
        "np.tile",
        lambda A, reps: np.tile(arrayed(A), reps),
        _tile_rule,
        _tile_dense,
        safe=when_fixed,
        grows=True,
    )
)
register(
    Primitive("np.repeat", _repeat, _repeat_rule, _repeat_dense, _repeat_ragged, grows=True),
    "array.repeat",
)
