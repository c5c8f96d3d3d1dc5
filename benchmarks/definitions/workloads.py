"""The workloads: their constants, their files and the batches that they must give."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness.job import Run

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
ENDLESS = 2**48
FLOATS = tuple(f"f{i}" for i in range(13))
INTS = tuple(f"c{i}" for i in range(26))
CLICK_DTYPES = {"label": "int64"} | dict.fromkeys(FLOATS, "float32") | dict.fromkeys(INTS, "int64")
BOUNDARIES = [64, 128, 256, 512]
BULK_SHAPE = (64, 224, 224, 3)
SIDE, MEAN, STD = 224, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# For a whole picture, since broadcasting over a last axis of three is several times slower.
GAIN = np.tile(1 / np.array(STD, np.float32) / 255, (SIDE, SIDE, 1))
BIAS = np.tile(-np.array(MEAN, np.float32) / np.array(STD, np.float32), (SIDE, SIDE, 1))
PICTURES = ("images", "photos", "photos-reduced")
PICTURE_LAYOUT = "float32[64,224,224,3] int64[64]"
TOKENIZER, END_OF_TEXT, CONTEXT = "tokenizer.json", "<|endoftext|>", 1024
CLICK_LAYOUT = "float32[1024,13] int64[1024,26] int64[1024]"


@dataclasses.dataclass(frozen=True)
class Workload:
    """`layout` gives a batch's dtypes and shapes, with `*` for a size that varies."""

    rows: int
    layout: str
    steps: str

    def misfit(self, run: Run) -> str | None:
        pattern = re.escape(self.layout).replace(r"\*", r"\d+")
        for found in (run.first_layout, run.last_layout):
            if not re.fullmatch(pattern, found):
                return f"a batch is {found}, but must be {self.layout}"
        return None


WORKLOADS = {
    "scalars": Workload(1024, "int64[1024]", "0, 1, 2...; x*2+1; keep x%3 != 0; batch"),
    "csv": Workload(
        1024,
        CLICK_LAYOUT,
        "48,000 rows of 40 columns; log1p of 13, 26 modulo 100000; shuffle(10000); batch",
    ),
    "examples": Workload(
        1024, CLICK_LAYOUT, "those rows as tf.Example; shuffle(10000); parse; the same; batch"
    ),
    "sequences": Workload(
        64,
        "int64[64,*]",
        "32,000 tf.Example of 1-1024 tokens; shuffle(10000); parse; 5 padded buckets",
    ),
    "images": Workload(
        64,
        PICTURE_LAYOUT,
        "1,800 JPEGs of about 500x375; shuffle(1000); random resized crop; flip; normalize; batch",
    ),
    "photos": Workload(64, PICTURE_LAYOUT, "160 JPEGs of 2048x1536; the same"),
    "photos-reduced": Workload(64, PICTURE_LAYOUT, "those photos, decoded at a reduced scale"),
    "tokens": Workload(
        64, "int32[64,1024]", "16,000 texts in JSON Lines; GPT-2's tokenizer; pack(1024); batch"
    ),
    "arrays": Workload(
        256,
        "float32[256,32,32,3] int64[256]",
        "20,000 uint8 images in memory; full shuffle; float32 / 255; batch",
    ),
    "sparse": Workload(
        256,
        "int64[*,2] int64[*] int64[2]",
        "0, 1, 2...; x%50 copies of x; dense_to_sparse_batch(256, [50])",
    ),
    "bulk": Workload(64, "float32[64,224,224,3]", "one ready batch, sent between processes"),
}


def folder_of(data: str, workload: str) -> Path:
    return Path(data, workload.removesuffix("-reduced"))


def shards(data: str, workload: str) -> list[str]:
    return sorted(map(str, folder_of(data, workload).glob("part-*")))


def labelled_images(data: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(Path(data, "arrays.npz")) as archive:
        return archive["images"], archive["labels"]


def after_epochs(
    warm_up: Iterable[Any], passes: Iterable[Iterable[Any]], pictures: int
) -> Iterator[Any]:
    """A batch of the warm-up, twice, and once more when the passes have given all the pictures.

    The time ends at the last batch, as tf.data can take seconds to close an iterator.
    """
    *_, batch = warm_up
    yield from (batch, batch)
    for batches in passes:
        for _, labels in batches:
            if not (pictures := pictures - len(labels)):
                yield batch


def picture_count(data: str) -> int:
    return len(list(folder_of(data, "images").glob("tree/*/*.jpg")))


def bulk_batch() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(BULK_SHAPE, np.float32)
