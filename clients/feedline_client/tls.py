"""Whose certificates a client believes."""

import os
import ssl
from functools import cache

from feedline_wire import SpecError


def trusted_file(given: str | os.PathLike[str] | None) -> str | None:
    path = given or os.environ.get("FEEDLINE_CA_FILE")
    return os.path.abspath(path) if path else None


@cache
def tls_context(ca_file: str | None) -> ssl.SSLContext:
    """Checks the chain and the host's name, against `ca_file` or else the system's authorities."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise SpecError(
            f"ca_file (FEEDLINE_CA_FILE) must hold PEM certificates; {ca_file}: {error}"
        ) from None
