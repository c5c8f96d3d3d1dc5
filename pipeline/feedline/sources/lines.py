"""What the text formats share: encodings, line ends and the limit on a line."""

import codecs
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.elements.segments import Indices
from feedline.graph.arguments import argument, as_text, expected
from feedline.loading import lazy
from feedline.sources.reader import Cut, FileSource
from feedline.sources.records import NO_INDICES, Records, as_bytes
from feedline.sources.small_files import Alike
from feedline.sources.storage.compression import HEAD_BYTES
from feedline.sources.storage.streams import Damaged, DecodedStream, Stream, take

pa = lazy("pyarrow")

LINE_LIMIT = 32 << 20
"""The most bytes in a line or a CSV row, with its line end."""
TOO_LONG = f"the line is longer than the limit of {LINE_LIMIT >> 20} MiB"
NOT_UTF8 = "is not valid text; give the file's `encoding`, such as 'cp1252' or 'utf-16'"
LF, CR = b"\n\r"

_LONG_LINE = 1 << 10  # from here on, a search for each end is quicker than a pass for all
_STEP_BYTES = 1 << 16
_STRIP_BYTES = 1 << 18  # stays in the cache


def encoding_argument() -> Any:
    def convert(value: Any) -> str:
        try:
            b"\0\0\0\0".decode(as_text(value), "surrogateescape")
        except (LookupError, ValueError):
            raise expected("a text encoding, such as 'cp1252' or 'utf-16'", value) from None
        return str(value)

    return argument(convert, {"type": "string"}, default="utf-8")


class LineSource(FileSource):
    """A source whose records are lines. The layout is whether a CR alone ends one."""

    unit = "line"

    if TYPE_CHECKING:  # each source declares it in its own place among the arguments
        encoding: str

    def contents(self, stored: Stream) -> Stream:
        return as_utf8(super().contents(stored), self.encoding)

    def begin(self, stream: Stream) -> tuple[bool, int]:
        return ends_in_lone_cr(stream.peek(HEAD_BYTES)), 0

    def alike(self, head: bytes, layout: bool, passed: int) -> Alike | None:
        return None if layout else Alike(head, layout, passed, b"")


def as_utf8(stream: Stream, encoding: str) -> Stream:
    """The text in UTF-8, after any byte-order mark. Undecodable bytes stay invalid."""

    def pieces(source: Stream) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        while True:
            data = take(source, _STEP_BYTES)
            try:
                yield decoder.decode(data, source.complete).encode("utf-8", "surrogatepass")
            except UnicodeError as error:
                raise Damaged(f"the file does not fit its `encoding`: {error}") from None
            if source.ended and source.damage:
                raise Damaged(source.damage)
            if source.ended:
                return

    if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
        stream = DecodedStream(pieces(stream))
    if stream.peek(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
        stream.advance(len(codecs.BOM_UTF8))
    return stream


def line_ends(data: bytes, lone_cr: bool) -> Indices:
    """The offset after each line end. A CR at the very end may yet be followed by LF."""
    array, found = as_bytes(data), [NO_INDICES]
    lone_cr = lone_cr and CR in data
    long, at = [], 0
    while not lone_cr and (end := data.find(LF, at)) >= at + _LONG_LINE:
        long.append(at := end + 1)
    if long:
        found.append(np.array(long, np.int64))
    for start in range(at, len(array), _STRIP_BYTES):
        strip = array[start : start + _STRIP_BYTES + 1]
        ends = strip == LF
        if lone_cr:
            ends[:-1] |= (strip[:-1] == CR) & ~ends[1:]
        found.append(ends[:_STRIP_BYTES].nonzero()[0] + (start + 1))
    return np.concatenate(found)


def ends_in_lone_cr(head: bytes) -> bool:
    """Where LF ends the lines of a file, a CR on its own is part of one."""
    return CR in head and LF not in head


def peek_lines(stream: Stream, size: int) -> bytes:
    """The next bytes, with a line end added to a last line that has none."""
    data = stream.peek(min(size, LINE_LIMIT + 1))
    return data + b"\n" if stream.complete and data and data[-1] != LF else data


def cut_at(stream: Stream, data: bytes, ends: Indices, lone_cr: bool) -> Cut:
    """Consumes the lines of `peek_lines` that stop at `ends`. They keep their line ends."""
    if len(data) > LINE_LIMIT:
        ends = ends[ends <= LINE_LIMIT]
        if not len(ends):
            _pass_line(stream, lone_cr)
            return Cut(Records.failed(TOO_LONG), 1)
    if not len(ends):
        return Cut(Records(data, NO_INDICES, NO_INDICES, NO_INDICES, {}), 0)
    stream.advance(int(ends[-1]))
    starts = np.concatenate([[0], ends[:-1]])
    return Cut(Records(data, starts, ends, np.arange(len(ends)), {}), len(ends))


def _pass_line(stream: Stream, lone_cr: bool) -> None:
    while data := stream.peek(_STEP_BYTES):
        if len(ends := line_ends(data, lone_cr)):
            stream.advance(int(ends[0]))
            return
        stream.advance(max(len(data) - 1, 1))


def is_ascii(strings: Any) -> bool:
    """Of all that an Arrow array's buffer holds. It is ten times as quick as checking UTF-8."""
    return bool(as_bytes(strings.buffers()[2]).max(initial=0) < 0x80)


def as_strings(binary: Any) -> tuple[Any, list[int]]:
    """An Arrow binary array as text, and the items that are not UTF-8, which become empty."""
    is_whole = not binary.offset and binary.type == pa.large_binary()
    if is_whole and is_ascii(binary):
        return binary.view(pa.large_string()), []
    try:
        return binary.cast(pa.large_string()), []
    except pa.ArrowInvalid:
        items, invalid = binary.to_pylist(), []
    for index, item in enumerate(items):
        try:
            (item or b"").decode()
        except UnicodeDecodeError:
            items[index] = b""
            invalid.append(index)
    return pa.array(items, pa.large_string()), invalid
