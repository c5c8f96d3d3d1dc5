"""One reader's pass over a pipeline: what the server sent it, and what it reported back."""

import time
from collections import deque
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, Field

from feedline_service.sending.feeds import RunFeed

WINDOW_SECONDS = 10
"""Rates and verdicts cover about this much of the latest time."""
PAUSE_SECONDS = 2.0
"""A shorter gap between two readers is one between epochs."""
_MOST_EPOCHS = 32  # in one window
_MISSED_REPORTS = 4  # after so many, a reader without a connection is gone

_Seconds = Annotated[float, Field(ge=0, le=1e9)]
_Count = Annotated[int, Field(ge=0, lt=2**63)]


class Report(BaseModel):
    """A client's totals for one pass, since it first asked for an element."""

    seconds: _Seconds
    waiting_seconds: _Seconds = Field(description="The trainer waited for an element.")
    first_wait_seconds: _Seconds = Field(default=0, description="Of that, for the first one.")
    fetching_seconds: _Seconds = Field(default=0, description="The client read from the server.")
    silent_seconds: _Seconds = Field(default=0, description="Of that, there were no bytes to read.")
    position: _Count = Field(description="As in a checkpoint after the elements taken.")
    interval: float = Field(default=1, gt=0, le=1e6, description="The least time to the next one.")
    ended: bool = False

    def follows(self, last: Self) -> bool:
        """Reports can overtake each other, and a counter must never fall."""
        return self.seconds >= last.seconds and self.waiting_seconds >= last.waiting_seconds


class Totals(NamedTuple):
    """A reader's counters, or the difference of two readings of them."""

    seconds: float = 0
    elements: int = 0
    bytes: int = 0
    pipeline_seconds: float = 0
    """The server had nothing to send, and waited for the pipeline."""
    reported_seconds: float = 0
    """The time that the client's reports cover. The rest are theirs too."""
    waiting_seconds: float = 0
    fetching_seconds: float = 0
    silent_seconds: float = 0
    taken: float = 0
    starting_seconds: float = 0
    """Of the wait, that for a pass's first element."""

    @classmethod
    def sum(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*parts, strict=True)))

    def since(self, earlier: Self) -> Self:
        return type(self)._make(max(now - then, 0) for now, then in zip(self, earlier, strict=True))

    @property
    def rate(self) -> float:
        """Elements a second: those that the trainer took, if it says, or else those sent."""
        if self.reported_seconds:
            return self.taken / self.reported_seconds
        return share(self.elements, self.seconds)

    @property
    def byte_rate(self) -> float:
        return share(self.bytes, self.seconds)

    @property
    def waiting(self) -> float | None:
        """The share of its time that the trainer waited, if it says."""
        if not self.reported_seconds:
            return None
        return min(self.waiting_seconds / self.reported_seconds, 1)

    @property
    def starved(self) -> float:
        """The share of the time in which the server had nothing to send."""
        return min(share(self.pipeline_seconds, self.seconds), 1)


def share(part: float, whole: float) -> float:
    return part / whole if whole > 0 else 0.0


class Reader:
    """Lasts over reconnects, and until the trainer has worked off what was sent."""

    def __init__(
        self, id: str, feed: RunFeed, address: str | None, began_elsewhere: bool, will_report: bool
    ) -> None:
        self._will_report = will_report
        self._previous: Reader | None = None
        self.has_successor = False
        self.id, self.address, self._began_elsewhere = id, address, began_elsewhere
        self.rank, self.world_size = feed.place["rank"], feed.place["world_size"]
        self.epoch = feed.place["epoch"]
        self.transport, self.reconnects = "", 0
        self.error: str | None = None
        self.began = self._heard = time.monotonic()
        self._stride = feed.run.reader.stride
        self._start = self._sent_position = feed.run.checkpoint()["position"]
        self._feeds: dict[RunFeed, int] = {}
        """Each connection's first position. A new one can come before the old is known as lost."""
        self._sent = Totals()
        self._report: Report | None = None
        self._before = Report(seconds=0, waiting_seconds=0, position=0)
        self._history = deque([Totals()])

    def follow(self, other: "Reader") -> bool:
        """Takes the other as its trainer's last epoch, if it is. Short ones say little alone."""
        seat = self.address, self.world_size, self.rank, self.epoch - 1
        if (
            (other.address, other.world_size, other.rank, other.epoch) != seat
            or other.has_successor
            or other.is_connected
            or self.began - other.last_seen > PAUSE_SECONDS
        ):
            return False
        self._previous, other.has_successor = other, True
        self._epochs()[-1]._previous = None
        return True

    def _epochs(self) -> list["Reader"]:
        """Itself, and its trainer's passes before it within the window."""
        epochs = [self]
        while (
            (previous := epochs[-1]._previous)
            and self.last_seen - epochs[-1].began < WINDOW_SECONDS
            and len(epochs) < _MOST_EPOCHS
        ):
            epochs.append(previous)
        return epochs

    def connect(self, feed: RunFeed, transport: str, reconnects: int) -> None:
        self._feeds[feed] = feed.run.checkpoint()["position"]
        self.transport, self.error = transport, None
        self.reconnects = max(self.reconnects, reconnects)

    def disconnect(self, feed: RunFeed) -> None:
        self._sent_position = self._feeds.pop(feed) + feed.elements * self._stride
        self._sent = Totals.sum([self._sent, _sent_by(feed)])
        self._heard = time.monotonic()

    def hear(self, report: Report) -> None:
        last = self._report
        if last is None and self._began_elsewhere:  # that server has counted its time so far
            self._before, self._start = report, report.position
        if last is None or report.follows(last):
            self._report, self._heard = report, time.monotonic()

    @property
    def is_connected(self) -> bool:
        return bool(self._feeds)

    @property
    def is_live(self) -> bool:
        """Whether its trainer is still at this pass."""
        if self.has_successor:
            return self.is_connected
        silence = time.monotonic() - self._heard
        if (report := self._report) is None:  # a short pass is sent before its first report
            is_awaited = self._will_report and not self.error
            return self.is_connected or (is_awaited and silence < PAUSE_SECONDS)
        return not report.ended and (
            self.is_connected or silence < _MISSED_REPORTS * report.interval
        )

    @property
    def last_seen(self) -> float:
        return time.monotonic() if self.is_connected else self._heard

    def totals(self) -> Totals:
        totals = Totals.sum([self._sent, *map(_sent_by, self._feeds)])
        totals = totals._replace(seconds=self.last_seen - self.began)
        if (report := self._report) is None:
            return totals
        return totals._replace(
            reported_seconds=report.seconds - self._before.seconds,
            waiting_seconds=max(report.waiting_seconds - self._before.waiting_seconds, 0),
            fetching_seconds=report.fetching_seconds - self._before.fetching_seconds,
            silent_seconds=report.silent_seconds - self._before.silent_seconds,
            taken=max(report.position - self._start, 0) / self._stride,
        )

    def sample(self) -> None:
        """Moves the window on. It keeps several reports, however rarely they come."""
        history, now = self._history, self.totals()
        history.append(now)
        length = max(WINDOW_SECONDS, 3 * self._report.interval if self._report else 0)
        while now.seconds - history[1].seconds >= length:
            history.popleft()

    def lately(self) -> Totals:
        """The latest seconds of its trainer, or of this pass once another has followed."""
        epochs = [self] if self.has_successor else self._epochs()
        reported = [each for each in epochs if each._report]
        return Totals.sum(each._own_lately() for each in reported or epochs)

    def _own_lately(self) -> Totals:
        """The latest seconds, without a wait for the first element that was the smaller part."""
        oldest = self._history[0]
        totals = self.totals().since(oldest)
        first = self._report.first_wait_seconds if self._report else 0
        if oldest.seconds or self._before.seconds:
            return totals
        if first < totals.reported_seconds / 2:
            return totals.since(Totals(first, 0, 0, first, first, first, first, first))
        return totals._replace(starting_seconds=first)

    def describe(self) -> dict[str, Any]:
        totals, lately = self.totals(), self.lately()
        sent = [start + feed.elements * self._stride for feed, start in self._feeds.items()]
        return {
            "id": self.id,
            "address": self.address,
            "transport": self.transport,
            "rank": self.rank,
            "world_size": self.world_size,
            "epoch": self.epoch,
            "active": self.is_connected,
            "live": self.is_live,
            "position": self._report.position if self._report else [self._sent_position, *sent][-1],
            "elements": totals.elements,
            "bytes": totals.bytes,
            "seconds": totals.seconds,
            "reconnects": self.reconnects,
            "waiting_seconds": totals.waiting_seconds if self._report else None,
            "waiting": lately.waiting,
            "rate": lately.rate,
            "byte_rate": lately.byte_rate,
            "error": self.error,
        }


def _sent_by(feed: RunFeed) -> Totals:
    return Totals(0, feed.elements, feed.bytes, feed.waiting.seconds)
