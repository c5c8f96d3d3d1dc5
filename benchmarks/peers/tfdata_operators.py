"""tf.data's operators under Feedline's names, so that one table of cases serves both."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.data import AUTOTUNE, Dataset, experimental
from tensorflow.python.data.experimental.ops.testing import assert_next
from tensorflow.python.data.ops.dataset_ops import _RestructuredDataset

from benchmarks.definitions.operator_cases import CASES, Ingredients
from benchmarks.harness.job import Batches
from benchmarks.peers.tfdata import as_arrays, prefetched

OWN = dict(vars(Dataset))  # as they were before any is replaced


def from_generator(generate: Callable[[], Iterator[Any]]) -> Dataset:
    spec = tf.TensorSpec.from_tensor(tf.constant(next(generate())))
    return OWN["from_generator"](generate, output_signature=spec)


def sliding_window_batch(dataset: Dataset, size: int, shift: int) -> Dataset:
    """Only the kernel is left in TensorFlow 2; it is faster than `window` and `flat_map`."""
    spec = tf.TensorSpec([size, *dataset.element_spec.shape], dataset.element_spec.dtype)
    windows = tf.raw_ops.SlidingWindowDataset(
        input_dataset=experimental.to_variant(dataset),
        window_size=size,
        window_shift=shift,
        window_stride=1,
        output_types=[spec.dtype],
        output_shapes=[spec.shape],
    )
    return experimental.from_variant(windows, spec)


def bucket_by_sequence_length(dataset: Dataset, _: Any, *buckets: list[int]) -> Dataset:
    """`len` cannot measure a traced tensor."""
    return OWN["bucket_by_sequence_length"](dataset, lambda x: tf.shape(x)[0], *buckets)


def shuffle(dataset: Dataset, buffer_size: int | None = None, *, seed: int) -> Dataset:
    return OWN["shuffle"](dataset, buffer_size or len(dataset), seed)


def split(dataset: Dataset, fractions: list[float], index: int) -> Dataset:
    low, high = (round(100 * sum(fractions[:end])) for end in (index, index + 1))
    part = dataset.enumerate().filter(lambda i, _: (i % 100 >= low) & (i % 100 < high))
    return part.map(lambda _, x: x)


def parse_example(dataset: Dataset, features: dict[str, dict[str, Any]]) -> Dataset:
    fixed = {
        name: tf.io.FixedLenFeature(feature.get("shape", []), tf.as_dtype(feature["dtype"]))
        for name, feature in features.items()
    }
    return dataset.map(lambda records: tf.io.parse_example(records, fixed), AUTOTUNE)


def with_thread_pool(dataset: Dataset, num_threads: int, pool: str) -> Dataset:
    options = tf.data.Options()
    options.threading.private_threadpool_size = num_threads
    return dataset.with_options(options)


RENAMED = {
    "from_list": staticmethod(experimental.from_list),
    "from_generator": staticmethod(from_generator),
    "from_text": staticmethod(tf.data.TextLineDataset),
    "from_tfrecord": staticmethod(tf.data.TFRecordDataset),
    # Feedline lists files in order; tf.data would also shuffle them.
    "list_files": staticmethod(functools.partial(Dataset.list_files, shuffle=False)),
    "dense_to_sparse_batch": Dataset.sparse_batch,
    "sliding_window_batch": sliding_window_batch,
    "bucket_by_sequence_length": bucket_by_sequence_length,
    "pack": Dataset.rebatch,  # the nearest: it gives no segment ids or positions
    "group_by_reducer": lambda dataset, key_fn, *reducer: dataset.apply(
        experimental.group_by_reducer(key_fn, experimental.Reducer(*reducer))
    ),
    "shuffle": shuffle,
    "split": split,
    "parse_example": parse_example,
    "assert_cardinality": lambda dataset, n: dataset.apply(experimental.assert_cardinality(n)),
    "assert_next": lambda dataset, ops: dataset.apply(assert_next([op.title() for op in ops])),
    "restructure": lambda dataset, spec: _RestructuredDataset(dataset, spec),
    "with_thread_pool": with_thread_pool,
}


def operator(case: str, size: str, data: str, autotune: bool) -> Batches:
    calls = AUTOTUNE if autotune else None
    interleave = functools.partialmethod(OWN["interleave"], num_parallel_calls=calls)
    for name, method in (RENAMED | {"interleave": interleave}).items():
        setattr(Dataset, name, method)
    pipeline = CASES[case].pipeline(Ingredients(Dataset, tf.gather, size, data))
    if callable(pipeline):
        traced_once = tf.function(pipeline, autograph=False)
        while True:
            yield traced_once().numpy()
    yield from as_arrays(prefetched(pipeline, autotune=autotune, serial_maps=not autotune))
