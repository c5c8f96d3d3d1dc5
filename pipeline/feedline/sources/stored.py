"""One file of a listing, opened: every byte that a source reads comes through here."""

import io
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from feedline.sources.access import retried
from feedline.sources.listing import Listing

T = TypeVar("T")


class StoredFile(io.RawIOBase):
    """A seekable binary file that is confined, retries, and refuses a file that has changed.

    Reads are whole: one is short only at the end of the file. Failures are `RunError` or
    `AccessError`. `read_at` and `read_into` may be called from several threads at once.
    """

    def __init__(self, listing: Listing, index: int) -> None:
        self.path, self.size = listing.paths[index], listing.sizes[index]
        self._listing, self._index = listing, index
        self._file: io.FileIO | None = None
        self._modified = self._position = 0
        self._lock = threading.Lock()

    def read_at(self, offset: int, size: int) -> bytes:
        """`size` bytes from `offset` on, or all that are left."""
        size = self._within(offset, size)

        def read(file: io.FileIO) -> bytes:
            data = file.read(size)
            while len(data) < size and (more := file.read(size - len(data))):
                data += more
            self._check_whole(len(data), size)
            return data

        return self._attempt(offset, read)

    def read_into(self, offset: int, buffer: Any) -> int:
        """Fills a contiguous buffer from `offset` on. Gives the number of bytes."""
        view = memoryview(buffer).cast("B")
        view = view[: self._within(offset, len(view))]

        def read(file: io.FileIO) -> int:
            filled = 0
            while filled < len(view) and (more := file.readinto(view[filled:])):
                filled += more
            self._check_whole(filled, len(view))
            return filled

        return self._attempt(offset, read)

    def _within(self, offset: int, size: int) -> int:
        return max(min(size, self.size - offset), 0)

    def _check_whole(self, found: int, size: int) -> None:
        if found < size:
            raise self._listing.changed(self._index, "has been cut short")

    def _attempt(self, offset: int, read: Callable[[io.FileIO], T]) -> T:
        def once() -> T:
            try:
                if self._file is None:
                    self._file = self._listing.open(self._index)
                    self._modified = os.fstat(self._file.fileno()).st_mtime_ns
                self._file.seek(min(offset, self.size))
                result = read(self._file)
                if (modified := os.fstat(self._file.fileno()).st_mtime_ns) != self._modified:
                    self._listing.open(self._index).close()
                    self._modified = modified
            except OSError:
                self._release()  # a handle on a network file system may have gone stale
                raise
            return result

        with self._lock:
            return retried(self.path, once)

    def _release(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def close(self) -> None:
        with self._lock:
            self._release()
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError(f"{self.path}: a seek to before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1, /) -> bytes:
        data = self.read_at(self._position, self.size if size is None or size < 0 else size)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any, /) -> int:
        count = self.read_into(self._position, buffer)
        self._position += count
        return count
