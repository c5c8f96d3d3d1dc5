"""Brightness, contrast, saturation and hue, of RGB in uint8 or in float32 from 0 to 1."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline.elements.spec import ArraySpec
from feedline.expr.expression import holes
from feedline.expr.primitive import Array, Effort, Loose
from feedline.expr.typing import describe, dtype_of, shape_of
from feedline.loading import lazy
from feedline.primitives.image.pictures import Pixels, channels_of, draws, same_spec, transform
from feedline.primitives.library import real_number
from feedline_wire import DataError, SpecError

cv2 = lazy("cv2")

_NEUTRAL = (1.0, 1.0, 1.0, 0.0)


def _rgb_spec(image: Any) -> ArraySpec:
    if channels_of(image) not in ((3,), (None,)) or dtype_of(image) not in (np.uint8, np.float32):
        raise SpecError(f"it takes uint8 or float32 [height, width, 3], found {describe(image)}")
    return same_spec(image)


def _recolored(pixels: Pixels, conversion: str) -> Pixels:
    if pixels.shape[2] != 3 or not pixels.size:
        raise DataError(f"expected RGB pixels [height, width, 3], found {list(pixels.shape)}")
    return cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{conversion}"))


def _blended(pixels: Pixels, neutral: Any, factor: float) -> Pixels:
    pixels *= np.float32(factor)
    pixels += np.float32(1 - factor) * neutral
    return pixels.clip(0, 1, out=pixels)


def _brightness(pixels: Pixels, factor: float) -> Pixels:
    return _blended(pixels, 0, factor)


def _contrast(pixels: Pixels, factor: float) -> Pixels:
    return _blended(pixels, _recolored(pixels, "RGB2GRAY").mean(), factor)


def _saturation(pixels: Pixels, factor: float) -> Pixels:
    return _blended(pixels, _recolored(pixels, "RGB2GRAY")[..., None], factor)


def _hue(pixels: Pixels, turns: float) -> Pixels:
    hsv = _recolored(pixels, "RGB2HSV")
    degrees = hsv[..., 0] + np.float32(turns % 1 * 360)
    hsv[..., 0] = degrees - np.float32(360) * (degrees >= 360)
    return _recolored(hsv, "HSV2RGB").clip(0, 1)


_STEPS = (_brightness, _contrast, _saturation, _hue)


def _adjusted(image: Pixels, amounts: list[float], order: Iterable[int]) -> Pixels:
    is_bytes = image.dtype == np.uint8
    pixels = np.divide(image, np.float32(255 if is_bytes else 1), order="C")
    for step in order:
        if amounts[step] != _NEUTRAL[step]:
            pixels = _STEPS[step](pixels, amounts[step])
    if not is_bytes:
        return pixels
    pixels *= 255
    return np.rint(pixels, out=pixels).astype(np.uint8)


def _adjust_rule(
    image: Any, brightness: Any, contrast: Any, saturation: Any, hue: Any
) -> ArraySpec:
    factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
    for name, amount in (factors | {"hue": hue}).items():
        if not holes(amount) or shape_of(amount) != ():
            real_number(name, amount, 0 if name in factors else -np.inf)
    return _rgb_spec(image)


@transform(_adjust_rule, masks=False, fresh=True, effort=Effort.CACHED)
def adjust_color(
    image: Array,
    brightness: Loose = 1.0,
    contrast: Loose = 1.0,
    saturation: Loose = 1.0,
    hue: Loose = 0.0,
) -> Pixels:
    """Multiplies brightness, contrast and saturation, then shifts the hue by a share of a turn."""
    return _adjusted(image, [*map(float, (brightness, contrast, saturation, hue))], range(4))


def _bounds(name: str, amount: Any) -> tuple[float, float]:
    least, most = (-0.5, 0.5) if name == "hue" else (0, np.inf)
    if np.shape(amount) == (2,):
        low = real_number(name, amount[0], least, most)
        return low, real_number(name, amount[1], low, most)
    spread = real_number(name, amount, 0, most)
    return (-spread, spread) if name == "hue" else (max(1 - spread, 0), 1 + spread)


def _all_bounds(*amounts: Any) -> list[tuple[float, float]]:
    return [*map(_bounds, ("brightness", "contrast", "saturation", "hue"), amounts)]


def _jitter_rule(
    image: Any, brightness: Any, contrast: Any, saturation: Any, hue: Any
) -> ArraySpec:
    _all_bounds(brightness, contrast, saturation, hue)
    return _rgb_spec(image)


@transform(_jitter_rule, masks=False, fresh=True)
def color_jitter(
    image: Array,
    brightness: Any = 0.0,
    contrast: Any = 0.0,
    saturation: Any = 0.0,
    hue: Any = 0.0,
    seed: Array = None,
) -> Pixels:
    """The steps of `adjust_color` with uniform amounts, in a random order.

    An amount is a pair (least, most), or a number `a` for (1 - a, 1 + a); for the hue, (-a, a).
    """
    shares, ranks = draws(seed, 8).reshape(2, 4).tolist()
    bounds = _all_bounds(brightness, contrast, saturation, hue)
    amounts = [
        low + share * (high - low) for (low, high), share in zip(bounds, shares, strict=True)
    ]
    return _adjusted(image, amounts, sorted(range(4), key=ranks.__getitem__))


def _gray_rule(image: Any) -> ArraySpec:
    return _rgb_spec(image).with_shape((*(shape_of(image) or ())[:2], 1))


@transform(_gray_rule, masks=False, fresh=True)
def to_gray(image: Array) -> Pixels:
    """The luma, 0.299 R + 0.587 G + 0.114 B, in one channel."""
    return _recolored(image, "RGB2GRAY")[..., None]
