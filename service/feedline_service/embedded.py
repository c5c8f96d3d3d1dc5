"""A server inside this process, for a notebook or a test."""

import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

from feedline_client import Client

Folder: TypeAlias = str | os.PathLike[str]

_STOP_SECONDS = 5


@contextmanager
def serve(
    data: Folder | Sequence[Folder] | None = None,
    functions: str | Sequence[str] | None = None,
    *,
    state: Folder | None = None,
    port: int = 0,
    **settings: Any,
) -> Iterator[Client]:
    """Runs a server on a thread of its own, and gives a client of it.

    The arguments are those of `feedline serve`, except that by default the port is any free one
    and the state is temporary. Other processes can use the client's `url`.
    """
    # FastAPI, SQLAlchemy and pydantic take a second to load, which most commands do without.
    from feedline_service.server import listening
    from feedline_service.settings import Settings

    with ExitStack() as stack:
        state = state or stack.enter_context(tempfile.TemporaryDirectory(prefix="feedline-"))
        loaded = Settings.load(data=data, functions=functions, state=state, port=port, **settings)
        server = stack.enter_context(listening(loaded))
        thread = threading.Thread(target=server.run, name="feedline-server", daemon=True)
        thread.start()
        stack.callback(thread.join, _STOP_SECONDS)
        stack.callback(server.stop)
        client = stack.enter_context(
            Client(server.url, server.tokens.full, ca_file=loaded.tls_cert)
        )
        client.list()  # waits until the server answers
        yield client
