"""Begins to read nested datasets before their turn, so that several wait for files at once."""

from collections.abc import Iterator
from threading import Semaphore

from feedline.elements.block import Block

MOST_OPEN = 64
"""Datasets that have begun and wait for their turn. Each may hold a file open."""
_FIRST_BLOCKS = 3  # blocks start small, so a short dataset can take a few


class Begun:
    """The blocks of a dataset, of which the first have been read. It holds one of `permits`."""

    def __init__(self, blocks: Iterator[Block], permits: Semaphore, most_bytes: int) -> None:
        self._blocks, self._permits = blocks, permits
        self._first: list[Block] = []
        self._error: Exception | None = None
        self.nbytes, self.has_ended = 0, False
        try:
            while len(self._first) <= _FIRST_BLOCKS and self.nbytes < most_bytes:
                self._first.append(next(blocks))
                self.nbytes += self._first[-1].nbytes
        except StopIteration:
            self.has_ended = True
            permits.release()
        except Exception as error:  # it belongs after the datasets before this one
            self._error = error

    def __iter__(self) -> Iterator[Block]:
        if not self.has_ended:
            self._permits.release()
        while self._first:
            yield self._first.pop(0)
        if self._error:
            raise self._error
        yield from self._blocks
