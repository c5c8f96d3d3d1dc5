"""Which line ends of a CSV file lie inside quotes."""

from typing import Any

import numpy as np

from feedline.sources.kernels.base import BOOL, BYTES, INT, INTS, byte, inlined, kernel, writes

_SPACE, _LF, _CR = b" \n\r"


@inlined
def _starts_with(data: Any, at: int, end: int, prefix: Any) -> bool:
    matched = 0
    while matched < min(len(prefix), end - at) and data[at + matched] == prefix[matched]:
        matched += 1
    return 0 < matched == len(prefix)


@inlined
def _after_closing(data: Any, at: int, end: int, quote: int) -> int:
    """The offset after the quote that closes a field, or -1. `end` follows a line end."""
    while at < end:
        if byte(data, at) == quote:
            if byte(data, at + 1) != quote:
                return at + 1
            at += 1
        at += 1
    return -1


@kernel(BYTES, INTS, INT, INT, BOOL, BYTES, INT, writes(np.int64), writes(bool))
def join_lines(
    data: Any,
    ends: Any,
    delimiter: int,
    quote: int,
    padded: bool,
    comment: Any,
    settled: int,
    last_lines: Any,
    stray: Any,
) -> int:
    """Notes each row's last line, and counts the rows.

    A quote opens a field only at the field's start, and must close at its end. Otherwise it is
    `stray`, and its row stops with the line that it is in. A row that is still open at the end
    is left for a later call, unless it starts before the offset `settled`.
    """
    rows = line = at = 0
    while line < len(ends):
        start, is_stray = at, False
        if _starts_with(data, at, ends[line], comment):
            at = ends[line]
        while at < ends[line]:
            while padded and byte(data, at) == _SPACE:
                at += 1
            if byte(data, at) == quote:
                at = _after_closing(data, at + 1, ends[len(ends) - 1], quote)
                if at < 0 and start >= settled:
                    return rows
                while at >= 0 and byte(data, at) == _SPACE and delimiter != _SPACE:
                    at += 1
                is_stray = at < 0 or byte(data, at) not in (delimiter, _LF, _CR)
                if is_stray:
                    break
                while ends[line] <= at:
                    line += 1
            while at < ends[line] and byte(data, at) != delimiter:
                at += 1
            at += 1
        last_lines[rows], stray[rows] = line, is_stray
        at, rows, line = ends[line], rows + 1, line + 1
    return rows
