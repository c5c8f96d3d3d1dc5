"""Recognising and undoing compression.

The steps are of a fixed size, so a damaged file gives the same bytes however it is read.
"""

import io
import re
import zlib
from collections.abc import Iterator

from feedline.loading import lazy
from feedline.sources.storage.streams import Damaged, DecodedStream, Stream, take

pa, lzma = lazy("pyarrow"), lazy("lzma")

COMPRESSIONS = ("auto", "none", "gzip", "zlib", "bz2", "xz", "zstd", "lz4", "brotli")
HEAD_BYTES = 1 << 16
"""How much of a file's start is looked at to learn its form."""

_INPUT_BYTES, _OUTPUT_BYTES = 1 << 16, 1 << 18
_XZ_MEMORY = 129 << 20  # for a window as large as zstd allows; `xz -9` takes half
_SIGNATURES = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "zstd": re.compile(rb"(P\*M\x18\x04\0\0\0.{4})?\x28\xb5\x2f\xfd", re.S),  # after pzstd's note
    "lz4": re.compile(rb"\x04\x22\x4d\x18"),
}
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}


def recognise(head: bytes) -> str:
    """The compression of a file that starts with these bytes."""
    for name, signature in _SIGNATURES.items():
        if signature.match(head):
            return name
    if head.startswith((b"\x78\x01", b"\x78\x9c")):
        return "zlib"
    # zlib's other signatures can also start a text, such as "x^2", so they must prove themselves.
    return "zlib" if head.startswith((b"\x78\x5e", b"\x78\xda")) and is_zlib(head) else "none"


def is_zlib(head: bytes) -> bool:
    """Whether the start of a file inflates."""
    trial = zlib.decompressobj()
    try:
        trial.decompress(head, _OUTPUT_BYTES)
    except zlib.error:
        return False
    return trial.eof or len(head) > 64


def decompressed(stored: Stream, compression: str) -> Stream:
    if compression == "none" or not stored.peek(1):
        return stored
    if compression == "xz":
        return DecodedStream(_unpacked_xz(stored))
    pieces = _inflated if compression in _WINDOW_BITS else _unpacked_by_arrow
    return DecodedStream(pieces(stored, compression))


def _inflated(stored: Stream, compression: str) -> Iterator[bytes]:
    """Unlike `gzip` and Arrow, zlib hands over everything that precedes a truncation."""
    data = b""
    while data or (data := take(stored, _INPUT_BYTES)):
        if not (data := data.lstrip(b"\0")):  # archivers pad between and after members
            continue
        member = zlib.decompressobj(_WINDOW_BITS[compression])
        while not member.eof:
            data = data or take(stored, _INPUT_BYTES)
            try:
                piece = member.decompress(data, _OUTPUT_BYTES)
            except zlib.error as error:
                raise Damaged(f"the {compression} data is corrupt ({error})") from None
            if not (piece or data or member.eof):
                raise Damaged(f"the {compression} data is truncated")
            data = member.unused_data if member.eof else member.unconsumed_tail
            yield piece


def _unpacked_xz(stored: Stream) -> Iterator[bytes]:
    """`lzma.open` has no limit on memory, and drops a damaged later member without a word."""
    data = b""
    while data or (data := take(stored, _INPUT_BYTES)):
        member = lzma.LZMADecompressor(lzma.FORMAT_XZ, _XZ_MEMORY)
        if not (data := data.lstrip(b"\0")):
            continue
        while not member.eof:
            if member.needs_input and not (data := data or take(stored, _INPUT_BYTES)):
                raise Damaged("the xz data is truncated")
            try:
                yield member.decompress(data, _OUTPUT_BYTES)
            except lzma.LZMAError as error:
                raise Damaged(f"the xz data cannot be decoded ({error})") from None
            data = member.unused_data


class _AsFile(io.RawIOBase):
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def read(self, size: int = _INPUT_BYTES, /) -> bytes:
        return take(self._stream, size)


def _unpacked_by_arrow(stored: Stream, compression: str) -> Iterator[bytes]:
    with pa.CompressedInputStream(pa.PythonFile(_AsFile(stored), "r"), compression) as unpacked:
        try:
            while piece := unpacked.read(_INPUT_BYTES):
                yield piece
        except (OSError, pa.ArrowInvalid) as error:  # a failed read of the file is a RunError
            raise Damaged(f"the {compression} data is truncated or corrupt ({error})") from None
