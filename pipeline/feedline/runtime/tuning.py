"""The autotuner: how many workers a stage gets, and how far they may work ahead.

A stage gains workers while all are busy and its consumer waits, and loses those that its
consumer's pace leaves idle. Each rise of the limit is a trial, and is undone unless it pays.
"""

import math
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from feedline.graph.arguments import Workers
from feedline.graph.pace import BLOCK_BYTES
from feedline.runtime.budget import BUDGET
from feedline.runtime.cores import CORES

MOST_WORKERS = 256
MOST_WAITING_THREADS, MOST_WAITING_PROCESSES = 64, 32
"""Workers for a step that mostly waits, unless there are more cores than this."""
_UNTRIED_WORKERS = 4
# A thread is worth starting for this much work in one pass, in tasks of at least this length.
_WORTH_A_THREAD, _WORTH_A_HANDOFF = 2e-3, 3e-4
_SAMPLE_SECONDS, _REVIEW_SECONDS = 0.04, 0.5
_LEAST_GAIN = 1.2
_MOSTLY_WAITS = 0.2  # of its time on a core
_FIRST_PAUSE_SECONDS = 0.5
_STALL_SECONDS = 0.02
_SPARE_RESULTS, _MOST_SPARE_RESULTS = 2, 256
_QUEUED_BYTES, _MOST_QUEUED_BYTES = 1 << 25, 1 << 28
_LEAST_BLOCK_BYTES = 1 << 18


def memory_share() -> int:
    """What one queue may hold. A run has several, and steps that hold data need room too."""
    return BUDGET.limit // (8 * max(len(CORES.runs), 1))


def block_bytes() -> int:
    return min(max(memory_share() // 4, _LEAST_BLOCK_BYTES), BLOCK_BYTES)


class Cost(NamedTuple):
    """Of one task."""

    began: float
    seconds: float
    cpu_seconds: float
    rows: int
    process_bytes: int = 0
    """The size of the worker process that had to load the function for it."""


@dataclass
class _Sample:
    """The tasks that began since the limit was last reviewed."""

    began: float = field(default_factory=time.perf_counter)
    process_cpu: float = field(default_factory=time.process_time)
    tasks: int = 0
    rows: int = 0
    seconds: float = 1e-9
    cpu_seconds: float = 1e-12

    @property
    def on_cpu(self) -> float:
        return self.cpu_seconds / self.seconds

    def speed_against(self, other: "_Sample") -> float:
        """One worker's. Growing blocks flatter the first measure, and contention the second."""
        by_rows = self.rows / self.seconds / (other.rows / other.seconds)
        return by_rows if other.on_cpu < _MOSTLY_WAITS else min(by_rows, self.on_cpu / other.on_cpu)


class Tuner:
    """One step's, for one run. It lasts over repetitions."""

    def __init__(self, workers: Workers = 1, ahead_rows: int | None = None) -> None:
        """A number of `workers` or of `ahead_rows` is the user's, and is left alone."""
        self.is_fixed = workers != "auto"
        self.most_workers = min(CORES.limit, _UNTRIED_WORKERS)
        if workers != "auto":
            self.most_workers = min(workers, MOST_WORKERS)
        self.ahead_rows = ahead_rows
        self.spare_results = _SPARE_RESULTS
        self.passes = self._tasks = 0
        self._seconds = 0.0
        self._process_bytes = 0
        self._was_full = self._mostly_waits = False
        self._sample = _Sample()
        self._trial: tuple[int, _Sample] | None = None
        self._pause, self._paused_until = _FIRST_PAUSE_SECONDS, 0.0
        self._reviewed = (time.perf_counter(), 0.0, 0)
        self._waited = 0.0

    def follow(self, earlier: "Tuner") -> None:
        """Starts from what an earlier run of the same step arrived at."""
        if not self.is_fixed:
            self.most_workers = earlier._trial[0] if earlier._trial else earlier.most_workers
        self.spare_results, self._process_bytes = earlier.spare_results, earlier._process_bytes

    def record(self, cost: Cost) -> None:
        self._tasks += 1
        self._seconds += cost.seconds
        self._process_bytes = max(self._process_bytes, cost.process_bytes)
        sample = self._sample
        if cost.began >= sample.began and not cost.process_bytes:
            sample.tasks += 1
            sample.rows += max(cost.rows, 1)
            sample.seconds += cost.seconds
            sample.cpu_seconds += cost.cpu_seconds

    @property
    def is_worth_threads(self) -> bool:
        seconds = self._seconds
        return seconds > _WORTH_A_THREAD * self.passes and seconds > _WORTH_A_HANDOFF * self._tasks

    # Workers

    def workers_if_short(self, workers: int) -> int:
        """How many there should be, now that all are busy and the consumer waits."""
        if self.is_fixed:
            return min(workers + 1, self.most_workers)
        if workers >= self.most_workers:
            self._review_limit(workers)
        fair_share = CORES.limit / max(len(CORES.runs), 1)
        if CORES.is_congested and workers >= fair_share and not self._mostly_waits:
            return min(workers, self.most_workers)
        return min(workers + 1, self.most_workers)

    def _review_limit(self, workers: int) -> None:
        sample, now = self._sample, time.perf_counter()
        if sample.tasks < max(workers // 2, 2) or now - sample.began < _SAMPLE_SECONDS:
            return
        self._sample = _Sample()
        self._mostly_waits = sample.on_cpu < _MOSTLY_WAITS
        if self._trial:
            (before, baseline), self._trial = self._trial, None
            gain = workers / before * sample.speed_against(baseline)
            needed = before if gain < _LEAST_GAIN else math.ceil(1.5 * before * gain)
            if needed < workers:
                self.most_workers, self._paused_until = needed, now + self._pause
                self._pause *= 2
        if now >= self._paused_until and (wanted := self._worth_trying(workers, sample)) > workers:
            self._trial, self.most_workers = (workers, sample), wanted

    def _worth_trying(self, workers: int, sample: _Sample) -> int:
        cores = CORES.limit
        used = (time.process_time() - sample.process_cpu) / (time.perf_counter() - sample.began)
        used += workers * sample.on_cpu * (self._process_bytes > 0)
        waits = (sample.on_cpu < 0.6 and used < 0.6 * cores) or (
            self._mostly_waits and used < 0.9 * cores
        )
        if not waits:
            return min(4 * workers, cores)
        most = MOST_WAITING_THREADS
        if self._process_bytes:
            most = min(MOST_WAITING_PROCESSES, 2 * memory_share() // self._process_bytes)
        return min(8 * workers, math.ceil(cores / sample.on_cpu), max(most, cores))

    def workers_needed(self, workers: int) -> int:
        """How many keep the consumer's pace. It is asked whenever a result is taken."""
        (since, seconds, tasks), now = self._reviewed, time.perf_counter()
        if self.is_fixed or now - since < _REVIEW_SECONDS or self._tasks - tasks < 2:
            return workers
        waited, self._waited = self._waited, 0.0
        self._reviewed = (now, self._seconds, self._tasks)
        if waited > 0.02 * (now - since):
            return workers
        return min(math.ceil(1.3 * (self._seconds - seconds) / (now - since)), workers) or 1

    # The queue

    def note_full(self) -> None:
        self._was_full = True

    def note_wait(self, seconds: float) -> None:
        """A full queue that ran dry during a stall upstream was too short."""
        self._waited += seconds
        if seconds > max(_STALL_SECONDS, 2 * self._seconds / max(self._tasks, 1)):
            if self._was_full and not CORES.is_congested:
                self.spare_results = min(2 * self.spare_results, _MOST_SPARE_RESULTS)
            self._was_full = False

    def depth(self, workers: int, queued_bytes: int) -> int:
        """How many results may be queued or under way."""
        if queued_bytes >= memory_share():
            return max(workers, 1)
        room = min(_QUEUED_BYTES * self.spare_results // _SPARE_RESULTS, _MOST_QUEUED_BYTES)
        return workers + (self.spare_results if queued_bytes < room else 1)
