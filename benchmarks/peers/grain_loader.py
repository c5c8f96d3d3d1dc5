"""Grain: threads for pictures, and worker processes where the work holds the GIL."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import grain
import numpy as np
from absl import flags

from benchmarks.definitions.workloads import (
    BOUNDARIES,
    CLICK_DTYPES,
    CORES,
    ENDLESS,
    FLOATS,
    PICTURES,
    labelled_images,
    shards,
)
from benchmarks.harness.job import Batches
from benchmarks.peers.bare_pictures import jpeg_paths, load_picture, normalized
from benchmarks.peers.numpy_steps import Batch, click_features, unit_images


def features(data: str, workload: str) -> Any:
    from tensorflow.core.example.example_pb2 import Example

    files = grain.MapDataset.source(shards(data, workload)).repeat()
    readers = files.map(grain.experimental.TFRecordIterDataset)
    records = grain.experimental.InterleaveIterDataset(readers, cycle_length=2)
    records = grain.experimental.WindowShuffleIterDataset(records, window_size=10000, seed=0)
    return records.map(lambda record: Example.FromString(record).features.feature)


def click_row(row: Any) -> list[float]:
    return [
        (row[name].float_list if name in FLOATS else row[name].int64_list).value[0]
        for name in CLICK_DTYPES
    ]


def click_batch(rows: list[list[float]]) -> Batch:
    return click_features(dict(zip(CLICK_DTYPES, zip(*rows, strict=True), strict=True)))


def joined(rows: list[np.ndarray]) -> Batch:
    """So that the workers do not send the rows one by one."""
    return np.concatenate(rows), np.cumsum([0, *map(len, rows)])


def bucketed(runs: Iterable[Batch]) -> Iterator[Batch]:
    """Grain has no bucketing, so it is done on its output."""
    buckets: list[list[np.ndarray]] = [[] for _ in range(len(BOUNDARIES) + 1)]
    for tokens, ends in runs:
        for start, stop in itertools.pairwise(ends.tolist()):
            bucket = buckets[bisect.bisect_right(BOUNDARIES, stop - start)]
            bucket.append(tokens[start:stop])
            if len(bucket) == 64:
                padded = np.zeros((64, max(map(len, bucket))), np.int64)
                for target, row in zip(padded, bucket, strict=True):
                    target[: len(row)] = row
                bucket.clear()
                yield (padded,)


def dataset(workload: str, data: str) -> Any:
    inline = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    if workload in PICTURES:
        paths = grain.MapDataset.source(jpeg_paths(data, workload)).shuffle(seed=0).repeat()
        batches = paths.map(partial(load_picture, workload)).batch(64).map(normalized)
        return batches.to_iter_dataset(grain.ReadOptions(CORES, prefetch_buffer_size=2 * CORES))
    if workload == "arrays":
        images, labels = labelled_images(data)
        indices = grain.MapDataset.range(len(labels)).shuffle(seed=0).repeat().batch(256)
        return indices.map(partial(unit_images, images, labels)).to_iter_dataset(inline)
    if workload == "scalars":
        numbers = grain.MapDataset.range(ENDLESS).map(lambda x: x * 2 + 1)
        numbers = numbers.filter(lambda x: x % 3 != 0).to_iter_dataset(inline)
        batches = numbers.batch(1024, batch_fn=np.array)
    elif workload == "examples":
        batches = features(data, workload).map(click_row).batch(1024, batch_fn=click_batch)
    else:
        rows = features(data, workload).map(lambda row: np.array(row["tokens"].int64_list.value[:]))
        batches = rows.batch(1024, batch_fn=joined)
    return batches.mp_prefetch(grain.MultiprocessingOptions(CORES, per_worker_buffer_size=2))


def tuned(workload: str, data: str) -> Batches:
    flags.FLAGS.mark_as_parsed()
    batches = iter(dataset(workload, data))
    try:
        yield from bucketed(batches) if workload == "sequences" else batches
    finally:
        batches.close()
