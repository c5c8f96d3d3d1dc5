"""Where a server keeps its token, and how its user's clients find it."""

import os
from contextlib import suppress
from pathlib import Path

from feedline_wire.folders import default_state, user_folder

DEFAULT_PORT = 8470


def token_file(state: Path) -> Path:
    return state / "token"


def port_note(port: int) -> Path:
    """The file in which this user's server on a port names its state folder."""
    return user_folder() / "ports" / str(port)


def find_token(loopback_port: int | None) -> str | None:
    """`FEEDLINE_TOKEN`, or else the token of this user's server, for a loopback address only."""
    if token := os.environ.get("FEEDLINE_TOKEN", "").strip():
        return token
    if loopback_port is None:
        return None
    states = [default_state()]
    with suppress(OSError):
        states.insert(0, Path(os.fsdecode(port_note(loopback_port).read_bytes())))
    for state in states:
        with suppress(OSError):
            return token_file(state).read_text().strip()
    return None
