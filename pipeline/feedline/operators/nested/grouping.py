"""`group_by_window`: elements gathered by key, each full group reduced to a dataset."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.elements.block import Block, concat_blocks
from feedline.elements.columns import Column, Dense, Groups, Objects
from feedline.elements.segments import Indices, run_indices
from feedline.elements.spec import ArraySpec, DatasetSpec
from feedline.elements.tree import Tree, map_tree
from feedline.graph.arguments import derived, function, integer
from feedline.graph.context import Context
from feedline.graph.node import Transform, build
from feedline.operators.calling import bind_for, bind_to_input, scalars_of
from feedline.operators.feed import Feed
from feedline.operators.nested.flattening import flattened
from feedline.operators.nested.inner import Flattening
from feedline.operators.nested.planned import loosened
from feedline.operators.weaving import woven
from feedline.python.binding import Bound
from feedline.python.probe import first_elements
from feedline_wire import SpecError

_KEY = ArraySpec(np.int64)
_KEYS_IN_A_CURSOR = 256  # with more groups open, a resume replays from when there were fewer
_RESORTED_UP_TO = 4096  # rows held; past this, the input is taken in pieces that grow with them
_EXAMPLE_ROWS = 16
_BLOCKS_KEPT_ALIVE = 8
_NONE = np.empty(0, np.int64)


class GroupByWindow(Flattening, op="group_by_window"):
    """Gathers elements by an integer key, and gives what `reduce_fn` makes of each full group."""

    key_fn: Bound = function()
    reduce_fn: Bound = function()
    window_size: int | None = integer(minimum=1, default=None)
    window_size_fn: Bound | None = function(default=None)

    def prepare(self) -> Tree:
        if (self.window_size is None) == (self.window_size_fn is None):
            raise SpecError("give either `window_size` or `window_size_fn`")
        self.settle(key_fn=bind_to_input(self.key_fn, self.input, gives="iu"))
        if self.window_size_fn is not None:
            self.settle(
                window_size_fn=bind_for(self.window_size_fn, (_KEY,), lambda: iter(()), "iu")
            )
        return self.bind_maker("reduce_fn", self._groups().spec, self._first_groups)

    def _groups(self) -> "_Groups":
        return _Groups(input=self.input, owner=self, number=self.number, site=self.site)

    def _first_groups(self) -> Iterator[Tree]:
        """Small groups of the first elements, as a real one may take long to fill."""
        head = build("take", self.input, {"count": _EXAMPLE_ROWS})
        return first_elements(self._groups().copy(input=head))

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return flattened(self, ctx, self.reduce_fn, self._groups(), state)

    def keyed(self, ctx: Context, block: Block, position: int) -> tuple[Block, Indices, Indices]:
        """The block with the functions' failures in it, and each row's key and group size."""
        positions = np.arange(position, position + len(block))
        block, keys = scalars_of(ctx, self, self.key_fn, block, positions)
        keys = keys.astype(np.int64, copy=False)
        if self.window_size_fn is None or not block.rows:
            return block, keys, np.full(len(keys), self.window_size or 0)
        distinct, of_row = np.unique(keys, return_inverse=True)
        # With its key in place of a position, a random size is the same for the whole group.
        sized, found = scalars_of(
            ctx, self, self.window_size_fn, Block(Dense(distinct), len(distinct)), distinct
        )
        sizes = np.zeros(len(distinct), np.int64)
        sizes[sized.row_slots()] = found
        sizes, causes = sizes[of_row], {}
        for row in np.flatnonzero(sizes < 1).tolist():
            cause = f"`window_size_fn` gave {sizes[row]} for the key {keys[row]}; the least is 1"
            causes[row] = sized.failures.get(int(of_row[row]), cause)
        return block.without(causes, self.label), keys[sizes > 0], sizes[sizes > 0]


class _Groups(Transform, op="groups", internal=True):
    """Each group with its key, as it fills; at the end, those left over by rising key."""

    owner: GroupByWindow = derived()

    def prepare(self) -> Tree:
        return _KEY, DatasetSpec(self.input.spec)

    @property
    def label(self) -> str:
        return self.owner.label

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        """The state is a cursor at or before the oldest row held, with its position; the position
        reached; and the key of each open group, with the position of its first row.
        """
        cursor, position, reached, keys, firsts = state or (None, 0, 0, [], [])
        feed, held = Feed(ctx, self.input, cursor), _Held(self.input.spec)
        marks = [(feed.cursor, position)]

        def marked(block: Block, state: Any) -> Block:
            return block.at(state) if state else block.unmarked()

        def here() -> Any:
            opened = held.open_groups()
            return opened and (*marks[0], position, *opened)

        with ctx.hold(self) as holding:
            while waiting := feed.fill():
                replaying = position < reached
                size = (
                    min(waiting, reached - position)
                    if replaying
                    else max(waiting, held.rows // 2 * (held.rows > _RESORTED_UP_TO))
                )
                state = None if replaying else here()
                marks.append((feed.cursor, position))
                block, row_keys, sizes = self.owner.keyed(ctx, feed.take(size), position)
                positions = position + block.row_slots()
                if replaying:
                    again = _still_held(row_keys, positions, keys, firsts)
                    held.add(
                        block.good().take(again), row_keys[again], sizes[again], positions[again]
                    )
                else:
                    held.add(block.good(), row_keys, sizes, positions)
                    full, finished_at = held.release(leftovers=False)
                    yield marked(woven(full, finished_at - position, block.failures), state)
                position += len(block)
                marks = held.needed(marks) or [(feed.cursor, position)]
                holding.resize(held.nbytes)
            state = here()
            yield marked(held.release(leftovers=True)[0], state)


def _still_held(keys: Indices, positions: Indices, open_keys: Any, firsts: Any) -> Indices:
    if not open_keys:
        return _NONE
    at = np.minimum(np.searchsorted(open_keys, keys), len(open_keys) - 1)
    return np.flatnonzero((np.array(open_keys)[at] == keys) & (positions >= np.array(firsts)[at]))


def _copied(column: Column) -> Column:
    """A row that is a view keeps its whole block alive."""
    return column.map_arrays(np.array) if isinstance(column, Objects) else column


class _Held:
    """The rows of the open groups, in the order in which they came."""

    def __init__(self, spec: Tree) -> None:
        self._spec, self._block, self._added = spec, Block(None, 0), 0
        self._keys = self._sizes = self._positions = _NONE

    @property
    def rows(self) -> int:
        return self._block.rows

    @property
    def nbytes(self) -> int:
        return self._block.nbytes + 24 * self.rows

    def add(self, rows: Block, keys: Indices, sizes: Indices, positions: Indices) -> None:
        self._added += 1
        if self.rows and not self._added % _BLOCKS_KEPT_ALIVE:
            self._block = replace(self._block, columns=map_tree(_copied, self._block.columns))
        self._block = concat_blocks([self._block, loosened(rows)]) if self.rows else loosened(rows)
        self._keys = np.concatenate([self._keys, keys])
        self._sizes = np.concatenate([self._sizes, sizes])
        self._positions = np.concatenate([self._positions, positions])

    def open_groups(self) -> tuple[list[int], list[int]] | None:
        """Their keys and first positions, unless they are too many for a cursor."""
        keys, firsts = np.unique(self._keys, return_index=True)
        return (
            (keys.tolist(), self._positions[firsts].tolist())
            if len(keys) <= _KEYS_IN_A_CURSOR
            else None
        )

    def needed(self, marks: list[tuple[Any, int]]) -> list[tuple[Any, int]]:
        """The marks that are the last before some row that is held."""
        starts = np.searchsorted(self._positions, [position for _, position in marks])
        return [marks[i] for i in np.flatnonzero(np.diff(starts, append=self.rows)).tolist()]

    def release(self, leftovers: bool) -> tuple[Block, Indices]:
        """The full groups in the order in which they filled, or all by key; and when each ended."""
        if not self.rows:
            return Block(None, 0), _NONE
        low, high = int(self._keys.min()), int(self._keys.max())
        narrow = (self._keys - low).astype(np.uint16) if high - low < 1 << 16 else self._keys
        order = np.argsort(narrow, kind="stable")  # by radix, if they are narrow
        ordered = narrow[order]
        starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
        sizes = np.diff(starts, append=self.rows)
        if not leftovers:
            wanted = self._sizes[order[starts]]
            counts = sizes // wanted
            sizes = np.repeat(wanted, counts)
            starts = run_indices(0, counts)[0] * sizes + np.repeat(starts, counts)
            filled = np.argsort(order[starts + sizes - 1])
            starts, sizes = starts[filled], sizes[filled]
        if not len(starts):
            return Block(None, 0), _NONE
        chosen, offsets = run_indices(starts, sizes)
        members = order[chosen]
        lasts = members[offsets[1:] - 1]
        groups = Groups(self._block.take(members).columns, offsets, self._spec)
        released = Block((Dense(self._keys[lasts]), groups), len(lasts)), self._positions[lasts]
        rest = np.delete(np.arange(self.rows), members)
        self._block = self._block.take(rest)
        self._keys = self._keys[rest]
        self._sizes = self._sizes[rest]
        self._positions = self._positions[rest]
        return released
