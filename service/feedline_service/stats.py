"""The counters of each pipeline's current and latest runs."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from feedline_service.feeds import RunFeed

_MOST_ENDED = 16


class RunLog:
    """Used on the event loop alone."""

    def __init__(self) -> None:
        self._active: list[RunFeed] = []
        self._ended: dict[str, deque[dict[str, Any]]] = {}

    @contextmanager
    def watching(self, feed: RunFeed) -> Iterator[None]:
        self._active.append(feed)
        try:
            yield
        finally:
            self._active.remove(feed)
            ended = self._ended.setdefault(feed.id, deque(maxlen=_MOST_ENDED))
            ended.append(_report(feed, active=False))

    def runs(self, id: str) -> list[dict[str, Any]]:
        active = [_report(feed, active=True) for feed in self._active if feed.id == id]
        return [*self._ended.get(id, ()), *active]

    def forget(self, id: str) -> None:
        self._ended.pop(id, None)


def _report(feed: RunFeed, active: bool) -> dict[str, Any]:
    sent = {"elements": feed.elements, "bytes": feed.bytes}
    return {**feed.place, "active": active, **sent, "stages": feed.run.counters()}
