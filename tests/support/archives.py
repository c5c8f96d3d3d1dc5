"""Datasets with every kind of leaf, and helpers for the files that keep them."""

import ml_dtypes
import numpy as np

import feedline as fl


def every_leaf(count=7):
    """The golden archive holds these elements, so they must never change."""
    return fl.Dataset.from_list([_element(i) for i in range(count)])


def _element(i):
    n = i % 4
    words = np.array(["é" * k for k in range(n + 1)], object)
    inner = fl.Ragged(np.arange(6 * n, dtype=np.int16).reshape(3 * n, 2), np.array([0, n, 3 * n]))
    return {
        "id": np.int64(2**53 + i),
        "dtypes": (
            np.bool_(i % 2),
            np.float16(i / 4),
            np.uint64(2**64 - 1 - i),
            np.full(2, i + 1j, np.complex64),
            np.datetime64("2020-01-01", "ns") + np.timedelta64(i, "ns"),
            np.full(3, i, ml_dtypes.bfloat16),
        ),
        "image": np.arange(12, dtype=np.uint8).reshape(2, 2, 3) + i % 200,
        "nothing": np.empty((2, 0), np.float32),
        "text": ["", "plain", "\uffffmarked\\n", "lone \udc80", "nul\0 😀"][i % 5],
        "bytes": b"\xff\0" * n,
        "tokens": np.arange(n * 40, dtype=np.int32),
        "boxes": np.full((n, i % 3), i / 2),
        "any rank": np.ones((2,) * (i % 3), np.float32)[()],
        "words": words,
        "pair": np.array([[b"a" * n, b""]], object),
        "sparse": fl.Sparse(np.arange(n)[:, None].repeat(2, 1), np.arange(n) / 2, np.array([4, 5])),
        "sparse words": fl.Sparse(np.arange(n + 1)[:, None], words, np.array([9])),
        "ragged": fl.Ragged(inner, np.array([0, 0, 2])),
        "empty": (),
    }


def flip_byte(path, position):
    with path.open("r+b") as file:
        file.seek(position)
        byte = file.read(1)[0]
        file.seek(position)
        file.write(bytes([byte ^ 0x10]))
