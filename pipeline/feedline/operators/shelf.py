"""Numbered slots that each hold one element or failure, written and read many at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.block import Block, Origins, concat_blocks
from feedline.elements.columns import Column, Dense, Objects, Varying, map_leaf_arrays
from feedline.elements.segments import Indices, runs_as_binary
from feedline.elements.spec import ArraySpec, LeafSpec
from feedline.elements.tree import Tree, leaves, map_tree
from feedline_wire import DataError

Parts = list[NDArray[Any]]


def grown(array: NDArray[Any], slots: Indices, capacity: int) -> NDArray[Any]:
    """The array, enlarged if a slot lies beyond it: a buffer may be far larger than its input."""
    if len(array) == capacity or (needed := int(slots.max(initial=-1)) + 1) <= len(array):
        return array
    larger = np.zeros((min(capacity, max(needed, 2 * len(array))), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


class _Leaf:
    """Turns a column into arrays with one entry a row, which slots can index, and back."""

    def __init__(self, spec: LeafSpec) -> None:
        self._dtype = None
        self._plain = isinstance(spec, ArraySpec) and spec.is_fixed
        if isinstance(spec, ArraySpec) and not self._plain and spec.shape and not spec.is_string:
            self._dtype = spec.dtype

    def parts(self, column: Column) -> Parts:
        if self._plain and (dense := column.as_dense()):
            return [dense.array]
        if self._dtype is not None and (flat := column.as_varying()):
            return [
                runs_as_binary(flat.values, flat.offsets).to_numpy(zero_copy_only=False),
                flat.shapes,
            ]
        # A view would keep its whole block alive.
        rows = (map_leaf_arrays(np.array, row) for row in column.rows())
        return [np.fromiter(rows, object, len(column))]

    def column(self, parts: Iterator[NDArray[Any]]) -> Column:
        first = next(parts)
        if self._dtype is not None:
            return Varying(
                np.frombuffer(bytearray().join(first.tolist()), self._dtype), next(parts)
            )
        return Dense(first) if self._plain else Objects(first.tolist())


class Shelf:
    def __init__(self, spec: Tree, capacity: int) -> None:
        self._capacity = capacity
        self._leaves = map_tree(_Leaf, spec)
        self._arrays: Parts = []
        self._failures: dict[int, DataError] = {}
        self._origins: Origins | None = None
        self._has_origins = True
        self._rows_seen = self._bytes_seen = 0

    @property
    def nbytes(self) -> int:
        """An estimate, from the mean size of the rows that it has seen."""
        return self._bytes_seen * min(self._rows_seen, self._capacity) // max(self._rows_seen, 1)

    def put(self, slots: Indices, block: Block, distinct: bool) -> None:
        """Stores the block's slots in turn, so that of two for one place the later stays."""
        if not distinct:
            last = _last_visits(slots, _earlier_visits(slots))
            slots, block = slots[last], block.take(last)
        self._write(slots, block, self._parts(block))

    def get(self, slots: Indices) -> Block:
        failures = {}
        if self._failures:
            failed = np.flatnonzero(np.isin(slots, list(self._failures)))
            failures = {i: self._failures[int(slots[i])] for i in failed.tolist()}
            slots = np.delete(slots, failed)
        if not len(slots):
            return Block(None, 0, failures)
        return self._block([array.take(slots, axis=0) for array in self._arrays], failures)

    def exchange(self, slots: Indices, block: Block) -> Block:
        """Puts each of the block's slots in its place in turn, and gives what they pushed out."""
        earlier = _earlier_visits(slots)
        again = np.flatnonzero(earlier >= 0)
        if block.failures or self._failures:
            sources = np.arange(len(slots))
            sources[again] = len(slots) + earlier[again]
            leaving = concat_blocks([self.get(slots), block]).take(sources)
            self.put(slots, block, distinct=not len(again))
            return leaving
        parts = self._parts(block)
        taken = [array.take(slots, axis=0) for array in self._arrays]
        passing = earlier[again]
        for out, part in zip(taken, parts, strict=True):
            out[again] = part.take(passing, axis=0)
        self._write(slots, block, parts)
        return self._block(taken, {})

    def _parts(self, block: Block) -> Parts:
        if not block.rows:
            return []
        self._rows_seen += block.rows
        self._bytes_seen += block.nbytes + 16 * block.rows
        self._origins = self._origins or block.origins
        if (
            block.origins is None
            or self._origins is None
            or block.origins.files is not self._origins.files
        ):
            self._has_origins = False
        parts = leaves(map_tree(_Leaf.parts, self._leaves, block.columns))
        codes = block.origins.codes if block.origins else np.zeros(block.rows, np.int64)
        return [*(part for of_leaf in parts for part in of_leaf), codes]

    def _write(self, slots: Indices, block: Block, parts: Parts) -> None:
        if self._failures:
            for slot in slots[np.isin(slots, list(self._failures))].tolist():
                self._failures.pop(slot, None)
        if block.failures:
            self._failures.update((int(slots[i]), error) for i, error in block.failures.items())
            slots = slots[block.row_slots()]
        self._arrays = self._arrays or [part[:0] for part in parts]
        for index, part in enumerate(parts):
            self._arrays[index] = array = grown(self._arrays[index], slots, self._capacity)
            _rows_as_items(array)[slots] = _rows_as_items(part)

    def _block(self, parts: Parts, failures: dict[int, DataError]) -> Block:
        remaining = iter(parts)
        columns = map_tree(lambda leaf: leaf.column(remaining), self._leaves)
        origins = (
            self._origins.with_codes(parts[-1]) if self._origins and self._has_origins else None
        )
        return Block(columns, len(parts[-1]), failures, origins)


def _rows_as_items(array: NDArray[Any]) -> NDArray[Any]:
    """A view with one opaque item a row, which NumPy copies several times faster by index."""
    if array.ndim == 1 or array.dtype.hasobject or not array.size:
        return array
    flat = np.ascontiguousarray(array).reshape(len(array), -1)
    return flat.view(np.dtype((np.void, flat.shape[1] * flat.itemsize)))[:, 0]


def _earlier_visits(slots: Indices) -> Indices:
    """For each entry, the latest earlier one with the same slot, or -1."""
    narrow = slots.astype(np.uint16) if slots.max() < 1 << 16 else slots  # sorted by radix
    order = np.argsort(narrow, kind="stable")
    ordered = narrow[order]
    repeats = np.flatnonzero(ordered[1:] == ordered[:-1])
    earlier = np.full(len(slots), -1)
    earlier[order[repeats + 1]] = order[repeats]
    return earlier


def _last_visits(slots: Indices, earlier: Indices) -> Indices:
    return np.delete(np.arange(len(slots)), earlier[earlier >= 0])
