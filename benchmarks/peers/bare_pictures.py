"""The picture workloads as bare calls of the fastest wheels, into reused memory."""

import itertools
import math
import random
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from benchmarks.definitions.workloads import BIAS, BULK_SHAPE, GAIN, SIDE, folder_of
from benchmarks.peers.numpy_steps import Batch, shuffled_indices


def crop_box(height: int, width: int) -> tuple[int, int, int, int]:
    for _ in range(10):
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if h <= height and w <= width:
            return random.randint(0, height - h), random.randint(0, width - w), h, w
    return 0, 0, height, width


def augmented(data: bytearray, reduced: bool) -> np.ndarray:
    """No wheel decodes a crop, but a lower height in the header stops at the crop's last row."""
    at = data.index(b"\xff\xc0") + 5
    height, width = struct.unpack_from(">HH", data, at)
    box = crop_box(height, width)
    by = next((by for by in (8, 4, 2) if reduced and min(box[2:]) >= SIDE * by), 1)
    struct.pack_into(">H", data, at, height := box[0] + box[2])
    least = {"min_height": -(-height // by), "min_width": -(-width // by)}
    top, left, h, w = (value // by for value in box)
    crop = simplejpeg.decode_jpeg(data, strict=False, **least)[top : top + h, left : left + w]
    picture = cv2.resize(crop, (SIDE, SIDE))
    return cv2.flip(picture, 1) if random.random() < 0.5 else picture


def jpeg_paths(data: str, workload: str) -> list[str]:
    return sorted(map(str, folder_of(data, workload).glob("tree/*/*.jpg")))


def shuffled_paths(data: str, workload: str) -> Iterator[list[str]]:
    paths = jpeg_paths(data, workload)
    return ([paths[i] for i in chosen] for chosen in shuffled_indices(len(paths), BULK_SHAPE[0]))


def load_picture(workload: str, path: str) -> tuple[np.ndarray, int]:
    cv2.setNumThreads(0)
    picture = augmented(bytearray(Path(path).read_bytes()), workload.endswith("reduced"))
    return picture, int(Path(path).parent.name)


def load_pictures(workload: str, paths: Iterable[str]) -> Batch:
    """A batch, but for its normalization."""
    return tuple(map(np.array, zip(*(load_picture(workload, path) for path in paths), strict=True)))


def normalize(picture: np.ndarray, target: np.ndarray) -> None:
    target[...] = picture
    target *= GAIN
    target += BIAS


def normalized(batch: Batch) -> Batch:
    pictures = np.empty(BULK_SHAPE, np.float32)
    for picture, target in zip(np.asarray(batch[0]), pictures, strict=True):
        normalize(picture, target)
    return pictures, batch[1]


def batches(workload: str, data: str, core: int) -> Iterator[list[Batch]]:
    buffers = itertools.cycle(np.empty((3, *BULK_SHAPE), np.float32))
    for paths, batch in zip(shuffled_paths(data, workload), buffers, strict=True):
        labels = np.empty(len(paths), np.int64)
        for index, path in enumerate(paths):
            picture, labels[index] = load_picture(workload, path)
            normalize(picture, batch[index])
        yield [(batch, labels)]
