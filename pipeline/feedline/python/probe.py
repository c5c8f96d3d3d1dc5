"""Looks at a pipeline's first elements while it is built, to learn what a function gives."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline.elements.block import Block
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.graph.context import Context
from feedline.graph.node import Node, Transform
from feedline.graph.scope import current_scope
from feedline_wire import SpecError

MOST_TRIED = 1000
_KEEPING = ("cache", "snapshot")


class Unlearned(ArraySpec):
    """The result of a function that had no element to succeed on, so that it never gives one."""

    cause: str

    @staticmethod
    def because(cause: str) -> "Unlearned":
        spec = Unlearned(np.float64, None)
        vars(spec)["cause"] = cause
        return spec

    def __repr__(self) -> str:
        return f"<unknown: {vars(self).get('cause', 'no element to learn from')}>"


class Probe(Context):
    """Any element will do, so it fills no shuffle buffer and leaves no trace."""

    def open(self, node: Node, cursor: Sequence[Any] | None = None) -> Iterator[Block]:
        while isinstance(node, Transform) and (node.only_reorders or node.op in _KEEPING):
            node = node.input
        return super().open(node, cursor)


def first_elements(node: Node) -> Iterator[Tree]:
    """The first elements that do not fail."""
    failures = 0
    for block in Probe(current_scope()).open(node):
        yield from block.elements()
        failures += len(block.failures)
        if failures > MOST_TRIED:
            raise SpecError(
                f"the first {MOST_TRIED} elements failed: {next(iter(block.failures.values()))}"
            )
