"""Binning, membership and interpolation in a table, and results whose size the values decide."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense
from feedline.elements.segments import offsets_of, run_indices
from feedline.elements.spec import ArraySpec
from feedline.expr.builder import Builder
from feedline.expr.expression import Call, Expr, holes
from feedline.expr.primitive import FUNCTIONS, Array, Primitive, always, register, reserve, suspect
from feedline.expr.typing import (
    broadcast,
    describe,
    dtype_of,
    promoted,
    shape_of,
)
from feedline.primitives.forms import (
    arrayed,
    as_axis,
    example,
    is_vectors,
    like,
    row_count,
    sizes_in,
    stacked,
    vectors,
    with_values,
)


def _by_table(
    name: str, fn: Callable[..., Any], rule: Callable[..., Any], position: int = 0
) -> None:
    """A function that maps each value of one argument, given constant tables in the others."""

    def row(*args: Any, **options: Any) -> Any:
        return fn(*map(arrayed, args[:2]), *args[2:], **options)

    def form(*args: Any, **options: Any) -> Column | None:
        values, others = args[position], [*args[:position], *args[position + 1 :]]
        if any(isinstance(other, Column) for other in others):
            return None
        flat = values.array if isinstance(values, Dense) else values.values
        result = row(*others[:position], flat, *others[position:], **options)
        return Dense(result) if isinstance(values, Dense) else with_values(values, result)

    def safe(call: Call) -> bool:
        return call.inputs == (call.args[position],)

    register(Primitive(f"np.{name}", row, rule, form, form, safe=safe))


def _searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    if np.ndim(v) and not (a[:-1] <= a[1:]).all():
        # NumPy starts from the last value's place, which shows if the table is out of order.
        return np.reshape([np.searchsorted(a, each, side) for each in v.flat], v.shape).astype(
            np.int64
        )
    return np.searchsorted(a, v, side)


def _table(value: Any) -> Any:
    return example(value, (1,)) if isinstance(value, Expr) else value


def _searchsorted_rule(a: Array, v: Array, side: str = "left") -> ArraySpec:
    promoted(a, v)
    np.searchsorted(_table(a), arrayed(example(v, ())), side)  # type: ignore[call-overload]
    return ArraySpec(np.int64, shape_of(v))


def _digitize_rule(x: Array, bins: Array, right: bool = False) -> ArraySpec:
    np.digitize(example(x, ()), _table(bins))
    return ArraySpec(np.int64, shape_of(x))


def _isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    element = np.asarray(element)
    if not element.dtype.hasobject:
        return np.isin(element, test_elements, invert=invert)
    found = map(set(np.ravel(test_elements).tolist()).__contains__, element.flat)
    return np.fromiter(found, bool, element.size).reshape(element.shape) != invert


def _isin_rule(element: Array, test_elements: Array, *, invert: bool = False) -> ArraySpec:
    promoted(element, test_elements)
    return ArraySpec(bool, shape_of(element))


def _interp_rule(x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None) -> ArraySpec:
    tables = (xp, fp) if not holes((xp, fp)) else (example(xp, (1,)), example(fp, (1,)))
    if not holes(xp) and not (np.diff(xp) >= 0).all():
        raise ValueError("xp must be in rising order")
    return ArraySpec(np.interp(example(x, ()), *tables, left, right).dtype, shape_of(x))


def _vector_rule(ar: Array) -> ArraySpec:
    return like(ar, (None,))


def _unique_ragged(ar: Column) -> Column | None:
    column = ar.as_varying()
    if column is None or column.values.dtype.kind not in "biu":
        return None
    owners = np.repeat(np.arange(len(column)), sizes_in(column))
    values = column.values[np.lexsort((column.values, owners))]
    first = np.ones(len(values), bool)
    first[1:] = (values[1:] != values[:-1]) | (owners[1:] != owners[:-1])
    return vectors(values[first], np.bincount(owners[first], minlength=len(column)))


def _flatnonzero_rule(a: Array) -> ArraySpec:
    return ArraySpec(np.int64, [None])


def _flatnonzero_ragged(a: Column) -> Column | None:
    if (column := a.as_varying()) is None:
        return None
    chosen = column.values.astype(bool)
    offsets = offsets_of(chosen)[column.offsets]
    return vectors(run_indices(0, sizes_in(column))[0][chosen], np.diff(offsets), offsets)


def _argwhere_rule(a: Array) -> ArraySpec:
    shape = shape_of(a)
    return ArraySpec(np.int64, [None, None if shape is None else len(shape)])


def _nonzero(builder: Builder, a: Any) -> tuple[Any, ...]:
    if not (shape := shape_of(builder.array(a))):
        raise TypeError(f"expected an array of known rank, found {describe(a)}")
    if len(shape) == 1:
        return (builder.call("np.flatnonzero", a),)
    found = builder.call("np.argwhere", a)
    return tuple(builder.call("[]", found, (slice(None), axis)) for axis in range(len(shape)))


def _bincount_rule(x: Array, /, weights: Array = None, minlength: int = 0) -> ArraySpec:
    if dtype_of(x).kind not in "biu":
        raise TypeError(f"expected integers, found {describe(x)}")
    size = None if isinstance(x, Expr) else max(int(np.max(x, initial=-1)) + 1, minlength)
    return ArraySpec(np.int64 if weights is None else np.float64, [size])


def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    return np.bincount(x, weights, minlength).astype(np.int64 if weights is None else float)


def _bincount_ragged(x: Any, weights: Any = None, minlength: int = 0) -> Column | None:
    if weights is not None or not is_vectors(x := x.as_varying()):
        return None
    sizes = sizes_in(x)
    suspect(sizes == 0)
    suspect(np.minimum.reduceat(x.values, x.offsets[:-1]) < 0)
    largest = np.maximum.reduceat(x.values, x.offsets[:-1])
    reserve(np.maximum(largest + 1.0, minlength), 8)
    offsets = offsets_of(lengths := np.maximum(largest.astype(np.int64) + 1, minlength))
    cells = x.values.astype(np.int64) + np.repeat(offsets[:-1], sizes)
    return vectors(np.bincount(cells, minlength=offsets[-1]), lengths, offsets)


def _take_along_rule(arr: Array, indices: Array, axis: int = -1) -> ArraySpec:
    shapes = [shape_of(arr), shape_of(indices)]
    if None in shapes:
        return like(arr, None)
    at = as_axis(axis, len(shapes[0] or ()))
    return like(arr, broadcast([(*shapes[0][:at], 1, *shapes[0][at + 1 :]), shapes[1]]))  # type: ignore[index]


def _take_along_dense(arr: Any, indices: Any, axis: int = -1) -> Column:
    rows = row_count(arr, indices)
    arr, indices = stacked(arr, rows), stacked(indices, rows)
    return Dense(np.take_along_axis(arr, indices, as_axis(axis, arr.ndim - 1) + 1))


def _select(builder: Builder, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    pairs = list(zip(condlist, choicelist, strict=True))
    dtype = promoted(*(builder.array(choice) for choice in (*choicelist, default)))
    result = builder.call("np.asarray", default, dtype)
    for condition, choice in reversed(pairs):
        result = builder.call("np.where", condition, choice, result)
    return result


_by_table("searchsorted", _searchsorted, _searchsorted_rule, position=1)
_by_table("digitize", np.digitize, _digitize_rule)
_by_table("isin", _isin, _isin_rule)
_by_table("interp", np.interp, _interp_rule)
register(FUNCTIONS["np.searchsorted"], "array.searchsorted")
register(
    Primitive(
        "np.unique",
        lambda ar: np.unique(arrayed(ar)),
        _vector_rule,
        _unique_ragged,
        _unique_ragged,
        safe=always,
    )
)
register(
    Primitive(
        "np.flatnonzero",
        np.flatnonzero,
        _flatnonzero_rule,
        _flatnonzero_ragged,
        _flatnonzero_ragged,
        safe=always,
    )
)
register(Primitive("np.argwhere", np.argwhere, _argwhere_rule, safe=always))
register(_nonzero, "np.nonzero", "array.nonzero")
register(
    Primitive(
        "np.bincount", _bincount, _bincount_rule, _bincount_ragged, _bincount_ragged, grows=True
    )
)
register(
    Primitive(
        "np.take_along_axis", np.take_along_axis, _take_along_rule, _take_along_dense, grows=True
    )
)
register(_select, "np.select")
