"""An element for the status page: each leaf's type, its first values, and images as pictures."""

import base64
import io
import math
from contextlib import suppress
from typing import Any

import numpy as np

import feedline as fl
from feedline.elements.tree import leaves, paths
from feedline.loading import load
from feedline_wire import FeedlineError, Ragged, Sparse

_MOST_LEAVES, _MOST_VALUES, _MOST_CHARACTERS = 64, 8, 160
_MOST_PICTURES, _PICTURES_A_LEAF, _THUMBNAIL_SIDE = 36, 12, 192
_LEAST_SIDE, _LEAST_GRAY_SIDE = 8, 16


def as_sample(element: Any) -> dict[str, Any]:
    shown: list[dict[str, Any]] = []
    room, found = _MOST_PICTURES, leaves(element)
    for path, leaf in zip(paths(element), found[:_MOST_LEAVES], strict=False):
        pictures = _pictures(leaf, min(room, _PICTURES_A_LEAF))
        room -= len(pictures)
        shown.append({"path": path, **_described(leaf), "pictures": list(map(_data_url, pictures))})
    return {"leaves": shown, "left_out": len(found) - len(shown)}


def _described(leaf: Any) -> dict[str, Any]:
    if isinstance(leaf, Sparse | Ragged):
        inner = _described(leaf.values)
        return inner | {"type": f"{type(leaf).__name__.lower()} of {inner['type']}"}
    array = _as_array(leaf)
    first = array.flat[:_MOST_VALUES]
    kind = type(first[0]).__name__ if array.dtype.hasobject and array.size else array.dtype.name
    return {
        "type": f"{kind}{list(array.shape) or ''}",
        "values": list(map(_text, first)),
        "count": array.size,
    }


def _as_array(leaf: Any) -> np.ndarray:
    return np.array(leaf, object) if isinstance(leaf, str | bytes) else np.asarray(leaf)


def _text(value: Any) -> str:
    if not isinstance(value, str | bytes):
        return str(value)
    start = value[:_MOST_CHARACTERS]
    return (start if isinstance(start, str) else repr(start)) + "…" * (len(value) > len(start))


def _pictures(leaf: Any, most: int) -> list[np.ndarray]:
    if isinstance(leaf, Sparse | Ragged):
        return []
    array = _as_array(leaf)
    if array.dtype.hasobject:
        return [p for item in array.flat[:most] if (p := _decoded(item)) is not None]
    if not array.size or (stack := _channels_last(array)) is None:
        return []
    batch = stack.shape[:-3]
    firsts = (np.unravel_index(index, batch) for index in range(min(most, math.prod(batch))))
    return [_as_uint8(stack[index]) for index in firsts]


def _decoded(item: Any) -> np.ndarray | None:
    if isinstance(item, bytes):
        with suppress(FeedlineError):
            return np.asarray(fl.image.decode(item))
    return None


def _channels_last(array: np.ndarray) -> np.ndarray | None:
    """The array as [..., height, width, channels], if its type and shape are those of pictures."""
    shape, is_uint8 = array.shape, array.dtype == np.uint8
    if not (is_uint8 or array.dtype.kind == "f" or array.dtype.name == "bfloat16"):
        return None
    if array.ndim >= 3 and shape[-1] in (1, 3, 4) and min(shape[-3:-1]) >= _LEAST_SIDE:
        return array
    if array.ndim >= 3 and shape[-3] in (1, 3) and min(shape[-2:]) >= _LEAST_SIDE:
        return np.moveaxis(array, -3, -1)
    is_gray = array.ndim >= 3 and (is_uint8 or shape[-1] == shape[-2])
    return array[..., None] if is_gray and min(shape[-2:]) >= _LEAST_GRAY_SIDE else None


def _as_uint8(picture: np.ndarray) -> np.ndarray:
    """Floats within 0 to 1 keep that scale, and others, as after `normalize`, are stretched."""
    if picture.dtype == np.uint8:
        return picture
    with np.errstate(over="ignore"):
        values = np.nan_to_num(picture.astype(np.float32), posinf=0, neginf=0).astype(np.float64)
    low, high = min(values.min(), 0), max(values.max(), 1)
    return np.asarray(np.rint((values - low) * (255 / (high - low))), np.uint8)


def _data_url(pixels: np.ndarray) -> str:
    """Always a PNG of our own making, whatever the data held."""
    image = load("PIL.Image").fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
