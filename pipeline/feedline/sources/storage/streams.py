"""A file's contents as a stream that can be looked into before it is consumed."""

from collections.abc import Iterator

from feedline.sources.storage.listing import Listing
from feedline.sources.storage.stored import StoredFile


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

    def __init__(self, listing: Listing, index: int, whole: bytes | None = None) -> None:
        """`whole` is the file, if it has been read already."""
        self.file = StoredFile(listing, index)
        self._window = whole
        self._window_offset = 0

    def peek(self, size: int) -> bytes:
        left = max(self.file.size - self.offset, 0)
        size, start = min(size, left), self.offset - self._window_offset
        if self._window is None or (size and not 0 <= start <= len(self._window) - size):
            self._window = self.file.read_at(self.offset, size)
            self._window_offset, start = self.offset, 0
        self.ended = size == left
        return self._window[start : start + size]

    def close(self) -> None:
        self.file.close()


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
