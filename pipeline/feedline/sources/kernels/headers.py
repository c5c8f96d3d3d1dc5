"""Finds large TFRecords by reading only their headers. It needs the C library's `pread`."""

from typing import Any

import numpy as np
from numba import types

from feedline.sources.kernels.base import INT, kernel, writes
from feedline.sources.kernels.tfrecord import FOOTER, HEADER, length_at
from feedline.sources.scattering import CAN_SCATTER

_pread = types.ExternalFunction("pread", INT(types.intc, types.uintp, INT, INT))


def walk(descriptor: int, at: int, enough: int, end: int, header: Any, stops: Any) -> int:
    """Notes where each record stops, with its footer, up to the first that passes `enough`.

    It ends before a bad header, or a record that passes `end`. Gives their number.
    """
    for count in range(len(stops)):
        if at >= enough or _pread(descriptor, header.ctypes.data, len(header), at) != HEADER:
            return count
        length = length_at(header, 0)
        at += HEADER + length + FOOTER
        if length < 0 or at > end:
            return count
        stops[count] = at
    return len(stops)


if CAN_SCATTER:  # elsewhere the C library lacks it, and nothing calls this
    walk = kernel(INT, INT, INT, INT, writes(np.uint8), writes(np.int64))(walk)
