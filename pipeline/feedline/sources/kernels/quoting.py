"""Which line ends of a CSV file lie inside quotes."""

from typing import Any

import numpy as np

from feedline.compiling import (
    BOOL,
    BYTES,
    INT,
    INTS,
    byte,
    inlined,
    kernel,
    matching_bytes,
    shift_right,
    writes,
)

_SPACE, _LF, _CR = b" \n\r"
INSIDE, MAY_OPEN, _HAS_CLOSED, ODD = 1, 2, 4, 8


@inlined
def bare_delimiters(
    data: Any, at: int, end: int, delimiter: int, quote: int, state: int
) -> tuple[int, int]:
    """A bit for each delimiter outside quotes in the next 64 bytes of a row, and the next state.

    A row starts in the state MAY_OPEN. A quote in any place but a field's edges gives ODD.
    """
    delimiters = matching_bytes(data, at, end, 255, delimiter)
    inside = quotes = matching_bytes(data, at, end, 255, quote)
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= inside << shift
    inside ^= -(state & INSIDE)
    edges, closing = delimiters | quotes, quotes & ~inside
    misplaced = quotes & inside & ~(edges << 1 | (state & MAY_OPEN != 0))
    within = shift_right(-1, 64 - min(end - at, 64))
    misplaced |= (closing << 1 | (state & _HAS_CLOSED != 0)) & ~edges & within
    state = (state & ODD) | ODD * (misplaced != 0) | INSIDE * (inside < 0)
    return delimiters & ~inside, state | MAY_OPEN * (edges < 0) | _HAS_CLOSED * (closing < 0)


@inlined
def without_line_end(data: Any, start: int, stop: int) -> int:
    return stop - 1 - (stop - 1 > start and byte(data, stop - 2) == _CR)


@inlined
def _is_whole_row(data: Any, at: int, end: int, delimiter: int, quote: int) -> bool:
    """Whether a line closes every quote that it opens, and has none in an odd place."""
    state, end = MAY_OPEN, without_line_end(data, at, end)
    while at < end:
        state = bare_delimiters(data, at, end, delimiter, quote, state)[1]
        at += 64
    return not state & (INSIDE | ODD)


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
        is_plain = not padded and _is_whole_row(data, at, ends[line], delimiter, quote)
        if is_plain or _starts_with(data, at, ends[line], comment):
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
