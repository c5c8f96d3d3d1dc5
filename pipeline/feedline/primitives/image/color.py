"""Brightness, contrast, saturation and hue, of RGB in uint8 or in float32 from 0 to 1."""

from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense
from feedline.elements.spec import ArraySpec
from feedline.expr.expression import holes
from feedline.expr.primitive import Array, Effort, Loose
from feedline.expr.typing import describe, dtype_of, shape_of
from feedline.loading import lazy
from feedline.primitives.image.pictures import (
    Pixels,
    are_small,
    channels_of,
    draws,
    same_spec,
    transform,
)
from feedline.primitives.library import real_number
from feedline_wire import DataError, SpecError

cv2 = lazy("cv2")

_NEUTRAL = (1.0, 1.0, 1.0, 0.0)
_BRIGHTEST = 2.0  # bicubic resizing and noise overshoot 1
_CACHED_VALUES = 1 << 19  # of small pictures, worked on at once


def _rgb_spec(image: Any) -> ArraySpec:
    if channels_of(image) not in ((3,), (None,)) or dtype_of(image) not in (np.uint8, np.float32):
        raise SpecError(f"it takes uint8 or float32 [height, width, 3], found {describe(image)}")
    return same_spec(image)


def _recolored(pictures: Pixels, conversion: str) -> Pixels:
    """Several pictures, as are those below. Grey ones keep an axis for their channel."""
    if pictures.shape[3] != 3 or not pictures.size:
        raise DataError(f"expected RGB pixels [height, width, 3], found {list(pictures.shape[1:])}")
    lines = pictures.reshape(-1, *pictures.shape[2:])
    return cv2.cvtColor(lines, getattr(cv2, f"COLOR_{conversion}")).reshape(*pictures.shape[:3], -1)


def _for_each(amounts: Any) -> Pixels:
    return amounts.astype(np.float32).reshape(-1, 1, 1, 1)


def _blended(pictures: Pixels, neutral: Any, factors: Any) -> Pixels:
    pictures *= _for_each(factors)
    pictures += _for_each(1 - factors) * neutral
    return pictures.clip(0, 1, out=pictures)


def _brightness(pictures: Pixels, factors: Any) -> Pixels:
    return _blended(pictures, 0, factors)


def _contrast(pictures: Pixels, factors: Any) -> Pixels:
    greys = _recolored(pictures, "RGB2GRAY").reshape(len(pictures), -1)
    return _blended(pictures, _for_each(greys.mean(axis=1)), factors)


def _saturation(pictures: Pixels, factors: Any) -> Pixels:
    greys = _recolored(pictures, "RGB2GRAY")
    # NumPy is slow to broadcast over a last axis of three.
    spread = cv2.cvtColor(greys.reshape(-1, greys.shape[2]), cv2.COLOR_GRAY2RGB)
    return _blended(pictures, spread.reshape(pictures.shape), factors)


def _hue(pictures: Pixels, turns: Any) -> Pixels:
    hsv = _recolored(pictures, "RGB2HSV")
    degrees = hsv[..., 0] + _for_each(turns % 1 * 360)[..., 0]
    hsv[..., 0] = degrees - np.float32(360) * (degrees >= 360)
    return _recolored(hsv, "HSV2RGB").clip(0, 1)


_STEPS = (_brightness, _contrast, _saturation, _hue)


def _adjusted(images: Pixels, amounts: Any, orders: Any) -> Pixels:
    """Each picture has a row of amounts, and one of the steps' numbers in its own order."""
    is_bytes = images.dtype == np.uint8
    if not is_bytes and (most := np.fmax.reduce(images, None, initial=0)) > _BRIGHTEST:
        raise DataError(
            f"float pixels run from 0 to 1, but these reach {most:.4g}; "
            "adjust the colours in uint8, before casting or normalizing"
        )
    pictures = np.divide(images, np.float32(255 if is_bytes else 1), order="C")
    changes = amounts != _NEUTRAL
    for due in orders.T:
        for step in set(due.tolist()):
            chosen = np.flatnonzero((due == step) & changes[:, step])
            if len(chosen) == len(pictures):
                pictures = _STEPS[step](pictures, amounts[:, step])
            elif len(chosen):
                pictures[chosen] = _STEPS[step](pictures[chosen], amounts[chosen, step])
    if not is_bytes:
        return pictures
    pictures *= 255
    return np.rint(pictures, out=pictures).astype(np.uint8)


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
    amounts = np.array([[brightness, contrast, saturation, hue]], float)
    return _adjusted(image[None], amounts, np.arange(4)[None])[0]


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


def _jittered(images: Pixels, seeds: Any, *spreads: Any) -> Pixels:
    drawn, (low, high) = draws(seeds, 8), np.array(_all_bounds(*spreads), float).T
    return _adjusted(images, low + drawn[:, :4] * (high - low), drawn[:, 4:].argsort(kind="stable"))


def _jitters(
    image: Any,
    brightness: Any = 0.0,
    contrast: Any = 0.0,
    saturation: Any = 0.0,
    hue: Any = 0.0,
    seed: Any = None,
) -> Column | None:
    if not are_small(image, seed):
        return None
    result, step = np.empty_like(image.array, order="C"), _CACHED_VALUES // image.array[0].size
    for start in range(0, len(image), step):
        some = slice(start, start + step)
        spreads = brightness, contrast, saturation, hue
        result[some] = _jittered(image.array[some], seed.array[some], *spreads)
    return Dense(result)


@transform(_jitter_rule, masks=False, whole=_jitters, fresh=True)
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
    return _jittered(image[None], [seed], brightness, contrast, saturation, hue)[0]


def _gray_rule(image: Any) -> ArraySpec:
    return _rgb_spec(image).with_shape((*(shape_of(image) or ())[:2], 1))


@transform(_gray_rule, masks=False, fresh=True)
def to_gray(image: Array) -> Pixels:
    """The luma, 0.299 R + 0.587 G + 0.114 B, in one channel."""
    return _recolored(image[None], "RGB2GRAY")[0]
