"""Batches of arrays that differ in shape, without padding: `Ragged` and `Sparse`."""

import math
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from feedline.elements.block import Block
from feedline.elements.columns import Column, Objects, Varying
from feedline.elements.segments import Indices, run_indices
from feedline.elements.spec import ArraySpec, LeafSpec, RaggedSpec, SparseSpec, as_shape, show_shape
from feedline.elements.tree import Tree, map_tree
from feedline.graph.arguments import argument, derived, expected
from feedline.operators.batching import Batching
from feedline.operators.stacking import (
    batch_spec,
    batched,
    flat_rows,
    mismatches,
    problems_by_leaf,
    shapes_of,
    stack,
    stack_as_ragged,
)
from feedline_wire import Sparse, SpecError

_LONG_ROW = 1024  # values; such rows are filled one by one, while they are in the cache


def _depth(spec: LeafSpec) -> int:
    """How many dimensions become ragged: those up to the last unknown one."""
    shape = spec.shape if isinstance(spec, ArraySpec) else None
    return max((axis + 1 for axis, size in enumerate(shape or ()) if size is None), default=0)


class RaggedBatch(Batching, op="ragged_batch"):
    """Batches elements, making a `Ragged` of each leaf that has an unknown dimension."""

    def prepare(self) -> Tree:
        def batch_of(leaf: Any) -> LeafSpec:
            if not (depth := _depth(leaf)):
                return batch_spec(leaf, self.known_size)
            return RaggedSpec(leaf.dtype, (self.known_size, *[None] * depth, *leaf.shape[depth:]))

        return map_tree(batch_of, self.input.spec)

    def assemble(self, rows: Block, offsets: Indices) -> Block:
        def find(leaf: LeafSpec, column: Column) -> dict[int, str]:
            return {} if _depth(leaf) else mismatches(leaf, column, offsets)

        def join(columns: Tree, offsets: Indices) -> Tree:
            return map_tree(partial(_joined, offsets), self.input.spec, columns)

        problems = problems_by_leaf(self.input.spec, rows.columns, find)
        return batched(rows, offsets, self.label, problems, join)


def _joined(offsets: Indices, spec: LeafSpec, column: Column) -> Column:
    depth = _depth(spec)
    return stack_as_ragged(spec, depth, column, offsets) if depth else stack(spec, column, offsets)


def _as_row_shape(value: Any) -> list[int | None]:
    shape = as_shape(value)
    if shape is None:
        raise expected("a list of sizes, with -1 or None for the batch's longest", value)
    return list(shape)


class DenseToSparseBatch(Batching, op="dense_to_sparse_batch"):
    """Batches single arrays of different shapes as one `Sparse`, zeros included."""

    row_shape: list[int | None] = argument(
        _as_row_shape, {"type": "array", "items": {"type": ["integer", "null"]}}
    )
    drop_remainder: bool = derived(False)

    enlarges = True

    def prepare(self) -> Tree:
        spec = self.input.spec
        if not isinstance(spec, ArraySpec):
            raise SpecError(
                f"each element must be a single array, found {spec!r}; map it to one first"
            )
        return SparseSpec(spec.dtype, (None, *self.row_shape))

    def screened(self, block: Block) -> Block:
        if not block.rows:
            return block
        shapes, wrong_rank = shapes_of(block.columns, len(self.row_shape))
        wanted = f"row_shape {show_shape(tuple(self.row_shape))}"
        errors = {
            row: f"a row has the wrong rank: its shape is {shape}, for {wanted}"
            for row, shape in wrong_rank.items()
        }
        limits = [math.inf if size is None else size for size in self.row_shape]
        for row in np.flatnonzero((shapes > limits).any(axis=1)).tolist():
            errors[row] = (
                f"a row is too large: its shape {shapes[row].tolist()} is larger than {wanted}"
            )
        return block.without(errors, self.label)

    def assemble(self, rows: Block, offsets: Indices) -> Block:
        flat, sizes, rank = flat_rows(rows.columns), np.diff(offsets), len(self.row_shape)
        indices = _indices_of(flat, run_indices(0, sizes)[0], rank)
        shapes = np.column_stack([sizes, np.maximum.reduceat(flat.shapes, offsets[:-1])])
        for axis, size in enumerate(self.row_shape, 1):
            if size is not None:
                shapes[:, axis] = size
        spans = zip(pairwise(flat.offsets[offsets].tolist()), shapes, strict=True)
        return Block(
            Objects([Sparse(indices[a:b], flat.values[a:b], shape) for (a, b), shape in spans]),
            len(sizes),
        )


def _indices_of(flat: Varying, rows: Indices, rank: int) -> Indices:
    """For each value, the number of its row in the batch and its place in that row."""
    counts = np.diff(flat.offsets)
    if rank == 1 and len(flat.values) >= _LONG_ROW * len(rows):
        indices, places = np.empty((len(flat.values), 2), np.int64), np.arange(counts.max())
        for row, (start, stop) in zip(rows.tolist(), pairwise(flat.offsets.tolist()), strict=True):
            indices[start:stop, 0], indices[start:stop, 1] = row, places[: stop - start]
        return indices
    starts = np.zeros((len(rows), rank + 1), np.int64)
    starts[:, -1] = -flat.offsets[:-1]
    starts[:, 0] = rows
    indices = starts.repeat(counts, axis=0)
    if rank:
        indices[:, -1] += np.arange(len(indices))
    for axis in range(rank, 1, -1):
        indices[:, axis - 1], indices[:, axis] = np.divmod(
            indices[:, axis], flat.shapes[:, axis - 1].repeat(counts)
        )
    return indices
