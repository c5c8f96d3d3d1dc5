"""From what users write to elements, and from elements to their specs."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from feedline.elements.spec import (
    BYTES,
    TEXT,
    ArraySpec,
    DatasetSpec,
    LeafSpec,
    RaggedSpec,
    SparseSpec,
    as_dtype,
)
from feedline.elements.tree import Tree, map_tree
from feedline_wire import Ragged, Sparse, SpecError
from feedline_wire.dtypes import is_numeric

_INT64 = range(-(2**63), 2**63)
_MOST_DIMENSIONS = 64


class Nested:
    """A dataset as a leaf. Graph nodes derive from this."""

    spec: Tree
    as_dataset: ClassVar[Callable[[Any], Any]]
    """Wraps a node as the `Dataset` that users know. The API supplies it."""


def as_element(value: Any) -> Tree:
    """The element that a Python value stands for: an int is int64, a list is an array."""
    kind = type(value)
    if kind is str or kind is bytes:
        return value
    if kind is int:
        if value not in _INT64:
            raise SpecError(f"an integer of {value.bit_length()} bits does not fit int64")
        return np.int64(value)
    if isinstance(value, tuple):
        return tuple([as_element(child) for child in value])
    if isinstance(value, np.ndarray | np.generic | float | bool | list):
        array = as_array(value)
        return array if array.ndim else array[()]
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise SpecError(f"a dict's keys must be str; found {list(value)!r:.80}")
        return {str(key): as_element(child) for key, child in value.items()}
    return _as_other_leaf(value)


def _as_other_leaf(value: Any) -> Any:
    if isinstance(value, Sparse):
        return _checked_sparse(value)
    if isinstance(value, Ragged):
        return _checked_ragged(value)
    if isinstance(node := getattr(value, "node", value), Nested):
        return node
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | complex | range) or any(
        hasattr(value, way) for way in ("__array__", "__array_interface__")
    ):
        return as_element(_converted(value))
    raise SpecError(
        f"a value of type {type(value).__name__} cannot be part of an element; "
        "use arrays, numbers, str or bytes, in tuples and dicts"
    )


def _converted(value: Any) -> NDArray[Any]:
    try:
        return np.asarray(value)
    except (TypeError, RuntimeError) as error:  # such as a tensor that needs its gradient
        raise SpecError(f"a {type(value).__name__} cannot become an array: {error}") from None


def _checked_sparse(value: Sparse) -> Sparse:
    values, shape = as_array(value.values), np.asarray(value.dense_shape, np.int64)
    indices = np.asarray(value.indices, np.int64)
    if not indices.size:
        indices = indices.reshape(values.size, shape.size)
    if values.ndim != 1 or shape.ndim != 1 or indices.shape != (len(values), len(shape)):
        raise SpecError(
            "a Sparse needs indices [n, rank], values [n] and dense_shape [rank]; "
            f"found {list(indices.shape)}, {list(values.shape)} and {list(shape.shape)}"
        )
    if ((indices < 0) | (indices >= shape)).any():
        raise SpecError(f"a Sparse has indices outside its dense_shape {shape.tolist()}")
    return Sparse(indices, values, shape)


def _checked_ragged(value: Ragged) -> Ragged:
    inner = value.values
    values = _checked_ragged(inner) if isinstance(inner, Ragged) else np.atleast_1d(as_array(inner))
    splits = np.asarray(value.row_splits, np.int64).ravel()
    if (
        not len(splits)
        or splits[0] != 0
        or splits[-1] != len(values)
        or (np.diff(splits) < 0).any()
    ):
        raise SpecError(f"a Ragged's row_splits must rise from 0 to its {len(values)} values")
    return Ragged(values, splits)


def as_array(value: Any) -> NDArray[Any]:
    """An array with exactly these values. Strings become an object array."""
    if hasattr(value, "_mask") and np.any(value._mask):
        raise SpecError("a masked array would lose its mask; give array.filled(value) instead")
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        dtype = as_dtype(value.dtype)
        return np.asarray(value).astype(object if dtype.kind in "US" else dtype, copy=False)
    if isinstance(value, np.ndarray):
        if not value.size:
            return value
        value = value.tolist()
    try:
        if isinstance(_first_item(value), str | bytes):
            return _string_array(value)
        array = _converted(value)
    except ValueError as error:
        if isinstance(error, SpecError):
            raise
        raise SpecError(
            "a list must be rectangular to be an array; put parts of different shapes in a tuple, "
            "and give rows of different lengths to from_list"
        ) from None
    if not is_numeric(array.dtype):
        raise SpecError(
            f"{value!r:.80} is not an array: "
            "its items must be all numbers (within 64 bits), all str or all bytes"
        )
    if array.dtype == np.float64 and array.ndim and (np.abs(array) >= 2**53).any():
        for item in np.asarray(value, object).flat:
            if isinstance(item, int | np.integer) and int(float(item)) != int(item):
                raise SpecError(
                    f"{item} would be rounded, because its list is read as float64; give a dtype"
                )
    return array


def _first_item(value: Any) -> Any:
    for _ in range(_MOST_DIMENSIONS):  # a list may contain itself
        is_sequence = isinstance(value, list | tuple | np.ndarray) and getattr(value, "shape", True)
        if not is_sequence or not len(value):
            break
        value = value[0]
    return value


def _string_array(value: Any) -> NDArray[Any]:
    # NumPy's own string dtypes would drop trailing zero bytes and turn numbers into text.
    array = np.array(value, object)
    kinds = set(map(type, array.flat))
    for kind in (str, bytes):
        if kinds == {kind}:
            return array
        if all(issubclass(found, kind) for found in kinds):
            return np.array([kind(item) for item in array.flat], object).reshape(array.shape)
    raise SpecError(
        f"{value!r:.80} is not an array: it must be rectangular, and all str or all bytes"
    )


def dtype_of(array: NDArray[Any]) -> np.dtype[Any]:
    """The dtype as a spec gives it. An empty object array counts as text."""
    if array.dtype != object:
        return array.dtype
    return BYTES if array.size and isinstance(array.flat[0], bytes) else TEXT


def is_empty_strings(leaf: Any) -> bool:
    """Whether its values are an empty object array, which may as well be bytes as text."""
    while isinstance(leaf, Sparse | Ragged):
        leaf = leaf.values
    return isinstance(leaf, np.ndarray) and leaf.dtype.hasobject and not leaf.size


def spec_of(element: Tree) -> Tree:
    """The most specific spec of one element."""
    return map_tree(_leaf_spec, element)


def _leaf_spec(leaf: Any) -> LeafSpec:
    if isinstance(leaf, str | bytes):
        return ArraySpec(type(leaf))
    if isinstance(leaf, Nested):
        return DatasetSpec(leaf.spec)
    if isinstance(leaf, Sparse):
        return SparseSpec(dtype_of(leaf.values), leaf.dense_shape)
    if isinstance(leaf, Ragged):
        shape: list[int | None] = [len(leaf)]
        while isinstance(leaf, Ragged):
            shape.append(None)
            leaf = leaf.values
        return RaggedSpec(dtype_of(leaf), [*shape, *leaf.shape[1:]])
    return ArraySpec(dtype_of(leaf), leaf.shape)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. It marks memory that is kept, so that users are handed a copy."""
    view = array.view()
    view.flags.writeable = False
    return view
