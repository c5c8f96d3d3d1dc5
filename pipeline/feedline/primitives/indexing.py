"""`x[index]`: integers, slices, masks and table look-ups."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense, Varying
from feedline.elements.segments import Indices, offsets_of
from feedline.elements.spec import ArraySpec, Shape
from feedline.elements.values import frozen
from feedline.expr.builder import Builder
from feedline.expr.expression import Call, Expr, holes, substitute
from feedline.expr.primitive import Array, PerRow, Primitive, register, reserve, suspect
from feedline.expr.typing import (
    broadcast,
    describe,
    dtype_of,
    fixed_bytes,
    is_leaf,
    is_python,
    shape_of,
)
from feedline.primitives.forms import (
    aligned,
    as_axis,
    integers,
    is_vectors,
    like,
    ranges,
    row_count,
    runs,
    size_or_none,
    sizes_in,
    vectors,
)
from feedline_wire import SpecError

_ALL = slice(None)


def _items(index: Any) -> tuple[Any, ...]:
    return index if type(index) is tuple else (index,)


def _is_mask(item: Any) -> bool:
    return is_leaf(item) and dtype_of(item).kind == "b"


def _axes_taken(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return len(shape_of(item) or ()) if _is_mask(item) else 1


def _sliced(size: int | None, item: slice) -> int | None:
    bounds = [b if b is None else size_or_none(b) for b in (item.start, item.stop, item.step)]
    if bounds[2] == 0:
        raise SpecError("a slice's step cannot be zero")
    return None if size is None or holes(item) else len(range(size)[slice(*bounds)])


def _selected(item: Any, sizes: Sequence[int | None]) -> Shape:
    """The shape that an integer, an array of them or a mask picks from axes of these sizes."""
    if _is_mask(item):
        if any(
            None not in pair and pair[0] != pair[1]
            for pair in zip(shape_of(item) or (), sizes, strict=True)
        ):
            raise SpecError(f"the mask {describe(item)} does not fit axes of sizes {list(sizes)}")
        return (None if isinstance(item, Expr) else int(np.count_nonzero(item)),)
    if not isinstance(item, Expr) and sizes[0] is not None and np.size(item):
        for position in (np.min(item), np.max(item)):
            if not -sizes[0] <= position < sizes[0]:
                raise SpecError(f"index {position} is out of bounds for a size of {sizes[0]}")
    return shape_of(item)


def _rule(a: Array, index: PerRow, /) -> ArraySpec:
    items, shape = _items(index), shape_of(a)
    arrays = [item for item in items if not (item is None or item is ... or type(item) is slice)]
    for item in arrays:
        if dtype_of(item).kind not in "biu":
            raise SpecError(f"an index must be an integer or a mask, found {describe(item)}")
    if shape is None or any(shape_of(item) is None for item in arrays):
        return like(a, None)
    spare = len(shape) - sum(map(_axes_taken, items))
    if spare < 0 or sum(item is ... for item in items) > 1 or is_python(a):
        raise SpecError(f"too many indices for {describe(a)}")
    dims: list[int | None] = []
    picked, places, rest = [], [], list(shape)
    for position, item in enumerate(items):
        taken = spare if item is ... else _axes_taken(item)
        sizes, rest = rest[:taken], rest[taken:]
        if item is None or item is ...:
            dims += [1] if item is None else sizes
        elif type(item) is slice:
            dims.append(_sliced(sizes[0], item))
        else:
            picked.append(_selected(item, sizes))
            places.append((position, len(dims)))
    if places:
        # Index arrays that are not neighbours put their axes first.
        at = places[0][1] if places[-1][0] - places[0][0] == len(places) - 1 else 0
        dims[at:at] = broadcast(picked) or ()
    return like(a, (*dims, *rest))


def _is_basic(item: Any) -> bool:
    if type(item) is slice:
        return not any(isinstance(b, Column) for b in (item.start, item.stop, item.step))
    return item is None or item is ... or type(item) is int or isinstance(item, np.integer)


def _check_bounds(positions: NDArray[Any], size: Any) -> None:
    if positions.size and (positions.min() < 0 or positions.max() >= np.min(size)):
        suspect((positions < -size) | (positions >= size))


def _dense(a: Any, index: Any) -> Column | None:
    items = _items(index)
    if isinstance(a, Dense):
        if all(map(_is_basic, items)):
            return Dense(a.array[(_ALL, *items)])
        constant = [item for item in items if isinstance(item, np.ndarray)]
        others = [item for item in items if not isinstance(item, np.ndarray)]
        if len(constant) == 1 and all(_is_basic(i) and not is_leaf(i) for i in others):
            return Dense(np.ascontiguousarray(a.array[(_ALL, *items)]))
    leading = [item for item in items if isinstance(item, Dense) or is_leaf(item)]
    rest = items[len(leading) :]
    kinds = {
        (item.array.dtype if isinstance(item, Dense) else dtype_of(item)).kind for item in leading
    }
    if (
        not leading
        or not kinds <= set("iu")
        or not all(_is_basic(i) and not is_leaf(i) for i in rest)
    ):
        return _ragged(a, index)
    array = a.array if isinstance(a, Dense) else a
    for item, size in zip(leading, array.shape[isinstance(a, Dense) :], strict=False):
        if isinstance(item, Dense):
            _check_bounds(item.array, size)
    if isinstance(a, Dense):
        leading.insert(0, Dense(np.arange(len(a))))
    elif len(items) == 1 and array.flags.c_contiguous:
        return Dense(array.take(leading[0].array, axis=0))
    return Dense(array[(*aligned(leading), *rest)])


def _ragged(a: Any, index: Any) -> Column | None:
    if type(index) is tuple:
        return None
    if (
        isinstance(a, Dense)
        and a.array.ndim == 2
        and not a.array.strides[0]
        and type(index) is slice
    ):
        a = a.array[0]  # one array that all rows share
    if not isinstance(a, Column):
        if is_vectors(index) and index.values.dtype.kind in "iu":
            return _looked_up(a, index)
        if a.ndim != 1 or not isinstance(index, slice) or not a.size:
            return None
        rows = len(next(b for b in (index.start, index.stop, index.step) if isinstance(b, Column)))
        first, count, step = _bounds(index, np.full(rows, len(a)))
        reserve(count, a.itemsize)
        return vectors(a[ranges(first, count, step)[0]], count)
    column: Any = a.as_varying()
    if isinstance(index, slice):
        return _slice(column, index)
    if (
        type(index) is int
        or isinstance(index, np.integer)
        or (isinstance(index, Dense) and index.array.ndim == 1)
    ):
        return _pick(column, integers(index, len(column)))
    if isinstance(index, Column) and is_vectors(column) and is_vectors(other := index.as_varying()):
        return _gather(column, other)  # type: ignore[arg-type]
    return None


def _looked_up(table: NDArray[Any], index: Varying) -> Column:
    wrong = (index.values < -len(table)) | (index.values >= len(table))
    _suspect_values(wrong, index)
    reserve(sizes_in(index) * table[:1].size, table.itemsize)
    shapes = np.empty((len(index), table.ndim), np.int64)
    shapes[:, 0], shapes[:, 1:] = sizes_in(index), table.shape[1:]
    return Varying(table[index.values].reshape(-1), shapes)


def _suspect_values(wrong: NDArray[np.bool_], column: Varying) -> None:
    if wrong.any():
        suspect(np.diff(offsets_of(wrong.astype(np.int64))[column.offsets]) > 0)


def _bounds(item: slice, lengths: Indices) -> tuple[Indices, Indices, int]:
    """Where each row's slice begins, how many items it has, and the step."""
    step = 1 if item.step is None else operator.index(item.step)
    low, high = (0, lengths) if step > 0 else (-1, lengths - 1)

    def clamped(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        if type(bound) is int and bound >= 0:
            return np.minimum(high, bound)
        given = integers(bound, len(lengths))
        return np.minimum(np.maximum(np.where(given < 0, given + lengths, given), low), high)

    first = clamped(item.start, low if step > 0 else high)
    span = clamped(item.stop, high if step > 0 else low) - first
    return first, np.maximum(span if step == 1 else -(-span // step), 0), step


def _slice(column: Varying, item: slice) -> Column | None:
    first, count, step = _bounds(item, column.shapes[:, 0])
    starts = column.offsets[:-1]
    if is_vectors(column):
        if step != 1:
            return vectors(column.values[ranges(starts + first, count, step)[0]], count)
        return vectors(column.values[runs(starts + first, count, len(column.values))], count)
    if step != 1:
        return None
    inner = column.shapes[:, 1:].prod(axis=1)
    values = column.values[runs(starts + first * inner, count * inner, len(column.values))]
    return Varying(values, np.column_stack([count, column.shapes[:, 1:]]))


def _pick(column: Varying, positions: Indices) -> Column:
    lengths = column.shapes[:, 0]
    _check_bounds(positions, lengths)
    positions = np.where(positions < 0, positions + lengths, positions)
    if is_vectors(column):
        return Dense(column.values[column.offsets[:-1] + positions])
    inner = column.shapes[:, 1:].prod(axis=1)
    chosen = runs(column.offsets[:-1] + positions * inner, inner, len(column.values))
    return Varying(column.values[chosen], np.ascontiguousarray(column.shapes[:, 1:]))


def _gather(column: Varying, index: Varying) -> Column:
    lengths, counts = sizes_in(column), sizes_in(index)
    if index.values.dtype == bool:
        suspect(lengths != counts)
        offsets = offsets_of(index.values)[column.offsets]
        return vectors(column.values[index.values], np.diff(offsets), offsets)
    sizes = np.repeat(lengths, counts)
    _suspect_values((index.values < -sizes) | (index.values >= sizes), index)
    positions = index.values.astype(np.int64)
    positions += np.repeat(column.offsets[:-1], counts) + sizes * (positions < 0)
    return vectors(column.values[positions], counts, index.offsets)


def _is_safe(call: Call) -> bool:
    a, index = call.args
    shape, items = shape_of(a), _items(index)
    if shape is None or any(type(i) is slice and isinstance(i.step, Expr) for i in items):
        return False
    picks = [item for item in items if is_leaf(item)]
    return (
        not holes(picks)
        and (not picks or None not in shape)
        and all(shape_of(e) == () for e in holes(index))
    )


def _specialize(call: Call) -> Primitive:
    a, items = call.args[0], _items(call.args[1])
    picks = [item for item in items if is_leaf(item) and shape_of(item) != ()]
    grows = any(not _is_mask(item) for item in picks) and (
        len(picks) > 1 or len(shape_of(a) or (0, 0)) > 1
    )
    tidy = call.spec.shape is not None and all(item is not ... for item in items)

    def dense(a: Any, index: Any) -> Column | None:
        first = substitute((a, index), lambda v: v.array[0] if isinstance(v, Dense) else v)
        rows = row_count(a, index)
        reserve(np.full(rows, float(fixed_bytes(_rule(*first)))), 1)
        return _dense(a, index)

    sized = grows and not call.spec.is_fixed
    return replace(call.primitive, grows=grows, tidy=tidy, dense=dense if sized else _dense)


_GETITEM = Primitive(
    "[]", operator.getitem, _rule, _dense, _ragged, safe=_is_safe, specialize=_specialize
)


def _getitem(builder: Builder, a: Any, index: Any) -> Any:
    def arrayed(item: Any) -> Any:
        if type(item) not in (list, tuple):
            return item
        return builder.array(item) if item else frozen(np.zeros(0, np.int64))

    items = tuple(map(arrayed, _items(builder.plain(index))))
    return builder.call(_GETITEM, a, items[0] if len(items) == 1 else items)


def _take(builder: Builder, a: Any, indices: Any, axis: int | None = None) -> Any:
    a, indices = builder.array(builder.plain(a)), builder.array(builder.plain(indices))
    if _is_mask(indices):
        indices = builder.call("np.asarray", indices, np.int64)
    if axis is None:
        return _getitem(builder, builder.call("np.ravel", a), indices)
    before = axis if axis >= 0 else as_axis(axis, len(shape_of(a)))  # type: ignore[arg-type]
    return _getitem(builder, a, (*[_ALL] * min(before, 64), indices))


register(_getitem, "[]")
register(_take, "np.take", "array.take")
