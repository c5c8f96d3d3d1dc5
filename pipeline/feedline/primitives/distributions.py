"""Samplers: each turns an array of 64 random bits a value, and parameters, into draws."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import keys

Floats = NDArray[np.float64]


def _more(bits: keys.Bits, turn: int) -> keys.Bits:
    """Other bits for the same values."""
    return keys.bits(bits, np.array([turn + 1]))


def _open_unit(bits: keys.Bits) -> Floats:
    """Floats in (0, 1], which have a logarithm."""
    return 1.0 - keys.unit(bits)


def uniform(bits: keys.Bits, low: NDArray[Any], high: NDArray[Any]) -> Floats:
    start = low.astype(np.float64)
    return start + (high - start) * keys.unit(bits)  # type: ignore[no-any-return]


def integers(bits: keys.Bits, low: NDArray[Any], high: NDArray[Any]) -> NDArray[np.int64]:
    """The top of a 128-bit product. Long spans would be biased with 64 bits, so they take more."""
    start = low.astype(np.int64)
    span = (high.astype(np.int64) - start).view(np.uint64)
    offset = _high_product(bits, span)
    if span.max(initial=0) >> 32:
        carry = _high_product(_more(bits, 0), span)
        offset += (bits * span + carry < carry) & (span >> 32 > 0)
    return start + offset.view(np.int64)


def _high_product(a: keys.Bits, b: keys.Bits) -> keys.Bits:
    low_half = np.uint64(0xFFFFFFFF)
    a_low, a_high, b_low, b_high = a & low_half, a >> 32, b & low_half, b >> 32
    middle = a_high * b_low + (a_low * b_low >> 32)
    high: keys.Bits = middle >> 32
    if b_high.any():
        high += a_high * b_high + (a_low * b_high + (middle & low_half) >> 32)
    return high


def _standard_normal(bits: keys.Bits) -> Floats:
    """The Box-Muller transform."""
    radius = np.sqrt(-2.0 * np.log(_open_unit(bits)))
    return radius * np.cos(2.0 * np.pi * keys.unit(_more(bits, 0)))


def normal(bits: keys.Bits, loc: NDArray[Any], scale: NDArray[Any]) -> Floats:
    return loc + scale * _standard_normal(bits)  # type: ignore[no-any-return]


def _log_gamma(bits: keys.Bits, shape: Floats) -> Floats:
    """The logarithm of a gamma draw, by Marsaglia and Tsang's method. Each value retries alone."""
    d = np.where(shape < 1, shape + 1, shape) - 1 / 3
    result = np.where(shape < 1, np.log(_open_unit(_more(bits, 0))) / shape, 0.0)
    pending, turn = np.arange(len(bits)), 1
    while len(pending):
        own, scale = bits[pending], d[pending]
        x = _standard_normal(_more(own, turn))
        root = 1 + x / np.sqrt(9 * scale)
        cube = root * root * root
        log_cube = np.log(np.maximum(cube, 1e-300))
        bound = x * x / 2 + scale * (1 - cube + log_cube)
        accepted = (root > 0) & (np.log(_open_unit(_more(own, turn + 1))) <= bound)
        result[pending[accepted]] += (np.log(scale) + log_cube)[accepted]
        pending, turn = pending[~accepted], turn + 2
    return result


def beta(bits: keys.Bits, a: NDArray[Any], b: NDArray[Any]) -> Floats:
    x, y = (
        _log_gamma(
            _more(bits, turn).ravel(), np.broadcast_to(shape, bits.shape).astype(float).ravel()
        )
        for turn, shape in enumerate((a, b))
    )
    return (1 / (1 + np.exp(np.minimum(y - x, 700)))).reshape(bits.shape)  # type: ignore[no-any-return]
