"""Large buffers that are used again, because the first touch of fresh memory is its main cost."""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from feedline_wire.framing import ALIGNMENT

_MOST_SPARE = 4


class BufferPool:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self._spare: deque[memoryview] = deque(maxlen=_MOST_SPARE)

    def lend(self, size: int) -> NDArray[np.uint8]:
        """Aligned, uninitialized bytes, which come back once no view of them is left."""
        memory = self._take_spare(size) or _allocate(size)
        # NumPy makes this array the base of all its views, as its own base is no array.
        loan = np.frombuffer(memory, np.uint8, size)
        weakref.finalize(loan, _give_back, weakref.ref(self._spare), memory).atexit = False
        return loan

    def _take_spare(self, size: int) -> memoryview | None:
        with suppress(IndexError):  # another thread took the last one
            for _ in range(len(self._spare)):
                memory = self._spare.pop()
                if size <= len(memory) <= 2 * size:
                    return memory
                self._spare.appendleft(memory)
        return None


def _allocate(size: int) -> memoryview:
    size += size // 8  # so that a slightly longer batch fits too
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].data


def _give_back(pool: weakref.ref[deque[memoryview]], memory: memoryview) -> None:
    if (spare := pool()) is not None:
        spare.append(memory)
