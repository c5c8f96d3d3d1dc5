"""One file of a listing, opened: every byte that a source reads comes through here."""

import ctypes
import io
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from feedline.elements.segments import Indices, offsets_of
from feedline.loading import lazy
from feedline.sources.records import are_large, slices
from feedline.sources.remote.reading import RemoteFile
from feedline.sources.remote.store import Changed
from feedline.sources.status import retried
from feedline.sources.storage.listing import Listing
from feedline.sources.storage.scattering import CAN_SCATTER, blank_bytes

T = TypeVar("T")

reading = lazy("feedline.sources.kernels.reading")

# Two spans closer than this are cheaper to read as one.
_LOCAL_GAP, _REMOTE_GAP = 1 << 12, 1 << 18
_KERNEL_SPANS, _KERNEL_BYTES = 8, 16 << 20  # less is read before numba is even loaded


class _LocalFile:
    def __init__(self, listing: Listing, index: int) -> None:
        self._listing, self._index = listing, index
        self._file, self.opened = listing.open(index)
        self._modified = self.opened.st_mtime_ns

    def read(self, offset: int, size: int) -> bytes:
        return self.read_many([offset], [size])[0]

    def read_many(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        parts = []
        if hasattr(os, "pread"):
            parts = list(map(os.pread, [self._file.fileno()] * len(sizes), sizes, offsets))
        if len(parts) < len(sizes) or sum(map(len, parts)) < sum(sizes):
            buffers = [bytearray(size) for size in sizes]
            for offset, buffer in zip(offsets, buffers, strict=True):
                self.read_into(offset, memoryview(buffer))
            return list(map(bytes, buffers))
        self._confirm()
        return parts

    def read_into(self, offset: int, view: Any) -> None:
        self._file.seek(offset)
        while len(view):
            if not (count := self._file.readinto(view)):
                raise Changed("has been cut short")
            view = view[count:]
        self._confirm()

    def with_descriptor(self, use: Callable[[int], T]) -> T:
        result = use(self._file.fileno())
        self._confirm()
        return result

    def _confirm(self) -> None:
        if (modified := os.fstat(self._file.fileno()).st_mtime_ns) != self._modified:
            self._listing.open(self._index)[0].close()
            self._modified = modified

    def close(self) -> None:
        self._file.close()


_Open: TypeAlias = _LocalFile | RemoteFile


def can_scatter(listing: Listing) -> bool:
    return CAN_SCATTER and not listing.is_remote


def _is_worth_a_kernel(listing: Listing, spans: int) -> bool:
    return spans >= _KERNEL_SPANS and listing.nbytes >= _KERNEL_BYTES and can_scatter(listing)


class _Runs(NamedTuple):
    """The reads that cover some spans."""

    firsts: Indices
    """The first span of each."""
    offsets: list[int]
    sizes: list[int]
    places: Indices
    """Where each span starts, once what was read is joined."""

    def blank(self) -> tuple[bytes, Indices]:
        """Room for all that is read, and three rows: the offsets, the sizes and the addresses."""
        [data], [address] = blank_bytes([sum(self.sizes)])
        addresses = offsets_of(np.array(self.sizes))[:-1] + address
        return data, np.array([self.offsets, self.sizes, addresses], np.int64)

    @staticmethod
    def of(listing: Listing, starts: Indices, stops: Indices, breaks: Any = False) -> "_Runs":
        gap = _REMOTE_GAP if listing.is_remote else _LOCAL_GAP
        apart = np.ones(len(starts) + 1, bool)
        apart[1:-1] = breaks | (starts[1:] - stops[:-1] > gap)
        firsts = np.flatnonzero(apart[:-1])
        offsets = starts[firsts]
        sizes = stops[apart[1:]] - offsets
        shifts = sizes.cumsum() - sizes - offsets
        return _Runs(
            firsts, offsets.tolist(), sizes.tolist(), starts + shifts[apart[:-1].cumsum() - 1]
        )


class StoredFile(io.RawIOBase):
    """A seekable binary file that is confined, retries, and refuses a file that has changed.

    Reads are whole: one is short only at the end of the file. Failures are `RunError` or
    `AccessError`. The methods that take an offset may be called from several threads at once.
    """

    def __init__(self, listing: Listing, index: int) -> None:
        self.path, self.size = listing.paths[index], listing.sizes[index]
        self._listing, self._index = listing, index
        self._file: _Open | None = None
        self._position = 0
        self._lock = threading.Lock()

    def read_at(self, offset: int, size: int) -> bytes:
        """`size` bytes from `offset` on, or all that are left."""
        offset, size = self._within(offset, size)
        return self._attempt(lambda file: file.read(offset, size))

    def read_into(self, offset: int, buffer: Any) -> int:
        """Fills a contiguous buffer from `offset` on. Gives the number of bytes."""
        view = memoryview(buffer).cast("B")
        offset, size = self._within(offset, len(view))
        self._attempt(lambda file: file.read_into(offset, view[:size]))
        return size

    def read_spans(self, starts: Indices, stops: Indices) -> tuple[bytes, Indices]:
        """Bytes that hold all the spans, and where each starts in them.

        There is at least one span. They lie within the file, in order, and do not overlap.
        """
        runs = _Runs.of(self._listing, starts, stops)
        if not _is_worth_a_kernel(self._listing, len(runs.sizes)):
            return b"".join(self.read_many(runs.offsets, runs.sizes)), runs.places
        data, spans = runs.blank()
        self.scatter(*spans)
        return data, runs.places

    def read_many(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        """Ranges that lie within the file."""
        return self._attempt(lambda file: file.read_many(offsets, sizes))

    def read_each(self, starts: Indices, stops: Indices) -> list[bytes]:
        """The bytes of each span, under the rules of `read_spans`."""
        if self._listing.is_remote or not are_large(starts, stops):
            data, places = self.read_spans(starts, stops)
            return slices(data, places, places + (stops - starts))
        sizes = stops - starts
        if not _is_worth_a_kernel(self._listing, len(starts)):
            return self.read_many(starts.tolist(), sizes.tolist())
        items, addresses = blank_bytes(sizes.tolist())
        self.scatter(starts, sizes, addresses)
        return items

    def scatter(self, offsets: Indices, sizes: Indices, addresses: Indices) -> None:
        """Reads spans within the file to memory that the caller owns, where `can_scatter`."""
        spans = [np.ascontiguousarray(each) for each in (offsets, sizes, addresses)]
        if not self.with_descriptor(lambda descriptor: reading.scatter(descriptor, *spans)):
            for offset, size, address in np.column_stack(spans).tolist():  # tells what is wrong
                ctypes.memmove(address, self.read_many([offset], [size])[0], size)

    def with_descriptor(self, use: Callable[[int], T]) -> T:
        """Reads a local file in another way, with the same retries and the same check."""

        def used(file: _Open) -> T:
            assert isinstance(file, _LocalFile)
            return file.with_descriptor(use)

        return self._attempt(used)

    @property
    def stamp(self) -> list[Any]:
        """Changes with any write to the file, even one that restores its modification time."""

        def stamp(file: _Open) -> list[Any]:
            local = file.opened if isinstance(file, _LocalFile) else None
            written = [local.st_ino, local.st_ctime_ns] if local else []
            return [self.size, self._listing.versions[self._index], *written]

        return self._attempt(stamp)

    def _within(self, offset: int, size: int) -> tuple[int, int]:
        return min(offset, self.size), max(min(size, self.size - offset), 0)

    def _attempt(self, read: Callable[[_Open], T]) -> T:
        def once() -> T:
            try:
                if self._file is None:
                    fetcher = self._listing.fetcher(self._index)
                    self._file = (
                        RemoteFile(fetcher, self.size)
                        if fetcher
                        else _LocalFile(self._listing, self._index)
                    )
                return read(self._file)
            except Changed as how:
                raise self._listing.changed(self._index, str(how)) from None
            except OSError:
                self._release()  # a handle on a network file system may have gone stale
                raise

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


def read_across(
    listing: Listing, files: Indices, starts: Indices, stops: Indices
) -> tuple[bytes, Indices]:
    """`StoredFile.read_spans` for spans in several files. Those of one file are together."""
    runs = _Runs.of(listing, starts, stops, files[1:] != files[:-1])
    owners = files[runs.firsts]
    edges = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(owners)]

    if _is_worth_a_kernel(listing, len(owners)):
        data, spans = runs.blank()
        for start, stop in pairwise(edges):
            with StoredFile(listing, int(owners[start])) as stored:
                stored.scatter(*spans[:, start:stop])
        return data, runs.places

    def read(share: tuple[int, int]) -> list[bytes]:
        with StoredFile(listing, int(owners[share[0]])) as stored:
            return stored.read_many(runs.offsets[slice(*share)], runs.sizes[slice(*share)])

    return b"".join(chain.from_iterable(listing.map(read, list(pairwise(edges))))), runs.places


def read_whole(listing: Listing, index: int) -> bytes:
    """A file's contents, with little to pay for each of many small files."""
    if not listing.is_remote and hasattr(os, "pread"):
        with suppress(OSError):  # `StoredFile` tries again, and tells what is wrong
            if (data := listing.unchanged_bytes(index)) is not None:
                return data
    with StoredFile(listing, index) as stored:
        return stored.read_at(0, stored.size)
