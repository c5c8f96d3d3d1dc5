"""Counter-based randomness: every draw is a pure function of a key and a position.

The mixing is SplitMix64's, written out so that no NumPy upgrade can change a stream.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import count

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.uint64]
Positions = NDArray[np.int64]

_MASK = 2**64 - 1
_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_SORTED_UP_TO = 1 << 16
_FEISTEL_ROUNDS = 6


def derive(*parts: int) -> int:
    """One 64-bit key for a sequence of integers."""
    key = 0
    for part in parts:
        key = ((key ^ (part & _MASK)) + _GAMMA) & _MASK
        for shift, factor in _ROUNDS:
            key = ((key ^ (key >> shift)) * factor) & _MASK
        key ^= key >> 31
    return key


def bits(key: int | Bits, positions: Positions | Bits) -> Bits:
    """64 random bits for each position. An array of keys broadcasts against the positions."""
    mixed: Bits = positions.view(np.uint64) * np.uint64(_GAMMA) + np.asarray(key, np.uint64)
    for shift, factor in _ROUNDS:
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def unit(random_bits: Bits) -> NDArray[np.float64]:
    """Floats in [0, 1)."""
    return np.multiply((random_bits >> np.uint64(11)).view(np.int64), 2.0**-53, dtype=np.float64)


def units(key: int) -> Iterator[float]:
    """`unit(bits(key, n))` for n = 0, 1, 2 ..., which for a few is faster than NumPy."""
    return ((derive(key + n * _GAMMA) >> 11) * 2.0**-53 for n in count(-1))


def below(random_bits: Bits, bound: int) -> Positions:
    """Integers in [0, bound). NumPy vectorizes `//` but not `%`."""
    return (random_bits - random_bits // np.uint64(bound) * np.uint64(bound)).view(np.int64)


class Permutation:
    """A keyed permutation of range(size) that needs bounded memory, whatever the size.

    A small one sorts random bits, which is exactly uniform. A large one is a Feistel network.
    """

    def __init__(self, key: int, size: int) -> None:
        self._key, self._size = key, size
        self._table = np.argsort(bits(key, np.arange(size))) if size <= _SORTED_UP_TO else None

    def at(self, positions: Positions) -> Positions:
        """The values at these positions."""
        if self._table is not None:
            return self._table[positions]
        values = self._encrypt(positions)
        # The network permutes a power of two; values beyond the size walk on until they are inside.
        outside = np.flatnonzero(values >= self._size)
        while len(outside):
            values[outside] = walked = self._encrypt(values[outside])
            outside = outside[walked >= self._size]
        return values

    def _encrypt(self, values: Positions) -> Positions:
        width = (self._size - 1).bit_length()
        low_width, high_width = width // 2, width - width // 2
        high, low = values >> low_width, values & ((1 << low_width) - 1)
        for turn in range(_FEISTEL_ROUNDS):
            noise = bits(derive(self._key, turn), low) >> np.uint64(64 - high_width)
            high, low = low, high ^ noise.view(np.int64)
            low_width, high_width = high_width, low_width
        return (high << low_width) | low


permutation = lru_cache(maxsize=8)(Permutation)
