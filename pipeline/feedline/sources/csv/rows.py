"""Finding the rows of a CSV file, and splitting them into cells."""

import re
from typing import Any, NamedTuple

import numpy as np

from feedline.loading import lazy
from feedline.sources import lines
from feedline.sources.reader import Cut
from feedline.sources.records import Records, as_bytes, buffers_of
from feedline.sources.storage.streams import Stream

pa, csv = lazy("pyarrow"), lazy("pyarrow.csv")
quoting = lazy("feedline.sources.kernels.quoting")

_STRAY_QUOTE = (
    "a field starts with a quote that does not close at its end; "
    'double the quotes within a quoted field, or give quote="" if the file has no quoting'
)


class Dialect(NamedTuple):
    delimiter: bytes
    quote: bytes
    """Empty if nothing is quoted."""
    comment: bytes
    padded: bool = False
    """Whether spaces after a delimiter belong to it."""

    def quotes_in(self, data: bytes) -> bool:
        return bool(self.quote) and self.quote in data

    def _quoted_field(self) -> bytes:
        quote, spaces = re.escape(self.quote), b" *" if self.padded else b""
        start = rb"(?<![^\r\n%s])%s" % (re.escape(self.delimiter), spaces)
        return start + b"(%s(?:[^%s]++|%s%s)*+%s)" % ((quote,) * 5)

    def width(self, row: bytes) -> int:
        """How many fields a row has."""
        bare = re.sub(self._quoted_field(), b"", row) if self.quotes_in(row) else row
        return bare.count(self.delimiter) + 1

    def unpadded(self, data: bytes) -> bytes:
        spaces = b"(%s) +" % re.escape(self.delimiter)
        if not self.quotes_in(data):
            return re.sub(spaces, rb"\1", data)
        return re.sub(
            b"%s|(?<=%s) +" % (self._quoted_field(), re.escape(self.delimiter)), rb"\1", data
        )


def cut_rows(stream: Stream, dialect: Dialect, size: int, keep_gaps: bool = False) -> Cut:
    """Consumes rows, leaving out comments and blank ones.

    A row of bare delimiters is blank, unless `keep_gaps`.
    """
    data = lines.peek_lines(stream, size)
    ends = lines.line_ends(data, lone_cr=True)
    if len(ends) and ends[0] <= lines.LINE_LIMIT and dialect.quotes_in(data):
        cut = _cut_quoted(stream, dialect, data, ends[ends <= lines.LINE_LIMIT])
    else:
        cut = lines.cut_at(stream, data, ends, lone_cr=True)
    records = cut.records
    if not records.size or not records.data:
        return cut
    blank = b" \t\r\n" + dialect.delimiter
    if keep_gaps:
        blank = blank.replace(dialect.delimiter, b"")
    suspect = np.zeros(256, bool)
    suspect[list(blank + dialect.comment[:1])] = True
    suspects = np.flatnonzero(suspect[as_bytes(data)[records.starts]])
    spans = (records.starts[suspects].tolist(), records.stops[suspects].tolist())
    dropped = [
        row
        for row, start, stop in zip(suspects.tolist(), *spans, strict=True)
        if not data[start:stop].strip(blank)
        or (dialect.comment and data.startswith(dialect.comment, start))
    ]
    return Cut(records.without(dropped), cut.passed)


def _cut_quoted(stream: Stream, dialect: Dialect, data: bytes, ends: Any) -> Cut:
    last_lines, stray = np.empty(len(ends), np.int64), np.empty(len(ends), bool)
    settled = len(data) if stream.complete else int(len(data) > lines.LINE_LIMIT)
    marks = dialect.delimiter[0], dialect.quote[0], dialect.padded, as_bytes(dialect.comment)
    count = quoting.join_lines(as_bytes(data), ends, *marks, settled, last_lines, stray)
    if not count:
        return Cut(Records.none(), 0)
    first_lines = np.concatenate([[0], last_lines[:count] + 1])
    records = lines.cut_at(stream, data, ends[last_lines[:count]], lone_cr=True).records
    errors = dict.fromkeys(np.flatnonzero(stray[:count]).tolist(), _STRAY_QUOTE)
    return Cut(records._replace(positions=first_lines[:-1], errors=errors), int(first_lines[-1]))


def split_rows(
    records: Records, dialect: Dialect, width: int, fields: list[int]
) -> tuple[list[Any], dict[int, str]]:
    """These fields of sound rows as Arrow binary arrays, less the rows of another width."""
    try:
        return _split(records, dialect, width, fields), {}
    except pa.ArrowInvalid:
        widths = (dialect.width(records.item(row)) for row in range(records.size))
    errors = {
        row: f"expected {width} fields, found {found}; mend the row, or leave it out with "
        "ignore_errors, `skip_rows` or `comment`"
        for row, found in enumerate(widths)
        if found != width
    }
    return _split(records.without(list(errors)), dialect, width, fields), errors


def _split(records: Records, dialect: Dialect, width: int, fields: list[int]) -> list[Any]:
    if not records.size:
        return [pa.array([], pa.large_binary())] * len(fields)
    array, offsets = buffers_of(records.as_binary())
    data: Any = array[offsets[0] : offsets[-1]]
    if dialect.padded:
        data = as_bytes(dialect.unpadded(data.tobytes()))
    # Arrow may free its input on a thread of its own, which must never need the GIL: so a copy.
    # The empty line keeps it from taking the start of a value for a byte-order mark.
    text = pa.allocate_buffer(len(data) + 1)
    as_bytes(text)[0], as_bytes(text)[1:] = lines.LF, data
    wanted = list(map(str, fields))
    table = csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(
            use_threads=False, block_size=len(text) + 1, column_names=list(map(str, range(width)))
        ),
        csv.ParseOptions(
            delimiter=dialect.delimiter.decode(), quote_char=dialect.quote.decode() or False
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(wanted, pa.large_binary()), include_columns=wanted or ["0"]
        ),
    )
    columns = table.columns[: len(fields)]
    return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in columns]
