"""A column of datasets that are only described, so that a block of them can be made at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from feedline.elements.block import Block
from feedline.elements.columns import Column, Groups, Objects, Varying
from feedline.elements.segments import Indices, run_indices
from feedline.elements.tree import map_tree
from feedline.expr.limits import BlockTooLarge
from feedline.expr.primitive import Suspects, suspect
from feedline.graph.node import Node

_LAZY_FROM = 1 << 18  # bytes; a larger dataset is read a block at a time
_TOGETHER_UP_TO = 1 << 24  # bytes
_LARGE_ROW = 1 << 14  # bytes


class Segments(NamedTuple):
    """Datasets without failures, end to end."""

    members: Block
    offsets: Indices

    @property
    def lengths(self) -> Indices:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> Indices:
        """The dataset that each member is in."""
        return np.repeat(np.arange(len(self.offsets) - 1), self.lengths)

    def between(self, first: Indices | int, counts: Indices) -> Segments:
        """Of each dataset, `counts` members from its `first` on."""
        if counts.sum() == self.members.rows:
            return self
        chosen, offsets = run_indices(self.offsets[:-1] + first, counts)
        return Segments(self.members.take(chosen), offsets)

    def suspect(self, members: Any) -> None:
        """Raises `Suspects` for the datasets that hold these members."""
        if len(members):
            suspect(np.bincount(self.owners[members], minlength=len(self.offsets) - 1) > 0)


class Recipe(Protocol):
    def nodes(self, columns: Sequence[Column], rows: int) -> list[Node]: ...
    def segments(self, columns: Sequence[Column], rows: int) -> Segments: ...


class Planned(Column):
    """Row `i` is the dataset that the recipe makes from row `i` of the columns."""

    def __init__(self, recipe: Recipe, columns: Sequence[Column], rows: int) -> None:
        self.recipe, self.columns, self._rows = recipe, columns, rows

    def __len__(self) -> int:
        return self._rows

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns)

    def slice(self, start: int, stop: int) -> Planned:
        return Planned(self.recipe, [c.slice(start, stop) for c in self.columns], stop - start)

    def take(self, indices: Indices) -> Planned:
        return Planned(self.recipe, [c.take(indices) for c in self.columns], len(indices))

    def rows(self) -> list[Node]:
        return self.recipe.nodes(self.columns, self._rows)

    def map_arrays(self, fn: Callable[[NDArray[Any]], NDArray[Any]]) -> Planned:
        return Planned(self.recipe, [c.map_arrays(fn) for c in self.columns], self._rows)


def expanded(column: Column) -> Segments:
    """All elements of a column of datasets.

    `Suspects` names the datasets that must run as nodes: those that are large, endless, or have a
    failure in them. `BlockTooLarge` asks for fewer at a time.
    """
    if isinstance(column, Groups):
        return Segments(Block(column.columns, int(column.offsets[-1])), column.offsets)
    if isinstance(column, Planned):
        return column.recipe.segments(column.columns, len(column))
    raise Suspects(np.ones(len(column), bool))


def loosened(block: Block) -> Block:
    """The same slots with large rows of varying shape apart, so that reordering copies nothing."""

    def loosen(column: Column) -> Column:
        is_large = isinstance(column, Varying) and column.nbytes >= _LARGE_ROW * len(column)
        return Objects(list(column.rows())) if is_large else column

    return replace(block, columns=map_tree(loosen, block.columns)) if block.rows else block


def make_room(counts: NDArray[Any], member_bytes: float) -> None:
    """To be called before datasets of these lengths are made."""
    nbytes = counts * float(max(member_bytes, 8))
    suspect(nbytes > _LAZY_FROM)
    if nbytes.sum() > _TOGETHER_UP_TO:
        raise BlockTooLarge
