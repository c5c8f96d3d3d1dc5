"""A 128-bit digest of each row's inputs, the same in every kind of column."""

import secrets
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, repeat
from typing import Any

import msgpack
import numpy as np

from feedline.elements.columns import Column, Dense, Strings
from feedline.loading import lazy
from feedline_wire import Ragged, Sparse

xxhash = lazy("xxhash")

# Secret, so that no pipeline's data can be made to collide with another's.
_SEED = secrets.randbits(64)


class NoKey(Exception):
    """An input is no plain value: a picture that is not decoded yet, say."""


def keys_of(columns: Sequence[Column]) -> list[bytes]:
    digests = [_digests(column) for column in columns]
    if len(digests) == 1:
        return digests[0]
    return [_hashed(b"".join(row)) for row in zip(*digests, strict=True)]


def _hashed(data: Any, seed: int = _SEED) -> bytes:
    digest: bytes = xxhash.xxh3_128_digest(data, seed)
    return digest


@lru_cache(maxsize=1024)
def _seed_for(shape: tuple[int, ...]) -> int:
    return int.from_bytes(_hashed(repr(shape).encode())[:8])


def _bytes_of(array: Any) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _digests(column: Column) -> list[bytes]:
    if isinstance(column, Strings):
        _, offsets, data = column.arrow.buffers()
        edges = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.arrow.offset)
        view, seed = memoryview(data or b""), _SEED
    elif isinstance(column, Dense) and not column.array.dtype.hasobject:
        edges = np.arange(len(column) + 1) * column.array[:1].nbytes
        view, seed = _bytes_of(column.array), _seed_for(column.array.shape[1:])
    else:
        return list(map(_digest, column.rows()))
    items = [view[start:stop] for start, stop in pairwise(edges.tolist())]
    return list(map(xxhash.xxh3_128_digest, items, repeat(seed)))


def _digest(leaf: Any) -> bytes:
    if isinstance(leaf, str):
        return _hashed(leaf.encode(errors="surrogatepass"))
    if isinstance(leaf, bytes):
        return _hashed(leaf)
    if isinstance(leaf, np.ndarray | np.generic):
        if leaf.dtype.hasobject:
            values = msgpack.packb(leaf.tolist(), unicode_errors="surrogatepass")
        else:
            values = _bytes_of(leaf)
        return _hashed(values, _seed_for(leaf.shape))
    if isinstance(leaf, Sparse):
        return _hashed(b"".join(map(_digest, (leaf.indices, leaf.values, leaf.dense_shape))))
    if isinstance(leaf, Ragged):
        return _hashed(_digest(leaf.values) + _digest(leaf.row_splits))
    raise NoKey
