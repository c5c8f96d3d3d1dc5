"""Calls a Python function on the rows of a block, in whichever process this is."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.elements.block import elements_of
from feedline.elements.columns import Groups, Objects
from feedline.elements.tree import Tree, leaves, map_tree
from feedline.elements.values import Nested
from feedline.expr.outcome import Outcome
from feedline.python.caller import Caller
from feedline.python.results import Allocate, Gatherer, conformed, shown_by
from feedline_wire import DataError, SpecError


class Job(Caller):
    """One call for each row."""

    def learn(self, arguments: tuple[Tree, ...]) -> Tree:
        """The spec of the result for a block of one row. Gives the error's text if it fails."""
        try:
            return shown_by(self._first_result(arguments))
        except (DataError, SpecError) as error:
            return str(error)

    def _first_result(self, arguments: tuple[Tree, ...]) -> Any:
        return self.call(next(_rows(arguments, 1)), 0)

    def evaluate(
        self,
        arguments: tuple[Tree, ...],
        row_keys: list[int],
        spec: Tree,
        allocate: Allocate = np.empty,
    ) -> Outcome:
        gatherers = map_tree(lambda _: Gatherer(len(row_keys), allocate), spec)
        errors = {}
        for row, (values, key) in enumerate(
            zip(_rows(arguments, len(row_keys)), row_keys, strict=True)
        ):
            try:
                map_tree(Gatherer.add, gatherers, conformed(self.call(values, key), spec))
            except (DataError, SpecError) as error:
                errors[row] = str(error)
        return Outcome(
            map_tree(Gatherer.column, gatherers) if len(errors) < len(row_keys) else None, errors
        )


def _rows(arguments: tuple[Tree, ...], rows: int) -> Iterator[tuple[Tree, ...]]:
    """Each row's arguments, in memory that the function may change."""
    own = map_tree(lambda column: column.map_arrays(np.array), arguments)
    found = elements_of(own, rows)
    return (
        map(for_user, found) if any(isinstance(c, Objects | Groups) for c in leaves(own)) else found
    )


def for_user(element: Tree) -> Tree:
    """The element with each nested node as a `Dataset`."""
    return map_tree(
        lambda leaf: Nested.as_dataset(leaf) if isinstance(leaf, Nested) else leaf, element
    )
