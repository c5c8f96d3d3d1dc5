"""EXIF orientation: how the stored pixels are turned to stand upright."""

import struct
from typing import NamedTuple

from feedline.primitives.image.pictures import Box, Pixels

EXIF_PREFIX = b"Exif\0\0"
_TAG, _SHORT, _ENTRY_BYTES = 0x0112, 3, 12


class Orientation(NamedTuple):
    """The steps from the stored picture to the upright one, in this order."""

    transposed: bool = False
    upside_down: bool = False
    mirrored: bool = False

    def size(self, height: int, width: int) -> tuple[int, int]:
        return (width, height) if self.transposed else (height, width)

    def upright(self, stored: Pixels) -> Pixels:
        if not any(self):
            return stored
        pixels = stored.swapaxes(0, 1) if self.transposed else stored
        return pixels[:: -1 if self.upside_down else 1, :: -1 if self.mirrored else 1].copy()

    def stored_box(self, box: Box, height: int, width: int) -> Box:
        """Where a box of the upright picture, which has this size, lies in the stored one."""
        top = height - box.top - box.height if self.upside_down else box.top
        left = width - box.left - box.width if self.mirrored else box.left
        return Box(*self.size(top, left), *self.size(box.height, box.width))


_BY_VALUE = {
    2: Orientation(mirrored=True),
    3: Orientation(upside_down=True, mirrored=True),
    4: Orientation(upside_down=True),
    5: Orientation(transposed=True),
    6: Orientation(transposed=True, mirrored=True),
    7: Orientation(transposed=True, upside_down=True, mirrored=True),
    8: Orientation(transposed=True, upside_down=True),
}


def orientation_in(exif: bytes) -> Orientation:
    """What an EXIF block says. A broken one says that the picture is upright."""
    tiff = exif.removeprefix(EXIF_PREFIX)
    try:
        order = {b"II": "<", b"MM": ">"}[tiff[:2]]
        (start,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, start)
        for at in range(start + 2, start + 2 + count * _ENTRY_BYTES, _ENTRY_BYTES):
            tag, kind, _, field = struct.unpack_from(f"{order}HHI4s", tiff, at)
            if tag == _TAG:
                (value,) = struct.unpack_from(order + ("H" if kind == _SHORT else "I"), field)
                return _BY_VALUE[value]
    except (KeyError, struct.error):
        pass
    return Orientation()
