"""Read-only copies of results, in one piece of memory that goes back to the system as a whole."""

import contextlib
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.tree import Tree, map_tree
from feedline.elements.values import frozen

_ALIGNMENT = 64
_MAPPED_FROM = 1 << 21  # bytes


def kept_copy(columns: Tree) -> Tree:
    sizes: list[int] = []

    def measured(array: NDArray[Any]) -> NDArray[Any]:
        sizes.append(0 if array.dtype.hasobject else -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT)
        return array

    map_tree(lambda column: column.map_arrays(measured), columns)
    free, taken = _allocated(sum(sizes)), iter(sizes)

    def copied(array: NDArray[Any]) -> NDArray[Any]:
        nonlocal free
        if not (size := next(taken)):
            return frozen(array.copy())
        copy, free = np.ndarray(array.shape, array.dtype, free), free[size:]
        copy[...] = array
        return frozen(copy)

    return map_tree(lambda column: column.map_arrays(copied), columns)


def _allocated(nbytes: int) -> NDArray[np.uint8]:
    if nbytes < _MAPPED_FROM:
        return np.empty(nbytes, np.uint8)
    memory = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_HUGEPAGE"):  # faulting in small pages costs more than the copy
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)
