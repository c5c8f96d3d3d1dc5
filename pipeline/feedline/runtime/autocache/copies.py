"""Read-only copies of results, in one piece of memory that goes back to the system as a whole."""

import contextlib
import mmap
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.tree import Tree, map_tree
from feedline.elements.values import frozen

_ALIGNMENT = 64
_MAPPED_FROM, _SLAB_BYTES = 1 << 17, 1 << 27


def kept_copy(columns: Tree) -> Tree:
    sizes: list[int] = []

    def measured(array: NDArray[Any]) -> NDArray[Any]:
        sizes.append(0 if array.dtype.hasobject else -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT)
        return array

    map_tree(lambda column: column.map_arrays(measured), columns)
    free, taken = _SLABS.piece(sum(sizes)), iter(sizes)

    def copied(array: NDArray[Any]) -> NDArray[Any]:
        nonlocal free
        if not (size := next(taken)):
            return frozen(array.copy())
        copy, free = np.ndarray(array.shape, array.dtype, free), free[size:]
        copy[...] = array
        return frozen(copy)

    return map_tree(lambda column: column.map_arrays(copied), columns)


class _Slabs:
    """Cuts pieces from large mappings, as faulting in small pages costs more than the copy."""

    def __init__(self) -> None:
        self._slab: weakref.ref[mmap.mmap] | None = None
        self._used = 0
        self._lock = threading.Lock()

    def piece(self, nbytes: int) -> NDArray[np.uint8]:
        if nbytes < _MAPPED_FROM:
            return np.empty(nbytes, np.uint8)
        size = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        with self._lock:
            slab = self._slab() if self._slab else None
            if slab is None or self._used + size > len(slab):
                slab = mmap.mmap(-1, max(size, _SLAB_BYTES), access=mmap.ACCESS_COPY)
                _advise(slab, "MADV_HUGEPAGE")
                self._slab, self._used = weakref.ref(slab), 0
            start, self._used = self._used, self._used + size
        piece = np.frombuffer(slab, np.uint8, nbytes, start)
        weakref.finalize(piece, _advise, slab, "MADV_DONTNEED", start, size).atexit = False
        return piece


def _advise(slab: mmap.mmap, advice: str, *span: int) -> None:
    if hasattr(mmap, advice):
        with contextlib.suppress(OSError):  # the system may be built without it
            slab.madvise(getattr(mmap, advice), *span)


_SLABS = _Slabs()
