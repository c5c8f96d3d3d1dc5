"""The one way to reach a file or folder, confined to the folders and URLs that a scope allows."""

import errno
import os
import stat
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from feedline.graph.scope import Scope
from feedline.sources.remote import urls
from feedline.sources.remote.buckets import Buckets
from feedline.sources.remote.store import Store, patiently
from feedline.sources.remote.web import Web
from feedline.sources.status import Status
from feedline_wire import AccessError

# Opening a pipe must not wait for a writer.
_READ = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_OPENS_BY_PART = os.open in os.supports_dir_fd
_NOTHING_THERE = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL}


class Entry(NamedTuple):
    name: str
    branches: bool
    """Whether it may be a folder."""
    status: Status | None = None
    """Where the listing tells it."""


class Access:
    """Takes paths as users wrote them, and never shows where a link leads."""

    def __init__(self, scope: Scope) -> None:
        self._roots: list[Path] | None = None
        self._prefixes: list[str] | None = None
        if scope.data is not None:
            self._roots = [Path(root).resolve() for root in scope.data if not urls.is_url(root)]
            self._prefixes = [urls.as_prefix(str(url)) for url in scope.data if urls.is_url(url)]
        self._base = str(self._roots[0] if self._roots else Path.cwd())
        self._base_url = None
        if self._prefixes and scope.data and urls.is_url(scope.data[0]):
            self._base_url = self._prefixes[0]
        # In lower case, as some file systems ignore case.
        self._hidden = tuple(f"{path}{os.sep}".lower() for path in scope.hidden)

    def remote(self, path: str) -> tuple[Store, str] | None:
        """The store and the URL that a path stands for; None for a local one."""
        if not urls.is_url(path):
            if self._base_url is None or Path(path).is_absolute():
                return None
            path = f"{self._base_url}/{path}"
        urls.check(path, self._prefixes)
        return Web(self._prefixes) if urls.is_web(path) else Buckets(), path

    def place_of(self, path: str) -> str:
        """A URL or an absolute path."""
        remote = self.remote(path)
        return remote[1] if remote else os.path.normpath(Path(self._base, path))

    def where_relative(self, path: str) -> str:
        """For the end of a message that nothing is there."""
        if self._roots is None or urls.is_url(path) or Path(path).is_absolute():
            return ""
        return f". A relative path is under the first --data, {self._base_url or self._base}"

    def open(self, path: str) -> tuple[FileIO, os.stat_result]:
        """A regular local file, for reading, and its status."""
        descriptor = self.descriptor(path)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise AccessError(f"{path} is not a regular file")
            return FileIO(descriptor), status
        except BaseException:
            os.close(descriptor)
            raise

    def status(self, path: str) -> Status | None:
        """The status of what the path leads to; None if there is nothing."""
        if remote := self.remote(path):
            return patiently(path, lambda: remote[0].status(remote[1]))
        place = self._locate(path)
        try:
            found = os.stat(place, follow_symlinks=self._roots is None)  # noqa: PTH116
        except PermissionError:
            raise AccessError(f"{path} cannot be reached: permission denied") from None
        except OSError as error:
            if error.errno in _NOTHING_THERE:
                return None
            raise
        if stat.S_ISREG(found.st_mode):
            return Status("file", found.st_size, str(found.st_mtime_ns))
        is_folder = stat.S_ISDIR(found.st_mode)
        return Status("folder" if is_folder else "other", place=(found.st_dev, found.st_ino))

    def entries(self, folder: str) -> list[Entry]:
        if remote := self.remote(folder):
            listed = patiently(folder, lambda: remote[0].entries(remote[1]))
            return [Entry(n, s is None or s.kind == "folder", s) for n, s in listed.items()]
        inside = self._locate(folder).rstrip(os.sep) + os.sep
        place = self.descriptor(folder) if _OPENS_BY_PART else inside
        try:
            with os.scandir(place) as found:
                return [
                    Entry(entry.name, not entry.is_file(follow_symlinks=False))
                    for entry in found
                    if not self._is_hidden(inside + entry.name)
                ]
        finally:
            if isinstance(place, int):
                os.close(place)

    def local_path(self, path: str) -> Path:
        """Where a path leads, for a library that opens files only by name."""
        return Path(self._locate(path)).resolve()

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

    def descriptor(self, path: str) -> int:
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
