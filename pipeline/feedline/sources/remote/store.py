"""What a kind of remote storage supplies."""

from collections.abc import Callable
from typing import TypeVar

from feedline.sources.status import Status, retried

T = TypeVar("T")

RETRY_SECONDS = (0.05, 0.25, 1.0, 2.0, 4.0)


class Changed(Exception):
    """The object is no longer the one that was listed. The text says how."""


def patiently(url: str, action: Callable[[], T]) -> T:
    return retried(url, action, RETRY_SECONDS)


def check_same(found: Status | None, pinned: Status) -> None:
    if found is None:
        raise Changed("is gone")
    if (found.size, found.version) != (pinned.size, pinned.version):
        raise Changed("has changed")


class Fetcher:
    """Reads ranges of one object, and retries for itself."""

    concurrent = True
    """Whether several ranges may be asked for at once."""

    def fetch(self, start: int, stop: int) -> bytes:
        raise NotImplementedError

    def confirm(self) -> None:
        """Raises `Changed` unless all that was fetched so far is of the pinned version."""

    def close(self) -> None:
        pass


class Store:
    """Its methods raise `OSError` for a failure that may pass."""

    def status(self, url: str) -> Status | None:
        raise NotImplementedError

    def entries(self, folder: str) -> dict[str, Status | None]:
        """The names in a folder, each with its status where the listing tells it."""
        raise NotImplementedError

    def fetcher(self, url: str, pinned: Status) -> Fetcher:
        raise NotImplementedError
