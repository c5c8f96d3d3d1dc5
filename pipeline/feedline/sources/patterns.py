"""From a path, folder or glob pattern to the regular files that it stands for."""

import fnmatch
import os
import re
import stat
from collections.abc import Iterator
from pathlib import PurePath

from feedline.sources.access import Access, retried
from feedline_wire import AccessError, SpecError

_WILDCARD = re.compile(r"[*?[]")
# Hidden files, and what tools leave beside data: _SUCCESS, _metadata, __MACOSX, Thumbs.db.
_NOT_DATA = re.compile(r"\..*|_[^.]*|Thumbs\.db|desktop\.ini", re.DOTALL)


def find_files(access: Access, pattern: str) -> list[tuple[str, os.stat_result]]:
    """The files in sorted order, each with its status. There is at least one."""
    found = retried(pattern, lambda: dict(_Search(access).matches(pattern)))
    if not found:
        raise SpecError(f"no file matches {pattern!r}; give a file, a folder or a glob pattern")
    return sorted(found.items())


def _join(folder: str, name: str) -> str:
    return os.path.join(folder, name)  # noqa: PTH118 (pathlib is slow for many files)


def _is_folder(status: os.stat_result | None) -> bool:
    return status is not None and stat.S_ISDIR(status.st_mode)


class _Search:
    """The `glob` module would follow links out of the allowed folders, and round in circles."""

    def __init__(self, access: Access) -> None:
        self._access = access

    def matches(self, pattern: str) -> Iterator[tuple[str, os.stat_result]]:
        parts = list(PurePath(pattern).parts)
        fixed = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
        start = str(PurePath(*parts[:fixed])) if fixed else ""
        paths = [start]
        status = self._access.status(start)
        if fixed < len(parts) and status is not None:
            status = self._access.status(pattern)
        if _is_folder(status):
            paths, parts = [pattern], ["**", "*"]
        elif status is not None:
            if not stat.S_ISREG(status.st_mode):
                raise AccessError(f"{pattern} is not a regular file")
            yield pattern, status
            return
        else:
            parts = parts[fixed:] + ["*"] * (parts[-1:] == ["**"])
        for index, part in enumerate(parts):
            last = index == len(parts) - 1
            found = (path for folder in paths for path in self._step(folder, part, last))
            paths = list(dict.fromkeys(found))
        for path in paths:
            status = self._access.status(path)
            if status is not None and stat.S_ISREG(status.st_mode):
                yield path, status

    def _step(self, folder: str, part: str, last: bool) -> list[str]:
        """What one part of a pattern matches in a folder. A name that exists means itself."""
        if part == "**":
            return list(self._folders(folder))
        if not _is_folder(self._access.status(folder)):
            return []
        literal = _join(folder, part)
        if not _WILDCARD.search(part) or ("[" in part and self._access.status(literal)):
            return [literal]
        names = [name for name, branches in self._entries(folder) if last or branches]
        asks_for_hidden = part[0] not in "*?["
        return [
            _join(folder, name)
            for name in fnmatch.filter(names, part)
            if asks_for_hidden or not _NOT_DATA.fullmatch(name)
        ]

    def _folders(self, top: str) -> Iterator[str]:
        """A folder and those below it, each once however many links lead to it."""
        seen, waiting = set(), [top]
        for folder in waiting:
            status = self._access.status(folder)
            if status is None or not _is_folder(status) or (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            yield folder
            waiting += [
                _join(folder, name)
                for name, branches in sorted(self._entries(folder))
                if branches and not _NOT_DATA.fullmatch(name)
            ]

    def _entries(self, folder: str) -> list[tuple[str, bool]]:
        try:
            return self._access.entries(folder)
        except PermissionError:
            raise AccessError(f"{folder} cannot be listed: permission denied") from None
