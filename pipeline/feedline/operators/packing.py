"""Packs sequences of tokens into rows of one length, for language models."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.elements.block import Block
from feedline.elements.columns import Dense
from feedline.elements.segments import Indices, gather_runs, offsets_of, run_indices
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree, map_tree
from feedline.expr.stopping import check_room
from feedline.graph.arguments import choice, derived, flag, integer
from feedline.graph.context import Context
from feedline.graph.node import Transform
from feedline.operators.feed import Feed
from feedline.operators.padding import (
    MOST_PADDED_VALUES,
    fill_value,
    leading_mask,
    mirrored,
    mirroring,
)
from feedline.operators.weaving import woven
from feedline_wire import SpecError

BEST_FIT_WAIT = 4095
ADDED = ("segment_ids", "positions")


class Pack(Transform, op="pack"):
    """Fills rows of `length` tokens with sequences, and adds `segment_ids` and `positions`."""

    length: int = integer(minimum=1)
    method: str = choice("concatenate", "best_fit", default="concatenate")
    padding_values: Any = mirroring()
    truncate: bool = flag(default=False)
    drop_remainder: bool = flag(default=False)
    max_wait: int | None = integer(minimum=0, default=None)
    fills: Tree = derived()
    adds_segments: bool = derived(True)
    """False where nothing reads `segment_ids` or `positions`."""

    def prepare(self) -> Tree:
        spec = self.input.spec
        named = _named(spec)
        for key, leaf in named.items():
            if not isinstance(leaf, ArraySpec) or len(leaf.shape or ()) != 1:
                raise SpecError(
                    "each element must be a 1-D array, or a dict of them of one length; found "
                    f"{spec!r}"
                )
            if key in ADDED:
                raise SpecError(
                    f"it adds the key {key!r}, which the elements already have; rename theirs"
                )
        if not named or self.length > MOST_PADDED_VALUES:
            raise SpecError(
                f"it needs at least one array, and a length of at most {MOST_PADDED_VALUES}"
            )
        if self.drop_remainder and self.method == "best_fit":
            raise SpecError(
                '`drop_remainder` goes with the method "concatenate"; best fit pads most rows'
            )
        values = mirrored(spec, self.padding_values, "padding_values", spread=True)
        self.settle(
            fills=_named(map_tree(lambda leaf, value: fill_value(leaf, *value), spec, values))
        )
        added = dict.fromkeys(ADDED if self.adds_segments else (), ArraySpec(np.int32))
        return {key: leaf.with_shape((self.length,)) for key, leaf in (named | added).items()}

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return (
            self._best_fit(ctx, state)
            if self.method == "best_fit"
            else self._concatenated(ctx, state)
        )

    def _screened(self, block: Block) -> tuple[Block, dict[str, Any], Indices]:
        """The block with uneven rows failed, its rows' tokens by key, and the offsets of those."""
        if not block.rows:
            return block, {}, np.zeros(1, np.int64)
        flat = {key: column.as_varying() for key, column in _named(block.columns).items()}
        lengths = np.array([column.shapes[:, 0] for column in flat.values()])
        if uneven := np.flatnonzero((lengths != lengths[0]).any(axis=0)).tolist():
            errors = {
                row: f"its arrays differ in length: {lengths[:, row].tolist()}" for row in uneven
            }
            return self._screened(block.without(errors, self.label))
        tokens = {key: column.values for key, column in flat.items()}
        offsets = offsets_of(lengths[0])
        if self.truncate and lengths.max() > self.length:
            kept = np.minimum(lengths[0], self.length)
            mask = leading_mask(kept, lengths[0])
            tokens = {key: values[mask] for key, values in tokens.items()}
            offsets = offsets_of(kept)
        return block, tokens, offsets

    def _laid_out(self, tokens: dict[str, Any], sizes: Indices, used: Indices) -> Block:
        """Rows from tokens in their final order: in segments of `sizes`, and `used[i]` in row i."""
        if not len(used):
            return Block(None, 0)
        columns = tokens | (_segments(sizes, used) if self.adds_segments else {})
        if used.min() < self.length:
            check_room(len(used) * self.length * sum(v.itemsize for v in columns.values()))
            mask = leading_mask(used, np.full(len(used), self.length))
            for key, values in columns.items():
                columns[key] = np.full(len(mask), self.fills.get(key, 0), values.dtype)
                columns[key][mask] = values
        return Block(
            {key: Dense(values.reshape(-1, self.length)) for key, values in columns.items()},
            len(used),
        )

    def _concatenated(self, ctx: Context, state: Any) -> Iterator[Block]:
        # From the cursor, `spent` tokens are in earlier rows, and `told` slots have been looked at.
        cursor, spent, told = state or (None, 0, 0)
        feed, pace = Feed(ctx, self.input, cursor), ctx.pace(self)
        with ctx.hold(self) as holding:
            while waiting := feed.fill(told + 1, holding):
                state, is_last = (feed.cursor, spent, told), waiting == told
                block, tokens, offsets = self._screened(feed.peek(min(waiting, told + pace.limit)))
                slots = block.row_slots()
                edges, finished_at = self._row_edges(offsets, slots, spent, len(block))
                if is_last and edges[-1] < offsets[-1] and not self.drop_remainder:
                    edges = np.append(edges, offsets[-1])
                first, last = int(edges[0]), int(edges[-1])
                inside = offsets[(offsets > first) & (offsets < last)]
                sizes = np.diff(np.sort(np.concatenate([edges, inside])))
                rows = self._laid_out(
                    {key: values[first:last] for key, values in tokens.items()},
                    sizes[sizes > 0],
                    np.diff(edges),
                )
                failures = {slot: error for slot, error in block.failures.items() if slot >= told}
                yield woven(rows, finished_at, failures).at(state)
                if is_last:
                    return
                following = int(np.searchsorted(offsets, last, "right")) - 1
                done = int(slots[following]) if following < block.rows else len(block)
                feed.drop(done)
                spent, told = last - int(offsets[following]), len(block) - done

    def _row_edges(
        self, offsets: Indices, slots: Indices, spent: int, end: int
    ) -> tuple[Indices, Indices]:
        """Where the finished rows start and end among the tokens, and the slot that ended each."""
        total = int(offsets[-1])
        if self.max_wait is None:
            edges = np.arange(spent, total + 1, self.length)
            return edges, slots[np.searchsorted(offsets, edges[1:]) - 1]
        bounds, places, found, finished_at = offsets.tolist(), slots.tolist(), [spent], []
        while (start := found[-1]) < total:
            deadline = places[bisect_right(bounds, start) - 1] + self.max_wait
            stop = min(start + self.length, bounds[bisect_right(places, deadline)])
            if stop - start < self.length and deadline >= end:
                break
            found.append(stop)
            finished_at.append(
                deadline if stop - start < self.length else places[bisect_left(bounds, stop) - 1]
            )
        return np.array(found), np.array(finished_at, np.int64)

    def _best_fit(self, ctx: Context, state: Any) -> Iterator[Block]:
        """Packs `max_wait + 1` elements at a time, so nothing is carried over."""
        feed = Feed(ctx, self.input, state)
        window = 1 + (BEST_FIT_WAIT if self.max_wait is None else self.max_wait)
        with ctx.hold(self) as holding:
            while feed.fill(window, holding):
                state = feed.cursor
                block, tokens, offsets = self._screened(feed.take(window))
                starts = run_indices(0, -(-np.diff(offsets) // self.length))[0] * self.length
                pieces = np.append(
                    starts + offsets[:-1].repeat(-(-np.diff(offsets) // self.length)), offsets[-1]
                )
                sizes = np.diff(pieces)
                rows = _fit(sizes, self.length)
                order = np.argsort(rows, kind="stable")
                ordered = {
                    key: gather_runs(values, pieces, order)[0] for key, values in tokens.items()
                }
                packed = self._laid_out(
                    ordered, sizes[order], np.bincount(rows, sizes).astype(np.int64)
                )
                yield woven(packed, np.full(packed.rows, window), block.failures).at(state)


def _segments(sizes: Indices, used: Indices) -> dict[str, Any]:
    starts = offsets_of(sizes)[:-1]
    firsts = np.searchsorted(starts, offsets_of(used))
    positions = np.arange(used.sum(), dtype=np.int32)
    positions -= starts.astype(np.int32).repeat(sizes)
    numbers = run_indices(1, np.diff(firsts))[0].astype(np.int32).repeat(sizes)
    return dict(zip(ADDED, (numbers, positions), strict=True))


def _named(tree: Tree) -> dict[str, Any]:
    return tree if isinstance(tree, dict) else {"tokens": tree}


def _fit(sizes: Indices, length: int) -> Indices:
    """The row of each piece: the longest first, each into the fullest row that has room for it.

    Rows are then numbered by their earliest piece, so that their order says nothing of lengths.
    """
    order, count = np.argsort(-sizes, kind="stable"), len(sizes)
    rooms: list[int] = []  # room * count + row, rising
    chosen, opened = [], 0
    for size in sizes[order].tolist():
        place = bisect_left(rooms, size * count)
        if place < len(rooms):
            room = rooms.pop(place) - size * count
        else:
            room, opened = (length - size) * count + opened, opened + 1
        chosen.append(room % count)
        if room >= count:
            insort(rooms, room)
    rows = np.empty(count, np.int64)
    rows[order] = chosen
    return np.argsort(np.argsort(np.unique(rows, return_index=True)[1]))[rows]
