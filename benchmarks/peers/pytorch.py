"""PyTorch's DataLoader."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from benchmarks.definitions.burn import BATCH_SIZE, Burn
from benchmarks.definitions.workloads import CORES, ENDLESS, PICTURES, labelled_images, shards
from benchmarks.harness.job import Batches
from benchmarks.peers.bare_pictures import load_picture, normalized, shuffled_paths
from benchmarks.peers.numpy_steps import Batch, csv_batches, shuffled_indices, unit_images


class Clicks(IterableDataset):
    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    def __iter__(self) -> Iterator[Batch]:
        return itertools.chain.from_iterable(csv_batches(self.paths))


class Computed(Dataset):
    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute = compute

    def __getitem__(self, index: Any) -> Any:
        return self.compute(index)


def tuned(workload: str, data: str) -> Batches:
    """Whole batches and no workers, but for pictures, which workers send as uint8."""
    torch.set_num_threads(1)
    if workload in PICTURES:
        pictures, paths = functools.partial(load_picture, workload), shuffled_paths(data, workload)
        yield from map(
            normalized, DataLoader(Computed(pictures), batch_sampler=paths, num_workers=CORES)
        )
    elif workload == "csv":
        yield from DataLoader(Clicks(shards(data, workload)), batch_size=None)
    else:
        images, labels = labelled_images(data)
        batches = Computed(functools.partial(unit_images, images, labels))
        yield from DataLoader(batches, None, sampler=shuffled_indices(len(labels), 256))


def opaque(loops: int, length: int, workers: int) -> Batches:
    torch.set_num_threads(1)
    results = Computed(Burn(loops, length))
    yield from DataLoader(results, BATCH_SIZE, sampler=range(ENDLESS), num_workers=workers)
