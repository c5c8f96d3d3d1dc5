"""Checks what a Python function returned against its spec, and gathers it into columns."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense, column_of, map_leaf_arrays
from feedline.elements.spec import BYTES, TEXT, ArraySpec, DatasetSpec, LeafSpec, common_spec, fits
from feedline.elements.tree import Tree, leaves, map_tree, same_structure
from feedline.elements.values import as_element, is_empty_strings, spec_of
from feedline.graph.node import Node
from feedline.python.probe import Unlearned
from feedline_wire import SpecError
from feedline_wire.dtypes import kind_of

Allocate: TypeAlias = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]

_EMPTY_LIST = spec_of(as_element([]))
_MOST_BLANK = 100


class _Hollow(DatasetSpec):
    """The spec of a dataset that has no element to show its types."""


def _is_hollow(leaf: Any) -> bool:
    return isinstance(leaf, Node) and (leaf.cardinality == 0 or isinstance(leaf.spec, Unlearned))


def shown_by(result: Any) -> Tree:
    """The spec of one result, as `learned` takes it."""
    return map_tree(
        lambda leaf: _Hollow(leaf.spec) if _is_hollow(leaf) else spec_of(leaf), as_element(result)
    )


def _is_blank(leaf: LeafSpec) -> bool:
    return isinstance(leaf, _Hollow) or leaf == _EMPTY_LIST


def learned(specs: Iterable[Tree]) -> Tree:
    """The spec of a function's results, from those of its first ones; None if there are none.

    An empty list or dataset shows no types, so such a leaf is learned from a later result.
    """
    known = None
    for spec in islice(specs, _MOST_BLANK):
        if known is None:
            known = spec
        elif same_structure(known, spec):
            known = map_tree(lambda old, new: new if _is_blank(old) else old, known, spec)
        if not any(map(_is_blank, leaves(known))):
            break
    return None if known is None else _loosened(known)


def _loosened(spec: Tree) -> Tree:
    """What one element tells about the others: structure, dtypes and ranks, but no sizes."""

    def loosen(leaf: LeafSpec) -> LeafSpec:
        if isinstance(leaf, DatasetSpec):
            return DatasetSpec(_loosened(leaf.element_spec))
        if leaf.kind == "ragged" and leaf.shape:  # its sizes tell how deeply it is nested
            return leaf.with_shape((None, *leaf.shape[1:]))
        return leaf.with_shape(leaf.shape and (None,) * len(leaf.shape))

    return map_tree(loosen, spec)


def conformed(result: Any, spec: Tree) -> Tree:
    """The result as an element of this spec. Numbers are cast only if no value changes."""
    element = as_element(result)
    if same_structure(spec, element):
        try:
            return map_tree(_conformed_leaf, spec, element)
        except _Misfit:
            pass
    raise SpecError(
        f"the function gave {spec_of(element)!r} where {spec!r} is expected; return the same types "
        "every time, or declare them with @fl.function(element_spec=...)"
    )


class _Misfit(Exception):
    pass


def _conformed_leaf(spec: LeafSpec, leaf: Any) -> Any:
    if isinstance(spec, ArraySpec) and isinstance(leaf, np.ndarray | np.generic):
        if leaf.shape != spec.shape and not fits(leaf.shape, spec.shape):
            if leaf.shape != (0,) or not spec.shape or spec.shape[0]:
                raise _Misfit
            return np.empty([size or 0 for size in spec.shape], spec.storage)  # a list of no rows
        if leaf.dtype == spec.dtype:
            return leaf
        if not leaf.size:
            return np.empty(leaf.shape, spec.storage)
        if kind_of(leaf.dtype) in "biuf" and kind_of(spec.dtype) in "biuf":
            return _cast_exactly(leaf, spec.dtype)
    if isinstance(spec, DatasetSpec) and _is_hollow(leaf):
        return leaf
    found = spec_of(leaf)
    if is_empty_strings(leaf) and getattr(spec, "dtype", TEXT) == BYTES:
        found = replace(found, dtype=BYTES)
    try:
        covered = common_spec(found, spec) == spec
    except SpecError:
        covered = False
    if not covered:
        raise _Misfit
    return leaf


def _cast_exactly(leaf: Any, dtype: np.dtype[Any]) -> Any:
    with np.errstate(all="ignore"):
        cast = leaf.astype(dtype)
        comes_back = np.array_equal(cast.astype(leaf.dtype), leaf, equal_nan=True)
    if not comes_back or not np.array_equal(cast < 0, leaf < 0):
        raise _Misfit
    return cast


class Gatherer:
    """One leaf of a block's results. Each is copied at once, as the function may reuse its memory.

    Arrays of one shape go straight into the array that becomes the column.
    """

    def __init__(self, rows: int, allocate: Allocate) -> None:
        self._rows, self._allocate = rows, allocate
        self._array: NDArray[Any] | None = None
        self._filled = 0
        self._others: list[Any] = []

    def add(self, leaf: Any) -> None:
        if not self._others and isinstance(leaf, np.ndarray) and not leaf.dtype.hasobject:
            if self._array is None:
                self._array = self._allocate((self._rows, *leaf.shape), leaf.dtype)
            if self._array.shape[1:] == leaf.shape:
                self._array[self._filled] = leaf
                self._filled += 1
                return
        self._others.append(map_leaf_arrays(np.array, leaf))

    def column(self) -> Column:
        if self._array is None:
            return column_of(self._others)
        alike = self._array[: self._filled]
        return column_of([*alike, *self._others]) if self._others else Dense(alike)
