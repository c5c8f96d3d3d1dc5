"""The rule `push_rank_share`: a run does the costly work only for the ranks that it serves.

Every run computes the whole sketch of the plan, so all agree on the positions, the cursors and
the last batches. It finishes only its own ranks' elements, or their slices of global batches.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from feedline.elements.block import Block, concat_blocks
from feedline.elements.tree import leaves
from feedline.expr.typing import fixed_bytes
from feedline.graph.context import Context
from feedline.graph.node import Node
from feedline.graph.options import Options
from feedline.operators.cost import bytes_computed_on, is_costly
from feedline.operators.feed import Feed
from feedline.runtime.places.batches import rank_slices
from feedline.runtime.places.evening import Rounds, evened
from feedline.runtime.places.place import Place, Reader
from feedline.runtime.sketches.postponing import Failures, Indexed, Postponed, Postponer, labels_of
from feedline.runtime.sketches.stand_ins import Stacking, finished
from feedline.sources.reader import ListedSource
from feedline_wire import DataError

RULE = "push_rank_share"
_LARGE_ROW = 1 << 10  # bytes
_COUNTED_BY_RUNNING = frozenset(
    {"filter", "ignore_errors", "pack", "bucket_by_sequence_length", "flat_map", "interleave"}
)

Served = Callable[[], Mapping[int, int]]
"""The ranks that a run now serves, each with the position from which it needs elements."""


def shared_out(root: Node, global_batch: bool, indexed: Indexed) -> Postponed | None:
    """The work that can be left to each element's rank, if that saves anything.

    A rank does not learn of a failure in work that it leaves to another. That is accepted only
    to save costly work, so cheap steps that can fail are still done by all.
    """
    work = Postponer(Failures.ENDS_STREAM, indexed)(root)
    if not work.is_costly:
        work = Postponer(Failures.NONE, indexed)(root)
    if global_batch and not (isinstance(work.finish, Stacking) and work.finish.is_divisible):
        return None
    return work if work.is_costly or any(map(_is_bulky, work.steps)) else None


def _is_bulky(step: Node) -> bool:
    row_bytes = max(sum(map(fixed_bytes, leaves(step.parts[0].spec))), bytes_computed_on(step))
    return isinstance(step, ListedSource) or row_bytes >= _LARGE_ROW


def steps_shared_out(root: Node, options: Options, global_batch: bool) -> tuple[Node, ...]:
    """What `shared_out` can hope for before the run: that files will have random access."""
    if not options.optimize or RULE in options.disabled_rules:
        return ()
    whole = evened(root, Rounds(1, 0, ()))
    work = shared_out(whole, global_batch, lambda source: source)
    return work.steps if work else ()


def about_ranks(written: Node, root: Node, shared: Sequence[Node]) -> list[str]:
    """What `explain` says of the work that ranks do once, and of what they repeat."""
    lines = []
    if shared:
        labels = ", ".join(labels_of(shared))
        lines.append(f"{RULE}: a run does {labels} only for the ranks that it serves")
    counting = [node for node in written.walk() if node.op in _COUNTED_BY_RUNNING]
    if counting and (not shared or sum(map(is_costly, root.walk())) > sum(map(is_costly, shared))):
        lines += [
            f"only running {counting[-1].label} tells which rank an element goes to, so ranks that "
            "run apart (in process, or on different servers) each repeat all the work up to it",
            "read from one server to share it, or with split_at_source=True",
        ]
    return lines


@dataclass(frozen=True)
class _Finishing:
    finish: Callable[[Block], Block]
    team: Reader
    """One of the run's readers, which differ in their ranks alone."""
    base: int

    def first_slot(self, rank: int, position: int) -> int:
        """The rank's first slot in a block that starts at this position."""
        return (self.base + rank - position) % self.team.stride

    def portion(self, block: Block, first: int, rank: int) -> Block:
        own = block.take(np.arange(first, len(block), self.team.stride))
        if not self.team.global_batch:
            return finished(self.finish, own)
        return finished(
            lambda rows: self.finish(rank_slices(rows, rank, self.team.world_size)), own
        )


class Portioned(Block):
    """A block of the sketch, with the finished elements of some ranks."""

    def __init__(
        self,
        sketch: Block,
        position: int,
        finishing: _Finishing,
        portions: Mapping[int, tuple[int, Block]],
    ) -> None:
        """`portions` has, by rank, the position of its first element, and its elements."""
        super().__init__(
            sketch.columns, sketch.rows, sketch.failures, sketch.origins, sketch.cursor
        )
        self._sketch, self._position = sketch, position
        self._finishing, self._portions = finishing, portions

    @property
    def nbytes(self) -> int:
        return self._sketch.nbytes + sum(block.nbytes for _, block in self._portions.values())

    def slice(self, start: int, stop: int) -> Portioned:
        sketch = self._sketch.slice(start, stop)
        return Portioned(sketch, self._position + start, self._finishing, self._portions)

    def lacks(self, rank: int) -> bool:
        has_slots = self._finishing.first_slot(rank, self._position) < len(self)
        return has_slots and rank not in self._portions

    def finished_for(self, ranks: Iterable[int]) -> Portioned:
        """With these ranks' elements too. A failure among them is one for all who read it."""
        sketch, portions, finishing = self._sketch, dict(self._portions), self._finishing
        for rank in set(ranks) - portions.keys():
            first = finishing.first_slot(rank, self._position)
            if first < len(sketch):
                portion = finishing.portion(sketch, first, rank)
                portions[rank] = self._position + first, portion
                for index, error in portion.failures.items():
                    sketch = _failed_at(sketch, first + index * finishing.team.stride, error)
        return Portioned(sketch, self._position, finishing, portions)

    def own(self, rank: int, first: int, stop: int) -> Block:
        """The rank's finished elements among these slots, of which the first is its own."""
        (position, portion), stride = self._portions[rank], self._finishing.team.stride
        start = (self._position + first - position) // stride
        return portion.slice(start, start + len(range(first, stop, stride)))


def _failed_at(block: Block, slot: int, error: DataError) -> Block:
    pieces = [block.slice(0, slot), Block.failed(error), block.slice(slot + 1, len(block))]
    return concat_blocks(pieces)


def for_ranks(
    ctx: Context, work: Postponed, place: Place, team: Reader, served: Served
) -> Iterator[Block]:
    """The stream from the place's cursor on, finished for those who are served at the time."""
    finishing = _Finishing(work.finisher(ctx), team, place.position)
    # In portions: one rank's element, or its slice of one.
    pace = ctx.new_pace(work.main_step)
    least = min(work.main_step.least_read, pace.limit)

    def pieces() -> Iterator[tuple[Block, int, list[int]]]:
        feed, position = Feed(ctx, work.sketch, place.cursor), place.cursor_position
        while waiting := feed.fill():
            starts = served()
            ranks = [rank for rank, start in starts.items() if start <= position]
            size = max(pace.rows, least) * team.stride // len(ranks) if ranks else waiting
            ahead = (start - position for start in starts.values() if start > position)
            piece = feed.take(min(max(size, 1), waiting, *ahead))
            yield piece, position, ranks
            position += len(piece)

    def finish(piece: Block, position: int, ranks: list[int]) -> Block:
        if len(ranks) == team.world_size:
            return replace(finished(finishing.finish, piece), cursor=piece.cursor)
        return Portioned(piece, position, finishing, {}).finished_for(ranks)

    def measured(task: tuple[Block, int, list[int]]) -> Block:
        piece, _, ranks = task
        portions = max(len(piece) * len(ranks) // team.stride, 1)
        return pace.measure(portions, lambda: finish(*task)) if ranks else finish(*task)

    return ctx.parallel(work.main_step, measured, pieces(), work.workers)
