"""The files of a source as they were when it was built, and the check that they still are."""

import hashlib
import json
import os
import stat
from collections.abc import Callable, Sequence
from io import FileIO
from typing import Any, TypeVar

from feedline.expr.stopping import check_wanted
from feedline.graph.arguments import argument, expected
from feedline.graph.scope import current_scope
from feedline.remembering import cached_property
from feedline.sources.ahead import side_by_side
from feedline.sources.remote.store import Fetcher
from feedline.sources.status import Status, retried
from feedline.sources.storage.access import Access
from feedline.sources.storage.patterns import Selection, find_files
from feedline_wire import AccessError, RunError, SpecError

T = TypeVar("T")
R = TypeVar("R")

HASHED_BYTES = 32 << 20
"""Shared evenly among a source's files. A file larger than its share is sampled."""
_SAMPLES, _SAMPLE_BYTES = 16, 4096
_MOST_HASHED_BYTES = 512 << 20  # of very many files, for which the least share is too much
_ANY_FILE = Selection()


def files_argument() -> Any:
    """Declares `files`. Fingerprints take the files' contents in place of their paths."""

    def one(value: Any) -> str:
        path = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(path, str) or not path or "\0" in path:
            raise expected("a path, a folder, a glob pattern or a list of them", value)
        return str(path)

    def convert(value: Any) -> str | list[str]:
        if getattr(getattr(value, "dtype", None), "kind", "U") not in "UOT":
            raise SpecError(
                "expected paths, found an array; from_tensor_slices reads one in memory"
            )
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

    def __init__(self, files: str | list[str], selection: Selection = _ANY_FILE) -> None:
        scope = current_scope()
        self.files, self.scope = files, scope
        self._access = Access(scope)
        self._digests: list[str] | None = None

        def find() -> dict[str, Any]:
            patterns = [files] if isinstance(files, str) else files
            found = [
                file
                for pattern in patterns
                for file in find_files(self._access, pattern, selection)
            ]
            pinned = {
                "paths": [path for path, _ in found],
                "sizes": [status.size for _, status in found],
                "versions": [status.version for _, status in found],
                "digests": None,
            }
            self._load(pinned)
            # With nothing to store, hashing waits until a fingerprint is asked for.
            digests = self.digests if scope.is_pinning else None
            return {**pinned, "digests": digests}

        self._load(scope.pin(pin_key("files", files, selection.noun), find))

    def _load(self, pinned: dict[str, Any]) -> None:
        self.paths: Sequence[str] = pinned["paths"]
        self.sizes: Sequence[int] = pinned["sizes"]
        self.versions: Sequence[str] = pinned["versions"]
        """Each file's modification time, or the ETag of a remote one."""
        self._digests = pinned["digests"]

    def __len__(self) -> int:
        return len(self.paths)

    @cached_property
    def nbytes(self) -> int:
        return sum(self.sizes)

    @cached_property
    def is_remote(self) -> bool:
        return any(
            map(self._access.remote, [self.files] if isinstance(self.files, str) else self.files)
        )

    @property
    def places(self) -> list[bytes]:
        """Where the files lie, wherever the process runs. Not for messages."""
        return [os.fsencode(self.place_of(path)) for path in self.paths]

    def place_of(self, path: str) -> str:
        return self._access.place_of(path)

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Work that reads some of the files: side by side, if it waits for a network."""
        if self.is_remote:
            return side_by_side(work, items)
        results = []
        for item in items:
            check_wanted()
            results.append(work(item))
        return results

    @property
    def digests(self) -> list[str]:
        """A hash of each file's contents or, where those are too costly, of its version."""

        def digest(index: int) -> str:
            def attempt() -> str:
                with self.open(index)[0] as file:
                    return self._digest(file, index)

            check_wanted()
            if self._is_too_many or self._access.remote(self.paths[index]):
                described = f"{self.sizes[index]}@{self.versions[index]}"
                return hashlib.sha256(described.encode()).hexdigest()[:16]
            return retried(self.paths[index], attempt)

        if self._digests is None:
            self._digests = [digest(index) for index in range(len(self))]
        return self._digests

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Facts that depend on the files' contents and order, and not on their place."""
        contents = hashlib.sha256("".join(self.digests).encode()).hexdigest()[:32]
        return {"files": len(self), "bytes": sum(self.sizes), "contents": contents}

    def fetcher(self, index: int) -> Fetcher | None:
        """The reader of a remote file; None for a local one."""
        if not (remote := self.is_remote and self._access.remote(self.paths[index])):
            return None
        return remote[0].fetcher(remote[1], Status("file", self.sizes[index], self.versions[index]))

    def open(self, index: int) -> tuple[FileIO, os.stat_result]:
        """A local file, which must be as it was listed. Sources read through `StoredFile`."""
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
            if str(status.st_mtime_ns) != self.versions[index] and (
                self._digests is None
                or self._is_too_many
                or self._is_sampled(index)
                or self._digest(file, index) != self._digests[index]
            ):
                raise self.changed(index, "has changed, or has a new modification time,")
        except BaseException:
            file.close()
            raise
        return file, status

    def unchanged_bytes(self, index: int) -> bytes | None:
        """A local file in four system calls; None unless it plainly is as it was listed."""
        size, descriptor = self.sizes[index], self._access.descriptor(self.paths[index])
        try:
            data, status = os.pread(descriptor, size, 0), os.fstat(descriptor)
        finally:
            os.close(descriptor)
        is_same = len(data) == size == status.st_size and stat.S_ISREG(status.st_mode)
        return data if is_same and str(status.st_mtime_ns) == self.versions[index] else None

    def changed(self, index: int, how: str) -> RunError:
        return RunError(
            f"{self.paths[index]} {how} since the pipeline was built; "
            "restore the file, or build and register the pipeline again"
        )

    @cached_property
    def _is_too_many(self) -> bool:
        least = _SAMPLES * _SAMPLE_BYTES
        return sum(min(max(size, _SAMPLE_BYTES), least) for size in self.sizes) > _MOST_HASHED_BYTES

    @property
    def sampled(self) -> list[int]:
        """The files whose digests could miss a change, as they hold a part of the contents."""
        return [] if self._is_too_many else list(filter(self._is_sampled, range(len(self))))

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
