"""Hashing into buckets. Trained models depend on these values, so they never change."""

from itertools import repeat
from typing import Any

import numpy as np

from feedline import keys
from feedline.elements.spec import ArraySpec
from feedline.expr.primitive import Array
from feedline.loading import lazy
from feedline.primitives.library import whole_number
from feedline.primitives.text.items import as_numpy, itemwise, key_spec

xxhash = lazy("xxhash")


def buckets_of(items: Any, buckets: int, seed: int = 0) -> Any:
    """The bucket of each of these flat items."""
    items = as_numpy(items)
    if not items.dtype.hasobject:
        return keys.below(keys.bits(seed, items.astype(np.int64) + 1), buckets)
    strings = items.tolist()
    encoded = map(str.encode, strings) if strings and isinstance(strings[0], str) else strings
    hashes = map(xxhash.xxh64_intdigest, encoded, repeat(int(seed)))
    return keys.below(np.fromiter(hashes, np.uint64, len(strings)), buckets)


def _rule(value: Any, buckets: Any, seed: Any) -> ArraySpec:
    whole_number("buckets", buckets, 1)
    whole_number("seed", seed)
    return key_spec(value)


@itemwise(_rule)
def hash_bucket(value: Array, buckets: int, seed: int = 0) -> Any:
    """A number below `buckets` for each string or integer, the same in every release.

    A string gives XXH64 of its UTF-8 bytes. An integer `i` gives output `i` of SplitMix64.
    """
    return buckets_of(value, buckets, seed)
