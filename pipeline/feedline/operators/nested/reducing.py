"""`d.reduce(...)` inside a function: a nested dataset, run to its end for one element."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

from feedline.elements.block import Block
from feedline.elements.tree import Tree
from feedline.expr.builder import Builder
from feedline.expr.expression import Expr, parts_of, with_parts
from feedline.expr.primitive import PerRow, Primitive, always
from feedline.graph.context import Context
from feedline.graph.node import Node
from feedline.graph.scope import current_scope

MOST_REDUCED = 10_000_000
"""Elements that all steps of the dataset give together. A function cannot be cancelled."""


class _Bounded(Context):
    def __init__(self) -> None:
        super().__init__(current_scope())
        self._left = [MOST_REDUCED]  # shared with the contexts that derive from it

    def open(self, node: Node, cursor: Sequence[Any] | None = None) -> Iterator[Block]:
        for block in super().open(node, cursor):
            self._left[0] -= len(block)
            if self._left[0] < 0:
                raise ValueError(f"reduce in a function reads at most {MOST_REDUCED:,} elements")
            yield block

    def key(self, node: Node, seed: int | None = None, *, every_pass: bool = True) -> int:
        if node.op not in ("flat_map", "interleave", "group_by_window"):
            raise ValueError("reduce in a function cannot read a random dataset; use scan")
        return super().key(node, seed, every_pass=every_pass)


def only_element(node: Node) -> Tree:
    block = next(_Bounded().open(node))
    for error in block.failures.values():
        raise error
    return next(block.elements())


def _part_rule(whole: PerRow, key: Any, /) -> Tree:
    return whole.spec[key]


_PART = Primitive("[]", operator.getitem, _part_rule, safe=always, tidy=True)


def taken_apart(builder: Builder, whole: Expr) -> Tree:
    """An expression whose value is a tuple or a dict, as a tree of expressions."""
    if (parts := parts_of(whole.spec)) is None:
        return whole
    keys = whole.spec if type(whole.spec) is dict else range(len(parts))
    return with_parts(
        whole.spec, [taken_apart(builder, builder.call(_PART, whole, k)) for k in keys]
    )
