"""`interleave`: several datasets read in turns.

Turn `t` belongs to place `t % cycle_length` of the cycle. As in tf.data, a dataset gives
`block_length` rows a turn and failures do not count; it leaves in the turn in which it finds its
end, and the next dataset starts in that place's next turn. So the turn of each row can be
computed, and the output is the rows sorted by turn.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.elements.block import Block, Cursor, concat_blocks
from feedline.elements.segments import Indices, run_indices
from feedline.elements.tree import Tree
from feedline.graph.arguments import Workers, count_or_auto, integer
from feedline.graph.context import Context
from feedline.graph.pace import BLOCK_BYTES
from feedline.operators.feed import Feed
from feedline.operators.nested.flattening import OverElements
from feedline.operators.nested.inner import Lazy, Small
from feedline.operators.nested.planned import loosened
from feedline_wire import SpecError

MOST_CYCLE_LENGTH = 100_000
_MOST_READ_AHEAD = 16  # datasets, each on a thread
_LONGEST_TURN = 1 << 62


class Interleave(OverElements, op="interleave"):
    """Takes `block_length` elements in turn from `cycle_length` datasets that a function gives."""

    cycle_length: int = integer(minimum=1)
    block_length: int = integer(minimum=1, default=1)
    num_parallel_calls: Workers = count_or_auto()

    def prepare(self) -> Tree:
        if self.cycle_length > MOST_CYCLE_LENGTH:
            raise SpecError(f"`cycle_length` can be at most {MOST_CYCLE_LENGTH:,}")
        spec = super().prepare()
        if self.num_parallel_calls != "auto" and not self.is_stateful:
            self.settle(workers=self.num_parallel_calls)
        return spec

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        cycle = _Cycle(self, ctx, state)
        with ctx.hold(self) as holding:
            while not cycle.is_over:
                state = cycle.state
                yield cycle.advance().at(state)
                holding.resize(cycle.nbytes)


@dataclass
class _Lane:
    """A dataset that has begun."""

    cursor: Cursor
    position: int
    turn: int
    used: int
    """The rows that it has given in that turn."""
    pending: Block
    """Its next slots, with their cursor. Never empty while it is in the cycle."""
    place_freed: bool = False
    """Whether the turn after its last is known, and among the free ones."""
    following: Block | None = None
    blocks: Iterator[Block] | None = None
    reads_ahead: bool = False


class _Cycle:
    def __init__(self, node: Interleave, ctx: Context, state: Any) -> None:
        self._node, self._ctx = node, ctx
        self._width, self._length = node.cycle_length, min(node.block_length, _LONGEST_TURN)
        cursor, position, reached, free, lanes = state or (None, 0, 0, range(self._width), [])
        self._free = list(free)
        """A heap of the turns in which a new dataset can start."""
        self._lanes: list[_Lane] = []
        feed = Feed(ctx, node.input, cursor)
        for held, turn, used, place_freed, within in lanes:
            feed.skip(held - position)
            self._open(node.dataset_at(ctx, node.fn, feed, held), turn, used, place_freed, within)
            position = held + 1
        feed.skip(reached - position)
        self._next = feed.cursor, reached
        self._parts = node.datasets(ctx, node.fn, feed, reached)
        self._head: Small | Lazy | None = None
        self._ended = False

    @property
    def is_over(self) -> bool:
        return self._ended and not self._lanes

    @property
    def nbytes(self) -> int:
        return sum(
            lane.pending.nbytes + (lane.following.nbytes if lane.following else 0)
            for lane in self._lanes
        )

    @property
    def state(self) -> Any:
        """Where the oldest open dataset came from, how far the input is read, and the cycle."""
        lanes = [(a.position, a.turn, a.used, a.place_freed, a.pending.cursor) for a in self._lanes]
        oldest = (self._lanes[0].cursor, self._lanes[0].position) if lanes else self._next
        return (*oldest, self._next[1], list(self._free), lanes)

    def advance(self) -> Block:
        """The slots of all further turns that are certain."""
        small, starts = self._start_datasets()
        last = self._last_known_turn()
        if self._free and not self._ended:
            last = min(last, self._free[0] - 1)
        pieces = [self._given_by(lane, last) for lane in self._lanes if lane.turn <= last]
        self._lanes = [lane for lane in self._lanes if self._refilled(lane)]
        blocks, turns = [block for block, _ in pieces], [turns for _, turns in pieces]
        if small is not None:
            self._add_small(small, starts, last, blocks, turns)
        if not blocks:
            return Block(None, 0)
        if len(pieces) == len(blocks) == 1:
            return blocks[0]
        every = np.concatenate(turns)
        if small is not None and small.failures:
            # A failed slot of the input took no turn: it comes just before the one that it was due.
            blocks.append(Block(None, 0, dict(enumerate(small.failures.values()))))
            every = np.concatenate([every, starts[list(small.failures)] - 0.5])
        order = np.argsort(every, kind="stable")[: np.count_nonzero(every < last + 1)]
        return concat_blocks([loosened(block) for block in blocks]).take(order)

    def _last_known_turn(self) -> int:
        """The first turn in which a dataset runs out of what has been read of it."""
        return min(
            (self._final_turn(lane) for lane in self._lanes if lane.following),
            default=_LONGEST_TURN,
        )

    def _final_turn(self, lane: _Lane) -> int:
        return lane.turn + (lane.used + lane.pending.rows) // self._length * self._width

    def _start_datasets(self) -> tuple[Small | None, Indices]:
        """Gives free turns to the next datasets. Small ones come back with their first turns."""
        last, nbytes = self._last_known_turn(), 0
        while self._free and self._free[0] <= last and nbytes < BLOCK_BYTES and not self._ended:
            head = self._head = self._head or next(self._parts, None)
            if head is None:
                self._ended = True
            elif isinstance(head, Small):
                return self._start_small(head, last)
            else:
                self._head, self._next = None, (head.cursor.after(1), head.position + 1)
                lane = self._open(head, heapq.heappop(self._free))
                last = min(last, self._final_turn(lane)) if lane.following else last
                nbytes += lane.pending.nbytes + BLOCK_BYTES // 64
        return None, np.empty(0, np.int64)

    def _start_small(self, small: Small, last: int) -> tuple[Small, Indices]:
        spans = (np.diff(small.offsets) // self._length + 1) * self._width
        spans[list(small.failures)] = 0
        free, starts = self._free, []
        for span in spans.tolist():
            if free[0] > last:
                break
            starts.append(heapq.heapreplace(free, free[0] + span))
        count = len(starts)
        self._next = small.cursor.after(count), small.position + count
        self._head = small.slice(count, small.slots) if count < small.slots else None
        return small.slice(0, count), np.array(starts)

    def _add_small(
        self, small: Small, starts: Indices, last: int, blocks: list[Block], turns: list[Indices]
    ) -> None:
        lengths = np.diff(small.offsets)
        blocks.append(small.members)
        turns.append(
            run_indices(0, lengths)[0] // self._length * self._width + np.repeat(starts, lengths)
        )
        ends = starts + (lengths - 1) // self._length * self._width
        for slot in np.flatnonzero((ends > last) & (lengths > 0)).tolist():
            had = max((last - int(starts[slot])) // self._width + 1, 0)
            given, (first, stop) = had * self._length, small.offsets[slot : slot + 2].tolist()
            rest = small.members.slice(first + given, stop).at(None, given)
            turn = int(starts[slot]) + had * self._width
            self._lanes.append(
                _Lane(small.cursor.after(slot), small.position + slot, turn, 0, rest, True)
            )

    def _open(
        self, lazy: Lazy, turn: int, used: int = 0, place_freed: bool = False, within: Any = None
    ) -> _Lane:
        blocks = self._node.opened(self._ctx, lazy, within)
        lane = _Lane(
            lazy.cursor,
            lazy.position,
            turn,
            used,
            Block(None, 0),
            place_freed,
            next(blocks, None),
            blocks,
        )
        if self._refilled(lane):
            self._lanes.append(lane)
        allowed = (
            _MOST_READ_AHEAD
            if self._node.num_parallel_calls == "auto"
            else self._node.num_parallel_calls
        )
        if (
            lane.following
            and allowed > max(1, sum(other.reads_ahead for other in self._lanes))
            and not any(step.is_stateful for step in lazy.node.walk())
        ):
            lane.blocks, lane.reads_ahead = self._ctx.prefetch(self._node, blocks, "auto"), True
        return lane

    def _refilled(self, lane: _Lane) -> bool:
        """Moves on to a lane's next block if it needs one. False once it has given everything."""
        if not len(lane.pending) and lane.following and lane.blocks:
            lane.pending, lane.following = lane.following, next(lane.blocks, None)
        if not lane.following and not lane.place_freed:
            heapq.heappush(self._free, self._final_turn(lane) + self._width)
            lane.place_freed = True
        return len(lane.pending) > 0

    def _given_by(self, lane: _Lane, last: int) -> tuple[Block, Indices]:
        """Takes a lane's slots up to the turn `last`, and gives them with their turns."""
        pending = lane.pending
        rows = ((last - lane.turn) // self._width + 1) * self._length - lane.used
        slots = len(pending) if rows > pending.rows else rows
        if pending.failures and rows <= pending.rows:
            slots = int(pending.row_slots()[rows - 1]) + 1
        given, lane.pending = pending.slice(0, slots), pending.slice(slots, len(pending))
        before = (
            np.searchsorted(given.row_slots(), np.arange(slots))
            if given.failures
            else np.arange(slots)
        )
        turns = (before + lane.used) // self._length * self._width + lane.turn
        whole_turns, lane.used = divmod(lane.used + given.rows, self._length)
        lane.turn += whole_turns * self._width
        return given, turns
