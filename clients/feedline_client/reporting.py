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
_REPORTS_A_SECOND = 32  # of all ranks of a job together
_TIMEOUT_SECONDS, _EXIT_SECONDS = 2.0, 0.2
_ATTEMPTS = 4  # a load balancer may pick a replica that does not hold the stream


@dataclass(eq=False)
class _Followed:
    subscription: Subscription
    id: str
    report: Report
    due: float

    def send_if_due(self, is_last: bool) -> bool:
        """Tells whether there will be more to report."""
        report = self.report() | ({"ended": True} if is_last else {})
        if report["ended"] or time.monotonic() >= self.due:
            interval = max(_USUAL_SECONDS, self.subscription.world_size / _REPORTS_A_SECOND)
            self._send(report | {"interval": interval})
            self.due = time.monotonic() + interval
        return not report["ended"]

    def _send(self, report: dict[str, Any]) -> None:
        api = copy.copy(self.subscription.api)
        api.closed, api.timeout = False, _TIMEOUT_SECONDS  # the last report follows `close`
        with suppress(FeedlineError):
            path = path_of(self.subscription.pipeline, f"/readers/{self.id}/report")
            for _ in range(_ATTEMPTS):
                with suppress(NotFoundError):
                    run(api.call("POST", path, json.dumps(report).encode()))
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
            due = min((each.due for each in passes), default=0)
            with suppress(queue.Empty):
                if new := self.news.get(timeout=max(due - time.monotonic(), 0)):
                    passes.append(new)
            passes = [each for each in passes if each.send_if_due(self.is_exiting)]
            with self._lock:
                if not passes and self.news.empty():
                    self.thread = None
                    return


_reporters: dict[int, _Reporter] = {}
"""By process id, as a forked child has neither its parent's thread nor its streams."""


def _reporter() -> _Reporter:
    return _reporters.setdefault(os.getpid(), _Reporter())


def follow(subscription: Subscription, id: str, report: Report) -> None:
    """Sends a pass's report now and again, until one says that it has ended."""
    _reporter().follow(_Followed(subscription, id, report, time.monotonic() + _FIRST_SECONDS))


def hurry() -> None:
    """Has the last report of a pass that just ended sent at once."""
    _reporter().news.put(None)


@atexit.register
def _let_last_reports_out() -> None:
    if thread := _reporter().thread:
        _reporter().is_exiting = True
        hurry()
        thread.join(_EXIT_SECONDS)
