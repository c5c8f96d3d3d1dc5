"""Making sure of a server before it gets a token that nobody gave for it.

Any user of the machine can listen on a free port, and would be sent the token.
"""

import hmac
import json
import secrets
from contextlib import suppress

from feedline_client.connection import Address, Connection
from feedline_client.responses import read_response
from feedline_client.steps import Steps
from feedline_wire import AuthError
from feedline_wire.proof import proof

_MOST_BYTES = 1 << 10


def demand_proof(connection: Connection, address: Address, token: str) -> Steps[None]:
    """Asks on the connection that will carry the token, as the next could reach someone else."""
    challenge = secrets.token_hex(16)
    expected = proof(token, challenge, *connection.ends())
    yield from connection.send(
        f"GET {address.prefix}/healthz?challenge={challenge} HTTP/1.1\r\n"
        f"Host: {address.authority}\r\n\r\n".encode()
    )
    response = yield from read_response(connection)
    answer, filled = memoryview(bytearray(_MOST_BYTES)), 0
    while filled < _MOST_BYTES and (count := (yield from response.read_into(answer[filled:]))):
        filled += count
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        if hmac.compare_digest(json.loads(bytes(answer[:filled]))["proof"], expected):
            return
    raise AuthError(
        f"{address} did not prove that it is your server, so it was not sent your token. If it is "
        "another user's, or yours behind a tunnel or proxy, pass token= or set FEEDLINE_TOKEN"
    )
