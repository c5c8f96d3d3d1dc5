"""Index arithmetic for runs of values that lie end to end in one array."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from feedline.loading import lazy

pa = lazy("pyarrow")

Indices: TypeAlias = NDArray[np.int64]

COPY_RUNS_FROM = 1 << 15  # values; below this an index array is as quick and needs no Arrow


def offsets_of(lengths: Indices) -> Indices:
    """Where each run starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def run_indices(starts: Indices | int, lengths: Indices) -> tuple[Indices, Indices]:
    """`arange(start, start + length)` for every run, end to end, and the runs' offsets there."""
    offsets = offsets_of(lengths)
    indices = np.repeat(starts - offsets[:-1], lengths)
    indices += np.arange(len(indices))
    return indices, offsets


def stable_order(numbers: Indices) -> Indices:
    """A stable argsort of numbers that are not negative. Small ones are sorted by radix."""
    is_small = numbers.max(initial=0) < 1 << 16
    return np.argsort(numbers.astype(np.uint16) if is_small else numbers, kind="stable")


def runs_as_binary(values: NDArray[Any], offsets: Indices) -> Any:
    """An Arrow binary array over the same memory, in which each run is one item."""
    data = np.ascontiguousarray(values).view(np.uint8)
    buffers = [None, pa.py_buffer(offsets * values.itemsize), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def gather_runs(
    values: NDArray[Any], offsets: Indices, chosen: Indices
) -> tuple[NDArray[Any], Indices]:
    """The chosen runs end to end, and their offsets."""
    starts = offsets[chosen]
    lengths = offsets[chosen + 1] - starts
    total = int(lengths.sum())
    if total < max(COPY_RUNS_FROM, 4 * len(chosen)) or values.dtype.hasobject:
        indices, new_offsets = run_indices(starts, lengths)
        return values[indices], new_offsets
    data = runs_as_binary(values, offsets).take(chosen).buffers()[2]
    return np.frombuffer(data, values.dtype, total), offsets_of(lengths)
