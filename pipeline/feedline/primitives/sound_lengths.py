"""Whether a sound file holds what it states. libsndfile gives a part of many without a word."""

import re
import struct
from typing import NamedTuple

FORMATS = ("WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC", "OGG", "MP3")
"""By libsndfile's names, those whose truncation can be seen."""

_CUT, _UNSTATED = "is cut short", "does not state its length; encode it again, to a file"
_UNKNOWN_FRAMES = 2**63 - 1
_STREAMED_SIZES = range(0x7E00_0000, 1 << 32), range(1 << 62, 1 << 64)  # as written to a pipe
_CHUNK_START = re.compile(rb"[\w ]{4}(\0|...\0)", re.S)
_NIST_COUNT = re.compile(rb"NIST_1A\n[^\0]{0,4096}?\nsample_count -i (\d{1,18})\s")
_MP3_SLACK = 4096  # bytes of padding frames that a decoder may leave
_MP3_MISCOUNT = 2 * 1152  # samples; some encoders count the header's own frame
_MP3_START = re.compile(rb"(TAG.{125})?(\xff[\xe0-\xff]|ID3)", re.S)
# A first frame whose flags say that it counts the frames, and perhaps the bytes.
_XING = re.compile(rb"\0*(\xff.{12,37}?)(?:Xing|Info)\0\0\0(.)(....)(....)", re.S)


class _Chunks(NamedTuple):
    first: int
    header: struct.Struct
    """A name and a size."""
    of_samples: bytes = b"data"
    alignment: int = 2
    counted: int = 0
    """The bytes of its header that a size includes."""


_CHUNKS = {
    b"RIFF": _Chunks(12, struct.Struct("<4sI")),
    b"RF64": _Chunks(12, struct.Struct("<4sI")),
    b"RIFX": _Chunks(12, struct.Struct(">4sI")),
    b"FORM": _Chunks(12, struct.Struct(">4sI"), b"SSND"),
    b"riff": _Chunks(40, struct.Struct("<4s12xQ"), alignment=8, counted=24),
    b"caff": _Chunks(8, struct.Struct(">4sQ"), alignment=1),
}
_AU_HEADERS = {b".snd": ">4xII", b"dns.": "<4xII"}


def fault_in_header(data: bytes, frames: int) -> str | None:
    """For a file in which libsndfile expects this many samples a channel."""
    at = _after_tags(data)
    if extent := _extent_of_samples(data, at):
        start, size = extent
        left = len(data) - start
        if left < size and not any(size in sizes for sizes in _STREAMED_SIZES):
            return _CUT
        if not frames and left > size + 8 and not _CHUNK_START.match(data, start + size):
            return _UNSTATED
    if (count := _NIST_COUNT.match(data, at)) and frames < int(count[1]):
        return _CUT
    return _ogg_fault(data, at) or (_UNSTATED if frames == _UNKNOWN_FRAMES else None)


def fault_in_reading(data: bytes, format: str, missing: int, read: int) -> str | None:
    """For a decoder that took `read` bytes, and gave `missing` fewer samples than it expected."""
    if format != "MP3":
        return _CUT if missing else None
    if missing and (xing := _XING.match(data, _after_tags(data))):
        flags, frames, size = map(int.from_bytes, xing.groups()[1:])
        lacks_bytes = flags & 2 and len(data) - xing.start(1) < size
        if flags & 1 and frames and (lacks_bytes or missing > _MP3_MISCOUNT):
            return _CUT
    # Without a header that counts the frames, the length is estimated from the first one.
    is_left = len(data) - read > max(_MP3_SLACK, read // 1000) and _MP3_START.match(data, read)
    return _UNSTATED if is_left else None


def _after_tags(data: bytes) -> int:
    at = 0
    while data.startswith(b"ID3", at) and at + 10 <= len(data):
        size = sum((data[at + 9 - digit] & 127) << 7 * digit for digit in range(4))
        at += size + (20 if data[at + 5] & 16 else 10)
    return at


def _extent_of_samples(data: bytes, origin: int) -> tuple[int, int] | None:
    """Where the samples start, and how many bytes the file says that they take."""
    magic = data[origin : origin + 4]
    if magic in _AU_HEADERS:
        start, size = struct.unpack_from(_AU_HEADERS[magic], data, origin)
        return origin + start, size
    if not (chunks := _CHUNKS.get(magic)):
        return None
    at = origin + chunks.first
    while (start := at + chunks.header.size) <= len(data):
        name, size = chunks.header.unpack_from(data, at)
        size = max(size - chunks.counted, 0)
        if name == chunks.of_samples:
            if data.startswith(b"ds64", origin + 12):  # RF64's own sizes
                size = int.from_bytes(data[origin + 28 : origin + 36], "little")
            return start, size
        at = start + size + -size % chunks.alignment
    return (start, 0) if at < len(data) else None  # it ends within a chunk's header


def _ogg_fault(data: bytes, at: int) -> str | None:
    has_begun = False
    while data.startswith(b"OggS", at):
        if at + 27 > len(data):
            return _CUT
        opens_stream, body = data[at + 5] & 2, at + 27 + data[at + 26]
        if opens_stream and has_begun:
            return "is several files end to end; split it"
        at, has_begun = body + sum(data[at + 27 : body]), not opens_stream
    return _CUT if at > len(data) else None
