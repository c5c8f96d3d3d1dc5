"""Small files of lines that begin alike are cut as one: cutting has a cost for each."""

import codecs
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.elements.segments import Indices, offsets_of
from feedline.sources.records import Records
from feedline.sources.storage.compression import HEAD_BYTES, recognise
from feedline.sources.storage.streams import DecodedStream, Stream

_MOST_BYTES = 1 << 17  # a larger file costs more to count the lines of than to cut alone


class Alike:
    """The bodies of files with the head, and so the layout, of one that was read in full."""

    def __init__(self, head: bytes, layout: Any, passed: int, quote: bytes) -> None:
        self.layout, self._head, self._passed, self._quote = layout, head, passed, quote
        self._bodies: list[bytes] = []
        self._files: list[int] = []
        self.nbytes = 0

    def __len__(self) -> int:
        return len(self._files)

    def add(self, file: int, whole: bytes) -> bool:
        """Takes a file if it is such a head, and then only lines that end in LF."""
        if len(whole) > _MOST_BYTES:
            return False
        body = whole[len(self._head) :]
        if not whole.startswith(self._head) or body.startswith(codecs.BOM_UTF8):
            return False
        if (self._quote and self._quote in body) or recognise(whole[:HEAD_BYTES]) != "none":
            return False
        if b"\r" in body and body.count(b"\r") != body.count(b"\r\n"):
            return False
        self._bodies.append(body if body[-1:] in b"\n" else body + b"\n")
        self._files.append(file)
        self.nbytes += len(body)
        return True

    def take(
        self, cut: Callable[[Stream, Any, int], tuple[Records, int] | None]
    ) -> Iterator[tuple[Records, Indices]]:
        """The records so far, with positions from 1 in their own files, and those files."""
        bodies, files, size = self._bodies, np.array(self._files), self.nbytes + len(self)
        self._bodies, self._files, self.nbytes = [], [], 0
        firsts = offsets_of(np.array([body.count(b"\n") for body in bodies], np.int64))
        stream, line = DecodedStream(iter([b"".join(bodies)])), 0
        while found := cut(stream, self.layout, size):
            records, passed = found
            lines = records.positions + line
            owners = np.searchsorted(firsts, lines, "right") - 1
            positions = lines - firsts[owners] + self._passed + 1
            yield records._replace(positions=positions), files[owners]
            line += passed
