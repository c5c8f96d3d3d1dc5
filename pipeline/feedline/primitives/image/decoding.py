"""From a file's bytes to upright pixels. The content decides the format."""

import inspect
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from feedline.elements.spec import ArraySpec
from feedline.expr.primitive import Array, Effort
from feedline.loading import lazy, load
from feedline.primitives.image import jpeg
from feedline.primitives.image.orientation import Orientation, orientation_in
from feedline.primitives.image.pictures import Pixels, check_size, sides
from feedline.primitives.library import file_contents, function, one_of, whole_number
from feedline_wire import DataError, SpecError

Image = lazy("PIL.Image")

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_PNG = b"\x89PNG\r\n\x1a\n"
_FORMATS = {  # by Pillow's names
    "Jpeg": re.escape(jpeg.MAGIC),
    "Png": re.escape(_PNG),
    "WebP": rb"RIFF....WEBP",
    "Gif": rb"GIF8",
    "Bmp": rb"BM",
    "Tiff": rb"II[*+]\0|MM\0[*+]",
    "Ppm": rb"P[1-6]\s",
    "Avif": rb"....ftyp(avif|avis|mif1|msf1)",
    "Jpeg2K": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
}
_J2K_TILE, _J2K_END = b"\xff\x90\0\x0a", b"\xff\xd9"
_TIFF_BITS, _TIFF_SHADING, _TIFF_NUMBERS = 258, 262, 339


def decoded_spec(data: Any, channels: Any, reduce: Any, min_size: Any) -> ArraySpec:
    file_contents(data)
    one_of("channels", channels, *_MODES)
    one_of("reduce", whole_number("reduce", reduce), 1, 2, 4, 8)
    if min_size is not None:
        if reduce != 1:
            raise SpecError("give either `reduce` or `min_size`")
        for side in sides(min_size):
            whole_number("min_size", side, 1)
    return ArraySpec(np.uint8, (None, None, channels))


def reduction_for(size: tuple[int, int], reduce: int, min_size: Any) -> int:
    """By how much an upright picture of this size is scaled down."""
    if min_size is None:
        return int(reduce)
    height, width = sides(min_size)
    return next((d for d in (8, 4, 2) if size[0] >= d * height and size[1] >= d * width), 1)


@function("image", decoded_spec, apart=True, fresh=True, effort=Effort.DECODING)
def decode(data: Array, channels: int = 3, reduce: int = 1, min_size: Any = None) -> Pixels:
    """The upright uint8 pixels [height, width, channels] of a JPEG, PNG, WebP or other file.

    `channels` is 3 for RGB, 1 for grey or 4 for RGBA. `reduce` divides both sides by 2, 4 or 8,
    which makes a JPEG faster to decode. `min_size` picks the most that leaves at least that size.
    """
    header = jpeg.read_header(data)
    if header and header.components in (1, 3):
        stored = header.height, header.width
        check_size(*stored)
        by = reduction_for(header.orientation.size(*stored), reduce, min_size)
        if (pixels := jpeg.decompress(data, stored, by, channels)) is not None:
            return header.orientation.upright(pixels)
    with _opened(data) as picture:
        orientation = _orientation(picture)
        by = reduction_for(orientation.size(picture.height, picture.width), reduce, min_size)
        picture = _converted(picture, _MODES[channels])
        pixels = np.array(picture.reduce(by) if by > 1 else picture)
    return orientation.upright(pixels.reshape(*pixels.shape[:2], channels))


decode_unchecked = inspect.unwrap(decode)
"""For arguments that a rule has checked: checking takes as long as decoding a small picture."""


def _mask_rule(data: Any) -> ArraySpec:
    file_contents(data)
    return ArraySpec(np.int32, (None, None))


@function("image", _mask_rule, apart=True, fresh=True, effort=Effort.DECODING)
def decode_mask(data: Array) -> Pixels:
    """The labels, as int32 [height, width], that a grey or palette picture stores."""
    if (header := jpeg.read_header(data)) and header.components == 1:
        return np.asarray(decode_unchecked(data, 1)[..., 0], np.int32)
    with _opened(data) as picture:
        orientation, labels = _orientation(picture), _as_stored(picture, data)
    if labels.ndim != 2 or labels.dtype.kind == "f":
        raise DataError(
            f"a mask has one label a pixel, an integer, but this picture is {picture.mode}; "
            "read a coloured mask with fl.image.decode"
        )
    if labels.dtype == np.uint32 and labels.max() > np.iinfo(np.int32).max:
        raise DataError(f"the mask has the label {labels.max():,}, which int32 cannot hold")
    return orientation.upright(labels.astype(np.int32))


def _as_stored(picture: Any, data: bytes) -> Pixels:
    """Pillow gives greys as they are shown: spread over the range of 8 or 16 bits, 0 for black."""
    values = np.asarray(picture)
    most = spread = 255 if picture.mode == "L" else 65535
    if picture.mode not in ("L", "I"):
        return values
    if picture.format == "PNG":
        most = 2 ** data[24] - 1
    elif picture.format == "PPM":
        most = int(re.sub(rb"#[^\r\n]*", b"", data).split(None, 4)[3])
    elif picture.format == "TIFF":
        if _is_signed(picture):
            return values.view(f"i{values.itemsize}")
        if picture.mode == "I":
            return values.view(np.uint32)
        most = 2 ** picture.tag_v2[_TIFF_BITS][0] - 1
        values = spread - values if _is_negative(picture) else values
    return values if most == spread else np.rint(values * (most / spread)).astype(np.int32)


def _is_signed(tiff: Any) -> bool:
    return 2 in tiff.tag_v2.get(_TIFF_NUMBERS, ())


def _is_negative(tiff: Any) -> bool:
    """Whether 0 is white."""
    return not tiff.tag_v2.get(_TIFF_SHADING, 1)


def _size_rule(data: Any) -> ArraySpec:
    file_contents(data)
    return ArraySpec(np.int64, (2,))


@function("image", _size_rule)
def size_of(data: Array) -> Pixels:
    """The upright height and width of a picture, from its file's header."""
    return np.array(upright_size(data), np.int64)


def upright_size(data: bytes) -> tuple[int, int]:
    if header := jpeg.read_header(data):
        return header.orientation.size(header.height, header.width)
    # Pillow meets the EXIF that follows a PNG's pixels only by decoding them.
    has_late_exif = data.startswith(_PNG) and data.find(b"eXIf", data.find(b"IDAT")) > 0
    with _opened(data, decoded=has_late_exif) as picture:
        return _orientation(picture).size(picture.height, picture.width)


@contextmanager
def _opened(data: bytes, decoded: bool = True) -> Iterator[Any]:
    """The file in Pillow. Whatever fails inside is the file's fault."""
    reader = _reader_of(data)
    try:
        picture = reader(io.BytesIO(data))
        if decoded:
            check_size(picture.height, picture.width)
            if picture.format == "PNG":  # decoding alone does not look at the checksums
                reader(io.BytesIO(data)).verify()
            elif picture.format == "JPEG":
                jpeg.check(data)
            elif picture.format == "JPEG2000" and data.rfind(_J2K_END) <= data.rfind(_J2K_TILE):
                raise EOFError("it has no end marker")  # missing tiles would be black
            picture.load()
        yield picture
    except (DataError, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"the {reader.format} file is damaged or cut short: {error}") from None


def _reader_of(data: bytes) -> Any:
    """The format's own class: `Image.open` would try others, and has a pixel limit of its own."""
    for name, magic in _FORMATS.items():
        if re.match(magic, data, re.DOTALL):
            return getattr(load(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
    raise DataError(
        "expected a JPEG, PNG, WebP, GIF, BMP, TIFF, PPM, AVIF or JPEG 2000 file, "
        f"found {len(data):,} bytes that start with {data[:12]!r}"
    )


def _orientation(picture: Any) -> Orientation:
    exif = picture.info.get("exif")
    return orientation_in(exif) if isinstance(exif, bytes) else Orientation()


def _converted(picture: Any, mode: str) -> Any:
    is_tiff = picture.format == "TIFF"
    if is_tiff and (picture.mode in ("I", "F") or _is_signed(picture)):
        raise DataError(
            "the TIFF holds signed, 32-bit or floating-point values, which have no set range; "
            "read integers with fl.image.decode_mask, and floats with a Python function"
        )
    if picture.mode.startswith("I"):  # 12-bit or 16-bit grey, which `convert` would clip
        values, clear = np.asarray(picture), picture.info.get("transparency", -1)
        bits = picture.tag_v2[_TIFF_BITS][0] if is_tiff else 16
        grey = (~values if is_tiff and _is_negative(picture) else values) >> (bits - 8)
        picture = Image.fromarray(np.dstack([grey, (values != clear) * 255]).astype(np.uint8))
    elif picture.mode == "P":
        picture = picture.convert("RGBA")
    return picture if picture.mode == mode else picture.convert(mode)
