"""`feedline serve`, whose flags follow from `Settings`."""

import gc
import inspect
import os
import signal
import sqlite3
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Annotated, Any

import typer

from feedline.graph.scope import nothing_by_default
from feedline_service.flags import Flag, flags_of, spelled
from feedline_service.limits import Limits
from feedline_service.memory import memory_ceiling, share_one_heap
from feedline_service.monitoring.logs import json_logs
from feedline_service.server import Server, listening
from feedline_service.settings import Settings

_EXIT_SECONDS = 4
_ALLOCATIONS_A_COLLECTION = 20_000


def serve(arguments: list[str], load: Callable[..., Settings]) -> None:
    def command(**given: Any) -> None:
        """Run a server. Every flag has a variable: --memory-budget is FEEDLINE_MEMORY_BUDGET."""
        _run(load(**given))

    flags = [_parameter(flag) for flag in flags_of(Settings)]
    command.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(command)
    app(arguments, prog_name="feedline serve")


def _parameter(flag: Flag) -> inspect.Parameter:
    option = typer.Option(
        spelled(flag.name),
        metavar=flag.value,
        help=f"{flag.meaning}. Default: {flag.default}.".replace("`", ""),
        show_default=False,
        rich_help_panel="Limits" if flag.name in Limits.model_fields else None,
    )
    kind: Any = list[str] if flag.repeats else str
    return inspect.Parameter(
        flag.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def _run(settings: Settings) -> None:
    share_one_heap()
    with suppress(KeyboardInterrupt), json_logs(settings.log_level), listening(settings) as server:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        _allow_many_connections()
        _confine_sqlite(settings)
        _collect_garbage_seldom()
        print(greeting(server), flush=True)
        with memory_ceiling(settings.max_element_size), nothing_by_default():
            server.run()
    # Python waits for its threads before it exits, and one may be stuck in a user's function.
    give_up = threading.Timer(_EXIT_SECONDS, os._exit, [0])
    give_up.daemon = True
    give_up.start()


def greeting(server: Server) -> str:
    """A container's output goes to logs, whose readers must not get a link that signs them in."""
    if server.is_on_loopback or sys.stdout.isatty():
        page = f"(the link works once, for ten minutes): {server.sessions.link(server.url)}"
    else:
        page = f"(sign in with a token): {server.url}/"
    return f"Feedline is serving at {server.url}\nIts status page {page}"


def _collect_garbage_seldom() -> None:
    """A full collection walks every library's objects, and stops all streams meanwhile."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)


def _allow_many_connections() -> None:
    """The usual 1,024 descriptors would run out long before --max-streams."""
    if sys.platform != "win32":
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _confine_sqlite(settings: Settings) -> None:
    """Where a query's sorts spill, and how much memory it takes, are the whole process's."""
    folder = str(settings.state).replace("'", "''")
    with closing(sqlite3.connect(":memory:")) as db, suppress(sqlite3.Error, UnicodeError):
        db.execute(f"PRAGMA hard_heap_limit = {max(2 * settings.max_element_size, 1 << 29)}")
        db.execute(f"PRAGMA temp_store_directory = '{folder}'")
