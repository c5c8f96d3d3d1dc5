"""Saved datasets in the benchmark of the sources. A snapshot is read by the same code."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

import feedline as fl
from benchmarks.definitions.source_case import Case, sliced

Arrays = dict[str, np.ndarray]


def rows(rng: np.random.Generator, scale: float) -> Arrays:
    count = round(200_000 * scale)
    return {
        "dense": rng.random((count, 13), np.float32),
        "ids": rng.integers(10**6, size=(count, 26)),
        "label": rng.integers(2, size=count),
    }


def images(rng: np.random.Generator, scale: float) -> Arrays:
    count = round(5_000 * scale)
    pixels = rng.integers(256, size=(count, 64, 64, 3), dtype=np.uint8)
    return {"image": pixels, "label": rng.integers(1000, size=count)}


def batches_in(folder: Path) -> Iterator[pa.RecordBatch]:
    with pa.memory_map(str(folder / "feedline.arrow")) as file:
        reader = pa.ipc.open_file(file)
        yield from filter(len, map(reader.get_batch, range(reader.num_record_batches)))


def copied(column: pa.Array) -> np.ndarray:
    """Mapping a file reads none of it, so each column is copied out, as for a writable array."""
    return np.array(getattr(column, "values", column))


def bare(folder: Path) -> Iterator[int]:
    for batch in batches_in(folder):
        for column in batch.columns:
            copied(column)
        yield len(batch)


def arrays_in(folder: Path) -> Iterator[Arrays]:
    for batch in batches_in(folder):
        yield {name: copied(batch[name]).reshape(len(batch), -1) for name in batch.column_names}


def case(make: Callable[[np.random.Generator, float], Arrays], batch_size: int) -> Case:
    def write(folder: Path, scale: float) -> None:
        arrays = make(np.random.default_rng(0), scale)
        np.savez(folder / "rows.npz", **arrays)  # for tf.data
        fl.Dataset.from_tensor_slices(arrays).save(folder)

    return Case(write, fl.Dataset.load, bare, sliced(arrays_in), batch_size, in_tfdata=True)


CASES = {"load-rows": case(rows, 1024), "load-images": case(images, 256)}
