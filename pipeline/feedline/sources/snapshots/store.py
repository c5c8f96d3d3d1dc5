"""The snapshots in a state folder: one file each, named by its key."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from feedline.sources.snapshots.manifest import Manifest, Unreadable
from feedline.sources.snapshots.writing import sweep
from feedline_wire import NotFoundError, SpecError

_SUFFIX = ".arrow"


class Entry(NamedTuple):
    key: str
    nbytes: int
    modified: float
    manifest: Manifest | None
    """None if the file cannot be read."""


class Store:
    def __init__(self, state: Path) -> None:
        self.folder = state / "snapshots"

    def path(self, key: str) -> Path:
        return self.folder / f"{key}{_SUFFIX}"

    def create(self) -> None:
        """Snapshots hold data that other users of the machine may have no right to."""
        for folder in (self.folder.parent, self.folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)

    def all_keys(self) -> list[str]:
        """Also clears away what killed writers have left."""
        sweep(self.folder)
        return sorted(path.stem for path in self.folder.glob(f"*{_SUFFIX}"))

    def entries(self) -> list[Entry]:
        """Oldest first."""
        found = []
        for key in self.all_keys():
            with contextlib.suppress(FileNotFoundError), self.path(key).open("rb") as file:
                status, manifest = self.path(key).stat(), None
                with contextlib.suppress(Unreadable):
                    manifest = Manifest.read(file, key)
                found.append(Entry(key, status.st_size, status.st_mtime, manifest))
        return sorted(found, key=lambda entry: entry.modified)

    def find(self, prefix: str) -> str:
        """The one key that begins like this."""
        found = [key for key in self.all_keys() if prefix and key.startswith(prefix)]
        if not found:
            raise NotFoundError(f"no snapshot in {self.folder} has a key that begins {prefix!r}")
        if len(found) > 1:
            raise SpecError(f"{len(found)} snapshots have keys that begin {prefix!r}; give more")
        return found[0]

    def delete(self, key: str) -> None:
        self.path(key).unlink(missing_ok=True)
