"""The files of a source as they were when it was built, and the check that they still are."""

import hashlib
import json
import os
from collections.abc import Sequence
from functools import cached_property
from io import FileIO
from typing import Any

from feedline.graph.arguments import argument, expected
from feedline.graph.scope import current_scope
from feedline.sources.access import Access, retried
from feedline.sources.patterns import find_files
from feedline_wire import AccessError, RunError

HASHED_BYTES = 32 << 20
"""Shared evenly among a source's files. A file larger than its share is sampled."""
_SAMPLES, _SAMPLE_BYTES = 16, 4096


def files_argument() -> Any:
    """Declares `files`. Fingerprints take the files' contents in place of their paths."""

    def one(value: Any) -> str:
        path = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(path, str) or not path or "\0" in path:
            raise expected("a path, a folder, a glob pattern or a list of them", value)
        return str(path)

    def convert(value: Any) -> str | list[str]:
        items = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(items, list | tuple) and items:
            return [one(item) for item in items]
        return one(items)

    paths = {"type": "array", "items": {"type": "string"}, "minItems": 1}
    return argument(convert, {"anyOf": [{"type": "string"}, paths]}, changes_result=False)


def pin_key(*parts: Any) -> str:
    return json.dumps(parts, sort_keys=True, default=repr)


class Listing:
    """The entries of a list keep their order; what each one matches is sorted."""

    def __init__(self, files: str | list[str]) -> None:
        scope = current_scope()
        self.files = files
        self._access = Access(scope)
        self._digests: list[str] | None = None

        def find() -> dict[str, Any]:
            patterns = [files] if isinstance(files, str) else files
            found = [file for pattern in patterns for file in find_files(self._access, pattern)]
            pinned = {
                "paths": [path for path, _ in found],
                "sizes": [status.st_size for _, status in found],
                # As text: nanoseconds exceed the integers that some JSON readers keep exact.
                "times": [str(status.st_mtime_ns) for _, status in found],
                "digests": None,
            }
            self._load(pinned)
            # With nothing to store, hashing waits until a fingerprint is asked for.
            digests = self.digests if scope.is_pinning else None
            return {**pinned, "digests": digests}

        self._load(scope.pin(pin_key("files", files), find))

    def _load(self, pinned: dict[str, Any]) -> None:
        self.paths: Sequence[str] = pinned["paths"]
        self.sizes: Sequence[int] = pinned["sizes"]
        self._times: Sequence[str] = pinned["times"]
        self._digests = pinned["digests"]

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def digests(self) -> list[str]:
        """A hash of each file's contents."""

        def digest(index: int) -> str:
            def attempt() -> str:
                with self.open(index) as file:
                    return self._digest(file, index)

            return retried(self.paths[index], attempt)

        if self._digests is None:
            self._digests = [digest(index) for index in range(len(self))]
        return self._digests

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Facts that depend on the files' contents and order, and not on their place."""
        contents = hashlib.sha256("".join(self.digests).encode()).hexdigest()[:32]
        return {"files": len(self), "bytes": sum(self.sizes), "contents": contents}

    def open(self, index: int) -> FileIO:
        """One of the files, which must be as it was listed."""
        try:
            file, status = self._access.open(self.paths[index])
        except (FileNotFoundError, NotADirectoryError):
            raise self.changed(index, "is gone") from None
        except PermissionError:
            raise AccessError(f"{self.paths[index]} cannot be read: permission denied") from None
        try:
            if status.st_size != self.sizes[index]:
                sizes = f"from {self.sizes[index]:,} to {status.st_size:,} bytes"
                raise self.changed(index, f"has changed {sizes}")
            # A copy has another time and the same contents, but only a whole hash can show that.
            if str(status.st_mtime_ns) != self._times[index] and (
                self._digests is None
                or self._is_sampled(index)
                or self._digest(file, index) != self._digests[index]
            ):
                raise self.changed(index, "has changed, or has a new modification time,")
        except BaseException:
            file.close()
            raise
        return file

    def changed(self, index: int, how: str) -> RunError:
        return RunError(
            f"{self.paths[index]} {how} since the pipeline was built; "
            "restore the file, or build and register the pipeline again"
        )

    def _is_sampled(self, index: int) -> bool:
        return self.sizes[index] > max(HASHED_BYTES // len(self), _SAMPLES * _SAMPLE_BYTES)

    def _digest(self, file: FileIO, index: int) -> str:
        size = self.sizes[index]
        hashed = hashlib.sha256(f"{size}:".encode())
        if not self._is_sampled(index):
            hashed.update(file.readall())
        else:
            for sample in range(_SAMPLES):
                file.seek((size - _SAMPLE_BYTES) * sample // (_SAMPLES - 1))
                hashed.update(file.read(_SAMPLE_BYTES))
        return hashed.hexdigest()[:16]
