"""Where a user's state lies, the same for a server, its clients and pipelines run in process."""

import os
from pathlib import Path

import platformdirs


def user_folder() -> Path:
    return platformdirs.user_state_path("feedline", appauthor=False)


def default_state() -> Path:
    return Path(os.environ.get("FEEDLINE_STATE") or user_folder()).expanduser()
