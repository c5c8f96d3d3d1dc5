"""The size of a node's blocks: small at first, so the first batch comes at once, then efficient."""

import threading
import time
from collections.abc import Callable

from feedline.elements.block import Block

BLOCK_BYTES = 1 << 23
"""Smaller blocks would suit the caches, but every NumPy call can hand the GIL to another thread."""
MOST_BLOCK_BYTES = 2 * BLOCK_BYTES
CHUNK_BYTES = 1 << 21
"""Of a file, read and decoded at once."""
BLOCK_SECONDS = 0.02
MOST_ROWS = 1 << 19
_AMPLE_BYTES, _AMPLE_SECONDS = BLOCK_BYTES // 2, 0.003  # with both, hand-offs hardly count
_USUAL_CALLS, _MOST_PATIENCE = 100, 100
_FIRST_ROWS = 1
_GROWTH = 8
_SPARED_WEIGHT = 1 / 16


class _Spared(threading.local):
    seconds = 0.0


_spared = _Spared()


def spare(seconds: float) -> None:
    """Notes work that a cache spared this block. Some of it counts, as the next may find none."""
    _spared.seconds += seconds * _SPARED_WEIGHT


def discount(seconds: float) -> None:
    """Notes time that this block took which a larger one would not have taken more of."""
    _spared.seconds -= seconds


class Pace:
    def __init__(
        self,
        limit: int | None = None,
        calls: int = 0,
        block_bytes: Callable[[], int] = lambda: MOST_BLOCK_BYTES,
    ) -> None:
        """`calls` are made for every block. Where they are many, it may take longer, or their
        cost alone would shrink it to one row.
        """
        self._patience = min(max(calls / _USUAL_CALLS, 1), _MOST_PATIENCE)
        self.block_bytes = block_bytes
        self.limit = limit or MOST_ROWS
        """No block should have more rows than this."""
        self.rows = _FIRST_ROWS
        """The size for the next block."""
        self.seconds_a_row = float("inf")
        self.bytes_a_row = 0.0

    def record(self, rows: int, nbytes: int, seconds: float = 0.0) -> None:
        """Learns from a block that was made from `rows` rows."""
        self.seconds_a_row, self.bytes_a_row = seconds / max(rows, 1), nbytes / max(rows, 1)
        seconds /= self._patience
        ample = (
            min(nbytes / _AMPLE_BYTES, seconds / _AMPLE_SECONDS)
            if seconds
            else nbytes / BLOCK_BYTES
        )
        load = max(ample, nbytes / self.block_bytes(), seconds / BLOCK_SECONDS, 1e-9)
        if load > 1 or rows >= self.rows:
            self.rows = max(1, min(int(rows / load), rows * _GROWTH, self.limit))
        else:  # a short block says little about a long one, whose fixed costs weigh less
            self.rows = max(self.rows, min(int(rows / load), rows * _GROWTH, self.limit))

    def measure(self, rows: int, make: Callable[[], Block]) -> Block:
        """Makes a block from `rows` rows, and learns from it."""
        began = time.perf_counter() + _spared.seconds
        block = make()
        self.record(rows, block.nbytes, time.perf_counter() + _spared.seconds - began)
        return block
