"""Many reads of a file without the GIL. They need the C library's `pread`."""

from typing import Any

import numpy as np
from numba import types

from feedline.compiling import INT, INTS, kernel, writes
from feedline.sources.kernels.tfrecord import FOOTER, HEADER, length_at
from feedline.sources.storage.scattering import CAN_SCATTER

_pread = types.ExternalFunction("pread", INT(types.intc, types.uintp, INT, INT))


def scatter(descriptor: int, offsets: Any, sizes: Any, addresses: Any) -> bool:
    """Reads each span to its address. False if the system gave less."""
    for span in range(len(offsets)):
        if _pread(descriptor, addresses[span], sizes[span], offsets[span]) != sizes[span]:
            return False
    return True


def walk(descriptor: int, at: int, enough: int, end: int, header: Any, stops: Any) -> int:
    """Notes from their headers where TFRecords stop, up to the first that passes `enough`.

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


if CAN_SCATTER:  # elsewhere the C library lacks it, and nothing calls these
    scatter = kernel(INT, INTS, INTS, INTS)(scatter)
    walk = kernel(INT, INT, INT, INT, writes(np.uint8), writes(np.int64))(walk)
