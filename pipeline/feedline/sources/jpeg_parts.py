"""Decodes a part of a JPEG, by cutting its blocks out into a smaller JPEG without loss.

The whole scan is checked first, in a fraction of the time that decoding takes. A file with anything
unusual in it is decoded whole, so its pixels and its failure are those of `fl.image.decode`.
"""

import struct
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.loading import lazy
from feedline.primitives.image import jpeg
from feedline.primitives.image.decoding import decode, reduction_for
from feedline.primitives.image.pictures import MOST_PIXELS, Box, Pixels, Undecoded

simplejpeg, kernels = lazy("simplejpeg"), lazy("feedline.sources.kernels.jpeg")

_BASELINE, _HUFFMAN, _QUANTIZATION, _RESTART, _COMMENT = 0xC0, 0xC4, 0xDB, 0xDD, 0xFE
_COLOR_HINTS = (0xE0, 0xEE)  # JFIF and Adobe
_KEPT = frozenset({_HUFFMAN, _QUANTIZATION, *_COLOR_HINTS})
_KNOWN = _KEPT | {_BASELINE, _RESTART, _COMMENT, jpeg.START_OF_SCAN, *range(0xE0, 0xF0)}
_LUMA_SAMPLINGS = (0x11, 0x12, 0x21, 0x22)
_ALL_COEFFICIENTS = b"\x00\x3f\x00"
_FOUR_BIT_CODES = bytes([0, 0, 0, 13, *[0] * 12, *range(13)])
_NEIGHBOURS = 2  # pixels around a box whose colour is blended into it
_NARROWEST = 8  # pixels; libjpeg blends the colours of a narrower picture in another way
_SMALLEST_SIDE, _MOST_BYTES = 64, 1 << 27
_TAIL = 4096  # spare bytes after a scan: neither libjpeg nor a kernel is fast near the very end
_SLACK = 16  # bytes; the kernels write whole words


class _Coding(NamedTuple):
    """How the blocks of a scan are coded. Files from one camera or program share it."""

    unit: tuple[int, int]
    """The height and width of the pixels whose blocks are stored together."""
    layout: NDArray[np.int64]
    codes: NDArray[np.uint16]
    steps: NDArray[np.uint16]
    scan_header: bytes
    """The DC tables of a cut scan, and its own header."""


class _Scanned(Undecoded):
    def __init__(
        self, data: bytes, header: jpeg.Header, coding: _Coding, channels: int, reduction: int
    ) -> None:
        self._header, self._coding, self._reduction = header, coding, reduction
        self._size = jpeg.reduced(header.height, reduction), jpeg.reduced(header.width, reduction)
        self.shape = (*header.orientation.size(*self._size), channels)
        self._frame = data[header.frame.start : header.frame.stop]
        self._tables = b"".join(
            data[s.start : s.stop] for s in header.segments if s.marker in _KEPT
        )
        units = map(jpeg.reduced, (header.height, header.width), coding.unit)
        self._blocks = np.empty((*units, len(coding.layout), 3), np.int32)
        self._plain = np.empty(len(data) + _TAIL, np.uint8)
        self.nbytes = self._blocks.nbytes + self._plain.nbytes

    def found_blocks(self, data: bytes) -> bool:
        segments, coding = self._header.segments, self._coding
        blocks = self._blocks.reshape(-1, len(coding.layout), 3)
        restarts = [int.from_bytes(s.content(data)) for s in segments if s.marker == _RESTART]
        interval = (restarts and restarts[-1]) or len(blocks)
        ends = np.empty(jpeg.reduced(len(blocks), interval), np.int64)
        scan = np.frombuffer(data, np.uint8, offset=segments[-1].stop)
        return bool(kernels.unstuff(scan, self._plain, ends)) and kernels.find_blocks(
            self._plain, ends, interval, coding.layout, coding.codes, coding.steps, blocks
        )

    def part(self, box: Box) -> Pixels:
        if not box.height or not box.width:
            return np.empty((box.height, box.width, self.shape[2]), np.uint8)
        orientation = self._header.orientation
        box = orientation.stored_box(box, self.shape[0], self.shape[1])
        tall, wide = (side // self._reduction for side in self._coding.unit)
        rows = _units(box.top, box.height, tall, self._size[0])
        columns = _units(box.left, box.width, wide, self._size[1])
        inside = Box(box.top - rows.start * tall, box.left - columns.start * wide, *box[2:])
        return orientation.upright(inside.of(self._decoded(rows, columns)))

    def _decoded(self, rows: slice, columns: slice) -> Pixels:
        header, coding = self._header, self._coding
        height = min(rows.stop * coding.unit[0], header.height) - rows.start * coding.unit[0]
        width = min(columns.stop * coding.unit[1], header.width) - columns.start * coding.unit[1]
        frame = self._frame[:5] + struct.pack(">HH", height, width) + self._frame[9:]
        start = np.frombuffer(b"\xff\xd8" + self._tables + frame + coding.scan_header, np.uint8)
        blocks = self._blocks[rows]
        # A DC code takes up to two bytes, and stuffing at most doubles a scan.
        most = (int(blocks[-1, -1, -1, 2]) - int(blocks[0, 0, 0, 1])) // 8 + blocks.size + _SLACK
        scratch, cut = np.empty(most, np.uint8), np.empty(len(start) + 2 * most + _TAIL, np.uint8)
        cut[: len(start)], scan = start, cut[len(start) :]
        length = kernels.cut_scan(
            self._plain, coding.layout, blocks, columns.start, columns.stop, scratch, scan
        )
        file = cut[: len(start) + length + _TAIL]
        pixels = jpeg.decompress(file, (height, width), self._reduction, self.shape[2])
        assert pixels is not None
        return pixels


def _units(start: int, length: int, unit: int, size: int) -> slice:
    """The units along one side that decide these pixels."""
    first = max(min(start - _NEIGHBOURS, start + length - _NARROWEST), 0)
    last = min(max(start + length + _NEIGHBOURS, _NARROWEST), size)
    return slice(first // unit, jpeg.reduced(last, unit))


def decode_later(
    data: bytes, channels: int = 3, reduce: int = 1, min_size: Any = None
) -> Pixels | Undecoded:
    """Stands in for `fl.image.decode` where only crops read the picture."""
    header = jpeg.read_header(data)
    if header and (coding := _coding_of(data, header)):
        size = header.orientation.size(header.height, header.width)
        picture = _Scanned(data, header, coding, channels, reduction_for(size, reduce, min_size))
        if picture.found_blocks(data):
            return picture
    pixels: Pixels = decode(data, channels, reduce, min_size)
    return pixels


def _coding_of(data: bytes, header: jpeg.Header) -> _Coding | None:
    if (
        header.frame.marker != _BASELINE
        or min(header.height, header.width) < _SMALLEST_SIDE
        or header.height * header.width > MOST_PIXELS
        or len(data) > _MOST_BYTES
        or any(segment.marker not in _KNOWN for segment in header.segments)
    ):
        return None
    try:
        simplejpeg.decode_jpeg_header(data, strict=True)
    except (ValueError, KeyError):
        return None
    components, quantizers = header.frame.content(data)[6:], set()
    for segment in header.segments:
        at = segment.start + 4
        while segment.marker == _QUANTIZATION and at < segment.stop:
            quantizers.add(data[at] & 15)
            at += 129 if data[at] >> 4 else 65
    if not quantizers.issuperset(components[2::3]):
        return None
    huffman = b"".join(s.content(data) for s in header.segments if s.marker == _HUFFMAN)
    scan = header.segments[-1]
    return _coding(components, huffman, data[scan.start : scan.stop])


@lru_cache(maxsize=16)
def _coding(components: bytes, huffman: bytes, scan_header: bytes) -> _Coding | None:
    names, samplings, selectors = components[::3], components[1::3], scan_header[6:-3:2]
    if (
        samplings[0] not in _LUMA_SAMPLINGS
        or samplings[1:] not in (b"", b"\x11\x11")
        or len(set(names)) < len(names)
        or scan_header[5:-3:2] != names
        or not scan_header.endswith(_ALL_COEFFICIENTS)
    ):
        return None
    wide, tall = divmod(samplings[0], 16) if len(names) > 1 else (1, 1)
    pairs = [(selector >> 4, 16 | selector & 15) for selector in selectors]
    used, defined = sorted({table for pair in pairs for table in pair}), _huffman_tables(huffman)
    codes = np.zeros((len(used), 1 << 16), np.uint16)
    steps = np.empty((len(used), 1 << kernels.STEP_BITS), np.uint16)
    for table, its_codes, its_steps in zip(used, codes, steps, strict=True):
        lengths, symbols = defined.get(table, (np.ones(2, np.uint16),) * 2)
        spans = 1 << (16 - lengths.astype(np.int64))
        # A table that is missing counts as one that uses up the code of all ones.
        if spans.sum() >= len(its_codes) or (table < 16 and (symbols > 15).any()):
            return None
        its_codes[: spans.sum()] = np.repeat(lengths << 8 | symbols, spans)
        if table < 16:
            short = its_codes[:: 1 << (16 - kernels.STEP_BITS)]
            its_steps[:] = short * (short >> 8 <= kernels.STEP_BITS)
        else:
            kernels.fill_steps(its_codes, its_steps)
    slots = [0] * (wide * tall) + list(range(1, len(names)))
    layout = np.array([(slot, *map(used.index, pairs[slot])) for slot in slots], np.int64)
    tables = b"".join(bytes([table]) + _FOUR_BIT_CODES for table in used if table < 16)
    segment = struct.pack(">BBH", 0xFF, _HUFFMAN, 2 + len(tables)) + tables
    return _Coding((8 * tall, 8 * wide), layout, codes, steps, segment + scan_header)


def _huffman_tables(contents: bytes) -> dict[int, tuple[NDArray[np.uint16], NDArray[np.uint16]]]:
    """By class and number, the length of each code and its symbol. libjpeg has checked the form."""
    values, tables, at = np.frombuffer(contents, np.uint8), {}, 0
    while at < len(values):
        lengths = np.arange(1, 17, dtype=np.uint16).repeat(values[at + 1 : at + 17])
        symbols = values[at + 17 : at + 17 + len(lengths)]
        tables[contents[at]] = lengths, symbols.astype(np.uint16)
        at += 17 + len(lengths)
    return tables
