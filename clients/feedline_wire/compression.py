"""A compressed stream: the plain stream's bytes in zstd frames, each of which stands alone."""

import sys
from collections.abc import Iterable

from feedline_wire.errors import FeedlineError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_WINDOW_LOG = 18
FRAME_BYTES = 1 << _WINDOW_LOG
"""The most plain bytes in one frame."""
# Floats made from a few values, such as pixels, repeat four bytes at a time. Level 1 alone looks
# for seven, and leaves them up to twice as large.
_EFFORT = {
    int(zstd.CompressionParameter.compression_level): 1,
    int(zstd.CompressionParameter.min_match): 4,
}
# The magic number, no flags and the window; each block then has its size, and an empty one ends it.
_RAW_FRAME = b"\x28\xb5\x2f\xfd\0" + bytes([(_WINDOW_LOG - 10) << 3])
_BLOCK_BYTES, _LAST_BLOCK = 1 << 17, b"\1\0\0"
_LIMITS = {int(zstd.DecompressionParameter.window_log_max): _WINDOW_LOG}


def compress(pieces: Iterable[bytes | memoryview]) -> bytes:
    """One frame. Other threads run meanwhile."""
    return zstd.compress(b"".join(pieces), options=_EFFORT)


def store(pieces: Iterable[bytes | memoryview]) -> list[bytes | memoryview]:
    """One frame of raw blocks, which takes neither work nor a copy."""
    frame: list[bytes | memoryview] = [_RAW_FRAME]
    for piece in pieces:
        for start in range(0, len(piece), _BLOCK_BYTES):
            block = memoryview(piece)[start : start + _BLOCK_BYTES]
            frame += [(len(block) << 3).to_bytes(3, "little"), block]
    return [*frame, _LAST_BLOCK]


class Inflater:
    """Inflates only as much as it is asked for, so a small input cannot fill the memory."""

    def __init__(self) -> None:
        self._frame = zstd.ZstdDecompressor(options=_LIMITS)
        self._input: bytes | memoryview = b""

    def feed(self, data: memoryview) -> None:
        """Takes the next bytes, once `inflate_into` has given 0."""
        self._input = data

    def inflate_into(self, space: memoryview) -> int:
        """Writes the next plain bytes and counts them. 0 means that it must be fed."""
        while self._input or not self._frame.needs_input:
            data, self._input = self._input, b""
            try:
                plain = self._frame.decompress(data, min(len(space), FRAME_BYTES))
            except zstd.ZstdError as error:
                raise FeedlineError(f"the stream holds a malformed zstd frame: {error}") from None
            if self._frame.eof:
                self._input = self._frame.unused_data
                self._frame = zstd.ZstdDecompressor(options=_LIMITS)
            if plain:
                space[: len(plain)] = plain
                return len(plain)
        return 0
