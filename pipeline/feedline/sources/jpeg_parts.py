"""Decodes a part of a JPEG, by cutting its blocks out into a smaller JPEG without loss.

The whole scan is checked first, in a fraction of the time that decoding takes. A file with anything
unusual in it is decoded whole, so its pixels and its failure are those of `fl.image.decode`.
"""

import itertools
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.elements.segments import Indices
from feedline.loading import lazy
from feedline.primitives.image import jpeg
from feedline.primitives.image.decoding import decode_unchecked, reduction_for
from feedline.primitives.image.pictures import MOST_PIXELS, Box, Pixels, Undecoded

simplejpeg, kernels = lazy("simplejpeg"), lazy("feedline.sources.kernels.jpeg")

_BASELINE, _HUFFMAN, _QUANTIZATION, _RESTART, _COMMENT = 0xC0, 0xC4, 0xDB, 0xDD, 0xFE
_COLOR_HINTS = (0xE0, 0xEE)  # JFIF and Adobe
_KEPT = frozenset({_HUFFMAN, _QUANTIZATION, *_COLOR_HINTS})
_KNOWN = _KEPT | {_BASELINE, _RESTART, _COMMENT, jpeg.START_OF_SCAN, *range(0xE0, 0xF0)}
_LUMA_SAMPLINGS = (0x11, 0x12, 0x21, 0x22)
_ALL_COEFFICIENTS = b"\x00\x3f\x00"
_DC_SIZES = 14  # in bits, that a DC difference in a cut scan may have
_NEIGHBOURS = 2  # pixels around a box whose colour is blended into it
_NARROWEST = 8  # pixels; libjpeg blends the colours of a narrower picture in another way
_SMALLEST_SIDE, _MOST_BYTES = 64, 1 << 27
# A smaller file is faster to decode whole. One with tables of its own must also pay for those.
_LEAST_BYTES, _LEAST_BYTES_FOR_NEW_TABLES = 1 << 15, 1 << 17
_TAIL = 4096  # spare bytes after a scan: neither libjpeg nor a kernel is fast near the very end


class _Coding(NamedTuple):
    """How the blocks of a scan are coded. Files from one camera or program share it."""

    unit: tuple[int, int]
    """The height and width of the pixels whose blocks are stored together."""
    layout: NDArray[np.int64]
    codes: NDArray[np.uint16]
    steps: NDArray[np.uint16]
    kinds: bytes
    dc_codes: NDArray[np.int64]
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
        down, self._across = map(jpeg.reduced, (header.height, header.width), coding.unit)
        self._dcs = np.empty(down * self._across, np.int64)
        restarts = [
            int.from_bytes(s.content(data)) for s in header.segments if s.marker == _RESTART
        ]
        self._interval = (restarts and restarts[-1]) or len(self._dcs)
        self._intervals = jpeg.reduced(len(self._dcs), self._interval)
        self._starts = np.empty(len(self._dcs) * len(coding.layout) + self._intervals, np.int32)
        self._plain = np.empty(len(data) + _TAIL, np.uint8)
        self.nbytes = self._dcs.nbytes + self._starts.nbytes + self._plain.nbytes

    def found_blocks(self, data: bytes) -> bool:
        coding, plain, interval, starts = self._coding, self._plain, self._interval, self._starts
        scan = np.frombuffer(data, np.uint8, offset=self._header.segments[-1].stop)
        ends, spans = np.empty(self._intervals, np.int64), np.empty((kernels.LANES, 2), np.int64)
        units_a_lane = min(interval, len(self._dcs)) // 2 + 1
        kinds = np.frombuffer(coding.kinds * (units_a_lane * kernels.LANES), np.uint8)
        walk = coding.codes, coding.steps, kinds, np.empty(len(kinds), np.int32), spans
        return bool(
            kernels.unstuff(scan, plain, ends)
            and kernels.find_blocks(plain, ends, interval, len(coding.layout), *walk, starts)
            and kernels.sum_dcs(plain, interval, coding.layout, coding.codes, starts, self._dcs)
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
        firsts = np.arange(rows.start, rows.stop) * self._across + columns.start
        count = columns.stop - columns.start
        # A DC difference takes up to four bytes, and stuffing at most doubles a scan.
        most = len(self._plain) + 4 * len(firsts) * count * len(coding.layout)
        scratch, cut = np.empty(most, np.uint8), np.empty(len(start) + 2 * most, np.uint8)
        cut[: len(start)], scan = start, cut[len(start) :]
        tables = coding.layout, coding.codes, coding.dc_codes
        found = self._starts, self._dcs
        length = kernels.cut_scan(
            self._plain, self._interval, *tables, *found, firsts, count, scratch, scan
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
    header = jpeg.read_header(data) if len(data) >= _LEAST_BYTES else None
    if header and (coding := _coding_of(data, header)):
        size = header.orientation.size(header.height, header.width)
        picture = _Scanned(data, header, coding, channels, reduction_for(size, reduce, min_size))
        if picture.found_blocks(data):
            return picture
    return decode_unchecked(data, channels, reduce, min_size)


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
    if not next(_sightings(huffman)) and len(data) < _LEAST_BYTES_FOR_NEW_TABLES:
        return None
    scan = header.segments[-1]
    return _coding(components, huffman, data[scan.start : scan.stop])


@lru_cache(maxsize=16)
def _sightings(huffman: bytes) -> Iterator[int]:
    return itertools.count()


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
    used, defined = sorted(set(pairs)), _huffman_tables(huffman)
    codes = np.empty((2 * len(used), 1 << 16), np.uint16)
    for table, its_codes in zip(itertools.chain(*used), codes, strict=True):
        if table not in defined:
            return None
        lengths, symbols = defined[table]
        if not kernels.fill_codes(lengths, symbols, its_codes):
            return None
        if table < 16 and (len(symbols) > 16 or symbols.max() > 15 or lengths[-1] > 12):
            return None  # a DC table that cannot be completed
    steps = np.empty((len(codes), 1 << kernels.STEP_BITS), np.uint16)
    kernels.fill_steps(codes, steps)
    components_of_slots = [0] * (wide * tall) + list(range(1, len(names)))
    layout = np.array([(c, 2 * used.index(pairs[c])) for c in components_of_slots], np.int64)
    kinds = bytes(kind + rest for kind in layout[:, 1].tolist() for rest in (0, 1))
    completed = {dc: _completed(*defined[dc]) for dc in sorted({dc for dc, _ in used})}
    tables = b"".join(bytes([dc]) + contents for dc, (contents, _) in completed.items())
    segment = struct.pack(">BBH", 0xFF, _HUFFMAN, 2 + len(tables)) + tables
    dc_codes = np.array([completed[dc][1] for dc, _ in pairs], np.int64)
    unit = 8 * tall, 8 * wide
    return _Coding(unit, layout, codes, steps.ravel(), kinds, dc_codes, segment + scan_header)


def _completed(lengths: Indices, symbols: Indices) -> tuple[bytes, list[int]]:
    """A DC table with longer codes added for the sizes that it lacks, and the code of each size."""
    sizes, widths = symbols.tolist(), lengths.tolist()
    missing = [size for size in range(_DC_SIZES) if size not in sizes]
    sizes, widths = sizes + missing, widths + [widths[-1] + 4] * len(missing)
    starts = itertools.accumulate((1 << (16 - width) for width in widths), initial=0)
    codes = {s: at >> (16 - w) << 8 | w for s, w, at in zip(sizes, widths, starts, strict=False)}
    counts = [widths.count(width) for width in range(1, 17)]
    return bytes(counts + sizes), [codes[size] for size in range(_DC_SIZES)]


def _huffman_tables(contents: bytes) -> dict[int, tuple[Indices, Indices]]:
    """By class and number, the length of each code and its symbol. libjpeg has checked the form."""
    values, tables, at = np.frombuffer(contents, np.uint8), {}, 0
    while at < len(values):
        lengths = np.arange(1, 17).repeat(values[at + 1 : at + 17])
        symbols = values[at + 17 : at + 17 + len(lengths)]
        tables[contents[at]] = lengths, symbols.astype(np.int64)
        at += 17 + len(lengths)
    return tables
