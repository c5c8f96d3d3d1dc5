"""The workloads in tf.data: plain, tuned, and tuned behind the tf.data service."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial

import tensorflow as tf
from tensorflow import Tensor
from tensorflow.data import AUTOTUNE, Dataset

from benchmarks.definitions.workloads import (
    BOUNDARIES,
    BULK_SHAPE,
    CLICK_DTYPES,
    CORES,
    ENDLESS,
    PICTURES,
    after_epochs,
    labelled_images,
    picture_count,
    shards,
)
from benchmarks.harness.job import Batches
from benchmarks.peers import tfdata_pictures

CLICK = {name: tf.io.FixedLenFeature([], tf.as_dtype(kind)) for name, kind in CLICK_DTYPES.items()}
CSV_DEFAULTS = [tf.constant([], feature.dtype) for feature in CLICK.values()]
TOKENS = {"tokens": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)}
# These run fastest as one whole pipeline for each core, merged batch by batch.
ONE_FOR_EACH_CORE = ("scalars", "csv", "examples", "sparse")


def click_features(*columns: Tensor) -> tuple[Tensor, ...]:
    dense = tf.math.log1p(tf.stack(columns[1:14], -1))
    return dense, tf.stack(columns[14:], -1) % 100000, columns[0]


def parse_clicks(records: Tensor) -> tuple[Tensor, ...]:
    parse = tf.io.parse_example if records.shape.rank else tf.io.parse_single_example
    features = parse(records, CLICK)
    return click_features(*(features[name] for name in CLICK))


def to_unit(images: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    return tf.cast(images, tf.float32) / 255, labels


def plain_steps(workload: str, data: str) -> Dataset:
    """Element by element, in the order of the definition."""
    files = shards(data, workload)
    match workload:
        case "scalars":
            numbers = Dataset.range(ENDLESS).map(lambda x: x * 2 + 1, AUTOTUNE)
            return numbers.filter(lambda x: x % 3 != 0).batch(1024)
        case "csv":
            rows = tf.data.experimental.CsvDataset(files, CSV_DEFAULTS, header=True)
            return rows.repeat().map(click_features, AUTOTUNE).shuffle(10000).batch(1024)
        case "examples":
            records = tf.data.TFRecordDataset(files).repeat().shuffle(10000)
            return records.map(parse_clicks, AUTOTUNE).batch(1024)
        case "sequences":
            records = tf.data.TFRecordDataset(files).repeat().shuffle(10000)
            rows = records.map(lambda r: tf.io.parse_single_example(r, TOKENS)["tokens"], AUTOTUNE)
            return rows.bucket_by_sequence_length(lambda x: tf.shape(x)[0], BOUNDARIES, [64] * 5)
        case "images" | "photos":
            records = tf.data.TFRecordDataset(files).repeat().shuffle(1000)
            return records.map(tfdata_pictures.plain, AUTOTUNE).batch(64)
        case "arrays":
            rows = Dataset.from_tensor_slices(labelled_images(data))
            return rows.shuffle(len(rows)).repeat().map(to_unit, AUTOTUNE).batch(256)
        case "sparse":
            rows = Dataset.range(ENDLESS).map(lambda x: tf.fill([x % 50], x), AUTOTUNE)
            return rows.sparse_batch(256, [50])  # the present name of dense_to_sparse_batch
    raise ValueError(f"there is no plain program for {workload}")


def tuned_steps(workload: str, data: str, start: Tensor | int = 0) -> Dataset:
    """Batches before parsing or mapping, and serial reads, which beat parallel ones."""

    def paths() -> Dataset:
        return Dataset.from_tensor_slices(shards(data, workload)).shuffle(8).repeat()

    def read(opener: Callable[[Tensor], Dataset] = tf.data.TFRecordDataset) -> Dataset:
        return paths().flat_map(opener).shuffle(10000).batch(1024)

    def scalars(x: Tensor) -> Tensor:
        x = x * 2 + 1
        return tf.boolean_mask(x, x % 3 != 0)

    def with_buckets(records: Tensor) -> tuple[Tensor, Tensor]:
        features = {"tokens": tf.io.RaggedFeature(tf.int64)}
        lengths = tf.io.parse_example(records, features)["tokens"].row_lengths()
        return tf.searchsorted(BOUNDARIES, lengths, "right", tf.int64), records

    numbers = Dataset.range(start, start + ENDLESS)
    match workload:
        case "scalars":
            return numbers.batch(16384).map(scalars, AUTOTUNE).rebatch(1024)
        case "csv":
            return read(lambda path: tf.data.TextLineDataset(path).skip(1)).map(
                lambda lines: click_features(*tf.io.decode_csv(lines, CSV_DEFAULTS)), AUTOTUNE
            )
        case "examples":
            return read().map(parse_clicks, AUTOTUNE)
        case "sequences":  # bucket the raw records, then parse each batch again
            rows = read().map(with_buckets, AUTOTUNE).unbatch()
            groups = rows.group_by_window(lambda key, _: key, lambda _, w: w.batch(64), 64)
            return groups.map(lambda _, r: tf.io.parse_example(r, TOKENS)["tokens"], AUTOTUNE)
        case "images" | "photos" | "photos-reduced":
            records = paths().interleave(tf.data.TFRecordDataset, 2, 16, AUTOTUNE, False)
            reduced = workload.endswith("reduced")
            return (
                records.shuffle(1000)
                .map(lambda r: tfdata_pictures.tuned(r, reduced), AUTOTUNE, deterministic=False)
                .batch(64)
            )
        case "arrays":
            images, labels = map(tf.constant, labelled_images(data))
            indices = Dataset.range(labels.shape[0]).shuffle(labels.shape[0]).repeat().batch(256)
            return indices.map(
                lambda i: to_unit(tf.gather(images, i), tf.gather(labels, i)), AUTOTUNE
            )
        case "sparse":
            return numbers.map(lambda x: tf.fill([x % 50], x)).sparse_batch(256, [50])
        case "bulk":
            return Dataset.range(1).map(lambda _: tf.random.normal(BULK_SHAPE)).cache().repeat()
    raise ValueError(f"there is no tuned program for {workload}")


def prefetched(dataset: Dataset, *, autotune: bool, serial_maps: bool = False) -> Dataset:
    """The autotuner times every element of every stage, which small elements cannot afford."""
    options = tf.data.Options()
    if not autotune:
        options.autotune.enabled = False
    if serial_maps:
        options.experimental_optimization.map_parallelization = False
    return dataset.prefetch(AUTOTUNE if autotune else 2).with_options(options)


def with_tuned_options(dataset: Dataset, workload: str) -> Dataset:
    return prefetched(
        dataset, autotune=workload in ("bulk", *PICTURES), serial_maps=workload == "sparse"
    )


def as_arrays(dataset: Dataset) -> Batches:
    if isinstance(dataset.element_spec, tf.SparseTensorSpec):
        dataset = dataset.map(lambda s: (s.indices, s.values, s.dense_shape)).prefetch(2)
    elif isinstance(dataset.element_spec, tf.RaggedTensorSpec):
        dataset = dataset.map(lambda r: (r.values, r.row_splits)).prefetch(2)
    yield from dataset.as_numpy_iterator()


def plain(workload: str, data: str) -> Batches:
    yield from as_arrays(plain_steps(workload, data).prefetch(AUTOTUNE))


def tuned(workload: str, data: str) -> Batches:
    if workload in ONE_FOR_EACH_CORE:
        dataset = Dataset.range(CORES).interleave(
            lambda i: tuned_steps(workload, data, i * ENDLESS), CORES, 1, CORES, deterministic=False
        )
    else:
        dataset = tuned_steps(workload, data)
    yield from as_arrays(with_tuned_options(dataset, workload))


def epochs(data: str, count: int, cache: bool = False, repeat: bool = True) -> Batches:
    paths = Dataset.from_tensor_slices(shards(data, "images")).shuffle(8)
    rows = paths.interleave(tf.data.TFRecordDataset, 2, 16, AUTOTUNE, False)
    step: Callable[..., object] = partial(tfdata_pictures.tuned, reduced=False)
    if cache:
        rows = rows.map(tfdata_pictures.decoded, AUTOTUNE, deterministic=False).cache()
        step = tfdata_pictures.augmented
    rows = rows.repeat(count) if repeat else rows
    rows = rows.shuffle(1000).map(step, AUTOTUNE, deterministic=False)
    batches = prefetched(rows.batch(64), autotune=True)
    warm_up = as_arrays(tuned_steps("images", data).take(4))
    passes = (as_arrays(batches) for _ in range(1 if repeat else count))
    yield from after_epochs(warm_up, passes, count * picture_count(data))


def served(workload: str, data: str) -> Batches:
    """Over gRPC without compression. A worker for each core replaces the pipeline for each."""
    command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as server:
        try:
            assert server.stdout
            distribute = tf.data.experimental.service.distribute(
                "parallel_epochs",
                server.stdout.readline().strip(),
                compression=None,
                data_transfer_protocol="grpc",
                target_workers="ANY",
            )
            dataset = with_tuned_options(tuned_steps(workload, data), workload)
            yield from as_arrays(dataset.apply(distribute).prefetch(AUTOTUNE))
        finally:
            server.kill()


def serve() -> None:
    """Run a dispatcher and its workers until standard input closes."""
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    config = service.WorkerConfig(dispatcher.target.split("://")[1])
    workers = [service.WorkerServer(config) for _ in range(CORES)]
    print(dispatcher.target, flush=True)
    sys.stdin.read()
    del workers


if __name__ == "__main__":
    serve()
