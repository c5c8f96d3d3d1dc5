"""Tells whether a plan's elements are batches, and takes runs of rows out of one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from feedline.elements.block import Block
from feedline.elements.columns import Dense
from feedline.elements.spec import Typed
from feedline.elements.tree import Tree, leaves, map_tree
from feedline.graph.node import Node, Transform
from feedline.operators.batching import Batching
from feedline.operators.bucketing import BucketBySequenceLength
from feedline.operators.mixing import Mixture
from feedline.operators.nested.inner import Flattening
from feedline.operators.rebatching import Rebatch
from feedline.operators.rowwise import RowWise
from feedline.operators.sequencing import Concatenate, Zip
from feedline_wire import Ragged, RunError, Sparse


class Batches(NamedTuple):
    drops_remainder: bool
    size_to_check: int | None = None
    """After a map, a full batch's size: only that shows that the first dimension is still rows."""


@dataclass(frozen=True, slots=True)
class Members:
    """A batch that is yet to be made of the `whole` span of `rows`, and cut to the `wanted`."""

    rows: Block
    whole: range
    wanted: range
    row_bytes: int

    def __len__(self) -> int:
        return len(self.wanted)

    def __getitem__(self, part: slice) -> Members:
        return replace(self, wanted=self.wanted[part])

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels with its own rows alone."""
        start, whole = self.wanted.start - self.whole.start, range(len(self.whole))
        rows = self.rows.slice(self.whole.start, self.whole.stop)
        return Members, (rows, whole, whole[start : start + len(self)], self.row_bytes)

    @property
    def nbytes(self) -> int:
        return len(self.whole) * self.row_bytes


def batches_of(node: Node) -> Batches | None:
    """How the node's elements were batched, or None if they are not known to be batches."""
    if not can_have_rows(node.spec):
        return None
    mapped = False
    while True:
        last = node.parts[-1]
        if isinstance(last, Batching | Rebatch | BucketBySequenceLength):
            sizes = (
                last.bucket_batch_sizes
                if isinstance(last, BucketBySequenceLength)
                else [last.batch_size]
            )
            return Batches(last.drop_remainder, sizes[0] if mapped and len(sizes) == 1 else None)
        if isinstance(node, Flattening):
            if not node.ends_in_batching:
                return None
            return Batches(_has_fixed_rows(node.spec))
        if isinstance(node, Zip | Concatenate | Mixture):
            found = [
                batches_of(source)
                for source in (node.datasets if isinstance(node, Mixture) else node.inputs)
            ]
            return (
                Batches(all(each.drops_remainder for each in found if each)) if all(found) else None
            )
        if not isinstance(node, Transform) or not (
            isinstance(node, RowWise) or node.spec == node.input.spec
        ):
            return None
        if _has_fixed_rows(node.spec) and not _has_fixed_rows(node.input.spec):
            return None  # a map has put another dimension first
        mapped, node = mapped or (isinstance(node, RowWise) and not node.does_nothing), node.input


def _has_fixed_rows(spec: Tree) -> bool:
    return any(isinstance(leaf, Typed) and leaf.shape and leaf.shape[0] for leaf in leaves(spec))


def can_have_rows(spec: Tree) -> bool:
    return any(isinstance(leaf, Typed) and leaf.shape != () for leaf in leaves(spec))


def first_dimension(leaf: Any) -> int | None:
    if isinstance(leaf, Sparse):
        return int(leaf.dense_shape[0]) if len(leaf.dense_shape) else None
    return (
        len(leaf)
        if isinstance(leaf, Ragged | Members | np.ndarray) and getattr(leaf, "shape", True)
        else None
    )


def rows_between(batch: Tree, start: int, stop: int) -> Tree:
    """The batch with only these rows. A leaf without a first dimension stays as it is."""

    def cut(leaf: Any) -> Any:
        if first_dimension(leaf) is None:
            return leaf
        if not isinstance(leaf, Sparse):
            return leaf[start:stop]
        inside = (leaf.indices[:, 0] >= start) & (leaf.indices[:, 0] < stop)
        indices, shape = leaf.indices[inside], leaf.dense_shape.copy()
        indices[:, 0] -= start
        shape[0] = stop - start
        return Sparse(indices, leaf.values[inside], shape)

    return map_tree(cut, batch)


def rank_slices(batches: Block, rank: int, world_size: int) -> Block:
    """The rank's slice of each batch. Of a batch with fewer rows than ranks, some get none."""

    def bounds(sizes: set[int | None]) -> tuple[int, int]:
        if len(found := [size for size in sizes if size is not None]) != 1:
            raise RunError(
                "global_batch slices batches by row, but a batch's leaves have the first "
                f"dimensions {sorted(found)}"
            )
        return -(-found[0] * rank // world_size), -(-found[0] * (rank + 1) // world_size)

    columns = leaves(batches.columns)
    if all(isinstance(column, Dense) and column.array.ndim > 1 for column in columns):
        start, stop = bounds({column.array.shape[1] for column in columns})
        return Block(
            map_tree(lambda column: Dense(column.array[:, start:stop]), batches.columns),
            batches.rows,
        )
    return Block.of(
        [
            rows_between(each, *bounds(set(map(first_dimension, leaves(each)))))
            for each in batches.elements()
        ]
    )
