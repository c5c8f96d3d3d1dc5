"""What the benchmark of the sources needs to know about one of them."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import feedline as fl


class Case(NamedTuple):
    write: Callable[[Path, float], None]
    """Fills an empty folder with seeded files, at a scale."""
    dataset: Callable[[Path], fl.Dataset]
    """One pass over that folder, not batched."""
    bare: Callable[[Path], Iterable[int]]
    """One pass with the format's own library. Yields the number of rows of each read."""
    batch_size: int = 1024
    in_tfdata: bool = False
    """Whether peers/tfdata_sources.py has a case of the same name."""
