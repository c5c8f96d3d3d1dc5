"""Large records go from a file straight into the `bytes` that the user gets, many in one call.

With a call for each, a thread would wait for the GIL after every record. CPython allows a new
`bytes` to be filled until it is shared, but only through its C interface.
"""

import ctypes
import os
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.segments import Indices

CAN_SCATTER = hasattr(os, "preadv")
_MOST_BUFFERS = 1000  # in one call; systems allow 1,024
_MOST_BYTES = 1 << 30
_GAP = memoryview(bytearray(1 << 13))
"""Takes what lies between two spans, and is never read."""
_WRITABLE = 0x200

_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)
_view_of = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def blank_bytes(sizes: Sequence[int]) -> tuple[list[bytes], list[Any]]:
    """Unfilled objects, and a view to fill each through. A view does not keep its object alive."""
    items = [_new_bytes(None, size) for size in sizes]
    return items, [_view_of(item, len(item), _WRITABLE) for item in items]


def scatter(descriptor: int, offsets: Sequence[int], views: Sequence[Any]) -> bool:
    """Fills each view from its offset on; they rise. False if the system gave less."""
    runs: list[tuple[int, list[Any]]] = []
    start = end = 0
    for offset, view in zip(offsets, views, strict=True):
        is_near = runs and 0 <= offset - end <= len(_GAP) and offset - start < _MOST_BYTES
        if is_near and len(buffers := runs[-1][1]) < _MOST_BUFFERS:
            buffers += (_GAP[: offset - end], view) if offset > end else (view,)
        else:
            runs.append((start := offset, [view]))
        end = offset + len(view)
    return all(os.preadv(descriptor, each, at) == sum(map(len, each)) for at, each in runs)


def as_one_array(items: Sequence[bytes]) -> tuple[NDArray[np.uint8], Indices]:
    """For a kernel: an array in which all the items lie, and where each starts.

    What is between them must never be touched, and the caller keeps them alive.
    """
    starts = np.fromiter(map(id, items), np.int64, len(items)) + (bytes.__basicsize__ - 1)
    first, last = int(starts.min()), int(starts.argmax())
    size = int(starts[last]) + len(items[last]) - first
    interface = {"data": (first, True), "shape": (size,), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface)), starts - first
