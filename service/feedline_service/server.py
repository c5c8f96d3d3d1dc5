"""A listening server, from its settings to its shutdown."""

import asyncio
import importlib.util
import ipaddress
import os
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from types import FrameType

import anyio.to_thread
import uvicorn

from feedline.runtime.budget import BUDGET, machine_memory
from feedline.runtime.cores import CORES, machine_cores
from feedline_service.admission.auth import Tokens, announced
from feedline_service.admission.draining import Drain
from feedline_service.app import create_app
from feedline_service.catalog import Catalog
from feedline_service.memory import give_back_memory
from feedline_service.monitoring.signin import Sessions
from feedline_service.pipelines.ray_cluster import connected
from feedline_service.pipelines.registry import Registry
from feedline_service.sending.protocols import HttpProtocol, WebSocketProtocol
from feedline_service.service import Service
from feedline_service.settings import Settings
from feedline_service.warming import warming
from feedline_wire import RunError, SpecError

_BACKLOG = 2048
_TICKS_A_SECOND = 10
_TIDY_AFTER_SECONDS, _TIDY_EVERY_SECONDS = 10, 40
_LOOPBACK_BUFFER = 1 << 19


class _Uvicorn(uvicorn.Server):
    """Drains at the first SIGTERM, and stops at once at a second or at Ctrl-C."""

    def __init__(self, config: uvicorn.Config, drain: Drain) -> None:
        super().__init__(config)
        self._drain, self._idle_seconds = drain, _TIDY_AFTER_SECONDS

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGTERM and not self._drain.has_begun:
            self._drain.begin()
        else:
            super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        if not counter % _TICKS_A_SECOND:
            self._idle_seconds = 0 if CORES.runs else self._idle_seconds + 1
            # Streams that come and go leave garbage, and holes in the heap.
            is_due = CORES.is_crowded and not counter % (_TIDY_EVERY_SECONDS * _TICKS_A_SECOND)
            is_due |= self._idle_seconds == _TIDY_AFTER_SECONDS
            chore = give_back_memory if is_due else bool
            # Even without one, as anyio ends its idle threads only when it is given work.
            self._chore = asyncio.create_task(anyio.to_thread.run_sync(chore))
            if threading.current_thread() is threading.main_thread():  # the process is ours
                sys.setswitchinterval(_switch_seconds())
        return await super().on_tick(counter) or self._drain.is_over


def _switch_seconds() -> float:
    """A request hops between threads, and each hop waits this long for one that is computing.
    Each waiting thread also wakes this often, which among many would be all that they do.
    """
    return 0.003 if len(CORES.runs) > 16 else 0.0005


class Server:
    """Listens from the moment it is made. `run` answers, until `stop` or a signal."""

    def __init__(self, settings: Settings, listener: socket.socket, registry: Registry) -> None:
        self.tokens = tokens = Tokens.of(settings)
        self.sessions = Sessions([tokens.full, tokens.read_only])
        self._listener, self.is_on_loopback = listener, _is_on_loopback(listener)
        service, tls = Service(settings, registry, tokens), _tls_context(settings)
        host, port = listener.getsockname()[:2]
        # A certificate is for a name, so with one the host stays as it was given.
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, settings.host if tls else host)
        self.url = f"http{'s' * bool(tls)}://{f'[{host}]' if ':' in host else host}:{port}"
        config = uvicorn.Config(
            create_app(service, self.sessions),
            ssl_context_factory=(lambda *_: tls) if tls else None,
            http=HttpProtocol,
            ws=WebSocketProtocol,
            ws_per_message_deflate=False,  # it would be a hundred times slower
            ws_ping_interval=None,  # a trainer that is busy does not answer pings
            ws_max_size=settings.max_body_size,
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            backlog=_BACKLOG,
            timeout_graceful_shutdown=1,
        )
        self._uvicorn = _Uvicorn(config, service.drain)

    def run(self) -> None:
        self._uvicorn.run([self._listener])

    def stop(self) -> None:
        self._uvicorn.should_exit = True


@contextmanager
def listening(settings: Settings) -> Iterator[Server]:
    for module in settings.functions:
        _check_importable(module)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(settings.host, settings.port))
        cluster = stack.enter_context(connected(settings))
        try:
            catalog = Catalog(settings.state, _catalog_url(settings))
            registry = Registry(settings, stack.enter_context(closing(catalog)), cluster)
            server = Server(settings, listener, registry)
        except OSError as error:
            raise RunError(
                f"cannot keep state in {settings.state}: {error}; "
                f"change --state{' or --catalog' * bool(settings.catalog)}"
            ) from None
        stack.enter_context(announced(listener.getsockname()[1], settings.state))
        stack.callback(setattr, BUDGET, "limit", BUDGET.limit)
        BUDGET.limit = int(settings.memory_budget or machine_memory() // 2)
        stack.callback(setattr, CORES, "limit", CORES.limit)
        CORES.limit = settings.cpu_budget or machine_cores()
        stack.enter_context(settings.holding_functions())
        stack.enter_context(warming())
        yield server


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        if settings.tls_key:
            raise SpecError("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise SpecError(
            f"--tls-cert and --tls-key must be a PEM certificate and its key: {error}"
        ) from None
    return context


def _catalog_url(settings: Settings) -> str | None:
    if settings.catalog and not settings.token:
        raise SpecError(
            "replicas of one --catalog must share a token, or a stream could not move between "
            "them; set the same FEEDLINE_TOKEN for each"
        )
    return settings.catalog.get_secret_value() if settings.catalog else None


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise RunError(
            f"cannot listen on {host}:{port}: {cause}; change --host or --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if _is_on_loopback(listener):
        _tune_for_loopback(listener)
    return listener


def _is_on_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def _tune_for_loopback(listener: socket.socket) -> None:
    """Without a network to fill, a small buffer keeps bytes in the cache, and pacing only slows."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _LOOPBACK_BUFFER)
    if sys.platform == "linux":
        with suppress(OSError):
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")


def _check_importable(module: str) -> None:
    try:
        found = module == "__main__" or importlib.util.find_spec(module)
    except (ImportError, ValueError):
        found = None
    if not found:
        raise SpecError(
            f"--functions {module}: there is no such module; give a dotted name such as "
            "my_project.transforms, from the working directory or PYTHONPATH"
        )
