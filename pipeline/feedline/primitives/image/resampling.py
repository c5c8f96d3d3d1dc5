"""Pixels at another size. Pixel centres lie at half-integers, as in Pillow and tf.image."""

from typing import Any

import numpy as np

from feedline.expr.typing import describe, dtype_of
from feedline.loading import lazy
from feedline.primitives.image.pictures import Pixels, check_size
from feedline.primitives.library import one_of
from feedline_wire import DataError, SpecError

cv2, Image = lazy("cv2"), lazy("PIL.Image")


def check_resampling(image: Any, antialias: Any, interpolation: Any) -> None:
    one_of("antialias", antialias, True, False)
    one_of("interpolation", interpolation, "bilinear", "bicubic", "nearest")
    if interpolation != "nearest" and dtype_of(image) not in (np.uint8, np.float32):
        raise SpecError(
            f"it interpolates uint8 or float32, found {describe(image)}; "
            "cast it, or give interpolation='nearest' for labels"
        )


def resampled(
    pixels: Pixels, height: int, width: int, antialias: bool, interpolation: str
) -> Pixels:
    if not pixels.size or min(height, width) < 1:
        raise DataError(f"cannot resize from {pixels.shape} to {(height, width)}")
    check_size(height, width)
    if interpolation == "nearest":
        rows, columns = _nearest(pixels.shape[0], height), _nearest(pixels.shape[1], width)
        return pixels.take(rows, axis=0).take(columns, axis=1)
    shrinks = height < pixels.shape[0] or width < pixels.shape[1]
    if antialias and (shrinks or interpolation == "bicubic"):
        return _filtered(pixels, height, width, interpolation)
    kind = cv2.INTER_LINEAR if interpolation == "bilinear" else cv2.INTER_CUBIC
    result: Pixels = cv2.resize(pixels, (width, height), interpolation=kind)
    return result.reshape(height, width, *pixels.shape[2:])


def _nearest(old: int, new: int) -> Pixels:
    return (2 * np.arange(new) + 1) * old // (2 * new)


def _filtered(pixels: Pixels, height: int, width: int, interpolation: str) -> Pixels:
    if pixels.ndim == 3 and (pixels.dtype != np.uint8 or pixels.shape[2] != 3):
        planes = np.moveaxis(pixels, 2, 0)
        return np.dstack([_filtered(plane, height, width, interpolation) for plane in planes])
    picture = Image.fromarray(np.ascontiguousarray(pixels))
    return np.array(picture.resize((width, height), Image.Resampling[interpolation.upper()]))
