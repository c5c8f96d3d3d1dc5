import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import feedline as fl
from tests.support.calling import in_every_way
from tests.support.pictures import encoded, opened, picture

PIXELS = picture()


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "RGBA", "LA", "1", "CMYK"])
def test_every_kind_of_file_gives_pillows_rgb(mode):
    formats = {
        "RGB": ["JPEG", "PNG", "WEBP", "BMP", "GIF"],
        "L": ["JPEG", "PNG"],
        "RGBA": ["PNG", "WEBP"],
        "CMYK": ["JPEG"],
    }
    files = [encoded(Image.fromarray(PIXELS).convert(mode), f) for f in formats.get(mode, ["PNG"])]
    for data, found in zip(files, in_every_way("lambda d: fl.image.decode(d)", files), strict=True):
        assert found.flags.writeable
        np.testing.assert_array_equal(found, np.asarray(opened(data).convert("RGB")), strict=True)


@pytest.mark.parametrize("format", ["TIFF", "PPM", "JPEG2000", "AVIF"])
def test_the_rarer_formats_of_an_image_folder(format):
    pixels = picture()
    data = encoded(pixels, format)
    expected = np.array(opened(data)) if format == "AVIF" else pixels
    assert np.array_equal(fl.image.decode(data), expected)
    assert fl.image.size_of(data).tolist() == [75, 101]
    with pytest.raises(fl.DataError, match="damaged or cut short"):
        fl.image.decode(data[: len(data) // 2])
    if format != "AVIF":
        deep = encoded(pixels[..., 0].astype(np.uint16) * 257, format)
        assert np.array_equal(fl.image.decode(deep, 1), pixels[..., :1])


@pytest.mark.parametrize("format", ["TIFF", "AVIF"])
def test_they_are_turned_once(format):
    data = encoded(picture(), format, orientation=6)
    assert np.array_equal(fl.image.decode(data), ImageOps.exif_transpose(opened(data)))
    assert fl.image.size_of(data).tolist() == [101, 75]


def test_a_tiff_without_a_range_is_refused():
    labels = np.array([[-5, 70_000]], np.int32)
    assert np.array_equal(fl.image.decode_mask(encoded(labels, "TIFF")), labels)
    for values in (labels, labels.astype(np.float32)):
        with pytest.raises(fl.DataError, match="no set range"):
            fl.image.decode(encoded(values, "TIFF"))


def test_progressive_grey_and_alpha():
    data = encoded(PIXELS, progressive=True)
    assert (fl.image.decode(data) == np.asarray(opened(data))).all()
    assert (fl.image.decode(data, 4) == np.asarray(opened(data).convert("RGBA"))).all()
    clear = np.dstack([PIXELS, PIXELS[::-1, :, 0]])
    assert (fl.image.decode(encoded(clear, "PNG"), 4) == clear).all()
    for data in (encoded(PIXELS, quality=100, subsampling=0), encoded(PIXELS, "PNG")):
        luma = PIXELS @ [[0.299], [0.587], [0.114]]
        assert np.abs(fl.image.decode(data, channels=1) - luma).max() <= 2


def test_tiny_pictures_are_decoded_at_full_scale():
    for side in range(1, 10):
        data = encoded(PIXELS[-side:, -side:])
        assert (fl.image.decode(data) == np.asarray(opened(data))).all()


def test_sixteen_bits_are_scaled_and_not_clipped():
    values = np.arange(0, 65536, 257, np.uint16).reshape(16, 16)
    data = encoded(values, "PNG")
    assert (fl.image.decode(data) == np.arange(256).reshape(16, 16, 1)).all()
    assert (fl.image.decode_mask(data) == values).all()


def test_a_mask_keeps_its_palette_indices():
    labels = PIXELS[..., 0] % 21
    mask = Image.fromarray(labels)
    mask.putpalette(bytes(range(255, 0, -1)))
    (found,) = in_every_way("lambda d: fl.image.decode_mask(d)", [encoded(mask, "PNG")])
    np.testing.assert_array_equal(found, labels.astype(np.int32), strict=True)
    with pytest.raises(fl.DataError, match="one label a pixel"):
        fl.image.decode_mask(encoded(PIXELS, "PNG"))


def tiff_line(data, bits, zero_is_white=False, signed=False):
    tags = {256: 8 * len(data) // bits, 257: 1, 258: bits, 262: int(not zero_is_white), 273: 8}
    tags |= {279: len(data), 339: 1 + signed}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack(f"<I{len(data)}sH", 8 + len(data), data, 7) + entries + bytes(4)


@pytest.mark.parametrize(
    ("data", "labels"),
    [
        (b"P5 4 1 # 255\n20\n\0\1\2\x14", [0, 1, 2, 20]),
        (b"P2 4 1 1000\n0 1 2 1000\n", [0, 1, 2, 1000]),
        (tiff_line(b"\x01\x2f", 4), [0, 1, 2, 15]),
        (tiff_line(b"\x01\x2f", 4, zero_is_white=True), [0, 1, 2, 15]),
        (tiff_line(b"\0\3", 8, zero_is_white=True), [0, 3]),
        (tiff_line(b"\3\xff", 8, signed=True), [3, -1]),
        (tiff_line(b"\0\0\1\0", 32), [65536]),
    ],
)
def test_a_mask_has_the_stored_values_and_not_the_shown_ones(data, labels):
    assert fl.image.decode_mask(data).tolist() == [labels]


def test_unusual_tiffs_are_not_misread():
    negative = tiff_line(b"\0\0\0\xf0", 16, zero_is_white=True)
    assert fl.image.decode(negative, 1).ravel().tolist() == [255, 15]
    with pytest.raises(fl.DataError, match="no set range"):
        fl.image.decode(tiff_line(b"\3\xff", 8, signed=True))
    with pytest.raises(fl.DataError, match="int32 cannot hold"):
        fl.image.decode_mask(tiff_line(b"\xff" * 4, 32))


def test_exif_after_the_pixels_of_a_png_turns_its_size_too():
    data = encoded(PIXELS, "PNG", 6)
    start, stop = data.index(b"eXIf") - 4, data.index(b"IDAT") - 4
    data = data[:start] + data[stop:-12] + data[start:stop] + data[-12:]
    assert tuple(fl.image.size_of(data)) == fl.image.decode(data).shape[:2] == (101, 75)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_exif_orientation_is_applied(format):
    for orientation in range(10):
        data = encoded(PIXELS, format, orientation)
        upright = np.asarray(ImageOps.exif_transpose(opened(data)))
        np.testing.assert_array_equal(fl.image.decode(data), upright)
        assert tuple(fl.image.size_of(data)) == upright.shape[:2]


@pytest.mark.parametrize("exif", [b"", b"XX", b"II*\0\xff\xff\xff\x7f", b"MM\0*\0\0\0\x08\xff\xff"])
def test_broken_exif_is_ignored(exif):
    data = encoded(PIXELS, exif=b"Exif\0\0" + exif)
    assert (fl.image.decode(data) == fl.image.decode(encoded(PIXELS))).all()


@pytest.mark.parametrize("by", [2, 4, 8])
def test_a_reduced_scale(by):
    data, size = encoded(PIXELS), (-(-75 // by), -(-101 // by), 3)
    draft = opened(data)
    draft.draft("RGB", (101 // by, 75 // by))
    np.testing.assert_array_equal(fl.image.decode(data, reduce=by), np.asarray(draft))
    assert fl.image.decode(data, min_size=75 // by).shape == size
    assert fl.image.decode(encoded(PIXELS, "PNG"), reduce=by).shape == size


def test_a_bad_picture_fails_alone():
    good = encoded(PIXELS)
    bad = [b"", b"<html>", good[:20], good[: len(good) // 2] + b"\xff\xd9"]
    for whole in (good, *(encoded(PIXELS, f) for f in ("PNG", "WEBP", "GIF", "BMP"))):
        bad.append(whole[: len(whole) * 3 // 4])
    bad.append(encoded(PIXELS, progressive=True)[:-900])
    bad.append(encoded(Image.fromarray(PIXELS).convert("CMYK"))[:-900] + b"\xff\xd9")
    png = encoded(PIXELS, "PNG", compress_level=0)
    bad.append(png[:500] + bytes([png[500] ^ 1]) + png[501:])
    files = [each for data in bad for each in (data, good)]
    dataset = fl.Dataset.from_list(files).map(fl.image.decode)
    assert len(list(dataset.ignore_errors())) == len(bad)
    for data in bad:
        with pytest.raises(fl.DataError, match=r"damaged or cut short|expected a JPEG"):
            fl.image.decode(data)


def test_a_jpeg_2000_that_lacks_tiles_fails():
    data = encoded(PIXELS, "JPEG2000", tile_size=(32, 32))
    for tile in (data.index(b"\xff\x90"), data.rindex(b"\xff\x90")):
        with pytest.raises(fl.DataError, match="damaged or cut short"):
            fl.image.decode(data[: tile + 2])


def test_stray_bytes_between_segments_are_harmless():
    data = encoded(PIXELS)
    for odd in (data[:20] + b"\0\0" + data[20:], data[:-2] + bytes(40) + data[-2:], data + b"tail"):
        assert (fl.image.decode(odd) == fl.image.decode(data)).all()


def with_quirks(data):
    """Each is harmless, and draws libjpeg's first complaint."""
    yield data[:2] + b"\xff\xfe\0\2\0\0" + data[2:]
    yield data[:2] + b"\xff\xe0\0\x10JFIF\0\2\1\0\0\1\0\1\0\0" + data[2:]
    if b"\xff\xc0" in data:
        yield data.replace(b"\0\x3f\0", bytes(3), 1)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize(
    ("mode", "decode"),
    [("RGB", fl.image.decode), ("CMYK", fl.image.decode), ("L", fl.image.decode_mask)],
)
def test_a_cut_jpeg_is_never_painted_over(mode, decode, options):
    whole = encoded(Image.fromarray(PIXELS).convert(mode), **options)
    assert np.array_equal(decode(whole[:-2] + bytes(900) + whole[-2:]), decode(whole))
    for filler in (bytes(50_000), b"<p>Not found" * 5000):
        with pytest.raises(fl.DataError, match="damaged or cut short"):
            decode(whole[:-300] + filler + whole[-2:])
    for data in (whole, *with_quirks(whole)):
        assert np.array_equal(decode(data), decode(whole))
        for rest in (b"", whole[-2:], bytes(50_000)):
            with pytest.raises(fl.DataError, match="damaged or cut short"):
                decode(data[:-300] + rest)


def test_a_huge_picture_is_refused_from_its_header():
    jpeg, png = encoded(PIXELS), encoded(PIXELS, "PNG")
    at, chunk = jpeg.index(b"\xff\xc0") + 5, b"IHDR" + struct.pack(">II", 60000, 60000) + png[24:29]
    for data in (
        jpeg[:at] + struct.pack(">HH", 60000, 60000) + jpeg[at + 4 :],
        png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:],
    ):
        assert fl.image.size_of(data).tolist() == [60000, 60000]
        crops = fl.Dataset.from_list([data]).map(
            "lambda d: fl.image.center_crop(fl.image.decode(d), 8)"
        )
        with pytest.raises(fl.DataError, match="the limit is 134,217,728 pixels"):
            list(crops)
