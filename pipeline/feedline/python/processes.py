"""Starts worker processes that hold nothing of this one: no thread, lock or CUDA state.

Importing NumPy and Feedline takes a worker half a second. On Linux one clean process does that,
and each worker is a fork of it, which takes milliseconds and shares that memory.
"""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing import connection, reduction
from typing import Any, Protocol, TypeAlias

from feedline.loading import load

Serve: TypeAlias = Callable[[Any], None]

IDLE_SECONDS = 120
_FOLLOW_SECONDS = 0.5
# Each worker is given one core, so its libraries should not start a thread for every core.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Process(Protocol):
    @property
    def pid(self) -> int: ...

    @property
    def exitcode(self) -> int | None: ...


def environment() -> dict[str, str]:
    threads = {name: os.environ.get(name, "1") for name in _THREAD_VARIABLES}
    # `hash(text)` and the order of a set must not depend on which worker gets the element.
    seed = os.environ.get("PYTHONHASHSEED", "")
    return threads | {"PYTHONHASHSEED": seed if seed.isdigit() else "0"}


def start(serve: Serve) -> tuple[Process, Any]:
    """A process that calls `serve` with its end of a connection, and our end."""
    if sys.platform != "linux":
        return _spawned(_as_worker, serve)
    with _Template.lock:
        with contextlib.suppress(EOFError, OSError):  # it ends when it has long been idle
            if _Template.current:
                return _Template.current.fork(serve)
        _Template.current = _Template()
        return _Template.current.fork(serve)


def _spawned(target: Callable[..., None], *arguments: Any) -> tuple[Any, Any]:
    # Unlike multiprocessing, loky does not run the user's script again.
    context = load("loky.backend").get_context("loky")
    ours, theirs = context.Pipe()
    with theirs:
        process = context.Process(
            target=target, args=(theirs, *arguments), daemon=True, env=environment()
        )
        process.start()
    return process, ours


class _Template:
    current: "_Template | None" = None
    lock = threading.RLock()

    def __init__(self) -> None:
        self._process, self._connection = _spawned(_fork_on_request)

    @classmethod
    def forget(cls) -> None:
        cls.current, cls.lock = None, threading.RLock()

    def fork(self, serve: Serve) -> tuple[Process, Any]:
        ours, theirs = connection.Pipe()
        with theirs:
            return _Forked(self, self.ask(serve, theirs.fileno())), ours

    def ask(self, request: Serve | int, descriptor: int | None = None) -> Any:
        with self.lock:
            try:
                self._connection.send(request)
                if descriptor is not None:
                    reduction.send_handle(self._connection, descriptor, self._process.pid)
                return self._connection.recv()
            except BaseException:
                self._connection.close()  # or the next request would get this one's answer
                raise


class _Forked:
    def __init__(self, template: _Template, pid: int) -> None:
        self._template, self.pid = template, pid
        self._code: int | None = None

    @property
    def exitcode(self) -> int | None:
        if self._code is None:
            try:
                self._code = self._template.ask(self.pid)
            except (EOFError, OSError):
                self._code = 0  # it follows its parent
        return self._code


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Template.forget)


def _fork_on_request(requests: Any) -> None:
    """Answers a function with the pid of a fork that runs it, and a pid with its exit code."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent, needed_at = os.getppid(), time.monotonic()
    living: set[int] = set()
    ended: dict[int, int] = {}
    with contextlib.suppress(EOFError, OSError):
        while os.getppid() == parent and time.monotonic() < needed_at + IDLE_SECONDS:
            request = requests.recv() if requests.poll(_FOLLOW_SECONDS) else None
            while living and (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                living.discard(reaped[0])
                ended[reaped[0]] = os.waitstatus_to_exitcode(reaped[1])
            if isinstance(request, int):
                requests.send(ended.pop(request, None))
            elif request:
                with connection.Connection(reduction.recv_handle(requests)) as theirs:
                    living.add(pid := _fork(requests, theirs, request))
                requests.send(pid)
            if living:
                needed_at = time.monotonic()


def _fork(requests: Any, theirs: Any, serve: Serve) -> int:
    if pid := os.fork():
        return pid
    try:
        requests.close()
        _as_worker(theirs, serve)
    finally:
        os._exit(0)


def _as_worker(theirs: Any, serve: Serve) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    threading.Thread(target=_follow_parent, args=(os.getppid(),), daemon=True).start()
    serve(theirs)


def _follow_parent(parent: int) -> None:
    """Ends the worker if its parent is killed while a call is still running."""
    while os.getppid() == parent:
        time.sleep(_FOLLOW_SECONDS)
    os._exit(0)
