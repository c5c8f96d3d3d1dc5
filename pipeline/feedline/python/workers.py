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
from feedline.python.usage import ON_WORKERS, own_usage
from feedline_wire import RunError

_IDLE_SECONDS = 120
_LIVES = 3
_JOBS_KEPT = 16
# Each worker is given one core, so its libraries should not start a thread for every core.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class CannotLoad(RunError):
    """A worker could not rebuild the function."""


@dataclass(frozen=True)
class Parcel:
    """A function as it is sent to workers: a pickled callable that gives it."""

    loader: bytes
    token: str = field(default_factory=lambda: uuid4().hex)


class _Worker:
    def __init__(self) -> None:
        context = load("loky.backend").get_context("loky")
        ours, theirs = context.Pipe()
        with theirs:
            self._process = context.Process(
                target=_serve, args=(theirs,), daemon=True, env=_environment()
            )
            self._process.start()
        self._channel = Channel(ours)
        self._usage = (0.0, 0.0)

    @property
    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def call(
        self, parcel: Parcel, method: str, arguments: tuple[Any, ...], check: Callable[[], None]
    ) -> Any:
        reply = self._ask((parcel.token, None, method, arguments), check)
        if reply is None:
            setting = (parcel.loader, os.getcwd(), sys.path, {**os.environ, **_environment()})  # noqa: PTH109
            reply = self._ask((parcel.token, setting, method, arguments), check)
        return reply

    def _ask(self, message: Any, check: Callable[[], None]) -> Any:
        self._channel.send(message)
        while not self._channel.connection.poll(0.05):
            check()
            if not self.is_alive:  # a child of the worker may hold the pipe open
                raise EOFError
        reply, usage = self._channel.receive()
        ON_WORKERS.add(*(now - before for now, before in zip(usage, self._usage, strict=True)))
        self._usage = usage
        return reply

    def stop(self, grace: float = 0) -> int | None:
        """Ends the process, and gives its exit code."""
        self._channel.connection.close()
        self._process.join(grace)
        if self.is_alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            self._process.join()
        code: int | None = self._process.exitcode
        return code


def _environment() -> dict[str, str]:
    threads = {name: os.environ.get(name, "1") for name in _THREAD_VARIABLES}
    # `hash(text)` and the order of a set must not depend on which worker gets the element.
    seed = os.environ.get("PYTHONHASHSEED", "")
    return threads | {"PYTHONHASHSEED": seed if seed.isdigit() else "0"}


_idle: list[_Worker] = []
_starting = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _borrow() -> _Worker:
    with _starting:
        while _idle:
            if (worker := _idle.pop()).is_alive:
                return worker
            worker.stop()
        return _Worker()


def on_worker(
    parcel: Parcel, method: str, arguments: tuple[Any, ...], check: Callable[[], None]
) -> Any:
    """A method of the function's `Job`, on a worker. If the worker dies, another one does it."""
    for _ in range(_LIVES):
        worker = _borrow()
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
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    threading.Thread(target=_follow_parent, args=(os.getppid(),), daemon=True).start()
    channel = Channel(connection)
    jobs: OrderedDict[str, Job] = OrderedDict()
    with contextlib.suppress(EOFError, OSError):
        while connection.poll(_IDLE_SECONDS):
            channel.send((_answer(channel, jobs, *channel.receive()), own_usage()))


def _follow_parent(parent: int) -> None:
    """Ends the worker if its parent is killed while a call is still running."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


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
