"""How a server shows that it knows a token, without telling it."""

import hmac
import ipaddress
from collections.abc import Sequence
from typing import Any


def proof(token: str, challenge: str, client: Sequence[Any], server: Sequence[Any]) -> str:
    """Bound to both ends of the connection, so that one passed on by a relay does not fit."""
    ends = " ".join(f"{_plain(host)} {port}" for host, port, *_ in (client, server))
    return hmac.new(token.encode(), f"proof {ends} {challenge}".encode(), "sha256").hexdigest()


def _plain(host: str) -> str:
    address = ipaddress.ip_address(host)
    return str(getattr(address, "ipv4_mapped", None) or address)
