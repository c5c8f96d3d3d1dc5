"""Seeded pictures and prose, cut from the photographs and the manual that come with libraries."""

import json
import re
from importlib.resources import files
from pydoc_data.topics import topics

import cv2
import numpy as np

PHOTOGRAPHS = {
    "skimage.data": [
        *("astronaut.png", "chelsea.png", "coffee.png", "hubble_deep_field.jpg", "ihc.png"),
        *("motorcycle_left.png", "motorcycle_right.png", "rocket.jpg"),
    ],
    "sklearn.datasets.images": ["china.jpg", "flower.jpg"],
}


def window(rng: np.random.Generator, source: np.ndarray, width: int, height: int) -> np.ndarray:
    """A random part, 85-100% of the largest that fits, scaled to this size."""
    zoom = min(source.shape[1] / width, source.shape[0] / height) * rng.uniform(0.85, 1)
    w, h = int(width * zoom), int(height * zoom)
    x, y = rng.integers(source.shape[1] - w + 1), rng.integers(source.shape[0] - h + 1)
    return cv2.resize(source[y : y + h, x : x + w], (width, height), interpolation=cv2.INTER_CUBIC)


def jpegs(rng: np.random.Generator, sizes: list[tuple[int, int]]) -> list[bytes]:
    """Quality 90, 4:2:0. A 2x2 mosaic keeps more detail than one enlarged photograph."""
    sources = [cv2.imread(str(files(p) / n)) for p, names in PHOTOGRAPHS.items() for n in names]

    def mosaic(width: int, height: int) -> bytes:
        picks = rng.integers(len(sources), size=4)
        tiles = [window(rng, sources[pick], width // 2, height // 2) for pick in picks]
        picture = np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])
        return bytes(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 90])[1])

    return [mosaic(*size) for size in sizes]


def documents(rng: np.random.Generator, count: int) -> list[str]:
    """Lines of JSON, each a text of random sentences from Python's manual, about 2 kB long."""
    sentences = re.split(r"(?<=[.:]) ", " ".join(" ".join(topics.values()).split()))
    lengths = rng.lognormal(np.log(14), 0.8, count).astype(int) + 1
    picks = (rng.integers(len(sentences), size=length) for length in lengths)
    return [json.dumps({"text": " ".join(sentences[i] for i in chosen)}) for chosen in picks]
