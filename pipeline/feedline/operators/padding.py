"""Batches of arrays that differ in shape, filled up to one shape."""

import contextlib
import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.block import Block
from feedline.elements.columns import Column, Dense, Objects, Varying
from feedline.elements.segments import Indices, offsets_of
from feedline.elements.spec import ArraySpec, LeafSpec, SparseSpec, Typed, as_shape, show_shape
from feedline.elements.splicing import as_spliced
from feedline.elements.tree import Tree, map_tree
from feedline.expr.stopping import check_room
from feedline.graph.arguments import argument, derived
from feedline.operators.batching import Batching
from feedline.operators.stacking import batched, problems_by_leaf, shapes_of, stack
from feedline_wire import Sparse, SpecError
from feedline_wire.dtypes import kind_of

MOST_PADDED_VALUES = 1 << 31
"""In one leaf of one batch."""
_LONG_ROW = 2048  # values; such rows are quicker to copy one by one than through a mask


def mirroring() -> Any:
    """Declares an optional argument that has the element's structure."""
    return argument(lambda value: value, {}, default=None)


def mirrored(spec: Tree, given: Any, what: str, spread: bool) -> Tree:
    """A list for each leaf, holding what was given for it. With `spread`, one value serves all."""
    if type(spec) not in (dict, tuple):
        return [given]
    if given is None or (spread and not isinstance(given, dict | tuple | list)):
        return map_tree(lambda _: [given], spec)
    if isinstance(spec, dict) and isinstance(given, dict) and given.keys() == spec.keys():
        return {key: mirrored(child, given[key], what, spread) for key, child in spec.items()}
    if isinstance(spec, tuple) and isinstance(given, tuple | list) and len(given) == len(spec):
        return tuple(
            mirrored(child, value, what, spread) for child, value in zip(spec, given, strict=True)
        )
    raise SpecError(
        f"`{what}` must have the structure of the element, {spec!r}; found {given!r:.80}"
    )


def fill_value(spec: Typed, value: Any) -> Any:
    """The padding value in the leaf's dtype: zero or an empty string unless one was given."""
    value = value.item() if isinstance(value, np.ndarray | np.generic) and not value.ndim else value
    if spec.is_string:
        value = value.encode() if spec.dtype.kind == "S" and isinstance(value, str) else value
        empty = b"" if spec.dtype.kind == "S" else ""
        if value is None or type(value) is type(empty):
            return value or empty
    elif value is None:
        return np.zeros((), spec.dtype)[()]
    elif isinstance(value, int | float):
        with np.errstate(all="ignore"), contextlib.suppress(OverflowError, ValueError, TypeError):
            cast = spec.dtype.type(value)
            if kind_of(spec.dtype) in "fc" or cast == value:
                return cast
    raise SpecError(
        f"the padding value {value!r:.40} cannot pad {spec!r}; give a scalar of that dtype"
    )


@dataclass(frozen=True)
class Padding:
    """How one leaf is padded. A size of None is the longest in each batch."""

    spec: Typed
    shape: tuple[int | None, ...]
    value: Any

    @staticmethod
    def plan(spec: Tree, padded_shapes: Any, padding_values: Any) -> Tree:
        shapes = mirrored(spec, padded_shapes, "padded_shapes", spread=False)
        values = mirrored(spec, padding_values, "padding_values", spread=True)
        return map_tree(
            lambda leaf, shape, value: Padding._of(leaf, *shape, *value), spec, shapes, values
        )

    @staticmethod
    def _of(spec: LeafSpec, given: Any, value: Any) -> "Padding":
        if not isinstance(spec, ArraySpec | SparseSpec):
            raise SpecError(f"only arrays and Sparse can be padded, found {spec!r}")
        shape = (
            spec.shape if given is None else as_shape([given] if isinstance(given, int) else given)
        )
        if shape is None:
            raise SpecError(f"the rank of {spec!r} is unknown; give `padded_shapes`")
        known = shape if spec.shape is None else spec.shape
        if len(known) != len(shape) or any(
            (k or 0) > s for k, s in zip(known, shape, strict=True) if s is not None
        ):
            raise SpecError(f"{spec!r} cannot be padded to the shape {show_shape(shape)}")
        if math.prod(size or 1 for size in shape) > MOST_PADDED_VALUES:
            raise SpecError(
                f"the padded shape {show_shape(shape)} has over {MOST_PADDED_VALUES} values"
            )
        return Padding(spec.with_shape(spec.shape), shape, fill_value(spec, value))

    def batch_spec(self, size: int | None) -> Typed:
        return self.spec.with_shape((size, *self.shape))

    def _targets(self, shapes: Indices, offsets: Indices, longest: Indices | None) -> Indices:
        """The padded shape of each batch's rows."""
        targets: Indices = (
            np.maximum.reduceat(shapes, offsets[:-1])
            if longest is None
            else np.repeat(longest[:, None], len(self.shape), 1)
        )
        for axis, size in enumerate(self.shape):
            if size is not None:
                targets[:, axis] = size
        return targets

    def problems(self, column: Column, offsets: Indices, longest: Indices | None) -> dict[int, str]:
        if self.spec.is_fixed and self.shape == self.spec.shape:
            return {}
        shapes, wrong_rank = shapes_of(column, len(self.shape))
        targets, sizes = self._targets(shapes, offsets, longest), np.diff(offsets)
        batch_of = np.repeat(np.arange(len(sizes)), sizes)
        wanted = show_shape(self.shape)
        found = {
            int(batch_of[row]): f"has the shape {shape}, of another rank than {wanted}"
            for row, shape in wrong_rank.items()
        }
        for row in np.flatnonzero((shapes > targets[batch_of]).any(axis=1)).tolist():
            batch = int(batch_of[row])
            found.setdefault(
                batch,
                f"has the shape {shapes[row].tolist()}, larger than the padded shape "
                f"{targets[batch].tolist()}",
            )
        if isinstance(self.spec, ArraySpec):
            for batch in np.flatnonzero(
                targets.prod(axis=1, dtype=float) * sizes > MOST_PADDED_VALUES
            ).tolist():
                found.setdefault(batch, f"would be padded to over {MOST_PADDED_VALUES} values")
        return found

    def apply(self, column: Column, offsets: Indices, longest: Indices | None) -> Column:
        if self.spec.is_fixed and self.shape == self.spec.shape:
            return stack(self.spec, column, offsets)
        shapes = shapes_of(column, len(self.shape))[0]
        targets, sizes = self._targets(shapes, offsets, longest), np.diff(offsets)
        if isinstance(self.spec, SparseSpec):
            batches = zip(
                stack(self.spec, column, offsets).rows(),
                np.column_stack([sizes, targets]),
                strict=True,
            )
            return Objects([Sparse(batch.indices, batch.values, shape) for batch, shape in batches])
        padded = targets.repeat(sizes, axis=0)
        if (padded == shapes).all():
            return stack(self.spec, column, offsets)
        values = self._filled(column, shapes, padded)
        if (targets == targets[0]).all() and (sizes == sizes[0]).all():
            return Dense(values.reshape(len(sizes), sizes[0], *targets[0]))
        return Varying(values, np.column_stack([sizes, targets]))

    def _filled(self, column: Column, shapes: Indices, padded: Indices) -> NDArray[Any]:
        """The padded rows, end to end."""
        room = padded.prod(axis=1)
        offsets = offsets_of(room)
        check_room(float(offsets[-1]) * self.spec.storage.itemsize)
        in_one_piece = (shapes[:, 1:] == padded[:, 1:]).all()
        spliced = as_spliced(column) if in_one_piece else None
        if spliced and (values := spliced.padded(room, self.value)) is not None:
            return values
        values = np.empty(offsets[-1], self.spec.storage)
        if in_one_piece and offsets[-1] < _LONG_ROW * len(room) and (flat := column.as_varying()):
            values.fill(self.value)
            values[leading_mask(np.diff(flat.offsets), room)] = flat.values
            return values
        for row, (start, stop), shape in zip(
            column.rows(), pairwise(offsets.tolist()), padded.tolist(), strict=True
        ):
            if in_one_piece:
                values[start : start + row.size] = row.ravel()
                values[start + row.size : stop] = self.value
            else:
                values[start:stop] = self.value
                values[start:stop].reshape(shape)[tuple(map(slice, row.shape))] = row
        return values


def leading_mask(used: Indices, room: Indices) -> NDArray[np.bool_]:
    """For runs of `room` values end to end, true for the first `used` of each."""
    runs = np.empty((len(used), 2), np.int64)
    runs[:, 0], runs[:, 1] = used, room - used
    return np.tile(np.array([True, False]), len(used)).repeat(runs.ravel())


def padded(
    rows: Block,
    offsets: Indices,
    plan: Tree,
    step: str,
    longest: Indices | None = None,
    refused: dict[int, str] | None = None,
) -> Block:
    """Padded batches. `longest` gives each batch the size of its unknown dimensions, and
    `refused` has the cause for each batch that fails whatever its shapes.
    """
    problems = problems_by_leaf(
        plan, rows.columns, lambda leaf, column: leaf.problems(column, offsets, longest)
    )
    problems |= refused or {}
    if problems and longest is not None:
        longest = np.delete(longest, list(problems))

    def join(columns: Tree, offsets: Indices) -> Tree:
        return map_tree(lambda leaf, column: leaf.apply(column, offsets, longest), plan, columns)

    return batched(rows, offsets, step, problems, join)


class PaddedBatch(Batching, op="padded_batch"):
    """Batches elements, padding each dimension to a given size or to the batch's longest."""

    padded_shapes: Any = mirroring()
    padding_values: Any = mirroring()
    plan: Tree = derived()

    enlarges = True

    def prepare(self) -> Tree:
        self.settle(plan=Padding.plan(self.input.spec, self.padded_shapes, self.padding_values))
        return map_tree(lambda leaf: leaf.batch_spec(self.known_size), self.plan)

    def assemble(self, rows: Block, offsets: Indices) -> Block:
        return padded(rows, offsets, self.plan, self.label)
