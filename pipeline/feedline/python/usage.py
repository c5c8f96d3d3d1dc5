"""The processor time that worker processes spend for a thread, which only waits for them."""

import contextlib
import threading
import time
from pathlib import Path

from feedline.loading import load


class _Usage(threading.local):
    cpu_seconds = 0.0
    delayed_seconds = 0.0
    """Ready to run, while the cores were taken."""
    loads = 0
    """How often a worker had to load the function first."""
    process_bytes = 0
    """The memory of the last one that did."""

    def loaded(self, pid: int) -> None:
        self.loads += 1
        psutil = load("psutil")
        with contextlib.suppress(psutil.Error):
            self.process_bytes = psutil.Process(pid).memory_info().rss

    def add(self, cpu_seconds: float, delayed_seconds: float) -> None:
        self.cpu_seconds += cpu_seconds
        self.delayed_seconds += delayed_seconds


ON_WORKERS = _Usage()


def own_usage() -> tuple[float, float]:
    """A worker's totals. Only Linux tells the delay."""
    delayed = 0.0
    with contextlib.suppress(OSError):
        delayed = int(Path("/proc/self/schedstat").read_bytes().split()[1]) / 1e9
    return time.process_time(), delayed
