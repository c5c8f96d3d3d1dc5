"""The autotuner: how many workers a stage gets, and how far they may work ahead.

A stage gains workers while all are busy and its consumer waits, and loses those that its
consumer's pace leaves idle. Each rise of the limit is a trial, and is undone unless it pays.
"""

import math
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from feedline.graph.arguments import Workers
from feedline.graph.pace import MOST_BLOCK_BYTES
from feedline.runtime.budget import BUDGET
from feedline.runtime.cores import CORES, crowding

MOST_WORKERS = 256
MOST_WAITING_THREADS, MOST_WAITING_PROCESSES = 64, 32
"""Workers for a step that mostly waits, unless there are more cores than this."""
_UNTRIED_WORKERS = 4
# A thread is worth starting for this much work in one pass, in tasks of at least this length.
_WORTH_A_THREAD, _WORTH_A_HANDOFF = 2e-3, 3e-4
_SAMPLE_SECONDS, _REVIEW_SECONDS = 0.04, 0.5
_LEAST_GAIN = 0.1  # of what the workers on trial would give if nothing hindered them
_UNHINDERED = 0.85  # of their earlier speed
_PARTLY_WAITS, _MOSTLY_WAITS = 0.6, 0.1  # of its time on a core
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30.0
_STALL_SECONDS = 0.05
_SPARE_RESULTS, _MOST_SPARE_RESULTS = 2, 256
_QUEUED_BYTES, _MOST_QUEUED_BYTES = 1 << 22, 1 << 28
_LEAST_BLOCK_BYTES = 1 << 18


def memory_share() -> int:
    """What one queue may hold. A run has several, and steps that hold data need room too."""
    return BUDGET.limit // (8 * max(len(CORES.runs), 1))


def block_bytes() -> int:
    # Among many runs, each has few queues, and small blocks would spend the cores on hand-offs.
    blocks = 1 if CORES.is_crowded else 4
    return min(max(memory_share() // blocks, _LEAST_BLOCK_BYTES), MOST_BLOCK_BYTES)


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
    began: float = field(default_factory=time.perf_counter)
    process_cpu: float = field(default_factory=time.process_time)
    tasks: int = 0
    rows: int = 0
    seconds: float = 1e-9
    cpu_seconds: float = 1e-12

    def add(self, cost: Cost) -> None:
        self.tasks += 1
        self.rows += max(cost.rows, 1)
        self.seconds += cost.seconds
        self.cpu_seconds += cost.cpu_seconds

    @property
    def speed(self) -> float:
        return self.rows / self.seconds

    @property
    def on_cpu(self) -> float:
        return self.cpu_seconds / self.seconds

    def speed_against(self, other: "_Sample") -> float:
        """One worker's. Growing blocks flatter the first measure, and contention the second."""
        by_rows = self.speed / other.speed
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
        self.last_workers = 1
        self.passes = self._tasks = 0
        self._seconds = 0.0
        self._process_bytes = 0
        self._was_full = self._mostly_waits = False
        self._sample = _Sample()
        """The tasks that began since the limit was last reviewed."""
        self._trial: tuple[int, _Sample] | None = None
        self._pause, self._paused_until = _FIRST_PAUSE_SECONDS, 0.0
        self._span = _Sample()
        """Since the number of workers was last reviewed."""
        self._waited = self._best_speed = 0.0

    def follow(self, earlier: "Tuner") -> None:
        """Starts from what an earlier run of the same step arrived at."""
        if not self.is_fixed:
            self.most_workers = earlier._trial[0] if earlier._trial else earlier.most_workers
        self.spare_results, self._process_bytes = earlier.spare_results, earlier._process_bytes

    def record(self, cost: Cost) -> None:
        self._tasks += 1
        self._seconds += cost.seconds
        self._process_bytes = max(self._process_bytes, cost.process_bytes)
        if cost.process_bytes:
            self._span = _Sample()
            return
        self._span.add(cost)
        if cost.began >= self._sample.began:
            self._sample.add(cost)

    @property
    def is_worth_threads(self) -> bool:
        if CORES.is_oversubscribed and self._span.on_cpu > _MOSTLY_WAITS:
            return False
        seconds = self._seconds
        return seconds > _WORTH_A_THREAD * self.passes and seconds > _WORTH_A_HANDOFF * self._tasks

    # Workers

    @property
    def first_workers(self) -> int:
        """For a pass: as many as the last one ended with."""
        return 1 if CORES.is_congested else min(self.last_workers, self.most_workers)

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
        if self._trial:
            before, baseline = self._trial
            speed, factor = sample.speed_against(baseline), workers / before
            if speed < _UNHINDERED and sample.tasks < 3 * workers:
                # The tasks that end first are those that were hindered least.
                if (span := now - sample.began) < 4 * sample.seconds / sample.tasks:
                    return
                speed = min(speed, 1.3 * sample.rows / span / workers / baseline.speed)
            if speed * factor < 1 + _LEAST_GAIN * factor:
                self._lower_limit(before)
            elif (needed := math.ceil(1.5 * speed * workers)) < workers:
                self._lower_limit(needed)
        self._sample, self._trial = _Sample(), None
        if now >= self._paused_until and (wanted := self._worth_trying(workers, sample)) > workers:
            self._trial, self.most_workers = (workers, sample), wanted
            self._span, self._best_speed = _Sample(), max(self._best_speed, sample.speed)

    def _worth_trying(self, workers: int, sample: _Sample) -> int:
        cores = CORES.limit
        if sample.on_cpu > _PARTLY_WAITS:
            return min(4 * workers, cores)
        used = (time.process_time() - sample.process_cpu) / (time.perf_counter() - sample.began)
        used += workers * sample.on_cpu * (self._process_bytes > 0)
        # Waiting for a core or for the GIL looks the same, and more workers would make it worse.
        on_cpu = sample.on_cpu * (1 if self._process_bytes else crowding())
        is_idle = used < (0.6 * cores if self._process_bytes else 0.6)
        self._mostly_waits = on_cpu < _MOSTLY_WAITS
        if not (
            (on_cpu < _PARTLY_WAITS and is_idle) or (self._mostly_waits and used < 0.9 * cores)
        ):
            return min(4 * workers, cores)
        most = MOST_WAITING_THREADS
        if self._process_bytes:
            most = min(MOST_WAITING_PROCESSES, 2 * memory_share() // self._process_bytes)
        room = min(cores / sample.on_cpu, workers * max(cores / max(used, 0.01), 2))
        return min(8 * workers, math.ceil(room), max(most, cores))

    def workers_needed(self, workers: int) -> int:
        """How many are of use. It is asked whenever a result is taken."""
        span, seconds = self._span, time.perf_counter() - self._span.began
        if self.is_fixed or seconds < _REVIEW_SECONDS or span.tasks < 2:
            return workers
        if self._waited < 0.02 * seconds:  # the consumer is the slower
            workers = min(math.ceil(1.3 * span.seconds / seconds), workers)
        elif span.tasks < 3 * workers:
            return workers
        elif workers > CORES.limit and self._best_speed:
            # As many would give this rate if each were as quick as the quickest were.
            needed = max(math.ceil(1.5 * span.rows / seconds / self._best_speed), CORES.limit)
            if needed < 0.7 * workers:
                workers = self._lower_limit(needed)
        self._span, self._waited = _Sample(), 0.0
        return workers

    def _lower_limit(self, workers: int) -> int:
        self._paused_until = time.perf_counter() + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        self.most_workers, self._trial, self._best_speed = workers, None, 0.0
        self._sample = _Sample()
        return workers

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
        if queued_bytes + block_bytes() // 2 >= memory_share():  # the next would hardly fit
            return max(workers, 1)
        room = min(_QUEUED_BYTES * self.spare_results // _SPARE_RESULTS, _MOST_QUEUED_BYTES)
        return workers + (self.spare_results if queued_bytes < room else 1)
