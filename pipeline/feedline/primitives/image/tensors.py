"""From pixels to what a model takes. These also work on a whole batch of pictures."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense
from feedline.elements.spec import ArraySpec
from feedline.expr import limits
from feedline.expr.expression import Call
from feedline.expr.primitive import Array, Primitive, when_fixed
from feedline.expr.typing import describe, dtype_of, shape_of
from feedline.loading import lazy
from feedline.primitives.image.pictures import Pixels
from feedline.primitives.library import function, one_of
from feedline_wire import DataError, SpecError
from feedline_wire.memory import BufferPool

kernels = lazy("feedline.primitives.image.kernels")

_CACHED_VALUES = 1 << 16  # worked on at once, so that the later passes find them in the cache
_LONG_AXIS = 1 << 14  # values
_POOLED_FROM = 1 << 22  # bytes


def _moved(image: Any, source: int, target: int) -> list[int | None]:
    """The shape of a picture or a batch once its channels have moved."""
    shape = list(shape_of(image) or ())
    if len(shape) < 3:
        raise SpecError(f"it takes a height, a width and channels, found {describe(image)}")
    channels = shape.pop(source)
    shape.insert(len(shape) + 1 + target, channels)
    return shape


def _normalize_rule(image: Any, mean: Any, std: Any, layout: Any) -> ArraySpec:
    one_of("layout", layout, "HWC", "CHW")
    dtype, shape = dtype_of(image), shape_of(image)
    if (dtype != np.uint8 and dtype.kind != "f") or len(shape or ()) < 2:
        raise SpecError(f"it takes pixels in uint8, or floats from 0 to 1; found {describe(image)}")
    channels = shape[-1] if shape and len(shape) > 2 else 1
    for name, values in (("mean", np.asarray(mean)), ("std", np.asarray(std))):
        if values.dtype.kind not in "iuf" or values.ndim > 1 or not np.isfinite(values).all():
            raise SpecError(f"`{name}` must be a number, or a list with one for each channel")
        if values.size != 1 and channels not in (None, values.size):
            raise SpecError(
                f"`{name}` has {values.size} values, but the pixels are {describe(image)}"
            )
    if not np.all(std):
        raise SpecError("`std` must not be zero")
    return ArraySpec(np.float32, _moved(image, -1, -3) if layout == "CHW" else shape)


class _Normalizer:
    """Writes each picture once, into the array that becomes the batch."""

    def __init__(self, image: Any, mean: Any = 0.0, std: Any = 1.0, layout: str = "HWC") -> None:
        mean, std = np.broadcast_arrays(np.ravel(mean), np.ravel(std))
        self._gain = (1 / std / (255 if dtype_of(image) == np.uint8 else 1)).astype(np.float32)
        self._bias = (-mean.astype(float) / std).astype(np.float32)
        self._planar = layout == "CHW"
        self._pool = BufferPool()

    def block(self, image: Column, *_: Any, **__: Any) -> Column | None:
        if isinstance(image, Dense):
            return Dense(self.stacked(image.array))
        rows = list(image.rows())
        return Dense(self.stacked(rows)) if len({row.shape for row in rows}) == 1 else None

    def stacked(self, pictures: Any) -> Pixels:
        shape = pictures[0].shape
        if len(self._gain) not in (1, shape[-1]):
            raise DataError(f"`mean` and `std` are for {len(self._gain)} channels, found {shape}")
        moved = (*shape[:-3], shape[-1], *shape[-3:-1]) if self._planar else shape
        result = self._allocated((len(pictures), *moved))
        # The kernel is 2 to 3 times as fast, but only large batches repay the loading of numba.
        is_large = result.nbytes >= _POOLED_FROM and pictures[0].size >= _LONG_AXIS
        if is_large and pictures[0].dtype == np.uint8 and shape[2:] == (3,):
            self._fill_by_kernel(pictures, result)
        else:
            self._fill(pictures, result)
        return result

    def _fill_by_kernel(self, pictures: Any, result: Pixels) -> None:
        scale = kernels.scale_to_planes if self._planar else kernels.scale
        gain, bias = (np.tile(np.resize(each, 3), 256) for each in (self._gain, self._bias))
        for picture, target in zip(pictures, result, strict=True):
            scale(picture.ravel(), gain, bias, target.ravel())

    def _fill(self, pictures: Any, result: Pixels) -> None:
        shape = pictures[0].shape
        if self._planar:
            gain, bias = self._gain[:, None, None], self._bias[:, None, None]
        else:  # several lines of factors: NumPy is slow on a short last axis
            line = max(prod(shape[-2:]) if len(shape) > 2 else shape[-1], len(self._gain))
            lines, most = pictures[0].size // line, min(max(_LONG_AXIS // line, 1), 32)
            together = next(n for n in range(most, 0, -1) if lines % n == 0)
            repeats = together * line // len(self._gain)
            gain, bias = np.tile(self._gain, repeats), np.tile(self._bias, repeats)
        step = max(_CACHED_VALUES // max(pictures[0].size, 1), 1)
        for start in range(0, len(pictures), step):
            source = pictures[start : start + step] if step > 1 else pictures[start]
            target = result[start : start + step]
            target[...] = np.moveaxis(source, -1, -3) if self._planar else source
            target = target if self._planar else target.reshape(-1, len(gain))
            target *= gain
            target += bias

    def _allocated(self, shape: tuple[int, ...]) -> Pixels:
        nbytes = 4 * prod(shape)
        if nbytes > limits.STEP_BYTES and shape[0] > 1:
            raise limits.BlockTooLarge
        if nbytes < _POOLED_FROM:
            return np.empty(shape, np.float32)
        return self._pool.lend(nbytes).view(np.float32).reshape(shape)


def _with_own_memory(call: Call) -> Primitive:
    return replace(call.primitive, whole=_Normalizer(*call.args, **call.kwargs).block)


@function("image", _normalize_rule, specialize=_with_own_memory, safe=when_fixed, fresh=True)
def normalize(image: Array, mean: Any = 0.0, std: Any = 1.0, layout: str = "HWC") -> Pixels:
    """`(image / 255 - mean) / std` in float32. Floats are taken to be divided by 255 already.

    `mean` and `std` are numbers, or lists by channel. `layout="CHW"` puts the channels first.
    """
    return _Normalizer(image, mean, std, layout).stacked([image])[0]


def _chw(image: Any) -> Pixels:
    return np.moveaxis(image, -1, -3).copy()


def _hwc(image: Any) -> Pixels:
    return np.moveaxis(image, -3, -1).copy()


@function(
    "image",
    lambda image: ArraySpec(dtype_of(image), _moved(image, -1, -3)),
    dense=lambda image: Dense(_chw(image.array)),
    apart=True,
)
def to_chw(image: Array) -> Pixels:
    """[channels, height, width], from [height, width, channels]."""
    return _chw(image)


@function(
    "image",
    lambda image: ArraySpec(dtype_of(image), _moved(image, -3, -1)),
    dense=lambda image: Dense(_hwc(image.array)),
    apart=True,
)
def to_hwc(image: Array) -> Pixels:
    """[height, width, channels], from [channels, height, width]."""
    return _hwc(image)
