"""From a path, folder, URL or glob pattern to the regular files that it stands for."""

import fnmatch
import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from feedline.expr.stopping import check_wanted
from feedline.sources.ahead import side_by_side
from feedline.sources.remote import urls
from feedline.sources.status import Status, retried
from feedline.sources.storage.access import Access, Entry
from feedline_wire import AccessError, SpecError

MOST_EXPANDED = 100_000
_WILDCARD = re.compile(r"[*?[]")
_BRACES = re.compile(r"\{(?:(\d{1,12})\.\.(\d{1,12})|([^{},]*,[^{}]*))\}")
_MOST_DEPTH = 256  # a web server can make up folders without end


class Selection(NamedTuple):
    """What a folder or a wildcard stands for. A file that is named is always taken."""

    # Hidden files, and what tools leave beside data: _SUCCESS, _metadata, __MACOSX, Thumbs.db.
    left_out: str = r"\..*|_[^.]*|Thumbs\.db|desktop\.ini"
    """Of the names of files and folders."""
    wanted: str = ".*"
    """Of the names of files."""
    noun: str = "file"


def find_files(access: Access, pattern: str, selection: Selection) -> list[tuple[str, Status]]:
    """The files in sorted order, each with its status. There is at least one."""

    def matches(one: str) -> dict[str, Status]:
        if found := retried(one, lambda: dict(_Search(access, selection).matches(one))):
            return found
        raise SpecError(
            f"no {selection.noun} matches {one!r}; give a file, a folder or a glob pattern"
            + access.where_relative(one)
        )

    if not _BRACES.search(pattern) or _is_there(access, pattern):
        return sorted(matches(pattern).items())
    each = side_by_side if access.remote(pattern) else map
    return sorted(
        {k: v for some in each(matches, _expanded(pattern)) for k, v in some.items()}.items()
    )


def find_folders(access: Access, folder: str, selection: Selection) -> list[str] | None:
    """The names of the folders in a folder, sorted. None if it is no folder."""
    search = _Search(access, selection)

    def find() -> list[str] | None:
        if not _is_there(access, folder) or not search.is_folder(folder):
            return None
        return [name for name in search.branches(folder) if search.is_folder(join(folder, name))]

    return retried(folder, find)


def join(folder: str, name: str) -> str:
    if urls.is_url(folder):
        return f"{folder.rstrip('/')}/{name}"
    return os.path.join(folder, name)  # noqa: PTH118 (pathlib is slow for many files)


def _is_there(access: Access, path: str) -> bool:
    """Whether a name means itself. A web server may take a pattern for a bad request."""
    remote = access.remote(path)
    if remote and urls.is_web(remote[1]) and ("*" in path or _BRACES.search(path)):
        return False
    return retried(path, lambda: access.status(path)) is not None


def _expanded(pattern: str) -> list[str]:
    """The patterns that `{000..123}` and `{train,test}` stand for."""
    made, at = [""], 0
    for braces in _BRACES.finditer(pattern):
        first, last, listed = braces.groups()
        count = listed.count(",") + 1 if listed else int(last) - int(first) + 1
        if not 0 < count * len(made) <= MOST_EXPANDED or count * len(made) * len(pattern) > 1 << 26:
            raise SpecError(f"{pattern!r:.200} must stand for 1 to {MOST_EXPANDED:,} names")
        if listed:
            options = listed.split(",")
        else:
            options = [str(int(first) + step).zfill(len(first)) for step in range(count)]
        between, at = pattern[at : braces.start()], braces.end()
        made = [start + between + option for start in made for option in options]
    return [start + pattern[at:] for start in made]


class _Search:
    """The `glob` module would follow links out of the allowed folders, and round in circles."""

    def __init__(self, access: Access, selection: Selection) -> None:
        self._access = access
        self._left_out = re.compile(selection.left_out, re.DOTALL).fullmatch
        self._wanted = re.compile(selection.wanted, re.DOTALL).fullmatch
        # Each look into a store is a request, so none is made twice.
        self._known: dict[str, Status | None] = {}
        self._listed: dict[str, list[Entry]] = {}

    def matches(self, pattern: str) -> Iterator[tuple[str, Status]]:
        start, parts = self._split(pattern)
        if parts and self._status(start) and _is_there(self._access, pattern):
            start, parts = pattern, []
        if not parts:
            start, status = pattern, self._status(pattern)
            if status and status.kind == "other":
                raise AccessError(f"{pattern} is not a regular file")
            if status and status.kind == "file":
                yield pattern, status
                return
        parts = parts or ["**"]
        parts += ["*"] * (parts[-1] == "**")
        found = list(self._files(start, parts))
        # A pattern that matches only folders, such as day=2024-01-*, stands for their files.
        is_deep = parts[-2:] == ["**", "*"]
        yield from found if found or is_deep else self._files(start, [*parts, "**", "*"])

    def _files(self, start: str, parts: list[str]) -> Iterator[tuple[str, Status]]:
        paths = [start]
        for index, part in enumerate(parts):
            last = index == len(parts) - 1
            found = (path for folder in paths for path in self._step(folder, part, last))
            paths = list(dict.fromkeys(found))
        each = side_by_side if self._access.remote(start) else map
        for path, status in zip(paths, each(self._status, paths), strict=True):
            if status and status.kind == "file":
                yield path, status

    def _split(self, pattern: str) -> tuple[str, list[str]]:
        """The folder before the first wildcard, and the parts from there on."""
        if is_url := urls.is_url(pattern):
            if urls.is_web(pattern) and "?" in pattern:  # a query
                return pattern, []
            root = urls.root_of(pattern)
            parts = [root, *filter(None, pattern[len(root) :].split("/"))]
        else:
            parts = list(PurePath(pattern).parts)
        wild = (i for i in range(is_url, len(parts)) if _WILDCARD.search(parts[i]))
        fixed = next(wild, len(parts))
        if is_url:
            return "/".join(parts[:fixed]) + "/", parts[fixed:]
        return str(PurePath(*parts[:fixed])) if fixed else "", parts[fixed:]

    def _status(self, path: str) -> Status | None:
        if path not in self._known:
            check_wanted()
            self._known[path] = self._access.status(path)
        return self._known[path]

    def is_folder(self, path: str) -> bool:
        status = self._status(path)
        return status is not None and status.kind == "folder"

    def branches(self, folder: str) -> list[str]:
        """The names in a folder that may be folders to go into."""
        entries = self._entries(folder)
        return sorted(e.name for e in entries if e.branches and not self._left_out(e.name))

    def _step(self, folder: str, part: str, last: bool) -> list[str]:
        """What one part of a pattern matches in a folder. A name that exists means itself."""
        if part == "**":
            return list(self._folders(folder))
        if not self.is_folder(folder):
            return []
        literal = join(folder, part)
        if not _WILDCARD.search(part) or ("[" in part and _is_there(self._access, literal)):
            return [literal]
        entries = self._entries(folder)
        names = [e.name for e in entries if (self._wanted(e.name) if last else e.branches)]
        asks_for_hidden = part[0] not in "*?["
        return [
            join(folder, name)
            for name in fnmatch.filter(names, part)
            if asks_for_hidden or not self._left_out(name)
        ]

    def _folders(self, top: str) -> Iterator[str]:
        """A folder and those below it, each once however many links lead to it."""
        seen, waiting = set(), [top]
        for folder in waiting:
            status = self._status(folder)
            if status is None or status.kind != "folder" or status.place in seen:
                continue
            if folder.count("/") > _MOST_DEPTH:
                raise SpecError(f"{top} has folders more than {_MOST_DEPTH} deep")
            seen.add(status.place)
            yield folder
            waiting += [join(folder, name) for name in self.branches(folder)]

    def _entries(self, folder: str) -> list[Entry]:
        if folder not in self._listed:
            try:
                self._listed[folder] = entries = self._access.entries(folder)
            except PermissionError:
                raise AccessError(f"{folder} cannot be listed: permission denied") from None
            self._known.update((join(folder, e.name), e.status) for e in entries if e.status)
        return self._listed[folder]
