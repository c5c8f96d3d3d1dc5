"""`fl.image`: decoding and augmenting pictures, which are arrays [height, width, channels]."""

from feedline.primitives.image.color import adjust_color, color_jitter, to_gray
from feedline.primitives.image.decoding import decode, decode_mask, size_of
from feedline.primitives.image.geometry import (
    center_crop,
    crop,
    decode_random_resized_crop,
    flip,
    pad,
    random_crop,
    random_flip,
    random_resized_crop,
    resize,
)
from feedline.primitives.image.tensors import normalize, to_chw, to_hwc

__all__ = [
    "adjust_color",
    "center_crop",
    "color_jitter",
    "crop",
    "decode",
    "decode_mask",
    "decode_random_resized_crop",
    "flip",
    "normalize",
    "pad",
    "random_crop",
    "random_flip",
    "random_resized_crop",
    "resize",
    "size_of",
    "to_chw",
    "to_gray",
    "to_hwc",
]
