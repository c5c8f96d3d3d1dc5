"""A thread that reads ahead, and deals the batches in turn to a bounded queue for each device."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from feedline_client.loaders import Destination
from feedline_client.sources import Reader, State
from feedline_client.streams import Stream
from feedline_wire import FeedlineError
from feedline_wire.stopwatch import Stopwatch

_JOIN_SECONDS = 2.0


class _Dealt(NamedTuple):
    number: int
    receive: Callable[[], Any]
    state: State
    """The checkpoint after this batch."""


class Dealer:
    """A reader of rounds: lists with a batch for each device, the last of which may be shorter."""

    def __init__(
        self, destinations: Sequence[Destination], buffer_size: int, reader: Reader
    ) -> None:
        self._destinations, self._buffer_size, self._reader = destinations, buffer_size, reader
        self._queues: list[deque[_Dealt]] = [deque() for _ in destinations]
        self._changed = threading.Condition()
        self._ended = self._closed = False
        self._failure: BaseException | None = None
        self._state, self._counted = reader.state_dict(), 0
        self._taken_early: dict[int, State] = {}
        self._waiting = (
            reader._pass.meter.read_ahead() if isinstance(reader, Stream) else Stopwatch()
        )
        self._thread = threading.Thread(target=self._deal, name="feedline-devices", daemon=True)
        self._thread.start()

    def _deal(self) -> None:
        failure, number = None, 0
        try:
            while self._has_room(turn := number % len(self._queues)):
                receive = self._destinations[turn].send(next(self._reader))
                with self._changed:
                    if not self._closed:
                        dealt = _Dealt(number, receive, self._reader.state_dict())
                        self._queues[turn].append(dealt)
                    self._changed.notify_all()
                number += 1
        except StopIteration:
            pass
        except BaseException as error:
            failure = error
        self._reader.close()
        with self._changed:
            self._ended, self._failure = True, failure
            self._changed.notify_all()

    def _has_room(self, turn: int) -> bool:
        with self._changed:
            queue = self._queues[turn]
            self._changed.wait_for(lambda: self._closed or len(queue) < self._buffer_size)
            return not self._closed

    def __next__(self) -> Any:
        return self.take(range(len(self._queues)))

    def take(self, turns: Sequence[int]) -> list[Any]:
        """The next batch of each of these devices that has one to come."""
        queues = [self._queues[turn] for turn in turns]
        with self._changed:
            with self._waiting:
                self._changed.wait_for(lambda: all(queues) or self._ended or self._closed)
            if self._closed:
                raise FeedlineError("this loop is closed")
            if self._failure is not None and not all(queues):
                raise self._failure
            if not any(queues):
                raise StopIteration
            batches = [queue[0].receive() for queue in queues if queue]
            for dealt in [queue.popleft() for queue in queues if queue]:
                self._taken_early[dealt.number] = dealt.state
            while self._counted in self._taken_early:
                self._state = self._taken_early.pop(self._counted)
                self._counted += 1
            self._changed.notify_all()
        return batches

    @property
    def drained(self) -> bool:
        """Whether every batch of the epoch has been taken."""
        with self._changed:
            return self._ended and not (self._closed or self._failure or any(self._queues))

    def state_dict(self) -> State:
        """The checkpoint before the earliest batch that has not been taken."""
        return dict(self._state)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for queue in self._queues:
                queue.clear()
            self._changed.notify_all()
        if threading.current_thread() is self._thread:  # the collector can run on any thread
            return
        give_up = time.monotonic() + _JOIN_SECONDS
        while self._thread.is_alive() and time.monotonic() < give_up:
            self._reader.close()  # again and again, since it ends only a read that is waiting
            self._thread.join(0.02)


class Prefetcher(Dealer):
    """A dealer to one device, which gives batches instead of rounds."""

    def __next__(self) -> Any:
        return super().__next__()[0]
