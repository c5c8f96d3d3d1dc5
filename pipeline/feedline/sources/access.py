"""The one way to reach a file or folder, confined to the folders that a scope allows."""

import errno
import os
import stat
import time
from collections.abc import Callable
from io import FileIO
from pathlib import Path
from typing import TypeVar

from feedline.graph.scope import Scope
from feedline_wire import AccessError, RunError

T = TypeVar("T")

RETRY_SECONDS = (0.05, 0.2, 0.8)
# Opening a pipe must not wait for a writer.
_READ = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_OPENS_BY_PART = os.open in os.supports_dir_fd
_NOTHING_THERE = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL}


def retried(path: str, action: Callable[[], T]) -> T:
    """What `action` gives. An I/O failure that outlasts a few tries is a `RunError`."""
    pauses = iter(RETRY_SECONDS)
    while True:
        try:
            return action()
        except OSError as error:
            if (pause := next(pauses, None)) is None:
                raise RunError(f"could not read {path}: {error.strerror or error}") from error
            time.sleep(pause)


class Access:
    """Takes paths as users wrote them, and shows no other form of them in a message."""

    def __init__(self, scope: Scope) -> None:
        self._roots = None if scope.data is None else [Path(r).resolve() for r in scope.data]
        self._base = str(self._roots[0] if self._roots else Path.cwd())
        # In lower case, as some file systems ignore case.
        self._hidden = tuple(f"{path}{os.sep}".lower() for path in scope.hidden)

    def open(self, path: str) -> tuple[FileIO, os.stat_result]:
        """A regular file, for reading, and its status."""
        descriptor = self._descriptor(path)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise AccessError(f"{path} is not a regular file")
            return FileIO(descriptor), status
        except BaseException:
            os.close(descriptor)
            raise

    def status(self, path: str) -> os.stat_result | None:
        """The status of what the path leads to; None if there is nothing."""
        place = self._locate(path)
        try:
            return os.stat(place, follow_symlinks=self._roots is None)  # noqa: PTH116
        except PermissionError:
            raise AccessError(f"{path} cannot be reached: permission denied") from None
        except OSError as error:
            if error.errno in _NOTHING_THERE:
                return None
            raise

    def entries(self, folder: str) -> list[tuple[str, bool]]:
        """The names in a folder, each with whether it may be a folder itself."""
        inside = self._locate(folder).rstrip(os.sep) + os.sep
        place = self._descriptor(folder) if _OPENS_BY_PART else inside
        try:
            with os.scandir(place) as found:
                return [
                    (entry.name, not entry.is_file(follow_symlinks=False))
                    for entry in found
                    if not self._is_hidden(inside + entry.name)
                ]
        finally:
            if isinstance(place, int):
                os.close(place)

    def _locate(self, path: str) -> str:
        """Where a path leads. The refusal is the same whether or not anything is there."""
        place = os.path.join(self._base, path)  # noqa: PTH118 (pathlib is slow for many files)
        if self._roots is None:
            return place
        place = os.path.realpath(place)
        self._root_of(place, path)
        if self._is_hidden(place):
            raise AccessError(f"{path} leads to the server's own state, which no pipeline may read")
        return place

    def _is_hidden(self, place: str) -> bool:
        return (place + os.sep).lower().startswith(self._hidden)

    def _root_of(self, place: str, path: str) -> str:
        for root in map(str, self._roots or ()):
            if (place + os.sep).startswith(root.rstrip(os.sep) + os.sep):
                return root
        raise AccessError(
            f"{path} leads outside the folders that the server may read; "
            "its operator allows a folder with --data"
        )

    def _descriptor(self, path: str) -> int:
        place = self._locate(path)
        if self._roots is None or not _OPENS_BY_PART:
            return os.open(place, _READ)
        # No link is followed below the root, so one swapped in since the check leads nowhere.
        root = self._root_of(place, path)
        descriptor = os.open(root, _READ)
        for part in Path(place[len(root) :].lstrip(os.sep)).parts:
            parent = descriptor
            try:
                descriptor = os.open(part, _READ | os.O_NOFOLLOW, dir_fd=parent)
            finally:
                os.close(parent)
        return descriptor
