"""The one CPU budget of a process, and the turns in which pipelines share it.

A thread holds a turn only while it computes. The next turn goes to the pipeline that has used the
least, however many readers and threads the others have.
"""

import contextlib
import os
import threading
import time
from collections import deque
from dataclasses import dataclass
from functools import cache, lru_cache

from feedline.loading import load
from feedline.python.usage import ON_WORKERS
from feedline.remembering import cached_property
from feedline_wire import SpecError

_RANKS_ON_THIS_MACHINE = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_NTASKS_PER_NODE",
)
_TURN_SECONDS = 0.01
_POLL_SECONDS = 0.05
_CREDIT_SECONDS = 0.05  # the most that a pipeline can save up by idling
_SHORTEST_LEASE, _LONGEST_LEASE = 0.1, 1.0
_LEAST_WEIGHT, _WEIGHT_MARGIN = 0.01, 2.5


@cache
def machine_cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""
    return int(load("loky").cpu_count())


def local_ranks() -> int:
    """How many ranks a launcher has started on this machine."""
    counts = (os.environ.get(name, "") for name in _RANKS_ON_THIS_MACHINE)
    return max(next((int(count) for count in counts if count.isdecimal()), 1), 1)


def _default_limit() -> int:
    """FEEDLINE_CPU_BUDGET, or this rank's part of the cores that its launcher has."""
    if given := os.environ.get("FEEDLINE_CPU_BUDGET"):
        if not given.isdecimal() or not int(given):
            raise SpecError(f"FEEDLINE_CPU_BUDGET is {given!r}; give a number of cores, such as 4")
        return int(given)
    cores, ranks = machine_cores(), local_ranks()
    if ranks > 1 and cores == _cores_of(0) < _cores_of(os.getppid()):
        return cores  # the launcher has bound each rank to cores of its own
    return max(cores // ranks, 1)


def _cores_of(pid: int) -> int:
    if hasattr(os, "sched_getaffinity"):
        with contextlib.suppress(OSError):
            return len(os.sched_getaffinity(pid))
    return os.cpu_count() or 1


def crowding() -> float:
    """How many times longer computing has lately taken, because the machine has too much to do."""
    return _crowding_in(int(time.monotonic()))


@lru_cache(1)
def _crowding_in(second: int) -> float:
    return max(float(load("psutil").getloadavg()[0]) / (os.cpu_count() or 1), 1.0)


def cpu_time() -> float:
    """Of this thread, and of the worker processes that it has waited for."""
    return time.thread_time() + ON_WORKERS.cpu_seconds


@dataclass(eq=False)
class Account:
    """The processor time that a pipeline has had in its turns."""

    seconds: float = 0.0


@dataclass(eq=False)
class Demand:
    """What the turns of a stage's workers are like."""

    account: Account
    weight: float = 1.0
    """The part of a core that one takes: little, if it mostly waits for a disk or a network."""
    most_weight: float = 1.0
    seconds: float = 0.0


class Turn:
    """One thread's place in the queue for the cores."""

    def __init__(self, demand: Demand) -> None:
        self.demand = demand
        self.is_held = False
        self.weight = self.began = self.cpu_began = 0.0
        self.granted = threading.Semaphore(0)

    @property
    def lease_end(self) -> float:
        return self.began + min(max(3 * self.demand.seconds, _SHORTEST_LEASE), _LONGEST_LEASE)


class Cores:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.runs: set[object] = set()
        """Those that are open."""
        self._lock = threading.RLock()
        self._held: set[Turn] = set()
        self._waiting: dict[Account, deque[Turn]] = {}
        self._level = 0.0

    @cached_property
    def limit(self) -> int:
        return _default_limit()

    @property
    def is_congested(self) -> bool:
        return bool(self._waiting)

    @property
    def is_crowded(self) -> bool:
        """Whether the open runs could keep all cores busy with one thread each."""
        return len(self.runs) > 2 * self.limit

    @property
    def is_oversubscribed(self) -> bool:
        return self.is_crowded and self.is_congested

    @property
    def poll_seconds(self) -> float:
        """Between a waiting thread's looks around. Hundreds that look often would hog the GIL."""
        return min(_POLL_SECONDS * max(len(self.runs) / 4, 1), _LONGEST_LEASE)

    def must_queue(self, turn: Turn, mid_block: bool = False) -> bool:
        if turn.is_held:
            # A wait within a block would be taken for its cost, and make the next one tiny.
            longest = _LONGEST_LEASE / 4 if mid_block else _TURN_SECONDS
            return time.perf_counter() - turn.began > longest
        # The kernel shares a whole machine well among the threads of a single run.
        return len(self.runs) > 1 or self.limit < machine_cores()

    def queue_for(self, turn: Turn) -> None:
        """Ends the thread's turn if it has one, and returns with its next."""
        with self._lock:
            self._settle(turn)
            account = turn.demand.account
            account.seconds = max(account.seconds, self._level - _CREDIT_SECONDS)
            self._waiting.setdefault(account, deque()).append(turn)
            self._admit()
            patience = min(
                _SHORTEST_LEASE * sum(map(len, self._waiting.values())) / 2, _LONGEST_LEASE
            )
        while not turn.granted.acquire(timeout=patience):
            with self._lock:
                self._admit()
        turn.is_held, turn.cpu_began = True, cpu_time()

    def release(self, turn: Turn) -> None:
        if turn.is_held:
            with self._lock:
                self._settle(turn)
                self._admit()

    def _settle(self, turn: Turn) -> None:
        if not turn.is_held:
            return
        demand, cpu = turn.demand, cpu_time() - turn.cpu_began
        seconds = max(time.perf_counter() - turn.began, 1e-6)
        demand.account.seconds += cpu
        # Waiting for the GIL is not idling: alone, it would have had what the others took.
        alone = min(_WEIGHT_MARGIN * crowding() * cpu / seconds * max(self._load, 1), 1)
        say = min(seconds / _TURN_SECONDS, 1) / 2
        demand.weight += (alone - demand.weight) * say
        demand.seconds += (seconds - demand.seconds) * say
        turn.is_held = False
        self._held.discard(turn)

    @property
    def _load(self) -> float:
        return sum(turn.weight for turn in self._held)

    def _admit(self) -> None:
        if not self._waiting:
            return
        # A turn that lasts too long may be stuck in a user's function, and must not stop others.
        now = time.perf_counter()
        self._held = {turn for turn in self._held if now < turn.lease_end}
        room = self.limit - self._load
        while self._waiting:
            account = min(self._waiting, key=lambda each: each.seconds)
            turn = self._waiting[account][0]
            turn.weight = min(max(turn.demand.weight, _LEAST_WEIGHT), turn.demand.most_weight)
            if turn.weight / 2 > room:
                return
            self._waiting[account].popleft()
            if not self._waiting[account]:
                del self._waiting[account]
            room -= turn.weight
            self._level = max(self._level, account.seconds)
            turn.began = now
            self._held.add(turn)
            turn.granted.release()


CORES = Cores()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=CORES.forget)
