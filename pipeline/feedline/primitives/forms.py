"""What the rules and block forms of many primitives share."""

from collections.abc import Sequence
from functools import lru_cache
from operator import index
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense, Varying
from feedline.elements.segments import Indices, offsets_of, run_indices
from feedline.elements.spec import ArraySpec, Shape
from feedline.elements.values import as_array
from feedline.expr.expression import Expr, flatten
from feedline.expr.limits import Unsupported
from feedline.expr.primitive import reserve, suspect
from feedline.expr.typing import describe, dtype_of, shape_of, type_of
from feedline_wire import SpecError

_MASKED_FROM = 6  # values a run; for longer runs a mask is quicker than an index for each value


def like(value: Any, shape: Shape) -> ArraySpec:
    return ArraySpec(dtype_of(value), shape)


def as_axis(axis: Any, rank: int) -> int:
    if not -rank <= index(axis) < rank:
        raise SpecError(f"axis {axis} is out of bounds for an array of {rank} dimensions")
    return index(axis) % rank


def as_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """The axes that an `axis` argument names; None names all."""
    if axis is None:
        return tuple(range(rank))
    return tuple(as_axis(each, rank) for each in (axis if isinstance(axis, tuple) else [axis]))


def block_axes(axis: Any, column: Dense) -> tuple[int, ...]:
    return tuple(each + 1 for each in as_axes(axis, column.array.ndim - 1))


def block_axis(axis: Any, column: Dense) -> int:
    return as_axis(axis, column.array.ndim - 1) + 1


def size_or_none(value: Any) -> int | None:
    """An integer argument, or None if it depends on the element."""
    if not isinstance(value, Expr):
        return index(value)
    if type_of(value).dtype.kind not in "iu" or shape_of(value) not in ((), None):
        raise Unsupported(f"expected an integer, found {describe(value)}")
    return None


def sizes_of(shape: Any) -> Shape:
    """What is known of a `shape` argument."""
    if isinstance(shape, Expr) and shape.spec.shape != ():
        rank = (shape.spec.shape or (None,))[0]
        return None if rank is None else (None,) * rank
    return tuple(map(size_or_none, shape if np.iterable(shape) else [shape]))


def new_shape(shape: Any) -> Shape:
    """What is known of the shape of an array that is to be made."""
    sizes = sizes_of(shape)
    if any(size is not None and size < 0 for size in sizes or ()):
        raise SpecError("negative dimensions are not allowed")
    return sizes


def example(value: Any, shape: tuple[int, ...] | None = None) -> Any:
    """Something of the value's type to try NumPy on: a constant as it is, or else ones."""
    if not isinstance(value, Expr) and shape is None:
        return value
    spec = type_of(value)
    one = _one(spec.dtype)
    if shape:
        return np.broadcast_to(np.array(one, spec.storage), shape)
    return one if type(spec) is ArraySpec else one.item()


@lru_cache(maxsize=64)
def _one(dtype: np.dtype[Any]) -> Any:
    return dtype.type("1").item() if dtype.kind in "US" else np.ones((), dtype)[()]


def arrayed(value: Any) -> Any:
    """Strings as object arrays, because NumPy's own string dtypes drop trailing zero bytes."""
    return np.array(value, object) if isinstance(value, str | bytes) else value


def c_order(value: Any) -> Any:
    """The layout of an operand can change the last bits of a floating-point result."""
    if isinstance(value, np.ndarray) and not value.flags.c_contiguous:
        return np.ascontiguousarray(value)
    return value


def row_count(*templates: Any) -> int:
    return len(next(leaf for leaf in flatten(templates) if isinstance(leaf, Column)))


def stacked(value: Any, rows: int) -> NDArray[Any]:
    """A dense column or a constant as an array with a row axis."""
    if isinstance(value, Dense):
        return value.array
    constant = as_array(value)
    return np.broadcast_to(constant, (rows, *constant.shape))


def aligned(operands: Sequence[Any]) -> list[Any]:
    """Dense columns and constants as arrays that broadcast as each row's would."""
    rank = max(
        o.array.ndim - 1 if isinstance(o, Dense) else getattr(o, "ndim", 0) for o in operands
    )
    return [with_rank(o.array, rank) if isinstance(o, Dense) else o for o in operands]


def with_rank(array: NDArray[Any], rank: int) -> NDArray[Any]:
    """The block with axes of one put in front of each row's."""
    missing = rank + 1 - array.ndim
    return array[(slice(None), *[None] * missing)] if missing > 0 else array


def sizes_in(column: Varying) -> Indices:
    """How many values each row has."""
    return column.shapes[:, 0] if column.shapes.shape[1] == 1 else np.diff(column.offsets)


def flattened(operands: Sequence[Any]) -> tuple[list[Any], Varying] | None:
    """Scalars and rows of equal shapes as flat arrays, and a column with those shapes."""
    model = next(operand for operand in operands if isinstance(operand, Varying))
    flat = []
    for operand in operands:
        if isinstance(operand, Varying):
            if operand.shapes is not model.shapes and not np.array_equal(
                operand.shapes, model.shapes
            ):
                return None
            flat.append(operand.values)
        elif isinstance(operand, Dense):
            if operand.array.ndim > 1:
                return None
            flat.append(np.repeat(operand.array, sizes_in(model)))
        elif getattr(operand, "ndim", 0):
            return None
        else:
            flat.append(operand)
    return flat, model


def with_values(model: Varying, values: NDArray[Any]) -> Varying:
    return Varying(values, model.shapes, model.offsets)


def vectors(values: NDArray[Any], lengths: Indices, offsets: Indices | None = None) -> Varying:
    return Varying(values, lengths[:, None], offsets)


def is_vectors(column: Any) -> bool:
    return isinstance(column, Varying) and column.shapes.shape[1] == 1


def integers(value: Any, rows: int) -> Indices:
    """One int64 a row, from a column of integers or a constant. Huge ones are left to NumPy."""
    if not isinstance(value, Column):
        array = np.full(rows, index(value), np.int64)
    elif isinstance(value, Dense) and value.array.ndim == 1 and value.array.dtype.kind in "iu":
        array = value.array
    else:
        raise TypeError("expected one integer a row")
    if array.max() >= 2**60 or array.min() <= -(2**60):
        suspect((array >= 2**60) | (array <= -(2**60)))
    return array.astype(np.int64, copy=False)


def reserved_shapes(shape: Any, rows: int, itemsize: int) -> Indices:
    """A `shape` argument as one shape a row, once it is known that there is room for them."""
    dims = [integers(d, rows) for d in (shape if isinstance(shape, tuple | list) else [shape])]
    shapes = dims[0][:, None] if len(dims) == 1 else np.stack(dims, axis=1)
    suspect(shapes < 0)
    reserve(
        dims[0] if len(dims) == 1 else np.maximum(shapes, 1).prod(axis=1, dtype=np.float64),
        itemsize,
    )
    return shapes


def ranges(starts: Indices, counts: Indices, step: Indices | int) -> tuple[Indices, Indices]:
    """`counts` integers from each start on, a step apart, end to end; and their offsets."""
    if np.all(step == 1):
        return run_indices(starts, counts)
    values, offsets = run_indices(0, counts)
    values *= step if isinstance(step, int) else np.repeat(step, counts)
    values += np.repeat(np.broadcast_to(starts, len(counts)), counts)
    return values, offsets


def runs(starts: Indices, lengths: Indices, total: int) -> NDArray[Any]:
    """An index for rising runs that do not overlap, in an array of `total` values."""
    if lengths.sum() < max(_MASKED_FROM * len(lengths), total // 8):
        return run_indices(starts, lengths)[0]
    edges = np.empty(2 * len(starts) + 2, np.int64)
    edges[0], edges[1:-1:2], edges[2:-1:2], edges[-1] = 0, starts, starts + lengths, total
    inside = np.zeros(len(edges) - 1, bool)
    inside[1::2] = True
    return np.repeat(inside, edges[1:] - edges[:-1])


def joined_runs(parts: Sequence[tuple[Any, Indices]], dtype: Any) -> tuple[NDArray[Any], Indices]:
    """Each row's runs one after another, and the rows' offsets. A part is values and lengths."""
    sizes = sum((lengths for _, lengths in parts[1:]), parts[0][1])
    reserve(sizes, np.dtype(dtype).itemsize)
    offsets = offsets_of(sizes)
    values, starts = np.empty(offsets[-1], dtype), offsets[:-1]
    for part, lengths in parts:
        values[runs(starts, lengths, len(values))] = part
        starts = starts + lengths
    return values, offsets
