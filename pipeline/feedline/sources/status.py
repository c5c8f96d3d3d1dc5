"""What local folders and object stores have in common: a status, and failures that may pass."""

import errno
import os
import shutil
import time
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from feedline_wire import RunError

T = TypeVar("T")

RETRY_SECONDS = (0.05, 0.2, 0.8)


class Status(NamedTuple):
    kind: Literal["file", "folder", "other"]
    size: int = 0
    version: str = ""
    """A modification time or an ETag. As text, since some JSON readers round large integers."""
    place: Hashable = None
    """The same for all paths that lead to one folder."""


def retried(path: str, action: Callable[[], T], pauses: Iterable[float] | None = None) -> T:
    """What `action` gives. An I/O failure that outlasts a few tries is a `RunError`."""
    left = iter(RETRY_SECONDS if pauses is None else pauses)
    while True:
        try:
            return action()
        except OSError as error:
            if (pause := next(left, None)) is None:
                raise RunError(f"could not read {path}: {error.strerror or error}") from error
            time.sleep(pause)


def check_spare(folder: Path, nbytes: int) -> None:
    """Raises as a full disk does, while a catalog beside the folder still has room to grow."""
    usage = shutil.disk_usage(folder)
    if usage.free - nbytes < min(1 << 30, usage.total // 20):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
