"""The operators that start a pipeline."""

import functools
import itertools
from bisect import bisect_right

import numpy as np

from feedline import keys
from tests.properties import leaves as leaf
from tests.properties.leaves import across, as_element, leaves
from tests.properties.reference.slots import (
    END,
    FAILED,
    FILES,
    Slots,
    chance,
    drawn,
    permuted,
    source,
)


class Sources(Slots):
    @source
    def range(now, *bounds, start=0, stop=None, step=1):
        return map(np.int64, range(*bounds or (start, stop, step)))

    @source
    def from_list(now, elements):
        return map(as_element, elements)

    @source
    def from_tensors(now, value):
        yield as_element(value)

    @source
    def from_tensor_slices(now, value):
        return leaf.slices(as_element(value))

    @source
    def from_generator(now, fn, element_spec=None):
        try:
            yield from map(as_element, fn())
        except ValueError:
            yield FAILED

    @source
    def random(now, seed):
        return (np.int64(drawn(now.key(seed), n) >> 32) for n in itertools.count())

    @source
    def list_files(now, files, shuffle_files=False, seed=None):
        return permuted(now.key(seed), sorted(files)) if shuffle_files else sorted(files)

    @source
    def from_text(now, files, shuffle_files=False, seed=None, **_):
        files = [files] if isinstance(files, str) else files
        for path in permuted(now.key(seed), files) if shuffle_files else files:
            yield from FILES[path]

    from_csv = from_jsonl = from_tfrecord = from_parquet = from_numpy = from_text
    from_fixed_length = from_webdataset = from_lmdb = from_image_folder = from_files = from_text

    @source
    def from_sql(now, database, query):
        return FILES[database]

    @source
    def load(now, folder):
        return FILES[folder]

    @source
    def zip(now, datasets):
        datasets = tuple(datasets) if isinstance(datasets, list) else datasets
        inputs = [dataset.slots(now) for dataset in leaves(datasets)]
        while True:
            row = list(itertools.takewhile(lambda s: s is not END, (next(i, END) for i in inputs)))
            if any(slot is FAILED for slot in row):
                yield FAILED
            elif len(row) == len(inputs):
                yield across(functools.partial(next, iter(row)), datasets)
            if len(row) < len(inputs):
                return

    @source
    def sample_from_datasets(now, datasets, weights, seed, stop_on_empty_dataset):
        weights = weights or [1.0] * len(datasets)
        live = [(w, d.slots(now)) for w, d in zip(weights, datasets, strict=True) if w]
        position, at_first = 0, len(live)
        while True:
            edges = list(itertools.accumulate(weight for weight, _ in live))
            point = chance(keys.derive(now.key(seed), at_first - len(live)), position)
            which = bisect_right([edge / edges[-1] for edge in edges[:-1]], point)
            if (slot := next(live[which][1], END)) is not END:
                position += 1
                yield slot
            elif stop_on_empty_dataset or len(live) == 1:
                return
            else:
                del live[which]

    @source
    def choose_from_datasets(now, datasets, choice_dataset, stop_on_empty_dataset):
        inputs, ended = [dataset.slots(now) for dataset in datasets], set()
        for choice in choice_dataset.slots(now):
            if choice is FAILED or not 0 <= choice < len(inputs):
                yield FAILED
            elif (slot := next(inputs[choice], END)) is not END:
                yield slot
            else:
                ended.add(choice)
                if stop_on_empty_dataset or len(ended) == len(inputs):
                    return
