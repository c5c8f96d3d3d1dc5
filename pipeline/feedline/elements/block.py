"""Blocks: the runs of elements that operators pass to each other."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, repeat
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

from feedline.elements.columns import Column, Dense, column_of
from feedline.elements.origins import Origins
from feedline.elements.picking import join, pick, strided
from feedline.elements.segments import Indices
from feedline.elements.tree import Tree, leaves, map_tree
from feedline_wire import DataError

_NBYTES = attrgetter("nbytes")


class Cursor(NamedTuple):
    """A place in a node's output: run the node from `state`, and drop `skip` slots.

    A state is None (the beginning), or is made of numbers, strings, bytes, lists and other
    cursors. It holds positions, never buffered data. Stored and read back, its tuples are lists.
    """

    state: Any = None
    skip: int = 0

    def after(self, slots: int) -> Cursor:
        return Cursor(self.state, self.skip + slots)


@dataclass(slots=True, weakref_slot=True, eq=False)
class Block:
    """A run of slots, each an element (a row) or a failure. Never changed once passed on.

    `columns` holds the rows alone, so no function ever sees a placeholder; it may be None when
    there are none. `failures` maps slots, in rising order, to their errors. `cursor` is where the
    first slot lies in the output of the node that made the block. `positions` has an entry a slot:
    where it stood before a rule had it chosen or shuffled early, which keys its random draws.
    """

    columns: Tree
    rows: int
    failures: Mapping[int, DataError] = field(default_factory=dict)
    origins: Origins | None = None
    cursor: Cursor | None = None
    positions: Indices | None = None
    _nbytes: int | None = field(default=None, init=False, repr=False)

    @staticmethod
    def of(elements: Sequence[Tree]) -> Block:
        """A block of these elements, which share one structure and the same dtypes."""
        if not elements:
            return Block(None, 0)
        return Block(map_tree(lambda *rows: column_of(rows), *elements), len(elements))

    @staticmethod
    def failed(error: DataError) -> Block:
        return Block(None, 0, {0: error})

    def __len__(self) -> int:
        """The number of slots."""
        return self.rows + len(self.failures)

    @property
    def nbytes(self) -> int:
        if self._nbytes is None:
            self._nbytes = sum(map(_NBYTES, leaves(self.columns))) if self.rows else 0
        return self._nbytes

    def at(self, state: Any, skip: int = 0) -> Block:
        """This block, marked as what its node gives when run from `state`, after `skip` slots."""
        cursor = Cursor(state, skip)
        marked = Block(self.columns, self.rows, self.failures, self.origins, cursor, self.positions)
        marked._nbytes = self._nbytes
        return marked

    @property
    def state(self) -> Any:
        """The state that it was last marked `at`."""
        return self.cursor and self.cursor.state

    def unmarked(self) -> Block:
        """This block, to be resumed by replay from its node's last marked block."""
        return Block(self.columns, self.rows, self.failures, self.origins, None, self.positions)

    def row_slots(self) -> Indices:
        """The slot of each row."""
        slots = np.arange(len(self))
        return np.delete(slots, list(self.failures)) if self.failures else slots

    def slice(self, start: int, stop: int) -> Block:
        """The slots from `start` to `stop`, with the cursor moved along."""
        stop = min(stop, len(self))
        if start == 0 and stop == len(self):
            return self
        first, last, failures = start, stop, {}
        if self.failures:
            failures = {
                slot - start: e for slot, e in self.failures.items() if start <= slot < stop
            }
            first -= sum(slot < start for slot in self.failures)
            last = first + stop - start - len(failures)
        columns = map_tree(methodcaller("slice", first, last), self.columns) if self.rows else None
        origins = self.origins and self.origins.take(slice(first, last))
        cursor = self.cursor and self.cursor.after(start)
        positions = None if self.positions is None else self.positions[start:stop]
        return Block(columns, last - first, failures, origins, cursor, positions)

    def cut_at(self, *slots: int) -> list[Block]:
        """The block in pieces that start at those of the slots that lie inside it."""
        edges = sorted({0, len(self), *(slot for slot in slots if 0 < slot < len(self))})
        return [self.slice(start, stop) for start, stop in pairwise(edges)]

    def take(self, slots: Indices, choose: Callable[[Column, Indices], Column] = pick) -> Block:
        """These slots, in this order."""
        rows, failures = slots, {}
        if self.failures:
            row_of = np.full(len(self), -1)
            row_of[self.row_slots()] = np.arange(self.rows)
            rows = row_of[slots]
            failures = {i: self.failures[int(slots[i])] for i in np.flatnonzero(rows < 0).tolist()}
            rows = rows[rows >= 0]
        columns = map_tree(lambda column: choose(column, rows), self.columns) if self.rows else None
        origins = self.origins and self.origins.take(rows)
        positions = None if self.positions is None else self.positions[slots]
        return Block(columns, len(rows), failures, origins, None, positions)

    def keep(self, rows: Indices) -> Block:
        """These rows, in rising order, and every failure in its place between them."""
        if not self.failures:
            return self.take(rows)
        return self.take(np.sort(np.concatenate([self.row_slots()[rows], list(self.failures)])))

    def every(self, step: int, first: int, in_place: bool = False) -> Block:
        """Every `step`-th row from row `first` on, and every failure.

        With `in_place`, large rows are left where they lie: for rows that will be in no batch.
        """
        if step == 1 and first == 0:
            return self
        rows = range(min(first, self.rows), self.rows, min(step, self.rows + 1))
        if not self.failures and rows and (step == 1 or len(rows) == 1):
            return self.slice(first, rows[-1] + 1)
        chosen = np.arange(rows.start, rows.stop, rows.step)
        if self.failures or not rows:
            return self.keep(chosen)
        return self.take(chosen, strided if in_place else pick)

    def good(self) -> Block:
        """The rows without the failures."""
        return Block(self.columns, self.rows, {}, self.origins)

    def runs(self) -> Iterator[Block]:
        """The block cut into pieces that are either all rows or a single failure."""
        if not self.failures:
            yield self
            return
        good, slot, row = self.good(), 0, 0
        for end, error in (*self.failures.items(), (len(self), None)):
            pieces = [(slot, good.slice(row, row + end - slot))] if end > slot else []
            if error is not None:
                pieces.append((end, Block.failed(error)))
            for start, piece in pieces:
                yield piece.at(*self.cursor.after(start)) if self.cursor else piece
            slot, row = end + 1, row + end - slot

    def mapped(self, columns: Tree, errors: Mapping[int, BaseException | str], step: str) -> Block:
        """The same slots after a step: `errors` by row, and `columns` for the other rows."""
        if not errors:
            return Block(
                columns, self.rows, self.failures, self.origins, self.cursor, self.positions
            )
        slots, failures = self.row_slots(), dict(self.failures)
        for row, cause in errors.items():
            failures[int(slots[row])] = self.failure(row, step, cause)
        origins = self.origins and self.origins.take(np.delete(np.arange(self.rows), list(errors)))
        rows, failures = self.rows - len(errors), dict(sorted(failures.items()))
        return Block(columns, rows, failures, origins, self.cursor, self.positions)

    def without(self, errors: Mapping[int, BaseException | str], step: str) -> Block:
        """The same slots, with these rows turned into failures of a step."""
        if not errors:
            return self
        others = self.good().take(np.delete(np.arange(self.rows), list(errors)))
        return self.mapped(others.columns, errors, step)

    def failure(self, row: int, step: str, cause: BaseException | str) -> DataError:
        """The error of a step that failed on this row."""
        origin = self.origins and self.origins.describe(row)
        where = f" on {origin}" if origin else ""
        what = cause if isinstance(cause, str | DataError) else f"{type(cause).__name__}: {cause}"
        return DataError(f"{step} failed{where}: {what}")

    def frozen(self) -> Block:
        """The same slots, read-only: for whoever passes a block on and also keeps it."""
        columns = map_tree(lambda column: column.frozen(), self.columns) if self.rows else None
        return Block(columns, self.rows, self.failures, self.origins, self.cursor, self.positions)

    def elements(self) -> Iterator[Tree]:
        """The rows one by one."""
        return elements_of(self.columns, self.rows)


def elements_of(columns: Tree, rows: int) -> Iterator[Tree]:
    """The elements that a tree of columns holds."""
    if not rows:
        return iter(())
    if type(columns) not in (dict, tuple):
        column: Column = columns
        return iter(column.rows())
    if not columns:
        return (type(columns)() for _ in range(rows))
    if type(columns) is tuple:
        each = [
            child.array if type(child) is Dense else elements_of(child, rows) for child in columns
        ]
        return zip(*each, strict=True)
    return map(dict, map(zip, repeat(tuple(columns)), elements_of(tuple(columns.values()), rows)))


def concat_blocks(blocks: Sequence[Block], join: Callable[..., Column] = join) -> Block:
    """The slots of all blocks in order, at the first one's cursor."""
    if len(blocks) <= 1:
        return blocks[0] if blocks else Block(None, 0)
    failures: dict[int, DataError] = {}
    size = 0
    for block in blocks:
        if block.failures:
            failures.update((size + slot, error) for slot, error in block.failures.items())
        size += len(block)
    filled = [block for block in blocks if block.rows]
    columns = map_tree(join, *(block.columns for block in filled)) if filled else None
    positions = None
    if filled and all(block.positions is not None for block in filled):
        # Nothing reads the position of a failure, so a block of them alone need have none.
        positions = np.concatenate(
            [np.zeros(len(b), np.int64) if b.positions is None else b.positions for b in blocks]
        )
    origins = _concat_origins(filled)
    return Block(columns, size - len(failures), failures, origins, blocks[0].cursor, positions)


def _concat_origins(blocks: Sequence[Block]) -> Origins | None:
    if not any(block.origins for block in blocks):
        return None
    return Origins.joined([block.origins or Origins.nowhere(block.rows) for block in blocks])
