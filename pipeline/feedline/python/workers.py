"""Worker processes, for Python code that holds the GIL. They are shared by all pipelines."""

import contextlib
import importlib
import os
import pickle
import signal
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from feedline.loading import load
from feedline.python.batched import job_for
from feedline.python.caller import described
from feedline.python.channel import Channel
from feedline.python.job import Job
from feedline.python.processes import IDLE_SECONDS, environment, start
from feedline.python.usage import ON_WORKERS, own_usage
from feedline_wire import RunError

_LIVES = 3
_JOBS_KEPT = 16
_WORKERS_A_CORE, _ALWAYS_ALLOWED = 4, 32
_WORKER_BYTES = 1 << 28  # allowed for, as one that has just started has yet to load its libraries
_POLL_SECONDS = 0.01


class CannotLoad(RunError):
    """A worker could not rebuild the function."""


@dataclass(frozen=True)
class Parcel:
    """A function as it is sent to workers: a pickled callable that gives it."""

    loader: bytes
    token: str = field(default_factory=lambda: uuid4().hex)


class _Worker:
    def __init__(self) -> None:
        self._process, ours = start(_serve)
        self._channel = Channel(ours)
        self._usage = (0.0, 0.0)

    @property
    def is_ready(self) -> bool:
        """An idle worker says nothing, until its end of the pipe closes."""
        try:
            return not self._channel.connection.poll()
        except OSError:
            return False

    def call(
        self, parcel: Parcel, method: str, arguments: tuple[Any, ...], check: Callable[[], None]
    ) -> Any:
        reply = self._ask((parcel.token, None, method, arguments), check)
        if reply is None:
            setting = (parcel.loader, os.getcwd(), sys.path, {**os.environ, **environment()})  # noqa: PTH109
            reply = self._ask((parcel.token, setting, method, arguments), check)
            ON_WORKERS.loaded(self._process.pid)
        return reply

    def _ask(self, message: Any, check: Callable[[], None]) -> Any:
        self._channel.send(message)
        while not self._channel.connection.poll(0.1):
            check()
            if self._process.exitcode is not None:  # a child of the worker may hold the pipe open
                raise EOFError
        reply, usage = self._channel.receive()
        ON_WORKERS.add(*(now - before for now, before in zip(usage, self._usage, strict=True)))
        self._usage = usage
        return reply

    def stop(self, grace: float = 0) -> int | None:
        """Ends the process, and gives its exit code."""
        _living.discard(self)
        self._channel.connection.close()
        deadline = time.monotonic() + grace
        while (code := self._process.exitcode) is None:
            if time.monotonic() >= deadline:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            time.sleep(0.002)
        return code


_idle: list[_Worker] = []
_living: set[_Worker] = set()
_starting = threading.Lock()


def _forget_workers() -> None:
    global _idle, _living, _starting
    _idle, _living, _starting = [], set(), threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


def _borrow(check: Callable[[], None]) -> _Worker:
    while True:
        with _starting:
            while _idle:
                if (worker := _idle.pop()).is_ready:
                    return worker
                worker.stop()
            if _has_room():
                _living.add(worker := _Worker())
                return worker
        check()
        time.sleep(_POLL_SECONDS)


def _has_room() -> bool:
    """Beyond a few for each core, workers start only while a quarter of the memory stays free."""
    extra = len(_living) + 1 - max(_WORKERS_A_CORE * load("loky").cpu_count(), _ALWAYS_ALLOWED)
    if extra <= 0:
        return True
    memory = load("psutil").virtual_memory()
    return bool(memory.available - extra * _WORKER_BYTES > memory.total // 4)


def on_worker(
    parcel: Parcel, method: str, arguments: tuple[Any, ...], check: Callable[[], None]
) -> Any:
    """A method of the function's `Job`, on a worker. If the worker dies, another one does it."""
    for _ in range(_LIVES):
        worker = _borrow(check)
        try:
            reply = worker.call(parcel, method, arguments, check)
        except (EOFError, OSError):
            code = worker.stop(grace=1)
            continue
        except BaseException:
            worker.stop()
            raise
        _idle.append(worker)
        if isinstance(reply, RunError):
            raise reply
        return reply
    raise RunError(
        f"the function killed {_LIVES} worker processes in turn on the same elements "
        f"(exit code {code}); it crashes, or uses up the memory"
    )


def _serve(connection: Any) -> None:
    channel = Channel(connection)
    jobs: OrderedDict[str, Job] = OrderedDict()
    with contextlib.suppress(EOFError, OSError):
        while connection.poll(IDLE_SECONDS):
            channel.send((_answer(channel, jobs, *channel.receive()), own_usage()))


def _answer(
    channel: Channel,
    jobs: OrderedDict[str, Job],
    token: str,
    setting: Any,
    method: str,
    arguments: tuple[Any, ...],
) -> Any:
    if setting is not None:
        loader, folder, sys.path[:], variables = setting
        try:
            os.chdir(folder)
            os.environ.update(variables)
            importlib.invalidate_caches()
            jobs[token] = job_for(pickle.loads(loader)(), seeded=True)
        except Exception as error:
            return CannotLoad(f"a worker process could not load the function: {described(error)}")
        if len(jobs) > _JOBS_KEPT:
            jobs.popitem(last=False)
    if token not in jobs:
        return None
    jobs.move_to_end(token)
    try:
        if method == "learn":
            return [jobs[token].learn(*arguments)]
        return jobs[token].evaluate(*arguments, allocate=channel.allocate)  # type: ignore[misc]
    except RunError as error:
        return error
    except BaseException as error:
        return RunError(f"the function's call or result failed with {described(error)}")
    finally:
        sys.stdout.flush()
