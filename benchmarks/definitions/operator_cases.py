"""A case for each operator, written once, under Feedline's names, for both libraries."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from benchmarks.definitions.workloads import ENDLESS, shards

GROUP = 8  # elements in a window, a group or a nested dataset


@dataclasses.dataclass(frozen=True)
class Size:
    shape: tuple[int, ...]  # of an int64 element
    width: int  # the mean length of the vectors whose length varies
    batch_size: int  # enough that tf.data's Python iterator costs little
    count: int  # elements in a finite dataset
    listed: int  # elements in a Python list


SIZES = {"small": Size((), 8, 4096, 16384, 4096), "large": Size((4096,), 4096, 64, 512, 256)}


class Ingredients:
    """What a case may ask for, by naming it as a parameter.

    The functions inside a case then close over plain values only, as a user's would.
    """

    def __init__(self, dataset_class: Any, take: Any, size: str, data: str) -> None:
        self._size, self._data = SIZES[size], Path(data, size)
        self.Dataset, self.take = dataset_class, take
        self.n, self.count, self.width = self._size.batch_size, self._size.count, self._size.width
        self.zero = np.zeros(self._size.shape, np.int64)[()]
        self.key = (lambda x: x[0]) if self._size.shape else (lambda x: x)
        self.text_files = shards(str(self._data), "text")
        self.record_files = shards(str(self._data), "records")
        self.pattern = str(self._data / "text" / "part-*")

    @cached_property
    def array(self) -> np.ndarray:
        """`count` elements; `key` of each is its position."""
        within = np.arange(self.zero.size).reshape(self.zero.shape)
        return np.add.outer(np.arange(self.count), within)

    @property
    def elements(self) -> list[np.ndarray]:
        return list(self.array[: self._size.listed])

    @property
    def finite(self) -> Any:
        if self._size.shape:
            return self.Dataset.from_tensor_slices(self.array)
        return self.Dataset.range(self.count)

    @property
    def rows(self) -> Any:
        return self.finite.repeat() if self._size.shape else self.Dataset.range(ENDLESS)

    @property
    def groups(self) -> Any:
        grouped = self.array.reshape(-1, GROUP, *self._size.shape)
        return self.Dataset.from_tensor_slices(grouped).repeat()

    @property
    def vectors(self) -> Any:
        """Of 0.5 to 1.5 times `width` values."""
        rng = np.random.default_rng(0)
        lengths = rng.integers(self.width // 2, self.width * 3 // 2, self._size.listed)
        return self.Dataset.from_list([np.arange(1, length + 1) for length in lengths]).repeat()

    @property
    def twice_each(self) -> Any:
        """Numbers, or else byte strings: tf.data's `unique` takes only scalars."""
        values = self.array[np.arange(self.count) // 2]
        if self._size.shape:
            values = np.array([row.tobytes() for row in values], object)
        return self.Dataset.from_tensor_slices(values)


@dataclasses.dataclass(frozen=True)
class Case:
    """`build` gives an endless dataset of batches or, for a terminal operator, a call to repeat."""

    build: Callable[..., Any]
    agree_on: Literal["values", "layout", "nothing"] = "values"  # the libraries' first batches
    sizes: tuple[str, ...] = tuple(SIZES)
    whole_pass: bool = False  # each result stands for `count` elements, not `n`

    def pipeline(self, ingredients: Ingredients) -> Any:
        names = inspect.signature(self.build).parameters
        return self.build(*(getattr(ingredients, name) for name in names))


def generated(Dataset: Any, elements: list[np.ndarray], n: int) -> Any:
    def generate() -> Any:
        while True:
            yield from elements

    return Dataset.from_generator(generate).batch(n)


def failing_now_and_then(rows: Any, key: Any, take: Any, n: int) -> Any:
    ones = np.ones(99, np.int64)  # so one index in a hundred is out of range
    return rows.map(lambda x: x * take(ones, key(x) % 100)).ignore_errors().batch(n)


def parsed(Dataset: Any, record_files: list[str], width: int, n: int) -> Any:
    features = {"label": {"dtype": "int64"}, "values": {"dtype": "float32", "shape": [width]}}
    return Dataset.from_tfrecord(record_files).cache().repeat().batch(n).parse_example(features)


def restructured(rows: Any, n: int) -> Any:
    pairs = rows.enumerate()
    return pairs.restructure(dict(zip("ab", pairs.element_spec, strict=True))).batch(n)


SMALL = ("small",)
# fmt: off
CASES = {
    "range": Case(lambda rows, n: rows.batch(n), sizes=SMALL),
    "from_list": Case(lambda Dataset, elements, n: Dataset.from_list(elements).repeat().batch(n)),
    "from_tensors": Case(lambda Dataset, zero, n: Dataset.from_tensors(zero + 1).repeat().batch(n)),
    "from_tensor_slices": Case(lambda Dataset, array, n:
        Dataset.from_tensor_slices(array).repeat().batch(n)),
    "random": Case(lambda Dataset, n: Dataset.random(seed=1).batch(n), "layout", SMALL),
    "from_generator": Case(generated),
    "list_files": Case(lambda Dataset, pattern, n:
        Dataset.list_files(pattern).repeat().batch(n), "layout", SMALL),
    "from_text": Case(lambda Dataset, text_files, n:
        Dataset.from_text(text_files).repeat().batch(n)),
    "zip": Case(lambda Dataset, rows, n: Dataset.zip((rows, rows.skip(1))).batch(n)),
    "sample_from_datasets": Case(lambda Dataset, rows, n:
        Dataset.sample_from_datasets([rows, rows.skip(1)], [0.7, 0.3], seed=1).batch(n), "layout"),
    "choose_from_datasets": Case(lambda Dataset, rows, n: Dataset.choose_from_datasets(
        [rows, rows.skip(1)], Dataset.range(2).repeat()).batch(n)),
    "map": Case(lambda rows, n: rows.map(lambda x: x * 2 + 1).batch(n)),
    "filter": Case(lambda rows, key, n: rows.filter(lambda x: key(x) % 3 != 0).batch(n)),
    "take_while": Case(lambda rows, key, n: rows.take_while(lambda x: key(x) >= 0).batch(n)),
    "flat_map": Case(lambda Dataset, groups, n:
        groups.flat_map(lambda group: Dataset.from_tensor_slices(group)).batch(n)),
    "interleave": Case(lambda Dataset, groups, n:
        groups.interleave(lambda group: Dataset.from_tensor_slices(group), 4, 2).batch(n)),
    "interleave_files": Case(lambda Dataset, text_files, n: Dataset.from_list(text_files).repeat()
        .interleave(lambda path: Dataset.from_text(path), 4, 16).batch(n)),
    "scan": Case(lambda rows, zero, n:
        rows.scan(zero, lambda total, x: (total + x, total + x)).batch(n)),
    "batch": Case(lambda Dataset, array, n:
        Dataset.from_tensor_slices({"x": array, "y": np.arange(len(array))}).repeat().batch(n)),
    "ragged_batch": Case(lambda vectors, n: vectors.ragged_batch(n)),
    "rebatch": Case(lambda groups, n: groups.rebatch(n)),
    "padded_batch": Case(lambda vectors, n: vectors.padded_batch(n)),
    "dense_to_sparse_batch": Case(lambda vectors, width, n:
        vectors.dense_to_sparse_batch(n, [2 * width])),
    "sliding_window_batch": Case(lambda rows, n:
        rows.sliding_window_batch(GROUP, GROUP // 2).batch(n // GROUP)),
    "bucket_by_sequence_length": Case(lambda vectors, width, n: vectors.bucket_by_sequence_length(
        lambda x: len(x), [width * 3 // 4, width, width * 5 // 4], [n] * 4)),
    "pack": Case(lambda vectors, width, n: vectors.pack(2 * width).batch(n // 2), "nothing"),
    "unbatch": Case(lambda groups, n: groups.unbatch().batch(n)),
    "unique": Case(lambda twice_each, n: twice_each.unique().repeat().batch(n)),
    "ignore_errors": Case(failing_now_and_then),
    "cache": Case(lambda finite, n: finite.cache().repeat().batch(n)),
    "window": Case(lambda rows, n:
        rows.window(GROUP).flat_map(lambda window: window.batch(GROUP)).batch(n // GROUP)),
    "group_by_window": Case(lambda rows, key, n: rows.group_by_window(
        lambda x: key(x) % 10, lambda _, window: window.batch(GROUP), GROUP).batch(n // GROUP)),
    "group_by_reducer": Case(lambda finite, key, zero: finite.group_by_reducer(
        lambda x: key(x) % 10, lambda _: zero, lambda total, x: total + x, lambda total: total,
        ).batch(10).repeat(), whole_pass=True),
    "take": Case(lambda rows, n: rows.take(ENDLESS // 2).batch(n)),
    "skip": Case(lambda finite, count, n: finite.skip(count // 4).repeat().batch(n)),
    "repeat": Case(lambda finite, n: finite.take(100).repeat().batch(n)),
    "shard": Case(lambda rows, n: rows.shard(4, 1).batch(n)),
    "enumerate": Case(lambda rows, n: rows.enumerate().batch(n)),
    "concatenate": Case(lambda finite, n: finite.concatenate(finite).repeat().batch(n)),
    "shuffle": Case(lambda rows, count, n: rows.shuffle(count // 4, seed=1).batch(n), "layout"),
    "shuffle_whole": Case(lambda finite, n: finite.shuffle(seed=1).repeat().batch(n), "layout"),
    "split": Case(lambda finite, n: finite.split([0.8, 0.2], 0).repeat().batch(n), "layout"),
    "prefetch": Case(lambda rows, n: rows.batch(n).prefetch(4)),
    "parse_example": Case(parsed),
    "assert_cardinality": Case(lambda finite, count, n:
        finite.assert_cardinality(count).repeat().batch(n)),
    "assert_next": Case(lambda rows, n: rows.assert_next(["batch"]).batch(n)),
    "restructure": Case(restructured),
    "with_thread_pool": Case(lambda rows, n:
        rows.map(lambda x: x * 2 + 1).batch(n).with_thread_pool(2, "private")),
    "reduce": Case(lambda finite, zero:
        lambda: finite.reduce(zero, lambda total, x: total + x), whole_pass=True),
}
# fmt: on
