"""Writes an archive under a temporary name, and gives it its real one once it is whole."""

import contextlib
import io
import json
import os
import sys
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import xxhash

from feedline.elements.block import Block, concat_blocks
from feedline.elements.spec import spec_to_json
from feedline.graph.pace import BLOCK_BYTES
from feedline.loading import lazy
from feedline.sources.snapshots.layout import Layout
from feedline.sources.snapshots.manifest import FAILURES_KEY, FORMAT, Manifest

if sys.platform != "win32":
    import fcntl

pa = lazy("pyarrow")

_DRAFT_SUFFIX = ".feedline-draft"
_OVERHEAD = 512  # bytes, for each waiting block and each failure
_UNLOCKED_SECONDS = 60


class _Sink(io.RawIOBase):
    """Hashes what Arrow writes."""

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        self.hash, self.size = xxhash.xxh3_64(), 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        view = memoryview(data).cast("B")
        self.hash.update(view)
        self.size += (size := len(view))
        while len(view):
            view = view[self._file.write(view) :]
        return size


class Draft:
    """An archive that is being written. A failure to write is an `OSError`.

    Closing it removes the temporary file, so only `publish` leaves anything behind.
    """

    def __init__(self, target: Path, layout: Layout, steps: list[str]) -> None:
        self._target, self._layout, self._steps = target, layout, steps
        self._batches: list[list[int]] = []
        self._failed: list[int] = []
        self._waiting: list[Block] = []
        self._waiting_bytes = self._slots = 0
        sweep(target.parent)
        self._path = target.with_name(f".{uuid.uuid4().hex}{_DRAFT_SUFFIX}")
        self._file = io.FileIO(self._path, "x")
        try:
            _lock(self._file)
            self._sink = _Sink(self._file)
            self._writer = pa.ipc.new_file(self._sink, layout.schema)
            # Arrow holds the schema back until a first batch, whose checksum would then cover it.
            self._writer.write_batch(layout.encode(None))
        except BaseException:
            self.close()
            raise

    def add(self, block: Block) -> None:
        """The block must not change afterwards."""
        weight = max(block.nbytes, len(block)) + _OVERHEAD * (1 + len(block.failures))
        step = max(1, len(block) * BLOCK_BYTES // weight)
        for start in range(0, len(block), step):
            piece = block.slice(start, start + step)
            self._waiting.append(piece)
            self._waiting_bytes += weight * len(piece) // len(block)
            if self._waiting_bytes >= BLOCK_BYTES // 2:
                self._write_batch()

    def _write_batch(self) -> None:
        block, start = concat_blocks(self._waiting), self._sink.size
        self._waiting, self._waiting_bytes = [], 0
        messages = json.dumps([str(error) for error in block.failures.values()])
        self._sink.hash.reset()
        self._writer.write_batch(
            self._layout.encode(block.columns if block.rows else None),
            custom_metadata={FAILURES_KEY: messages} if block.failures else None,
        )
        size, checksum = self._sink.size - start, self._sink.hash.intdigest()
        self._batches.append([start, size, len(block), checksum])
        self._failed += [self._slots + slot for slot in block.failures]
        self._slots += len(block)

    def publish(self, files: Sequence[Any] = (), replace: bool = False) -> None:
        """Without `replace`, a `FileExistsError` says that another writer came first."""
        if self._waiting:
            self._write_batch()
        spec = spec_to_json(self._layout.spec)
        manifest = Manifest(FORMAT, spec, self._batches, self._failed, self._steps, list(files))
        self._writer.write_batch(self._layout.encode(None), custom_metadata=manifest.as_metadata())
        self._writer.close()
        os.fsync(self._file.fileno())
        if sys.platform == "win32":  # an open file cannot be renamed there
            self._file.close()
        if not replace:
            try:
                os.link(self._path, self._target)  # unlike a rename, it never takes a file's place
                return
            except OSError:  # some file systems have no links
                if os.path.lexists(self._target):
                    raise FileExistsError(self._target) from None
        self._path.replace(self._target)

    def close(self) -> None:
        self._waiting = []
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(OSError):
            self._path.unlink()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _lock(file: io.FileIO) -> bool:
    """Whether no other writer has the file. The lock ends with its process, however that ends."""
    if sys.platform != "win32":  # there, an open file cannot be deleted anyway
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def sweep(folder: Path) -> None:
    """Removes the drafts of writers that were killed."""
    for path in folder.glob(f".*{_DRAFT_SUFFIX}"):
        with contextlib.suppress(OSError):
            # A writer locks its draft before the first byte.
            status = path.stat()
            if status.st_size or time.time() - status.st_mtime > _UNLOCKED_SECONDS:
                with io.FileIO(path, "r+") as file:
                    is_abandoned = _lock(file)
                if is_abandoned:
                    path.unlink()
