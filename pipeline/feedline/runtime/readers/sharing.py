"""Computes a stream once for all who read it at about the same place.

A shared stream keeps a window of its latest blocks. The reader in front draws it on and never
waits for the others; one that falls out of the window goes on from its own cursor.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

from feedline.graph.context import cursor_of
from feedline.runtime.budget import BUDGET
from feedline.runtime.cores import CORES
from feedline.runtime.meters import Meter
from feedline.runtime.places.place import Place, Placed, Reader
from feedline.runtime.readers.production import Production
from feedline.runtime.run import SharedRun
from feedline.runtime.sketches.rank_share import Served
from feedline.runtime.tuning import Tuner, memory_share
from feedline.runtime.worker import Cancelled, check_cancelled, waiting
from feedline_wire import FeedlineError

WINDOW_BYTES = 1 << 25
_WINDOW_ROUNDS = 6  # ranks that keep pace are this far apart, counting their queues
_WINDOW_BLOCKS = 8
_BLOCK_OVERHEAD = 1024

Produce: TypeAlias = Callable[[Place, Served | None], Production]


class _Shared:
    """Its state is guarded by the lock of the `Shares` that it belongs to."""

    def __init__(
        self, produce: Produce, place: Place, stride: int, by_rank: bool, lock: "threading.RLock"
    ) -> None:
        self.production = production = produce(place, self._served if by_rank else None)
        self.base, self.cuts = place.position, place.cuts
        self.start = self.head = place.cursor_position
        self.readers: set[Following] = set()
        self.ending: FeedlineError | StopIteration | None = None
        self._stride = stride
        self._window: OrderedDict[int, tuple[Placed, int]] = OrderedDict()
        self._nbytes = 0
        self._has_overflowed = self._is_drawn_on = False
        self._moved = threading.Condition(lock)
        self._run: SharedRun[Placed] = SharedRun(
            lambda spawn: (
                (each, len(each.block), each.block.nbytes) for each in production.stream(spawn)
            ),
            *production.queue,
            on_end=production.close,
        )
        self._run.host_in_background()

    def _served(self) -> dict[int, int]:
        with self._moved:
            near = (each for each in self.readers if each.position >= self.start)
            latest_first = sorted(near, key=lambda each: each.first_needed, reverse=True)
            return {each.rank: each.first_needed for each in latest_first}

    def held_at(self, position: int) -> Placed:
        if found := self._window.get(position):
            return found[0]
        return next(self._window[start][0] for start in reversed(self._window) if start <= position)

    def advance(self, head: int) -> None:
        """Returns when the stream has moved on from `head`, or a moment has passed."""
        with self._moved:
            if self.head != head or self.ending:
                return
            if self._is_drawn_on:
                with waiting():
                    self._moved.wait(CORES.poll_seconds)
                return
            self._is_drawn_on = True
        outcome: Placed | FeedlineError | StopIteration | None = None
        try:
            outcome = self._run.draw() or StopIteration()
        except FeedlineError as error:
            outcome = error
        finally:
            with self._moved:
                if isinstance(outcome, Placed):
                    self._append(outcome)
                else:
                    self.ending = outcome
                self._is_drawn_on = False
                self._moved.notify_all()

    def _append(self, placed: Placed) -> None:
        if not self.readers:  # the last one left while this block was drawn
            return
        self.cuts = placed.cuts
        nbytes = placed.block.nbytes + _BLOCK_OVERHEAD
        self._window[placed.position] = placed, nbytes
        self._charge(nbytes)
        self.head = placed.position + len(placed.block)
        rounds = _WINDOW_ROUNDS * self._stride * nbytes // len(placed.block)
        if self._stride == 1:  # no other ranks are to come, and six large batches are much memory
            rounds = min(rounds, WINDOW_BYTES)
        limit = min(max(min(WINDOW_BYTES, 2 * memory_share()), rounds), BUDGET.limit // 4)
        # Until it is first full it keeps everything, for the readers that start a little later.
        self._has_overflowed |= self._nbytes > limit
        # Ranks that keep pace are also some blocks apart, and parting them would repeat the work.
        limit = min(max(limit, _WINDOW_BLOCKS * nbytes), BUDGET.limit // 4)
        needed = min(
            (r.position for r in self.readers if r.position >= self.start), default=self.head
        )
        while self._has_overflowed and len(self._window) > 1:
            oldest, size = self._window[self.start]
            if self._nbytes <= limit and self.start + len(oldest.block) > needed:
                break
            del self._window[self.start]
            self._charge(-size)
            self.start += len(oldest.block)

    def _charge(self, nbytes: int) -> None:
        self._nbytes += nbytes
        BUDGET.charge(queued=nbytes)

    def close(self) -> None:
        self._run.close()
        self._window.clear()
        self._charge(-self._nbytes)


class Shares:
    """The shared streams of one plan."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.streams: dict[Hashable, list[_Shared]] = {}


class Following:
    """One reader's way through the shared streams. It stands in for a `Production`."""

    def __init__(
        self,
        shares: Shares,
        place: Place,
        reader: Reader,
        produce: Produce,
        meter: Meter,
        by_rank: bool = False,
        remix: Callable[[], Place] | None = None,
    ) -> None:
        """With `by_rank`, a stream finishes the elements of its present readers alone.

        `remix` completes the place. Its replay can be long, so it is part of the run.
        """
        self.queue = meter, Tuner()
        self._shares, self._place, self._produce = shares, place, produce
        self._stride, self._by_rank, self.remix = reader.stride, by_rank, remix
        self.rank, self.first_needed = reader.rank, reader.start_from(place)
        self._kind = (
            place.epoch,
            place.cuts,
            reader.round_size,
            place.position % reader.round_size,
            by_rank and (reader.world_size, reader.global_batch, place.position % reader.stride),
        )
        self._shared: _Shared | None = None
        self._production: Production | None = None
        self._cuts, self._is_closed = place.cuts, False
        self.position = place.position

    @property
    def _key(self) -> Hashable:
        return self._kind, self._place.eras

    def stream(self, spawn: object) -> Iterator[Placed]:
        if self.remix:
            self._place = self.remix()
        while placed := self._next():
            end, size = placed.position + len(placed.block), len(placed.block)
            self.position, self._cuts = end, placed.cuts
            self._place = replace(
                self._place,
                cursor=cursor_of(placed.block).after(size),
                cursor_position=end,
                endings=placed.endings,
            )
            yield placed

    def _next(self) -> Placed | None:
        while True:
            check_cancelled()
            with self._shares.lock:
                if self._is_closed:  # its thread can outlast it, and must not join again
                    raise Cancelled
                shared = self._join_best()
                if self.position < shared.head:
                    placed = shared.held_at(self.position)
                    skip = self.position - placed.position
                    rest = placed.block.slice(skip, len(placed.block))
                    return placed._replace(block=rest, position=self.position)
                if isinstance(shared.ending, FeedlineError):
                    raise type(shared.ending)(*shared.ending.args) from shared.ending.__cause__
                if shared.ending:
                    return None
                head = shared.head
            shared.advance(head)

    def _join_best(self) -> _Shared:
        """The stream that is furthest on among those that are of use, or else a new one."""
        streams = self._shares.streams.setdefault(self._key, [])
        useful = [
            each
            for each in streams
            if each.start <= self.position
            and self._is_cut_alike(each)
            and (
                each is self._shared
                or (
                    self._place.cursor_position <= each.head
                    and not isinstance(each.ending, FeedlineError)
                )
            )
        ]
        best = max(useful, key=lambda each: each.head, default=None)
        if best is None:
            lock = self._shares.lock
            best = _Shared(self._produce, self._place, self._stride, self._by_rank, lock)
            streams.append(best)
        if best is not self._shared:
            best.readers.add(self)
            self._leave()
            self._shared, self._production = best, best.production
        return best

    def _is_cut_alike(self, shared: _Shared) -> bool:
        """A run cuts no batch before its own start, so two that began apart can end differently."""
        own = self._place
        if shared.base == own.position:
            return True
        if self._cuts != own.cuts:
            return shared.cuts == self._cuts
        cuts_too_early = shared.cuts != own.cuts and shared.cuts[-1][0] < own.position
        return shared.base <= self.position and not cuts_too_early

    def close(self) -> None:
        self._is_closed = True
        self._leave()

    def _leave(self) -> None:
        """Leaves its stream, which ends with its last reader."""
        with self._shares.lock:
            shared, self._shared = self._shared, None
            if shared is None:
                return
            shared.readers.discard(self)
            if not shared.readers:
                shared.close()
                self._shares.streams[self._key].remove(shared)
                if not self._shares.streams[self._key]:
                    del self._shares.streams[self._key]

    def counters(self) -> list[dict[str, Any]]:
        return self._production.counters() if self._production else []
