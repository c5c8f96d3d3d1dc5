"""Whose certificates a client believes."""

import os
import ssl
from functools import cache
from pathlib import Path

from feedline_wire import SpecError


def trusted_file(given: str | os.PathLike[str] | None) -> str | None:
    path = given or os.environ.get("FEEDLINE_CA_FILE")
    return str(Path(path).resolve()) if path else None


@cache
def tls_context(ca_file: str | None) -> ssl.SSLContext:
    """Checks the chain and the host's name, against `ca_file` or else the system's authorities."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise SpecError(
            f"ca_file (FEEDLINE_CA_FILE) must hold PEM certificates; {ca_file}: {error}"
        ) from None
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the server's own certificate will do
    return context
