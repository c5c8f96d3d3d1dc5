"""Spans of a file go straight into the `bytes` that will hold them, all in one call of a kernel.

With a call for each, a thread would wait for the GIL after every span. CPython allows a new
`bytes` to be filled until it is shared, but only through its C interface.
"""

import ctypes
import os
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray

from feedline.elements.segments import Indices

CAN_SCATTER = hasattr(os, "pread")

_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


def blank_bytes(sizes: Sequence[int]) -> tuple[list[bytes], Indices]:
    """Unfilled objects, and the address of each one's contents, which holds while it lives."""
    items = [_new_bytes(None, size) for size in sizes]
    return items, np.fromiter(map(id, items), np.int64, len(items)) + (bytes.__basicsize__ - 1)


def as_one_array(addresses: Indices, sizes: Indices) -> tuple[NDArray[np.uint8], Indices]:
    """For a kernel: an array over all these spans of memory, and where each starts in it.

    What lies between them must never be touched.
    """
    first = int(addresses.min())
    size = int((addresses + sizes).max()) - first
    interface = {"data": (first, True), "shape": (size,), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface)), addresses - first
