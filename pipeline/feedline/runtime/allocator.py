"""Keeps the memory of freed blocks in the process, since faulting it in again costs more than
most steps do."""

import functools

import numpy as np

_LARGEST_KEPT = (1 << 25) - (1 << 16)


@functools.cache
def keep_freed_memory() -> None:
    """glibc serves sizes up to the largest that was ever freed (at most 32 MB) from its heap, and
    keeps twice that much when it is free. Elsewhere this does nothing, and touches no memory.
    """
    np.empty(_LARGEST_KEPT, np.uint8)
