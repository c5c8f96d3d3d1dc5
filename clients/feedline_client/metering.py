"""How long a trainer waits for one pass over a stream."""

import os
import weakref
from contextlib import closing
from typing import Any

from feedline_client import reporting
from feedline_client.progress import ProgressBar
from feedline_client.reading import Reading
from feedline_client.steps import Steps, run, run_async
from feedline_wire import FeedlineError
from feedline_wire.stopwatch import Stopwatch


class Meter:
    """Costs the trainer a few clock readings a read. Threads of their own report and draw."""

    def __init__(self, reading: Reading, owner: object) -> None:
        """It ends with `owner` at the latest."""
        self._reading = reading
        self._fetching, self._silence = Stopwatch(), Stopwatch()
        self._waiting = self._fetching
        self._passing, self._is_running = Stopwatch(), False
        self._first_wait: float | None = None
        self._bar: ProgressBar | None = None
        self._process = os.getpid()
        weakref.finalize(owner, self.end)

    def run(self, steps: Steps[None]) -> None:
        """Runs the steps up to their next pause, which the trainer waits for."""
        with closing(self._timing(steps)) as timed:
            run(timed)

    async def run_async(self, steps: Steps[None]) -> None:
        with closing(self._timing(steps)) as timed:
            await run_async(timed)

    def _timing(self, steps: Steps[None]) -> Steps[None]:
        """Closing it leaves `steps` as they are, to be run again."""
        if not self._is_running:
            self._begin()
        try:
            with self._fetching:
                for step in steps:
                    if step is None:
                        break
                    with self._silence:
                        yield step
        except FeedlineError:
            self.end()  # until the trainer tries again
            raise
        if self._first_wait is None and self._reading.place.ready:
            self._first_wait = self._fetching.seconds
        if self._reading.finished:
            self.end()

    def read_ahead(self) -> Stopwatch:
        """Says that a thread reads for the trainer, and gives the watch for the trainer's waits."""
        self._waiting = Stopwatch()
        return self._waiting

    def end(self) -> None:
        if not self._is_running or self._process != os.getpid():
            return
        self._is_running = False
        self._passing.stop()
        if self._bar:
            self._bar.close()
        reporting.hurry()

    def _begin(self) -> None:
        self._is_running = True
        self._passing.start()
        subscription = self._reading.subscription
        reporting.follow(subscription, self._reading.id, self._report, lambda: not self._is_running)
        if subscription.progress:
            self._bar = ProgressBar(subscription, self._report)

    @property
    def _position(self) -> int:
        position = (self._reading.state() or {}).get("position")
        return position if self._reading.opened and isinstance(position, int) else 0

    @property
    def _step(self) -> int:
        return -(-self._position // self._reading.subscription.stride)

    def _report(self) -> dict[str, Any]:
        waiting = self._waiting.seconds
        return {
            "epoch": self._reading.epoch,
            "position": self._position,
            "step": self._step,
            "waiting_seconds": waiting,
            "first_wait_seconds": min(self._first_wait or waiting, waiting),
            "fetching_seconds": self._fetching.seconds,
            "silent_seconds": self._silence.seconds,
            "seconds": self._passing.seconds,
        }
