"""Several real servers over one catalog, and comparing what they send."""

import hashlib
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from feedline_wire.encoding import Encoder
from tests.support.servers import ServerProcess


def digest(element):
    """Equal for elements of equal structure, dtypes, shapes and bytes."""
    return hashlib.sha256(b"".join(Encoder().elements(0, [element]))).hexdigest()


def digests(elements):
    return list(map(digest, elements))


@contextmanager
def started_together(*servers: ServerProcess):
    with ExitStack() as stack:
        with ThreadPoolExecutor(len(servers)) as threads:
            list(threads.map(stack.enter_context, servers))
        yield servers


def open_ranks(server, pipeline):
    """The ranks that are reading from this server."""
    with server.client() as client:
        return sorted(
            reader["rank"] for reader in client.stats(pipeline)["readers"] if reader["active"]
        )


@contextmanager
def without(server, how=signal.SIGKILL):
    """Ends a server, and starts it again afterwards."""
    server.stop(how)
    try:
        yield
    finally:
        server.start()
