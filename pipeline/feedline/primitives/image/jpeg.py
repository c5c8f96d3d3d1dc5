"""A JPEG's header, its pixels by libjpeg-turbo, and its damage."""

import io
import re
import struct
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from feedline.loading import lazy
from feedline.primitives.image.orientation import EXIF_PREFIX, Orientation, orientation_in
from feedline.primitives.image.pictures import Pixels
from feedline_wire import DataError

simplejpeg, pillow = lazy("simplejpeg"), lazy("PIL.JpegImagePlugin")

MAGIC = b"\xff\xd8\xff"
START_OF_SCAN, _EXIF = 0xDA, 0xE1
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL = (0xC0, 0xC1)
_END, _NOTES = b"\xff\xd9", range(0xE0, 0xFF)
_MARKER = re.compile(rb"\xff[^\0\1\xd0-\xd7\xff]")  # of a segment, or the end
# What libjpeg only warns of, and then paints over.
_DAMAGE = re.compile("premature end|bad huffman code|bad arithmetic code|instead of RST", re.I)
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes")
_FEW_BYTES = 16  # that an encoder may leave after a scan
_COLORSPACES = {1: "GRAY", 3: "RGB", 4: "RGBA"}


class Segment(NamedTuple):
    marker: int
    start: int
    """Of its marker. The content starts four bytes later."""
    stop: int

    def content(self, data: bytes) -> bytes:
        return data[self.start + 4 : self.stop]


class Header(NamedTuple):
    segments: list[Segment]
    """Up to the first scan's."""
    frame: Segment
    height: int
    width: int
    components: int
    orientation: Orientation


def read_header(data: bytes) -> Header | None:
    """None for anything but a JPEG whose segments follow each other without a gap."""
    segments = list(_segments(data)) if data.startswith(MAGIC) else []
    frame = next((segment for segment in segments if segment.marker in _FRAMES), None)
    if not frame or frame.stop - frame.start < 10 or segments[-1].marker != START_OF_SCAN:
        return None
    contents = (segment.content(data) for segment in segments if segment.marker == _EXIF)
    exif = next((content for content in contents if content.startswith(EXIF_PREFIX)), None)
    height, width, components = struct.unpack_from(">HHB", data, frame.start + 5)
    orientation = orientation_in(exif) if exif else Orientation()
    return Header(segments, frame, height, width, components, orientation)


def _segments(data: bytes) -> Iterator[Segment]:
    at, marker = 2, 0
    while marker != START_OF_SCAN and at + 4 <= len(data):
        lead, marker, length = struct.unpack_from(">BBH", data, at)
        if lead != 0xFF or marker == 0xFF or length < 2 or at + 2 + length > len(data):
            return
        yield Segment(marker, at, at := at + 2 + length)


def reduced(side: int, reduction: int) -> int:
    return -(-side // reduction)


def decompress(
    data: bytes | Pixels, size: tuple[int, int], by: int, channels: int
) -> Pixels | None:
    """The stored pixels, which have this size, reduced. None if a more lenient reader is needed."""
    # It takes the least of its scales that gives these sides, which for a tiny picture is not 1.
    height, width = (reduced(side, by) if by > 1 else 0 for side in size)
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(
            data, _COLORSPACES[channels], min_height=height, min_width=width, strict=True
        )
    except ValueError as error:
        if _DAMAGE.search(str(error)):
            raise _damaged(error) from None
        return None
    return pixels


def _damaged(cause: object) -> DataError:
    return DataError(f"the JPEG is damaged or cut short: {cause}")


def check(data: bytes) -> None:
    """Finds the damage that Pillow paints over.

    libjpeg tells only its first complaint, so it is given the file without what is harmless.
    """
    parts = list(_needed_parts(data))
    complaint = _complaint(parts)
    if _is_overlong(complaint):  # by padding, unless the picture is incomplete without it
        complaint = _complaint(parts := [(segment, _unpadded(scan)) for segment, scan in parts])
    if _is_overlong(complaint) or _DAMAGE.search(complaint):
        raise _damaged(complaint)
    markers = [segment[1] for segment, _ in parts]
    if complaint and markers.count(START_OF_SCAN) == 1 and {*markers} & {*_SEQUENTIAL}:
        # Without the end marker, Pillow fails where it runs out. It reads a little ahead.
        pillow.JpegImageFile(io.BytesIO(_joined(parts, b"\xff\0" * _FEW_BYTES))).load()


def _needed_parts(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each segment that decoding needs, and its scan if it has one."""
    marker = _MARKER.search(data, 2)
    while marker and marker[0] != _END:
        start, kind = marker.start(), marker[0][1]
        stop = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        if (marker := _MARKER.search(data, stop)) and kind not in _NOTES:
            yield data[start:stop], data[stop : marker.start()] if kind == START_OF_SCAN else b""
    if not marker:
        raise _damaged("it has no end marker")


def _joined(parts: list[tuple[bytes, bytes]], end: bytes) -> bytes:
    return b"".join([MAGIC[:2], *chain(*parts), end])


def _complaint(parts: list[tuple[bytes, bytes]]) -> str:
    try:
        simplejpeg.decode_jpeg(_joined(parts, _END), min_height=1, min_width=1, strict=True)
    except ValueError as error:
        return str(error)
    return ""


def _is_overlong(complaint: str) -> bool:
    """Whatever follows a cut is taken for the picture, and the rest of it is left over."""
    left_over = _LEFT_OVER.search(complaint)
    return bool(left_over and int(left_over[1]) > _FEW_BYTES)


def _unpadded(scan: bytes) -> bytes:
    return scan[: len(scan.rstrip(scan[-1:])) + _FEW_BYTES // 2]
