"""Takes batches apart: the first dimension of each row becomes rows."""

from itertools import pairwise
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense, Objects, Varying, concat_columns
from feedline.elements.segments import Indices
from feedline.elements.spec import ArraySpec, DatasetSpec, LeafSpec, RaggedRowSpec, RaggedSpec
from feedline_wire import Ragged, Sparse, SpecError


def row_spec(spec: LeafSpec) -> LeafSpec:
    """The spec of a slice along the first dimension."""
    if isinstance(spec, DatasetSpec) or spec.shape == ():
        raise SpecError(f"every leaf needs a first dimension to be taken apart; found {spec!r}")
    shape = spec.shape and spec.shape[1:]
    if isinstance(spec, RaggedSpec) and None not in (shape or ())[1:]:
        return RaggedRowSpec(spec.dtype, shape) if shape else ArraySpec(spec.dtype, shape)
    return spec.with_shape(shape)


def split_rows(column: Column) -> tuple[Column, Indices]:
    """The slices of all rows, and how many each row gave: -1 if it has no dimension."""
    if isinstance(column, Dense) and column.array.ndim > 1:
        rows, each, *shape = column.array.shape
        return Dense(column.array.reshape(rows * each, *shape)), np.full(rows, each)
    if isinstance(column, Varying) and column.shapes.shape[1]:
        counts, tails = column.shapes[:, 0], column.shapes[:, 1:]
        if (tails == tails[0]).all():
            return Dense(column.values.reshape(int(counts.sum()), *tails[0])), counts
        return Varying(column.values, tails.repeat(counts, axis=0)), counts
    parts = [_split_leaf(leaf) for leaf in column.rows()]
    counts = np.array([-1 if part is None else len(part) for part in parts])
    return concat_columns(*(part for part in parts if part is not None), Objects([])), counts


def _split_leaf(leaf: Any) -> Column | None:
    if isinstance(leaf, Sparse):
        return _split_sparse(leaf) if len(leaf.dense_shape) else None
    if isinstance(leaf, Ragged):
        if isinstance(leaf.values, Ragged):
            return Objects(list(leaf))
        shapes = np.empty((len(leaf), leaf.values.ndim), np.int64)
        shapes[:, 0], shapes[:, 1:] = np.diff(leaf.row_splits), leaf.values.shape[1:]
        return Varying(leaf.values.reshape(-1), shapes)
    return Dense(leaf) if isinstance(leaf, np.ndarray) and leaf.ndim else None


def _split_sparse(leaf: Sparse) -> Column:
    order = np.argsort(leaf.indices[:, 0], kind="stable")
    indices, values, rows = leaf.indices[order], leaf.values[order], int(leaf.dense_shape[0])
    edges = np.searchsorted(indices[:, 0], np.arange(rows + 1)).tolist()
    inner, shapes = indices[:, 1:].copy(), np.tile(leaf.dense_shape[1:], (rows, 1))
    spans = zip(pairwise(edges), shapes, strict=True)
    return Objects([Sparse(inner[a:b], values[a:b], shape) for (a, b), shape in spans])
