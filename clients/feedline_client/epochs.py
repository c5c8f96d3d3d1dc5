"""Where a trainer stands in a source: its current pass, and where its next loop begins."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from feedline_client.sources import Local, Ranks, Reader, Remote, Start, State
from feedline_client.streams import Stream
from feedline_client.subscription import integer
from feedline_wire import CheckpointError, FeedlineError, SpecError

_FINISHED = "finished"
_WAYS_OF_DEALING = ("global_batch", "uneven", "split_at_source", "remix")


class Pass:
    """One loop's epoch. It opens when it is first read, and can be aimed elsewhere until then."""

    def __init__(self, epochs: Epochs, start: Start, prepare: Callable[[Reader], Reader]) -> None:
        self.start = start
        self.counted = self.finished = self.closed = False
        self._epochs, self._prepare = epochs, prepare
        self._reader: Reader | None = None
        self._process = os.getpid()

    @property
    def unread(self) -> bool:
        return self._reader is None and not self.closed

    @property
    def reader(self) -> Reader:
        if self._reader is None:
            self._reader = self._prepare(self._epochs.source.open(self._epochs.ranks, self.start))
            self._epochs.count(self)
        return self._reader

    def __next__(self) -> Any:
        if self.finished:
            raise StopIteration
        if self.closed:
            raise FeedlineError("this loop is closed, or a later one has begun the next epoch")
        try:
            return next(self.reader)
        except StopIteration:
            self.finished = True
            self.close()
            raise

    def state_dict(self) -> State:
        if self._reader is None:
            return self._epochs.state_at(self.start)
        state = self._reader.state_dict()
        return state | {_FINISHED: True} if self.finished else state

    def close(self) -> None:
        self.closed = True
        # After a fork the reader's threads are gone, and its socket is still the parent's.
        if self._reader is not None and self._process == os.getpid():
            self._reader.close()


class Epochs:
    """Subclasses say which rank this process is when the caller did not."""

    def __init__(
        self, source: Any, ranks: Ranks | None, epoch: int | None, how: Mapping[str, bool]
    ) -> None:
        if unknown := [name for name in how if name not in _WAYS_OF_DEALING]:
            raise SpecError(
                f"an adapter has no option `{unknown[0]}`: the pipeline batches, shuffles and "
                "runs its workers, and load_state_dict() resumes it. For ranks there are "
                + ", ".join(_WAYS_OF_DEALING)
            )
        self.source: Local | Remote
        start = Start(0 if epoch is None else integer("epoch", epoch))
        if isinstance(source, Stream):
            if given := [*how, *(["epoch"] if epoch is not None else [])]:
                raise SpecError(f"give `{given[0]}` to client.stream(), which made this source")
            subscription, state = source._subscription, source.state_dict()
            self.source = Remote(subscription)
            start = _start_after(state) if state["position"] else Start(state["epoch"])
            if ranks is None and subscription.world_size > 1:
                ranks = Ranks(subscription.rank, subscription.world_size)
            source.close()
            # Its own position would stand still from here on, and make a wrong checkpoint.
            vars(source)["state_dict"] = self.state_dict
        elif hasattr(source, "iterate"):
            self.source = Local(source, how)
        else:
            raise SpecError(
                "expected a Feedline Dataset or what Client.stream() gave, with any rank and "
                f"world_size as arguments here; found {source!r:.80}"
            )
        self._given_ranks = ranks
        self._steps: dict[Ranks, int | None] = {}
        self._current: Pass | None = None
        self.upcoming = start

    @property
    def ranks(self) -> Ranks:
        return self._given_ranks or self.default_ranks()

    def default_ranks(self) -> Ranks:
        return Ranks()

    @property
    def epoch(self) -> int:
        current = self._current
        return (self.upcoming if current is None or current.closed else current.start).epoch

    def steps(self) -> int | None:
        if (ranks := self.ranks) not in self._steps:
            self._steps[ranks] = self.source.steps(ranks)
        return self._steps[ranks]

    def begin(self, prepare: Callable[[Reader], Reader]) -> Pass:
        """The next loop's pass. The one before it ends."""
        self.close()
        self._current = Pass(self, self.upcoming, prepare)
        return self._current

    def count(self, loop: Pass) -> None:
        """Uses up the loop's epoch. Not in `begin`, as frameworks call `iter` only to check it."""
        if not loop.counted:
            loop.counted, self.upcoming = True, Start(loop.start.epoch + 1)

    def state_at(self, start: Start) -> State:
        if start.resume is not None:
            return dict(start.resume)
        with closing(self.source.open(self.ranks, start)) as reader:
            return reader.state_dict()

    def state_dict(self) -> State:
        return self.state_at(self.upcoming) if self._current is None else self._current.state_dict()

    def load_state_dict(self, state: State) -> None:
        self.source.open(self.ranks, _start_at(state)).close()  # refuses another pipeline's state
        self.close()
        self._current = None
        self.upcoming = _start_after(state)

    def rewind(self, loop: Pass, state: State) -> None:
        """Aims a loop at the rest of the state's epoch, even if nothing is left of it."""
        if not loop.unread:
            raise CheckpointError("this loop has been read; load the state before a new loop")
        loop.start, loop.counted = _start_at(state), False
        self.count(loop)

    def set_epoch(self, epoch: int) -> None:
        if integer("epoch", epoch) != self.upcoming.epoch:
            self.upcoming = Start(int(epoch))
        if self._current is None:
            return
        if self._current.unread:  # Lightning names the epoch after it has called `iter`
            self._current.start, self._current.counted = self.upcoming, False
        elif self._current.closed:
            self._current = None

    def close(self) -> None:
        if self._current is not None:
            self._current.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_current": None}


def given_ranks(rank: int | None, world_size: int | None) -> Ranks | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise SpecError("give both `rank` and `world_size`, or neither")
    return Ranks(integer("rank", rank), integer("world_size", world_size))


def _start_at(state: Any) -> Start:
    if not isinstance(state, Mapping) or type(state.get("epoch")) is not int:
        raise CheckpointError(f"expected what state_dict() gave; found {state!r:.80}")
    return Start(state["epoch"], {key: value for key, value in state.items() if key != _FINISHED})


def _start_after(state: State) -> Start:
    return Start(state["epoch"] + 1) if state.get(_FINISHED) else _start_at(state)
