"""Resizing, cropping, flipping and padding. Each takes `mask=`, and then gives a pair."""

from collections.abc import Callable, Iterator
from itertools import islice
from math import exp, log, sqrt
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline import keys
from feedline.elements.columns import Column, Dense
from feedline.elements.spec import ArraySpec
from feedline.expr.expression import Parameter
from feedline.expr.primitive import Array, Effort, Loose
from feedline.expr.typing import dtype_of, shape_of
from feedline.loading import lazy
from feedline.primitives.image.decoding import (
    decode_unchecked,
    decoded_spec,
    reduction_for,
    upright_size,
)
from feedline.primitives.image.pictures import (
    SMALL_PICTURE,
    Box,
    Pixels,
    Undecoded,
    are_small,
    channels_of,
    check_size,
    draws,
    integer_or_none,
    part_of,
    same_spec,
    sides,
    sized_spec,
    transform,
)
from feedline.primitives.image.resampling import check_resampling, resampled
from feedline.primitives.library import Public, one_of, real_number, whole_number
from feedline_wire import DataError, SpecError

cv2 = lazy("cv2")

_TRIES = 10
_MOST_PADDING = 1 << 12


def _resize_rule(
    image: Any, size: Any, antialias: Any, interpolation: Any, keep_ratio: Any
) -> ArraySpec:
    spec = sized_spec(image, size)
    check_resampling(image, antialias, interpolation)
    one_of("keep_ratio", keep_ratio, True, False)
    return spec.with_shape((None, None, *channels_of(image))) if keep_ratio else spec


@transform(_resize_rule, fresh=True, effort=Effort.CACHED)
def resize(
    image: Array,
    size: Loose,
    antialias: bool = True,
    interpolation: str = "bilinear",
    keep_ratio: bool = False,
) -> Pixels:
    """The picture at `size`: one integer for a square, or (height, width).

    With `keep_ratio` it gets the least size of its own shape that covers `size`, so that one
    integer is the length of its shorter side.
    """
    height, width = map(int, sides(size))
    if keep_ratio and image.size:
        old_height, old_width = image.shape[:2]
        height, width = (
            max(height, width * old_height // old_width),
            max(width, height * old_width // old_height),
        )
    return resampled(image, height, width, antialias, interpolation)


def _cut(image: Pixels | Undecoded, box: Box) -> Pixels:
    height, width = image.shape[:2]
    if min(box) < 0 or box.top + box.height > height or box.left + box.width > width:
        raise DataError(
            f"a crop {box.width} wide and {box.height} high, at column {max(box.left, 0)} and row "
            f"{max(box.top, 0)}, does not fit a picture {width} wide and {height} high; "
            "resize or pad it first"
        )
    return part_of(image, box).copy()


def _crop_rule(image: Any, top: Any, left: Any, height: Any, width: Any) -> ArraySpec:
    integer_or_none("top", top)
    integer_or_none("left", left)
    return sized_spec(image, (height, width))


@transform(_crop_rule, fresh=True)
def crop(image: Array, top: Loose, left: Loose, height: Loose, width: Loose) -> Pixels:
    """The part that starts at row `top` and column `left`. It must lie inside the picture."""
    return _cut(image, Box(int(top), int(left), int(height), int(width)))


def _centered(shape: tuple[int, ...], height: int, width: int) -> Box:
    return Box((shape[0] - height) // 2, (shape[1] - width) // 2, height, width)


@transform(sized_spec, fresh=True)
def center_crop(image: Array, size: Loose) -> Pixels:
    """The middle of the picture."""
    return _cut(image, _centered(image.shape, *map(int, sides(size))))


def _random_crops(image: Any, size: Any, seed: Any = None) -> Column | None:
    if not are_small(image, seed):
        return None
    shape = sides(size) + image.array.shape[3:]
    windows = sliding_window_view(image.array, (1, *shape))
    tops, lefts = (draws(seed.array, 2) * windows.shape[1:3]).astype(np.int64).T
    return Dense(windows[np.arange(len(image)), tops, lefts].reshape(len(image), *shape))


@transform(sized_spec, whole=_random_crops, fresh=True)
def random_crop(image: Array, size: Loose, *, seed: Array = None) -> Pixels:
    """A part of this size, at a uniform position."""
    height, width = map(int, sides(size))
    return _cut(image, _placed(image.shape, height, width, *islice(keys.units(int(seed)), 2)))


def _placed(shape: tuple[int, ...], height: int, width: int, down: float, across: float) -> Box:
    top, left = down * (shape[0] - height + 1), across * (shape[1] - width + 1)
    return Box(int(top), int(left), height, width)


def _range(name: str, bounds: Any, most: float) -> None:
    if np.shape(bounds) != (2,):
        raise SpecError(f"`{name}` must be a pair (least, most), found {bounds!r:.60}")
    real_number(name, bounds[1], real_number(name, bounds[0], 1e-6, most), most)


def _resized_crop_rule(
    image: Any, size: Any, antialias: Any, scale: Any, ratio: Any, interpolation: Any
) -> ArraySpec:
    _range("scale", scale, 1)
    _range("ratio", ratio, 1e6)
    return _resize_rule(image, size, antialias, interpolation, keep_ratio=False)


@transform(_resized_crop_rule, fresh=True)
def random_resized_crop(
    image: Array,
    size: Loose,
    antialias: bool = True,
    scale: Any = (0.08, 1.0),
    ratio: Any = (3 / 4, 4 / 3),
    interpolation: str = "bilinear",
    seed: Array = None,
) -> Pixels:
    """A random part of the picture, resized to `size`.

    Its share of the area is uniform in `scale`, and its width over its height is log-uniform in
    `ratio`. If ten tries do not fit, it is the largest middle part with a ratio in that range.
    """
    box = _random_box(image.shape, scale, ratio, keys.units(int(seed)))
    height, width = map(int, sides(size))
    return resampled(part_of(image, box), height, width, antialias, interpolation)


def _decoded_crop_rule(
    data: Any, size: Any, antialias: Any, scale: Any, ratio: Any, interpolation: Any, channels: Any
) -> ArraySpec:
    image = Parameter(decoded_spec(data, channels, 1, None))
    return _resized_crop_rule(image, size, antialias, scale, ratio, interpolation)


def cropping_with(decoder: Callable[[bytes, int, int], Pixels | Undecoded]) -> Public:
    def decode_random_resized_crop(
        data: Array,
        size: Loose,
        antialias: bool = True,
        scale: Any = (0.08, 1.0),
        ratio: Any = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        channels: int = 3,
        seed: Array = None,
    ) -> Pixels:
        """As `random_resized_crop` of `decode(data)`, but faster for a large JPEG.

        Each part is decoded at the most reduced scale that leaves it at least `size`.
        """
        height, width = map(int, sides(size))
        box = _random_box(upright_size(data), scale, ratio, keys.units(int(seed)))
        by = reduction_for((box.height, box.width), 1, (max(height, 1), max(width, 1)))
        part = part_of(decoder(data, channels, by), box.reduced(by))
        return resampled(part, height, width, antialias, interpolation)

    return decode_random_resized_crop


decode_random_resized_crop = transform(_decoded_crop_rule, masks=False, fresh=True)(
    cropping_with(decode_unchecked)
)


def _random_box(shape: tuple[int, ...], scale: Any, ratio: Any, drawn: Iterator[float]) -> Box:
    height, width = shape[:2]
    down, across = islice(drawn, 2)
    for _ in range(_TRIES):
        share, slant = islice(drawn, 2)
        area = height * width * (scale[0] + share * (scale[1] - scale[0]))
        aspect = ratio[0] * exp(slant * log(ratio[1] / ratio[0]))
        rows, columns = round(sqrt(area / aspect)), round(sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            return _placed(shape, rows, columns, down, across)
    rows, columns = max(round(width / ratio[0]), 1), max(round(height * ratio[1]), 1)
    return _centered(shape, min(rows, height), min(columns, width))


def _flipped(image: Pixels, vertical: bool) -> Pixels:
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        return np.flip(image, 0 if vertical else 1).copy()
    return cv2.flip(image, 0 if vertical else 1)


def _flip_rule(image: Any, vertical: Any) -> ArraySpec:
    one_of("vertical", vertical, True, False)
    return same_spec(image)


@transform(_flip_rule, fresh=True)
def flip(image: Array, vertical: bool = False) -> Pixels:
    """The picture from right to left, or upside down."""
    return _flipped(image, vertical)


def _random_flip_rule(image: Any, vertical: Any, p: Any) -> ArraySpec:
    real_number("p", p, 0, 1)
    return _flip_rule(image, vertical)


def _random_flips(
    image: Any, vertical: bool = False, p: float = 0.5, seed: Any = None
) -> Column | None:
    if not are_small(image, seed):
        return None
    chosen, pictures = draws(seed.array, 1)[:, 0] < p, image.array.copy()
    pictures[chosen] = np.flip(pictures[chosen], 1 if vertical else 2)
    return Dense(pictures)


@transform(_random_flip_rule, whole=_random_flips)
def random_flip(image: Array, vertical: bool = False, p: float = 0.5, seed: Array = None) -> Pixels:
    """The picture, flipped with probability `p`."""
    return _flipped(image, vertical) if next(keys.units(int(seed))) < p else image


def _pad_rule(image: Any, padding: Any, mode: Any, fill: Any) -> ArraySpec:
    channels = channels_of(image)
    one_of("mode", mode, "constant", "edge", "reflect")
    dtype = dtype_of(image)
    if dtype.kind in "iu":
        whole_number("fill", fill, np.iinfo(dtype).min, np.iinfo(dtype).max)
    elif not isinstance(fill, int | float | np.number | np.bool_):
        raise SpecError(f"`fill` must be one number, found {fill!r:.60}")
    added = [2 * whole_number("padding", side, 0, _MOST_PADDING) for side in sides(padding)]
    size = [old and old + more for old, more in zip(shape_of(image) or (), added, strict=False)]
    return ArraySpec(dtype, (*size, *channels))


def _padded(pictures: Pixels, padding: Any, mode: Any, fill: Any) -> Pixels:
    rows, columns = sides(padding)
    check_size(pictures.shape[1] + 2 * rows, pictures.shape[2] + 2 * columns)
    widths = [(0, 0), (rows, rows), (columns, columns), (0, 0)][: pictures.ndim]
    if mode == "constant":
        return np.pad(pictures, widths, constant_values=fill)
    return np.pad(pictures, widths, mode)


def _pads(
    image: Any, padding: Any, mode: str = "constant", fill: Any = 0, mask_fill: Any = 0
) -> Column | None:
    if not isinstance(image, Dense) or image.array[0].size > SMALL_PICTURE:
        return None
    return Dense(_padded(image.array, padding, mode, fill)) if max(sides(padding)) <= 32 else None


@transform(_pad_rule, whole=_pads, fresh=True)
def pad(
    image: Array, padding: Any, mode: str = "constant", fill: Any = 0, mask_fill: Any = 0
) -> Pixels:
    """The picture with a border: `padding` pixels all round, or (rows, columns) on each side."""
    return _padded(image[None], padding, mode, fill)[0]
