"""From bytes to scaled floats in one pass, rounded after each step as NumPy does."""

from typing import Any

import numpy as np

from feedline.compiling import INTS, kernel, reads, writes

_SIGNATURE = reads(np.uint8), reads(np.float32), reads(np.float32), writes(np.float32)


@kernel(reads(np.uint8, 2), INTS, reads(np.float32), writes(np.float32, 2))
def divide(pictures: Any, chosen: Any, divisors: Any, target: Any) -> None:
    """The chosen rows, by the one divisor."""
    divisor = divisors[0]
    for row in range(len(chosen)):
        source, result = pictures[chosen[row]], target[row]
        for at in range(len(source)):
            result[at] = np.float32(source[at]) / divisor


@kernel(*_SIGNATURE)
def scale(pixels: Any, gain: Any, bias: Any, target: Any) -> None:
    """The factors cover a whole number of pixels, and are used again and again."""
    for start in range(0, len(pixels), len(gain)):
        source, result = pixels[start : start + len(gain)], target[start:]
        for at in range(len(source)):
            result[at] = np.float32(source[at]) * gain[at] + bias[at]


@kernel(*_SIGNATURE)
def scale_to_planes(pixels: Any, gain: Any, bias: Any, target: Any) -> None:
    """For one picture of three channels."""
    count = len(pixels) // 3
    for channel in range(3):
        source, plane = pixels[channel:], target[channel * count :]
        factor, shift = gain[channel], bias[channel]
        for at in range(count):
            plane[at] = np.float32(source[3 * at]) * factor + shift
