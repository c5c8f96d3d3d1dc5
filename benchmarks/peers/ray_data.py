"""Ray Data. It has no repeat(), so each source lists many epochs, and its start is paid once."""

import itertools
import time
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data.extensions import ArrowTensorArray

from benchmarks.definitions.workloads import CORES, PICTURES, WORKLOADS, labelled_images, shards
from benchmarks.harness.job import Batches
from benchmarks.peers.bare_pictures import load_pictures, normalized, shuffled_paths
from benchmarks.peers.numpy_steps import Batch, click_features, unit_images

Columns = dict[str, np.ndarray]


def named(batch: Batch) -> Columns:
    return {str(index): array for index, array in enumerate(batch)}


def scalars(block: Columns) -> Columns:
    x = block["id"] * 2 + 1
    return {"x": x[x % 3 != 0]}


def units(block: Columns) -> Columns:
    order = np.random.permutation(len(block["labels"]))
    return named(unit_images(block["images"], block["labels"], order))


def dataset(workload: str, data: str) -> Any:
    if workload == "scalars":
        numbers = ray.data.range(2 * 10**9, override_num_blocks=2000)
        return numbers.map_batches(scalars, batch_size=None)
    if workload == "csv":
        rows = ray.data.read_csv(shards(data, workload) * 400, override_num_blocks=100)
        return rows.map_batches(lambda block: named(click_features(block)), batch_size=None)
    if workload == "arrays":
        images, labels = labelled_images(data)
        table = pa.table({"images": ArrowTensorArray.from_numpy(images), "labels": labels})
        return ray.data.from_arrow_refs([ray.put(table)] * 400).map_batches(units, batch_size=None)
    paths = [*itertools.chain(*itertools.islice(shuffled_paths(data, workload), 400))]
    items = ray.data.from_items(paths, override_num_blocks=100 if workload == "images" else 400)
    return items.map_batches(lambda got: named(load_pictures(workload, got["item"])), batch_size=64)


def tuned(workload: str, data: str) -> Batches:
    ray.init(
        num_cpus=CORES,
        include_dashboard=False,
        log_to_driver=False,
        logging_level="ERROR",
        _node_ip_address="127.0.0.1",
    )
    try:
        ray.data.DataContext.get_current().enable_progress_bars = False
        rows, buffer = dataset(workload, data), 10000 if workload == "csv" else None
        size = WORKLOADS[workload].rows
        while True:
            for columns in rows.iter_batches(batch_size=size, local_shuffle_buffer_size=buffer):
                batch = tuple(columns.values())
                yield normalized(batch) if workload in PICTURES else batch
    finally:
        time.sleep(1)  # its prefetch threads abort the process if they outlive the shutdown
        ray.shutdown()
