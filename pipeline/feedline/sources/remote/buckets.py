"""S3, Google Cloud Storage and Azure, through fsspec. Credentials come from the environment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from feedline.loading import load
from feedline.sources.remote import urls
from feedline.sources.remote.store import Changed, Fetcher, Store, check_same, patiently
from feedline.sources.status import Status
from feedline_wire import AccessError, FeedlineError

_PACKAGES = {"s3": "s3fs", "gcs": "gcsfs", "azure": "adlfs"}
_VERSION_KEYS = ("generation", "ETag", "etag")


@cache
def _file_system(root: str, process: int) -> Any:
    """Connections cannot be shared with a forked process."""
    extra = urls.EXTRAS[root.partition(":")[0]]
    load(_PACKAGES[extra], extra)
    # A cached listing would hide a change.
    return load("fsspec").url_to_fs(root, use_listings_cache=False)[0]


@contextmanager
def _reaching(url: str) -> Iterator[Any]:
    """The file system, with its many kinds of failure reduced to ours."""
    try:
        yield _file_system(urls.root_of(url), os.getpid())
    except PermissionError as error:
        raise AccessError(f"{url} cannot be read: {error}; check the credentials") from None
    except (OSError, FeedlineError):
        raise
    except Exception as error:
        raise OSError(f"{type(error).__name__}: {error}") from error


def _status(info: dict[str, Any]) -> Status:
    if info["type"] == "directory":
        return Status("folder", place=info["name"])
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
    return Status("file", int(info["size"]), version.strip('"'))


class Buckets(Store):
    def status(self, url: str) -> Status | None:
        with _reaching(url) as files:
            try:
                return _status(files.info(url.rstrip("/")))
            except FileNotFoundError:
                return None

    def entries(self, folder: str) -> dict[str, Status | None]:
        with _reaching(folder) as files:
            listed = files.ls(folder, detail=True)
        # Consoles mark a folder with an empty object whose name ends in a slash.
        return {
            info["name"].rstrip("/").rpartition("/")[2]: _status(info)
            for info in listed
            if info["type"] == "directory" or not info["name"].endswith("/")
        }

    def fetcher(self, url: str, pinned: Status) -> Fetcher:
        return _Ranges(self, url, pinned)


class _Ranges(Fetcher):
    def __init__(self, store: Buckets, url: str, pinned: Status) -> None:
        self._store, self._url, self._pinned = store, url, pinned

    def fetch(self, start: int, stop: int) -> bytes:
        def attempt() -> bytes:
            try:
                with _reaching(self._url) as files:
                    data: bytes = files.cat_file(self._url, start=start, end=stop)
                if len(data) != stop - start:
                    raise OSError(f"{len(data):,} bytes arrived in place of {stop - start:,}")
            except FileNotFoundError:
                raise Changed("is gone") from None
            except OSError:
                check_same(self._store.status(self._url), self._pinned)
                raise
            return data

        return patiently(self._url, attempt)

    def confirm(self) -> None:
        check_same(patiently(self._url, lambda: self._store.status(self._url)), self._pinned)
