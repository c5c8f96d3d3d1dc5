"""A file's contents as a stream that can be looked into before it is consumed."""

import os
from collections.abc import Iterator
from io import FileIO

from feedline.sources.access import retried
from feedline.sources.listing import Listing


class Damaged(Exception):
    """The stored bytes cannot be decoded from here on."""


class Stream:
    offset = 0
    """How many bytes have been consumed."""
    ended = False
    """Whether nothing follows the bytes of the last `peek`."""
    damage: str | None = None
    """Why the contents stop early. It counts once the stream has `ended`."""
    finished = False
    """Whether no further record can be found."""

    @property
    def complete(self) -> bool:
        """Whether the last `peek` reached the true end of the contents."""
        return self.ended and self.damage is None

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or all that are left."""
        raise NotImplementedError

    def advance(self, size: int) -> None:
        """Consumes bytes, whether or not they were looked at."""
        self.offset += size


class FileStream(Stream):
    """The stored bytes of one file of a listing. Advancing costs nothing."""

    def __init__(self, listing: Listing, index: int) -> None:
        self._listing, self._index = listing, index
        self._file: FileIO | None = None
        self._modified = 0
        self._window, self._window_offset = b"", 0

    def peek(self, size: int) -> bytes:
        left = max(self._listing.sizes[self._index] - self.offset, 0)
        size, start = min(size, left), self.offset - self._window_offset
        if (size and not 0 <= start <= len(self._window) - size) or self._file is None:
            self._window = retried(self._listing.paths[self._index], lambda: self._read(size))
            self._window_offset, start = self.offset, 0
        self.ended = size == left
        return self._window[start : start + size]

    def _read(self, size: int) -> bytes:
        try:
            if self._file is None:
                self._file = self._listing.open(self._index)
                self._modified = os.fstat(self._file.fileno()).st_mtime_ns
            self._file.seek(self.offset)
            data = self._file.read(size)
            while len(data) < size and (more := self._file.read(size - len(data))):
                data += more
            if len(data) < size:
                raise self._listing.changed(self._index, "has been cut short")
            if (modified := os.fstat(self._file.fileno()).st_mtime_ns) != self._modified:
                self._listing.open(self._index).close()
                self._modified = modified
        except OSError:
            self.close()  # a handle on a network file system may have gone stale
            raise
        return data

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()


class DecodedStream(Stream):
    """Contents that can only be made from their start. Advancing decodes what it passes."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._held, self._held_offset = b"", 0
        self._exhausted = False

    def peek(self, size: int) -> bytes:
        end = self._held_offset + len(self._held)
        if end <= self.offset + size and not self._exhausted:
            kept = [self._held[self.offset - self._held_offset :]]
            try:
                while end <= self.offset + size:
                    piece = next(self._pieces)
                    if end + len(piece) > self.offset:
                        kept.append(piece[max(self.offset - end, 0) :])
                    end += len(piece)
            except StopIteration:
                self._exhausted = True
            except Damaged as error:
                self._exhausted, self.damage = True, str(error)
            self._held, self._held_offset = b"".join(kept), min(self.offset, end)
        self.ended = self._exhausted and end <= self.offset + size
        start = self.offset - self._held_offset
        return self._held[start : start + size]


def take(stream: Stream, size: int) -> bytes:
    """Consumes the next `size` bytes, or all that are left."""
    data = stream.peek(size)
    stream.advance(len(data))
    return data
