"""Ten pipelines as a newcomer writes them, each with an expert's version of the same work."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import feedline as fl
from benchmarks.definitions import naive_data as data
from feedline import Dataset

PICTURE_BATCH, ROW_BATCH = 32, 1024
_USED = ["c1", "c2", "c3"]
_SKIPPED = data.PICTURES * 4 // 5


class Case(NamedTuple):
    """Both versions give one pass of batches, which the benchmark repeats."""

    naive: Callable[[], Dataset]
    expert: Callable[[int], Dataset]
    """Ordered by hand, with this many workers on each parallel step."""
    batch_size: int = PICTURE_BATCH
    workers: Sequence[int] = ()
    """The numbers to try; by default 1, the cores, and twice the cores."""


def three_columns(row: Any) -> Any:
    return {"x": np.log1p(row["c1"]) * row["c2"], "y": row["c3"]}


def three_features(row: Any) -> Any:
    return {"x": np.log1p(row["f1"]) * row["f2"], "y": row["f3"]}


def augment(row: Any) -> Any:
    image = fl.image.random_resized_crop(fl.image.decode(row["image"]), 224)
    return {"image": fl.image.random_flip(image), "label": row["label"]}


def is_rare(row: Any) -> Any:
    return row["label"] % 5 == 0


def is_bright(image: Any) -> Any:
    return image[::8, ::8].mean() > 126


def shrunk(image: Any) -> Any:
    return fl.image.resize(image, 64)


@fl.function(thread_safe=True, element_spec=fl.ArraySpec("float32", [256]))
def fetch(key: Any) -> Any:
    time.sleep(data.LATENCY)
    return np.full(256, key, np.float32)


def pictures(workers: Any = "auto") -> Dataset:
    return Dataset.from_image_folder(data.pictures(), num_parallel_reads=workers)


def examples(workers: Any = "auto") -> Dataset:
    return Dataset.from_tfrecord(data.wide_examples(), num_parallel_reads=workers)


def after_decoding(step: Callable[[Dataset], Dataset]) -> Case:
    return Case(
        lambda: step(pictures().map(augment)).batch(PICTURE_BATCH),
        lambda n: step(pictures(n)).map(augment, n).batch(PICTURE_BATCH),
    )


CASES = {
    "wide_table": Case(
        lambda: (
            Dataset.from_parquet(data.wide_table())
            .shuffle(10_000)
            .map(three_columns)
            .batch(ROW_BATCH)
        ),
        lambda n: (
            Dataset.from_parquet(data.wide_table(), columns=_USED, num_parallel_reads=n)
            .map(three_columns, n)
            .shuffle(10_000)
            .batch(ROW_BATCH)
        ),
        ROW_BATCH,
    ),
    "wide_examples": Case(
        lambda: examples().parse_example(data.FEATURES).map(three_features).batch(ROW_BATCH),
        lambda n: (
            examples(n)
            .parse_example({name: data.FEATURES[name] for name in ("f1", "f2", "f3")})
            .map(three_features, n)
            .batch(ROW_BATCH)
        ),
        ROW_BATCH,
    ),
    "filter_after_decode": after_decoding(lambda ds: ds.filter(is_rare)),
    "shuffle_after_decode": after_decoding(lambda ds: ds.shuffle(1000)),
    "skip_after_decode": after_decoding(lambda ds: ds.skip(_SKIPPED)),
    "shard_after_decode": after_decoding(lambda ds: ds.shard(8, 3)),
    "take_after_decode": after_decoding(lambda ds: ds.take(4 * PICTURE_BATCH)),
    "decode_twice": Case(
        lambda: (
            pictures()
            .filter(lambda row: is_bright(fl.image.decode(row["image"])))
            .map(lambda row: shrunk(fl.image.decode(row["image"])))
            .batch(PICTURE_BATCH)
        ),
        lambda n: (
            pictures(n)
            .map(lambda row: fl.image.decode(row["image"]), n)
            .filter(is_bright)
            .map(shrunk, n)
            .batch(PICTURE_BATCH)
        ),
    ),
    "slow_source": Case(
        lambda: Dataset.range(10**9).map(fetch).batch(PICTURE_BATCH),
        lambda n: Dataset.range(10**9).map(fetch, n).batch(PICTURE_BATCH),
        workers=(4, 16, 64),
    ),
    "slow_files": Case(
        lambda: (
            Dataset.from_list(data.late_urls() * 100)
            .interleave(lambda url: Dataset.from_text(url), 4)
            .batch(64)
        ),
        lambda n: (
            Dataset.from_list(data.late_urls() * 100)
            .interleave(lambda url: Dataset.from_text(url), 4, num_parallel_calls=n)
            .batch(64)
        ),
        64,
        workers=(4, 16, 64),
    ),
}
