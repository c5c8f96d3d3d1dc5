"""The steps in NumPy and Arrow, on whole batches, that several peers share."""

import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow.csv

from benchmarks.definitions.workloads import CLICK_DTYPES, FLOATS, INTS

Batch = tuple[np.ndarray, ...]


def read_clicks(path: str) -> Batch:
    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(use_threads=False, block_size=1 << 24),
        convert_options=pyarrow.csv.ConvertOptions(column_types=CLICK_DTYPES, null_values=[]),
    )
    return click_features({name: table[name].to_numpy() for name in CLICK_DTYPES})


def click_features(columns: Mapping[str, Any]) -> Batch:
    dense = np.log1p(np.array([columns[name] for name in FLOATS], np.float32))
    ids = np.array([columns[name] for name in INTS], np.int64)
    ids -= ids // 100000 * 100000  # NumPy vectorizes // but not %
    return dense.T.copy(), ids.T.copy(), np.asarray(columns["label"], np.int64)


def csv_batches(paths: list[str]) -> Iterator[list[Batch]]:
    """Parse two files at a time, shuffle their rows together, and yield the full batches."""
    rng = np.random.default_rng()
    rest: list[Batch] = []
    while True:
        parts = rest + [read_clicks(path) for path in random.sample(paths, 2)]
        order = rng.permutation(sum(len(part[0]) for part in parts))
        arrays = [np.concatenate(column).take(order, axis=0) for column in zip(*parts, strict=True)]
        full = len(order) // 1024 * 1024
        yield [tuple(array[i : i + 1024] for array in arrays) for i in range(0, full, 1024)]
        rest = [tuple(array[full:] for array in arrays)]


def shuffled_indices(count: int, size: int) -> Iterator[np.ndarray]:
    """Endless batches of indices, from a new permutation for each epoch."""
    rng = np.random.default_rng()
    order = np.empty(0, np.int64)
    while True:
        while len(order) < size:
            order = np.concatenate([order, rng.permutation(count)])
        yield order[:size]
        order = order[size:]


def unit_images(images: np.ndarray, labels: np.ndarray, indices: np.ndarray) -> Batch:
    chosen = images.take(indices, axis=0)
    return np.divide(chosen, np.float32(255), dtype=np.float32), labels[indices]
