"""What the image functions share: the checks on a picture, its mask, and its random draws."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from feedline import keys
from feedline.elements.columns import Dense
from feedline.elements.spec import ArraySpec
from feedline.expr.expression import holes
from feedline.expr.primitive import Array
from feedline.expr.typing import describe, dtype_of, shape_of, type_of
from feedline.primitives import random
from feedline.primitives.library import NOW, Public, entry_of, function, published, whole_number
from feedline_wire import DataError, SpecError

Pixels: TypeAlias = Any
"""A NumPy array. The libraries that make and take them have no types."""

MOST_PIXELS = 1 << 27
SMALL_PICTURE = 1 << 14  # values; below it, a call for each picture costs more than its pixels
MASK_OF = "fl.image.mask_of"
_SEEDS = 2**63 - 1


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def of(self, pixels: Pixels) -> Pixels:
        return pixels[self.top : self.top + self.height, self.left : self.left + self.width]

    def reduced(self, by: int) -> "Box":
        """The nearest box in the picture at a reduced scale."""
        edges = self.top, self.left, self.top + self.height, self.left + self.width
        top, left, bottom, right = ((edge + by // 2) // by for edge in edges)
        return Box(top, left, bottom - top, right - left)


class Undecoded(ABC):
    """A picture that is sure to decode, which the optimizer gives a crop in place of its pixels."""

    shape: tuple[int, ...]
    nbytes: int

    @abstractmethod
    def part(self, box: Box) -> Pixels:
        """The same pixels as `box.of` the whole picture."""


def part_of(image: Pixels | Undecoded, box: Box) -> Pixels:
    return image.part(box) if isinstance(image, Undecoded) else box.of(image)


def are_small(image: Any, seed: Any) -> bool:
    """Whether a block of pictures is best done at once."""
    return (
        isinstance(image, Dense)
        and isinstance(seed, Dense)
        and image.array[0].size <= SMALL_PICTURE
    )


def check_size(height: int, width: int) -> None:
    """To be called before a picture of this size is made."""
    if height * width > MOST_PIXELS:
        raise DataError(
            f"the picture is {width} wide and {height} high; the limit is {MOST_PIXELS:,} pixels"
        )


def channels_of(image: Any) -> tuple[int | None, ...]:
    """What follows the height and width in the shape of a picture, which is checked."""
    shape = shape_of(image)
    if dtype_of(image).kind == "S":
        raise SpecError("it takes pixels, but found bytes; call fl.image.decode first")
    if shape is None or len(shape) not in (2, 3) or dtype_of(image).kind not in "biuf":
        raise SpecError(
            f"it takes numbers of shape [height, width] or [height, width, channels], found "
            f"{describe(image)}; apply it before `batch`"
        )
    return shape[2:]


def same_spec(image: Any) -> ArraySpec:
    channels_of(image)
    spec: ArraySpec = type_of(image)
    return spec


def sides(size: Any) -> tuple[Any, Any]:
    """The height and width that a `size` gives: one integer for both, or a pair."""
    if isinstance(size, tuple | list) or (isinstance(size, np.ndarray) and size.ndim):
        if len(size) != 2:
            raise SpecError(f"`size` must be one integer or (height, width), found {len(size)}")
        return size[0], size[1]
    return size, size


def sized_spec(image: Any, size: Any) -> ArraySpec:
    """The spec of a picture like this one, of another size."""
    if holes(size) and not isinstance(size, tuple | list) and shape_of(size) == (2,):
        return ArraySpec(dtype_of(image), (None, None, *channels_of(image)))
    known = [integer_or_none("size", side, 1) for side in sides(size)]
    if (known[0] or 1) * (known[1] or 1) > MOST_PIXELS:
        raise SpecError(f"`size` is {known}; the limit is {MOST_PIXELS:,} pixels")
    return ArraySpec(dtype_of(image), (*known, *channels_of(image)))


def integer_or_none(name: str, value: Any, least: int = 0) -> int | None:
    """A checked integer; None for one that depends on the element."""
    if holes(value) and dtype_of(value).kind in "iu" and shape_of(value) == ():
        return None
    return whole_number(name, value, least)


def draws(seeds: Any, count: int) -> NDArray[np.float64]:
    """`count` floats in [0, 1) for a seed, or for each seed of an array."""
    return keys.unit(keys.bits(np.asarray(seeds).astype(np.uint64)[..., None], np.arange(count)))


def _mask_rule(mask: Any) -> ArraySpec:
    return same_spec(mask)


@function("image", _mask_rule, apart=True)
def mask_of(mask: Array, image: Array) -> Pixels:
    """The mask, once it is sure to have the picture's height and width."""
    if mask.shape[:2] != image.shape[:2]:
        raise DataError(f"the mask's size is {mask.shape[:2]}, but the image's {image.shape[:2]}")
    return mask


def transform(rule: Public, masks: bool = True, **facts: Any) -> Callable[[Public], Public]:
    """Like `function`. It also draws a `seed` that is left out, and takes a `mask`."""

    def declare(row: Public) -> Public:
        entry = entry_of("image", row, rule, apart=True, **facts)
        parameters = entry.signature.parameters

        def macro(builder: Any, *args: Any, **kwargs: Any) -> Any:
            mask = kwargs.pop("mask", None) if masks else None
            given = entry.signature.bind(*args, **kwargs).arguments
            image = given.pop(next(iter(parameters)))
            if "seed" in parameters:
                given["seed"] = _seed(builder, given.get("seed"))
            result = builder.call(entry, image, **given)
            if mask is None:
                return result
            given |= {"interpolation": "nearest"} if "interpolation" in parameters else {}
            given |= {"fill": given.get("mask_fill", 0)} if "fill" in parameters else {}
            mask = builder.call(MASK_OF, mask, image)
            return result, builder.call(entry, mask, **given)

        public = published(entry.name, macro, row)
        if masks:
            mask = inspect.Parameter("mask", inspect.Parameter.KEYWORD_ONLY, default=None)
            signature = entry.signature.replace(parameters=[*parameters.values(), mask])
            public.__signature__ = signature  # type: ignore[attr-defined]
        return public

    return declare


def _seed(builder: Any, seed: Any) -> Any:
    if seed is not None:
        integer_or_none("seed", seed)
        return seed
    return random.integers(_SEEDS) if builder is NOW else builder.call("fl.random.integers", _SEEDS)
