"""A JPEG's header, and its pixels by libjpeg-turbo."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from feedline.loading import lazy
from feedline.primitives.image.orientation import EXIF_PREFIX, Orientation, orientation_in
from feedline.primitives.image.pictures import Pixels
from feedline_wire import DataError

simplejpeg = lazy("simplejpeg")

MAGIC = b"\xff\xd8\xff"
START_OF_SCAN, _EXIF = 0xDA, 0xE1
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# What libjpeg only warns of, and then paints over. Stray bytes between segments harm no pixel.
_DAMAGE = re.compile("premature end|bad huffman code|bad arithmetic code|instead of RST", re.I)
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
            raise DataError(f"the JPEG is damaged or cut short: {error}") from None
        return None
    return pixels
