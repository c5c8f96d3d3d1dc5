"""Tells servers how long their trainers wait, from a thread that lasts while streams are read.

Each report holds a pass's totals, so one that is lost does no harm, and none is ever an error.
"""

import atexit
import copy
import json
import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from feedline_client.api import path_of
from feedline_client.steps import run
from feedline_client.subscription import Subscription
from feedline_wire import FeedlineError, NotFoundError

Report = Callable[[], dict[str, Any]]

_FIRST_SECONDS, _USUAL_SECONDS = 0.5, 1.0
_REPORTS_A_SECOND = 8  # of all passes in this process
_TIMEOUT_SECONDS, _EXIT_SECONDS = 2.0, 0.2
_ATTEMPTS = 4  # a load balancer may pick a replica that does not hold the stream


@dataclass(eq=False)
class _Followed:
    subscription: Subscription
    id: str
    report: Report
    has_ended: Callable[[], bool]
    reported_at: float
    interval: float = _FIRST_SECONDS
    """After the first report, what the server asks for."""

    def due(self, least_interval: float) -> float:
        return self.reported_at + max(self.interval, least_interval)

    def send_if_due(self, least_interval: float, is_last: bool) -> bool:
        """Tells whether there will be more to report."""
        ended = is_last or self.has_ended()
        if ended or time.monotonic() >= self.due(least_interval):
            self.interval = max(self.interval, _USUAL_SECONDS)
            self._send({"ended": ended, "interval": max(least_interval, _USUAL_SECONDS)})
            self.reported_at = time.monotonic()
        return not ended

    def _send(self, about: dict[str, Any]) -> None:
        api = copy.copy(self.subscription.api)
        api.closed, api.timeout = False, _TIMEOUT_SECONDS  # the last report follows `close`
        body = json.dumps(self.report() | about).encode()
        with suppress(FeedlineError):
            path = path_of(self.subscription.pipeline, f"/readers/{self.id}/report")
            for _ in range(_ATTEMPTS):
                with suppress(NotFoundError):
                    match run(api.call("POST", path, body)):
                        case {"interval": int(seconds) | float(seconds)}:
                            self.interval = seconds
                    return


class _Reporter:
    def __init__(self) -> None:
        self.news: queue.SimpleQueue[_Followed | None] = queue.SimpleQueue()  # finalizers may put
        self.thread: threading.Thread | None = None
        self.is_exiting = False
        self._lock = threading.Lock()

    def follow(self, followed: _Followed) -> None:
        with self._lock:
            self.news.put(followed)
            if self.thread is None:
                self.thread = threading.Thread(
                    target=self._run, name="feedline-reports", daemon=True
                )
                self.thread.start()

    def _run(self) -> None:
        passes: list[_Followed] = []
        while True:
            least = len(passes) / _REPORTS_A_SECOND
            due = min((each.due(least) for each in passes), default=0)
            with suppress(queue.Empty):
                if new := self.news.get(timeout=max(due - time.monotonic(), 0)):
                    passes.append(new)
            passes = [each for each in passes if each.send_if_due(least, self.is_exiting)]
            with self._lock:
                if not passes and self.news.empty():
                    self.thread = None
                    return


_reporters: dict[int, _Reporter] = {}
"""By process id, as a forked child has neither its parent's thread nor its streams."""


def _reporter() -> _Reporter:
    return _reporters.setdefault(os.getpid(), _Reporter())


def follow(
    subscription: Subscription, id: str, report: Report, has_ended: Callable[[], bool]
) -> None:
    """Sends a pass's report now and again, and once more when it has ended."""
    _reporter().follow(_Followed(subscription, id, report, has_ended, time.monotonic()))


def hurry() -> None:
    """Has the last report of a pass that just ended sent at once."""
    _reporter().news.put(None)


@atexit.register
def _let_last_reports_out() -> None:
    if thread := _reporter().thread:
        _reporter().is_exiting = True
        hurry()
        thread.join(_EXIT_SECONDS)
