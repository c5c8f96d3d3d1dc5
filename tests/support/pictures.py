"""Seeded pictures, and their files as Pillow writes them."""

import io

import numpy as np
from PIL import Image


def picture(height=75, width=101, seed=0):
    """RGB with smooth parts, edges and noise, so that a JPEG has short and long blocks."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (5, 7, 3), np.uint8))
    pixels = np.array(coarse.resize((width, height), Image.Resampling.BICUBIC))
    noisy = pixels[height // 3 :, width // 2 :]
    noisy[...] = rng.integers(0, 256, noisy.shape)
    return pixels


def encoded(pixels, format="JPEG", orientation=None, **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    if orientation is not None:
        options["exif"] = exif = Image.Exif()
        exif[0x0112] = orientation
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))
