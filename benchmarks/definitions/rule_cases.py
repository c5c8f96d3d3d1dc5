"""For each rule, a pipeline that it is meant for. Each gives one pass, which is repeated."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import feedline as fl
from benchmarks.definitions import naive_data as data
from benchmarks.definitions.naive import CASES as NAIVE
from benchmarks.definitions.naive import augment, examples, pictures, three_features
from feedline import Dataset


def numbers() -> Dataset:
    return Dataset.range(10**12)


def vectors() -> Dataset:
    values = np.random.default_rng(0).random((20_000, 256), np.float32)
    return Dataset.from_tensor_slices(values).repeat()


def photos() -> Dataset:
    return Dataset.from_image_folder(data.photos()).repeat()


def sequences() -> Dataset:
    rng = np.random.default_rng(0)
    rows = [rng.integers(50_000, size=length) for length in rng.integers(20, 500, 4000)]
    return Dataset.from_list(rows).repeat()


def with_noops() -> Dataset:
    return numbers().skip(0).map(lambda x: x).shuffle(1).filter(lambda x: True).batch(4096)


def with_constant() -> Dataset:
    rows = numbers().map(lambda x: {"x": x, "bins": np.linspace(0.0, 1.0, 256)})
    return rows.map(lambda row: row["x"] / np.exp(row["bins"]).sum()).batch(4096)


def in_turn(steps: int, step: Callable[[Dataset], Dataset], dataset: Dataset) -> Dataset:
    for _ in range(steps):
        dataset = step(dataset)
    return dataset


def nested_tables() -> Dataset:
    tables = Dataset.list_files(data.wide_table()).flat_map(lambda path: Dataset.from_parquet(path))
    return tables.map(lambda row: row["c1"]).batch(1024)


@fl.function(thread_safe=True, element_spec=fl.ArraySpec("int64"))
def in_bursts(number: Any) -> Any:
    """Waits at every eighth element, as a reader does at the end of a file."""
    time.sleep(0.015 if number % 8 == 0 else 0)
    return number


def resized(row: Any) -> Any:
    return fl.image.resize(fl.image.decode(row["image"]), 64)


def normalized(row: Any) -> Any:
    image = fl.image.resize(fl.image.decode(row["image"]), 224, antialias=False)
    return fl.image.normalize(image)


def cropped(row: Any) -> Any:
    return fl.image.center_crop(fl.image.decode(row["image"]), 768)


# A case's name starts with that of its rule.
CASES: dict[str, Callable[[], Dataset]] = {
    "eliminate_noops": with_noops,
    "fold_constants": with_constant,
    "prune_columns:parquet": NAIVE["wide_table"].naive,
    "prune_columns:examples": NAIVE["wide_examples"].naive,
    "shuffle_before_maps": lambda: pictures().map(augment).shuffle(1000).batch(32),
    "push_filters": NAIVE["filter_after_decode"].naive,
    "push_selections:take": NAIVE["take_after_decode"].naive,
    "push_selections:skip": NAIVE["skip_after_decode"].naive,
    "push_selections:shard": NAIVE["shard_after_decode"].naive,
    "push_filter_into_parquet": lambda: (
        Dataset.from_parquet(data.wide_table()).filter(lambda row: row["day"] >= 90).batch(1024)
    ),
    "shuffle_after_shrinking": lambda: (
        examples().shuffle(10_000).parse_example(data.FEATURES).map(three_features).batch(1024)
    ),
    "share_subexpressions": NAIVE["decode_twice"].naive,
    "decode_only_crops": lambda: photos().map(cropped).batch(8),
    "cache_costly_results": lambda: pictures().take(256).map(resized).batch(32),
    "work_in_slices": lambda: photos().map(normalized).batch(64),
    "optimize_nested": nested_tables,
    "fuse_shuffle_and_repeat": lambda: Dataset.range(100).shuffle().repeat().batch(1024),
    "parallelize": lambda: pictures().map(augment).batch(32),
    "fuse_maps": lambda: in_turn(6, lambda ds: ds.map(lambda x: x * 1.01), vectors()).batch(256),
    "fuse_map_and_filter": lambda: (
        vectors().map(lambda x: x * 1.01).filter(lambda x: x[0] < 0.1).batch(256)
    ),
    "fuse_filters": lambda: in_turn(
        6, lambda ds: ds.filter(lambda x: x % 100 > 0), numbers()
    ).batch(4096),
    "fuse_map_and_batch": lambda: vectors().map(lambda x: np.tile(x, 32)).batch(200),
    "parallelize_batches": lambda: sequences().padded_batch(256),
    "inject_prefetch": lambda: numbers().map(in_bursts, 1).with_options(max_block_rows=1),
}
STEP_SECONDS = {"inject_prefetch": 0.002}
"""The time that the reader spends on each batch, where that is what the rule is for."""
