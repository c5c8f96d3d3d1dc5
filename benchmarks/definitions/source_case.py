"""What the benchmark of the sources needs to know about one of them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import feedline as fl


class Case(NamedTuple):
    write: Callable[[Path, float], None]
    """Fills an empty folder with seeded files, at a scale."""
    dataset: Callable[[Path], fl.Dataset]
    """One pass over that folder, not batched."""
    bare: Callable[[Path], Iterable[int]]
    """One pass with the format's own library. Yields the number of rows of each read."""
    values: Callable[[Path, int], Iterable[Any]]
    """Endless batches of a size from that library, holding what Feedline's hold: writable arrays,
    and a `str` or `bytes` for each item."""
    batch_size: int = 1024
    in_tfdata: bool = False
    """Whether peers/tfdata_sources.py has a case of the same name."""
    serve: Callable[[Path], AbstractContextManager[Any]] = nullcontext
    """Keeps up a server that the contestants need."""


def endless(read: Callable[[Path], Iterable[Any]], folder: Path) -> Iterator[Any]:
    while True:
        yield from read(folder)


def sliced(read: Callable[[Path], Iterable[dict[str, np.ndarray]]]) -> Callable[..., Iterator[Any]]:
    """`values` from a pass that gives arrays by name. What is left of each read is not joined to
    the next, which spares a copy; it only counts towards a batch."""

    def values(folder: Path, size: int) -> Iterator[Any]:
        start = 0
        for arrays in endless(read, folder):
            rows = len(next(iter(arrays.values())))
            for first in range(start, rows, size):
                yield {name: array[first : first + size] for name, array in arrays.items()}
            start = (start - rows) % size

    return values


def listed(read: Callable[[Path], Iterable[Any]]) -> Callable[..., Iterator[Any]]:
    """`values` from a pass that gives one record at a time."""

    def values(folder: Path, size: int) -> Iterator[Any]:
        records = endless(read, folder)
        while True:
            yield np.fromiter(islice(records, size), object, size)

    return values
