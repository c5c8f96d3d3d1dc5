"""Joins runs of rows into batches. `offsets` says where each batch starts and the last ends."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from feedline.elements.batches import in_batches
from feedline.elements.block import Block
from feedline.elements.columns import Column, Dense, Objects, Varying
from feedline.elements.segments import Indices, offsets_of, run_indices
from feedline.elements.spec import (
    ArraySpec,
    DatasetSpec,
    LeafSpec,
    RaggedRowSpec,
    RaggedSpec,
    SparseSpec,
)
from feedline.elements.tree import Tree, leaves, map_tree, paths
from feedline_wire import Ragged, Sparse, SpecError


def batch_spec(spec: LeafSpec, size: int | None) -> LeafSpec:
    if isinstance(spec, DatasetSpec):
        raise SpecError(
            f"datasets cannot be batched, found {spec!r}; use flat_map(lambda d: d.batch(n))"
        )
    if isinstance(spec, RaggedSpec | RaggedRowSpec) and spec.shape:
        return RaggedSpec(spec.dtype, (size, None, *spec.shape[1:]))
    return spec.with_shape(None if spec.shape is None else (size, *spec.shape))


def batched(
    rows: Block,
    offsets: Indices,
    step: str,
    problems: Mapping[int, str],
    join: Callable[[Tree, Indices], Tree],
) -> Block:
    """A block of batches: `join` of the columns, and a failure for each batch with a problem."""
    failures = {
        batch: rows.failure(int(offsets[batch]), step, problems[batch])
        for batch in sorted(problems)
    }
    if failures:
        starts, sizes = (
            np.delete(array, list(failures)) for array in (offsets[:-1], np.diff(offsets))
        )
        members, offsets = run_indices(starts, sizes)
        rows = rows.take(members)
    count = len(offsets) - 1
    return Block(join(rows.columns, offsets) if count else None, count, failures)


def stacked(rows: Block, offsets: Indices, spec: Tree, step: str) -> Block:
    """Batches in which every array of a leaf has the same shape."""
    size = int(offsets[1])
    if size and offsets.tolist() == list(range(0, rows.rows + 1, size)) and _is_plain(spec):
        folded = map_tree(lambda _, column: in_batches(column, size), spec, rows.columns)
        return Block(folded, len(offsets) - 1)
    problems = problems_by_leaf(
        spec, rows.columns, lambda leaf, column: mismatches(leaf, column, offsets)
    )
    return batched(
        rows,
        offsets,
        step,
        problems,
        lambda columns, at: map_tree(lambda leaf, column: stack(leaf, column, at), spec, columns),
    )


def _is_plain(spec: Tree) -> bool:
    """Whether batches of one size are only another shape of the columns."""
    return all(type(leaf) is ArraySpec and leaf.is_fixed for leaf in leaves(spec))


def problems_by_leaf(
    plan: Tree, columns: Tree, find: Callable[[Any, Column], Mapping[int, str]]
) -> dict[int, str]:
    found = leaves(map_tree(lambda leaf, column: [find(leaf, column)], plan, columns))
    if not any(of_leaf for (of_leaf,) in found):
        return {}
    named = zip(paths(plan), found, strict=True)
    return {
        batch: f"element{path} {what}"
        for path, (of_leaf,) in named
        for batch, what in of_leaf.items()
    }


def mismatches(spec: LeafSpec, column: Column, offsets: Indices) -> dict[int, str]:
    """The batches whose arrays differ in shape."""
    if not isinstance(spec, ArraySpec) or isinstance(spec, RaggedRowSpec):
        return {}
    if spec.is_fixed or isinstance(column, Dense):
        return {}
    firsts = np.repeat(offsets[:-1], np.diff(offsets))
    if isinstance(column, Varying):
        shapes: Any = column.shapes
        odd = np.flatnonzero((shapes != shapes[firsts]).any(axis=1)).tolist()
    else:
        shapes = [getattr(row, "shape", ()) for row in column.rows()]
        odd = [row for row, first in enumerate(firsts.tolist()) if shapes[row] != shapes[first]]
    found: dict[int, str] = {}
    for row, batch in zip(odd, np.searchsorted(offsets[1:], odd, "right").tolist(), strict=True):
        first, other = (list(map(int, shapes[at])) for at in (firsts[row], row))
        advice = "use padded_batch or ragged_batch"
        found.setdefault(batch, f"has the shapes {first} and {other} in one batch; {advice}")
    return found


def stack(spec: LeafSpec, column: Column, offsets: Indices) -> Column:
    """Batches without mismatches. Arrays that already lie together are not copied."""
    if isinstance(spec, SparseSpec):
        return Objects([stack_sparse(batch, spec) for batch in _runs(column, offsets)])
    if isinstance(spec, RaggedSpec):
        return Objects(list(Ragged(_stack_ragged(list(column.rows())), offsets)))
    if isinstance(spec, RaggedRowSpec):
        return stack_as_ragged(spec, 1, column, offsets)
    sizes = np.diff(offsets)
    if sizes[0] and (sizes == sizes[0]).all() and (batches := in_batches(column, int(sizes[0]))):
        return batches
    if flat := column.as_varying():
        firsts = np.minimum(offsets[:-1], len(flat) - 1)
        return Varying(flat.values, np.column_stack([sizes, flat.shapes[firsts]]))
    assert isinstance(spec, ArraySpec)
    return Objects([np.array(batch, spec.storage) for batch in _runs(column, offsets)])


def stack_as_ragged(spec: Any, depth: int, column: Column, offsets: Indices) -> Column:
    """Batches of arrays whose first `depth` dimensions vary."""
    flat = flat_rows(column)
    rows = int(flat.shapes[:, :depth].prod(axis=1).sum())
    nested: Any = flat.values.reshape(rows, *spec.shape[depth:])
    for axis in reversed(range(depth)):
        lengths = flat.shapes[:, axis].repeat(flat.shapes[:, :axis].prod(axis=1))
        nested = Ragged(nested, offsets_of(lengths))
    return Objects(list(Ragged(nested, offsets)))


def flat_rows(column: Column) -> Varying:
    flat = column.as_varying()
    assert flat is not None, "the rows are arrays of one rank"
    return flat


def _runs(column: Column, offsets: Indices) -> list[list[Any]]:
    rows = list(column.rows())
    return [rows[start:stop] for start, stop in pairwise(offsets.tolist())]


def stack_sparse(rows: list[Sparse], spec: SparseSpec) -> Sparse:
    """As in tf.data, each dimension becomes the batch's longest."""
    values = [row.values for row in rows]
    numbers = np.repeat(np.arange(len(rows)), list(map(len, values)))
    indices = np.column_stack([numbers, np.concatenate([row.indices for row in rows])])
    shape = np.max([row.dense_shape for row in rows], axis=0)
    return Sparse(
        indices, np.concatenate(values, dtype=spec.storage), np.array([len(rows), *shape])
    )


def _stack_ragged(rows: list[Any]) -> Ragged:
    """A `Ragged` whose rows are these."""

    def joined(parts: list[Any]) -> Any:
        if not isinstance(parts[0], Ragged):
            return np.concatenate(parts)
        lengths = np.concatenate([np.diff(part.row_splits) for part in parts])
        return Ragged(joined([part.values for part in parts]), offsets_of(lengths))

    return Ragged(joined(rows), offsets_of(np.array(list(map(len, rows)))))


def shapes_of(column: Column, rank: int) -> tuple[Indices, dict[int, list[int]]]:
    """Each row's shape, with zeros for the rows of another rank, whose shapes come second."""
    if isinstance(column, Dense) and column.array.ndim == rank + 1:
        return np.broadcast_to(np.array(column.array.shape[1:], np.int64), (len(column), rank)), {}
    if isinstance(column, Varying) and column.shapes.shape[1] == rank:
        return column.shapes, {}
    found = [
        row.dense_shape.tolist() if isinstance(row, Sparse) else list(getattr(row, "shape", ()))
        for row in column.rows()
    ]
    others = {row: shape for row, shape in enumerate(found) if len(shape) != rank}
    shapes = [[0] * rank if len(shape) != rank else shape for shape in found]
    return np.array(shapes, np.int64).reshape(len(found), rank), others
