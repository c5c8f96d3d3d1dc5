"""Another structure, or tighter shapes, over the same leaves."""

from typing import Any

import numpy as np

from feedline.elements.block import Block
from feedline.elements.columns import Column
from feedline.elements.segments import Indices
from feedline.elements.spec import (
    LeafSpec,
    Typed,
    as_spec,
    common_spec,
    fits,
    show_shape,
)
from feedline.elements.tree import Tree, leaves, map_tree, paths, rebuild, same_structure
from feedline.elements.values import spec_of
from feedline.graph.arguments import argument
from feedline.graph.context import Context
from feedline.operators.rowwise import RowWise
from feedline.operators.stacking import shapes_of
from feedline_wire import SpecError


class Restructure(RowWise, op="restructure"):
    """Gives the leaves, in order, another structure or tighter shapes, which it checks."""

    element_spec: Tree = argument(as_spec, {"type": ["object", "array"]})

    def prepare(self) -> Tree:
        if len(leaves(self.input.spec)) != len(leaves(self.element_spec)):
            raise SpecError(
                f"{self.element_spec!r} has another number of leaves than the element, "
                f"{self.input.spec!r}"
            )
        for path, old, new in self._pairs():
            if not _compatible(old, new):
                raise SpecError(
                    f"element{path} is {old!r}, which cannot be {new!r}; use map to cast or reshape"
                )
        return self.element_spec

    def _in_order(self, tree: Tree) -> list[Any]:
        """A dict that keeps its keys is matched by key, anything else by order."""
        alike = same_structure(self.input.spec, self.element_spec)
        return leaves(
            map_tree(lambda _, leaf: leaf, self.element_spec if alike else self.input.spec, tree)
        )

    def _pairs(self) -> list[tuple[str, LeafSpec, LeafSpec]]:
        return list(
            zip(
                paths(self.element_spec),
                self._in_order(self.input.spec),
                leaves(self.element_spec),
                strict=True,
            )
        )

    @property
    def can_fail(self) -> bool:
        return any(common_spec(old, new) != new for _, old, new in self._pairs())

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        errors = {}
        for (path, old, new), column in zip(
            self._pairs(), self._in_order(block.columns), strict=True
        ):
            if isinstance(old, Typed) and isinstance(new, Typed) and not fits(old.shape, new.shape):
                for row, shape in _misfits(column, new).items():
                    errors[row] = (
                        f"element{path} has the shape {shape}, not {show_shape(new.shape)}"
                    )
        block = block.without(errors, self.label)
        columns = rebuild(self.element_spec, self._in_order(block.columns)) if block.rows else None
        return block.mapped(columns, {}, self.label)


def _compatible(old: LeafSpec, new: LeafSpec) -> bool:
    if not isinstance(old, Typed) or not isinstance(new, Typed):
        return old == new
    if (old.kind, old.dtype) != (new.kind, new.dtype):
        return False
    if old.shape is None or new.shape is None:
        return True
    sizes = zip(old.shape, new.shape, strict=False)
    return len(old.shape) == len(new.shape) and all(
        a is None or b is None or a == b for a, b in sizes
    )


def _misfits(column: Column, spec: Typed) -> dict[int, Any]:
    wanted = spec.shape or ()
    if spec.kind == "ragged":
        found = enumerate(spec_of(row).shape for row in column.rows())
        return {row: list(shape) for row, shape in found if not fits(shape, wanted)}
    shapes, wrong_rank = shapes_of(column, len(wanted))
    sizes = np.array([-1 if size is None else size for size in wanted], np.int64)
    wrong = np.flatnonzero(((shapes != sizes) & (sizes >= 0)).any(axis=1)).tolist()
    return {row: shapes[row].tolist() for row in wrong} | wrong_rank
