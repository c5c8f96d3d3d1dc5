"""From a message's tree and body to its element."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline_wire.dtypes import is_numeric, numpy_dtype
from feedline_wire.framing import COPIED_BELOW
from feedline_wire.leaves import Ragged, Sparse

_COMPOSITES: dict[str, Any] = {"sparse": Sparse, "ragged": Ragged}
_ITEM_TYPES: dict[str, set[type]] = {"text": {str}, "bytes": {bytes}}


def value_of(tree: Any, body: Any, may_share: bool) -> Any:
    """The element of a tree. With `may_share`, its large arrays are views of the body.

    Small ones are always copies, so that keeping a batch's labels does not keep its images.
    """
    kind = tree[0]
    if kind == "array":
        _, dtype, shape, offset = tree
        if offset < 0 or -1 in shape:
            raise ValueError("an array has a negative offset or size")
        array: NDArray[Any] = np.ndarray(shape, _dtype(dtype), body, offset)
        size = array.nbytes
        if offset + size > len(body):  # NumPy takes an empty buffer for none
            raise ValueError("an array ends past the body")
        if not shape:
            return array[()]
        return array if may_share and size >= COPIED_BELOW else array.copy()
    if kind == "dict":
        return {key: value_of(child, body, may_share) for key, child in tree[1].items()}
    if kind in _ITEM_TYPES:
        _, shape, items = tree
        if not shape:
            (item,) = items
            if type(item) in _ITEM_TYPES[kind]:
                return item
        elif _ITEM_TYPES[kind].issuperset(map(type, items)):
            return np.fromiter(items, object, len(items)).reshape(shape)
        raise ValueError(f"a {kind} tree holds items of another type")
    if kind == "tuple":
        return tuple([value_of(child, body, may_share) for child in tree[1]])
    if kind in _COMPOSITES:
        return _COMPOSITES[kind](*[value_of(child, body, may_share) for child in tree[1:]])
    raise ValueError(f"{kind!r} is not a kind of tree")


class Layout:
    """Copies elements out of many bodies of one tree, which `value_of` must have accepted.

    The arrays of one dtype and shape are read at once, however many rows and columns there are.
    """

    def __init__(self, tree: Any) -> None:
        self._kinds: dict[tuple[Any, ...], int] = {}
        self._offsets: list[list[int]] = []
        self._plan = self._planned(tree)
        self._groups = [
            _Group(dtype, tuple(shape), offsets)
            for (dtype, *shape), offsets in zip(self._kinds, self._offsets, strict=True)
        ]
        self.has_large_array = any(group.size >= COPIED_BELOW for group in self._groups)

    def values(self, buffer: Any, first: int, step: int, count: int) -> Iterable[Any]:
        """The elements of `count` bodies that lie `step` bytes apart."""
        arrays = [group.arrays(buffer, first, step, count) for group in self._groups]
        return _assembled(self._plan, arrays, count)

    def _planned(self, tree: Any) -> Any:
        """The tree with each array replaced by the number of its group."""
        kind = tree[0]
        if kind == "array":
            number = self._kinds.setdefault((tree[1], *tree[2]), len(self._kinds))
            if number == len(self._offsets):
                self._offsets.append([])
            self._offsets[number].append(tree[3])
            return number
        if kind in _ITEM_TYPES:
            return tree
        children = tree[1].values() if kind == "dict" else tree[1] if kind == "tuple" else tree[1:]
        keys = tuple(tree[1]) if kind == "dict" else ()
        return kind, keys, [self._planned(child) for child in children]


class _Group:
    def __init__(self, dtype: str, shape: tuple[int, ...], offsets: list[int]) -> None:
        self._dtype, self._shape, self._first = _dtype(dtype), shape, min(offsets)
        self.size = math.prod(shape) * self._dtype.itemsize
        self._gap = math.gcd(*(offset - self._first for offset in offsets)) or 1
        self._slots = (np.array(offsets) - self._first) // self._gap
        self._width = int(self._slots.max()) + 1
        sizes = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        self._strides = [size * self._dtype.itemsize for size in sizes]

    def arrays(self, buffer: Any, first: int, step: int, count: int) -> Iterator[Any]:
        """Row after row, and within a row in the order of the tree."""
        shape, strides = (count, self._width, *self._shape), (step, self._gap, *self._strides)
        table: NDArray[Any] = np.ndarray(shape, self._dtype, buffer, first + self._first, strides)
        if len(self._slots) > 1:
            rows = table[:, self._slots].reshape(count * len(self._slots), *self._shape)
        else:
            rows = table[:, 0]
        return map(np.ndarray.copy, rows) if self._shape else iter(rows)


def _assembled(plan: Any, arrays: list[Iterator[Any]], count: int) -> Iterable[Any]:
    if type(plan) is int:
        return arrays[plan]
    kind, keys, children = plan
    if kind in _ITEM_TYPES:
        return (value_of(plan, b"", False) for _ in range(count))
    # Leaves of one group share an iterator, and zip and map draw from left to right.
    columns = [arrays[c] if type(c) is int else _assembled(c, arrays, count) for c in children]
    if kind in _COMPOSITES:
        return map(_COMPOSITES[kind], *columns)
    tuples = zip(*columns, strict=False) if columns else repeat((), count)
    return tuples if kind == "tuple" else map(dict, map(zip, repeat(keys), tuples))


@lru_cache(maxsize=256)
def _dtype(name: str) -> np.dtype[Any]:
    # Commas and brackets would make NumPy parse the name as a record type.
    if not name.partition("[")[0].isalnum() or not is_numeric(dtype := numpy_dtype(name)):
        raise ValueError(f"{name!r} is not a numeric dtype")
    return dtype if np.little_endian else dtype.newbyteorder("<")
