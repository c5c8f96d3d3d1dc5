"""A stream's progress bar, which also shows how much of its time the trainer waits."""

import threading

from feedline_client.reporting import Report
from feedline_client.subscription import Subscription

_REDRAW_SECONDS = 0.2


class ProgressBar:
    """Drawn by a thread of its own, so it costs the trainer nothing and moves during a stall."""

    def __init__(self, subscription: Subscription, report: Report) -> None:
        from tqdm.auto import tqdm  # in a notebook it loads the widgets, which is slow

        self._subscription, self._report = subscription, report
        self._bar = tqdm(
            total=subscription.steps,
            initial=report()["step"],
            unit="step",
            dynamic_ncols=True,
            mininterval=0,
            miniters=0,
        )
        self._closed = threading.Event()
        self._lock = threading.RLock()
        self._draw()
        threading.Thread(target=self._redraw, name="feedline-progress", daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._draw()
            self._closed.set()
            self._bar.close()

    def _redraw(self) -> None:
        while not self._closed.wait(_REDRAW_SECONDS):
            with self._lock:
                self._draw()

    def _draw(self) -> None:
        bar, report = self._bar, self._report()
        waiting = report["waiting_seconds"] / max(report["seconds"], 1e-9)
        bar.total = self._subscription.steps
        bar.set_description(f"epoch {report['epoch']}", refresh=False)
        bar.set_postfix_str(f"waiting for input {waiting:.0%}", refresh=False)
        bar.update(min(report["step"], bar.total or report["step"]) - bar.n)
