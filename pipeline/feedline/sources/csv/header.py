"""The start of a CSV file: its delimiter and the names of its columns."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from feedline.sources import lines
from feedline.sources.csv.rows import Dialect, cut_rows, split_rows
from feedline.sources.records import Records
from feedline.sources.storage.compression import HEAD_BYTES
from feedline.sources.storage.streams import Damaged, Stream

DELIMITERS = (b",", b";", b"\t", b"|")
MOST_COLUMNS = 100_000
FIRST_ROWS = 50
"""How many rows are compared with the header."""

_SEP_LINE = re.compile(rb'sep=([^\w\r\n"\x80-\xff])[\r\n]')
_ORDINARY_LINE = re.compile(rb"[A-Za-z][^\r\n]*+\r?\n")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")


class Form(NamedTuple):
    """What the user said about the files."""

    dialect: Dialect
    """Its delimiter is empty if each file's header is to tell."""
    names: tuple[str, ...] | None
    header: bool | None
    skip_rows: int


class Layout(NamedTuple):
    dialect: Dialect
    names: tuple[str, ...]
    """Of every field; none in a file without rows."""
    unnamed: tuple[str, ...] = ()
    """The names that were made up for empty cells of the header."""


class _Ahead(Stream):
    """Reads on in bytes that were peeked, leaving their stream where it is."""

    def __init__(self, source: Stream, size: int) -> None:
        self._data = source.peek(size)
        self.ended, self.damage = source.ended, source.damage

    def peek(self, size: int) -> bytes:
        return self._data[self.offset :]


def read_header(stream: Stream, form: Form) -> tuple[Layout, int]:
    """Consumes what precedes the data. Gives the layout, and the number of lines passed."""
    dialect = form.dialect
    passed = _skip_lines(stream, form.skip_rows)
    if told := _SEP_LINE.match(stream.peek(6)):  # Excel's way to state the delimiter
        dialect = dialect._replace(delimiter=dialect.delimiter or told[1])
        passed += _skip_lines(stream, 1)
    if not dialect.delimiter:
        dialect = dialect._replace(delimiter=_find_delimiter(stream, form))
    first = _first_rows(stream, dialect, 1)
    if not first.size:
        if stream.damage:
            raise Damaged(stream.damage)
        return Layout(dialect, form.names or ()), passed
    if 0 in first.errors and form.names is None:
        raise Damaged(first.errors[0])
    layout, is_header = _layout(first.item(0) if not first.errors else b"", dialect, form)
    if is_header:
        passed += int(first.positions[0]) + len(lines.line_ends(first.item(0), lone_cr=True))
        stream.advance(int(first.stops[0]))
    return layout, passed


def _skip_lines(stream: Stream, count: int) -> int:
    left = count
    while left and (data := lines.peek_lines(stream, HEAD_BYTES)):
        ends = lines.line_ends(data, lone_cr=True)[:left]
        stream.advance(int(ends[-1]) if len(ends) else max(len(data) - 1, 1))
        left -= len(ends)
    return count - left


def _first_rows(stream: Stream, dialect: Dialect, count: int) -> Records:
    """Up to `count` rows, without consuming them; at least one if there is any."""
    size = 512 * count
    if count == 1 and (line := _ORDINARY_LINE.match(stream.peek(size * 16))):
        special = dialect.quotes_in(line[0]) or line[0].startswith(dialect.comment or b"\n")
        if not special:
            return Records.single(line[0])
    while True:
        rows = cut_rows(_Ahead(stream, size), dialect, size).records
        if rows.size >= count or stream.ended or (rows.size and size >= HEAD_BYTES):
            return rows.slice(0, count)
        if size > lines.LINE_LIMIT:
            raise Damaged(f"there is no row in the first {lines.LINE_LIMIT >> 20} MiB")
        size = min(size * 8, lines.LINE_LIMIT + 1)


def _find_delimiter(stream: Stream, form: Form) -> bytes:
    """The one that splits the first row; among several, the one that splits the next alike."""
    if form.names is not None and len(form.names) == 1:
        return b","
    line = _first_rows(stream, form.dialect._replace(delimiter=b",", quote=b""), 1)
    text = line.item(0) if line.size else b""
    candidates = [delimiter for delimiter in DELIMITERS if delimiter in text]
    if form.dialect.quote and text.count(form.dialect.quote) % 2:  # the row has more lines
        candidates = list(DELIMITERS)
    if len(candidates) <= 1:
        return candidates[0] if candidates else b","
    scores = {}
    for delimiter in candidates:
        dialect = form.dialect._replace(delimiter=delimiter, padded=True)
        rows = _first_rows(stream, dialect, FIRST_ROWS)
        widths = [0 if i in rows.errors else dialect.width(rows.item(i)) for i in range(rows.size)]
        if widths and widths[0] > 1 and (form.names is None or widths[0] == len(form.names)):
            scores[delimiter] = widths.count(widths[0]) / len(widths)
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        either = " or ".join(repr(delimiter.decode()) for delimiter in best)
        raise Damaged(f"the fields could be separated by {either}; give the `delimiter`")
    return best[0] if best else b","


@lru_cache(maxsize=8)
def _layout(row: bytes, dialect: Dialect, form: Form) -> tuple[Layout, bool]:
    """The layout of a file that starts with this row, and whether the row is a header."""
    padded = dialect._replace(padded=dialect.delimiter != b" ")
    width = padded.width(row)
    if padded.padded and 0 < width - 1 <= row.count(dialect.delimiter + b" ") - (
        row.count(dialect.delimiter) - (width - 1)
    ):
        dialect = padded
    width = dialect.width(row)
    if width > MOST_COLUMNS:
        raise Damaged(f"the table has {width:,} columns; the limit is {MOST_COLUMNS:,}")
    if form.header is False or (form.names and (form.header or not row)):
        names = form.names or tuple(f"column_{field}" for field in range(width))
        return Layout(dialect, names), bool(form.header)
    raw, _ = split_rows(Records.single(row), dialect, width, list(range(width)))
    cells = tuple(cell[0].as_py().decode(errors="replace").strip() for cell in raw)
    if form.names:
        return Layout(dialect, form.names), cells == form.names
    if any("\ufffd" in cell or "\0" in cell for cell in cells):
        raise Damaged(f"the header {lines.NOT_UTF8}")
    if form.header is None and all(_NUMBER.fullmatch(cell) for cell in cells):
        raise Damaged(looks_like_data(cells))
    names = tuple(cell or f"column_{field}" for field, cell in enumerate(cells))
    unnamed = tuple(name for name, cell in zip(names, cells, strict=True) if not cell)
    return Layout(dialect, names, unnamed), True


def looks_like_data(cells: tuple[str, ...]) -> str:
    return (
        f"the first row, {cells!r:.80}, looks like data; give `names` or header=False, "
        "or header=True if these are the columns' names"
    )


def usual_width(rows: Records, dialect: Dialect) -> int:
    """The width of most of these rows, and of at least two; else 0."""
    widths = Counter(dialect.width(rows.item(row)) for row in range(rows.size))
    return next((w for w, count in widths.items() if count >= max(2, rows.size // 2 + 1)), 0)
