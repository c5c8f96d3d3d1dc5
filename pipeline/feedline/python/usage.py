"""The processor time that worker processes spend for a thread, which only waits for them."""

import contextlib
import threading
import time
from pathlib import Path


class _Usage(threading.local):
    cpu_seconds = 0.0
    delayed_seconds = 0.0
    """Ready to run, while the cores were taken."""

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
