"""How much each row of a block holds. Unlike `nbytes` it is exact, and the same in any block.

A size is one number where all rows share it, and otherwise an array with one for each row.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense, Objects, Strings, Varying
from feedline.elements.segments import Indices, offsets_of
from feedline.elements.tree import Tree, leaves
from feedline_wire import Ragged, Sparse

Sizes: TypeAlias = int | Indices


def bytes_in_rows(columns: Tree) -> Sizes:
    """The bytes of the values and indices. Text counts as UTF-8, and a nested dataset as none."""
    return _total([_column_bytes(column) for column in leaves(columns)])


def values_in_rows(columns: Tree) -> Sizes:
    """The number of values. A string is one, and a `Sparse` has those that it stores."""
    return _total([_column_values(column) for column in leaves(columns)])


def _total(sizes: list[Sizes]) -> Sizes:
    """Adds the plain numbers first, as a wide table has hundreds."""
    return sum(sorted(sizes, key=lambda size: not isinstance(size, int)))


def _column_bytes(column: Column) -> Sizes:
    if isinstance(column, Strings):
        offsets = np.frombuffer(column.arrow.buffers()[1], np.int64)[column.arrow.offset :]
        return np.diff(offsets[: len(column) + 1])
    if isinstance(column, Dense):
        if not (first := _first_row(column)).dtype.hasobject:
            return first.nbytes
        column = column.as_varying()
    if isinstance(column, Varying):
        if not column.values.dtype.hasobject:
            return np.diff(column.offsets) * column.values.itemsize
        return np.diff(offsets_of(_string_bytes(column.values))[column.offsets])
    return np.array([*map(_leaf_bytes, column.items)]) if isinstance(column, Objects) else 0


def _column_values(column: Column) -> Sizes:
    if isinstance(column, Strings):
        return 1
    if isinstance(column, Dense):
        return _first_row(column).size
    if isinstance(column, Varying):
        return np.diff(column.offsets)
    return np.array([*map(_leaf_values, column.items)]) if isinstance(column, Objects) else 0


def _first_row(column: Dense) -> NDArray[Any]:
    """To look at all of `array` would copy rows that are only picked so far."""
    return column.slice(0, 1).array


def _string_bytes(strings: NDArray[Any]) -> Indices:
    items = strings.ravel().tolist()
    if items and isinstance(items[0], str) and not all(map(str.isascii, items)):
        items = [item.encode(errors="surrogatepass") for item in items]
    return np.fromiter(map(len, items), np.int64, len(items))


def _leaf_bytes(leaf: Any) -> int:
    if isinstance(leaf, Sparse):
        return leaf.indices.nbytes + leaf.dense_shape.nbytes + _leaf_bytes(leaf.values)
    if isinstance(leaf, Ragged):
        return leaf.row_splits.nbytes + _leaf_bytes(leaf.values)
    if isinstance(leaf, str | bytes):
        leaf = np.array([leaf], object)
    if not isinstance(leaf, np.ndarray | np.generic):
        return 0
    return int(_string_bytes(np.asarray(leaf)).sum()) if leaf.dtype.hasobject else leaf.nbytes


def _leaf_values(leaf: Any) -> int:
    while isinstance(leaf, Sparse | Ragged):
        leaf = leaf.values
    return (
        leaf.size if isinstance(leaf, np.ndarray | np.generic) else int(type(leaf) in (str, bytes))
    )
