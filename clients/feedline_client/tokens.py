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


def stored_token(state: Path) -> str | None:
    with suppress(OSError):
        return token_file(state).read_text().strip()
    return None


def given_token() -> str | None:
    return os.environ.get("FEEDLINE_TOKEN", "").strip() or None


def find_token(loopback_port: int) -> str | None:
    """The token of this user's server. Whoever has the port now may be someone else."""
    states = [default_state()]
    with suppress(OSError):
        states.insert(0, Path(os.fsdecode(port_note(loopback_port).read_bytes())))
    return next(filter(None, map(stored_token, states)), None)
