"""A shortcut for regular CSV rows: it finds their fields and reads their plain numbers."""

from typing import Any

import numpy as np

from feedline.compiling import (
    BYTES,
    HIGH_BITS,
    INT,
    INTS,
    byte,
    count_bits,
    index,
    inlined,
    kernel,
    matching_bytes,
    put_word,
    reads,
    shift_right,
    times,
    trailing_zeros,
    word,
    writes,
)
from feedline.sources.kernels.quoting import (
    INSIDE,
    MAY_OPEN,
    ODD,
    bare_delimiters,
    without_line_end,
)

OTHER, INTEGER, REAL = range(3)
NO_QUOTE = -1
_MINUS, _POINT, _ZERO = b"-.0"
_TENS = 10 ** np.arange(17)
_EXACT_DIGITS = 15  # such a number and its power of ten are exact, so their quotient rounds right


@inlined
def _word_of_digits(data: Any, at: int, count: int) -> int:
    """The number in one to eight digits; negative if they are not all digits."""
    digits = (word(data, at) ^ 0x3030303030303030) << (64 - 8 * count)
    value = shift_right(times(digits, 10 << 8 | 1), 8) & 0x00FF00FF00FF00FF
    value = shift_right(times(value, 100 << 16 | 1), 16) & 0x0000FFFF0000FFFF
    value = shift_right(times(value, 10000 << 32 | 1), 32)
    return -1 if ((digits & ~HIGH_BITS) + 0x7676767676767676 | digits) & HIGH_BITS else value


@inlined
def _digits(data: Any, at: int, count: int) -> int:
    """The number in one to sixteen digits; negative for anything else."""
    if index(count - 1) < index(8):
        return _word_of_digits(data, at, count)
    if index(count - 1) >= index(16):
        return -1
    high, low = _word_of_digits(data, at, count - 8), _word_of_digits(data, at + count - 8, 8)
    return -1 if high | low < 0 else high * 10**8 + low


@inlined
def _find_delimiters(data: Any, at: int, end: int, delimiter: int, quote: int, found: Any) -> int:
    """Notes their offsets and counts them. It stops early where `found` would overflow."""
    count, state = 0, MAY_OPEN
    while at < end and count + 64 <= len(found):
        if quote == NO_QUOTE:
            bits = matching_bytes(data, at, end, 255, delimiter)
        else:
            bits, state = bare_delimiters(data, at, end, delimiter, quote, state)
        to, count = count, count + count_bits(bits)
        while to < count:
            for step in range(8):  # more than there are, to spare a branch that is hard to guess
                found[index(to + step)] = at + trailing_zeros(bits)
                bits &= bits - 1
            to += 8
        at += 64
    return -1 if state & (INSIDE | ODD) else count


@kernel(
    *(BYTES, INTS, INTS, INT, INT, writes(np.int64), INTS),
    *(writes(np.int64, 2), writes(np.float64, 2), writes(np.int32)),
)
def parse_rows(
    data: Any,
    starts: Any,
    stops: Any,
    delimiter: int,
    quote: int,
    kinds: Any,
    places: Any,
    integers: Any,
    reals: Any,
    ends: Any,
) -> bool:
    """Notes in `ends` where each field of each row stops; it needs 64 items more than that.

    It fills `integers` and `reals[place, row]`; an empty real is NaN. At a cell that is no short,
    plain number, the field's kind becomes OTHER. At a row that is not regular it gives up: False.
    """
    width = len(kinds)
    for row in range(len(starts)):
        start = starts[row]
        stop, found = without_line_end(data, start, stops[row]), ends[row * width :]
        # With every field's place known first, the processor can work on several at once.
        if _find_delimiters(data, start, stop, delimiter, quote, found) != width - 1:
            return False
        found[width - 1] = stop
        for field in range(width):
            at, end, kind = start, int(found[index(field)]), kinds[index(field)]
            place, start = index(places[index(field)]), end + 1
            if kind == OTHER:
                continue
            if byte(data, at) == quote:
                at, end = at + 1, end - 1
            if at == end and kind == REAL:
                reals[place, index(row)] = np.nan
                continue
            negative = byte(data, at) == _MINUS
            at += negative
            count = end - at
            if kind == REAL:
                count = min(count, trailing_zeros(matching_bytes(data, at, end + 1, 255, _POINT)))
            value = _digits(data, at, count)
            if (value < 0) | ((count > 1) & (byte(data, at) == _ZERO)):
                kinds[index(field)] = OTHER
            elif kind == INTEGER:
                integers[place, index(row)] = -value if negative else value
            else:
                decimals = max(end - at - count - 1, 0)
                fraction = _digits(data, end - decimals, decimals) if decimals else 0
                if fraction < 0 or count + decimals > _EXACT_DIGITS:
                    kinds[index(field)] = OTHER
                    continue
                scale = _TENS[index(decimals)]
                real = (value * scale + fraction) / scale
                reals[place, index(row)] = -real if negative else real
    return True


@inlined
def _field_start(starts: Any, ends: Any, width: int, field: int, row: int) -> int:
    return int(ends[index(row * width + field - 1)] + 1 if field else starts[index(row)])


@kernel(INTS, reads(np.int32), INT, INT)
def field_bytes(starts: Any, ends: Any, width: int, field: int) -> int:
    total = 0
    for row in range(len(starts)):
        total += ends[index(row * width + field)] - _field_start(starts, ends, width, field, row)
    return total


@kernel(BYTES, INTS, reads(np.int32), INT, INT, INT, writes(np.uint8), writes(np.int64))
def copy_field(
    data: Any, starts: Any, ends: Any, width: int, field: int, quote: int, text: Any, offsets: Any
) -> None:
    """One field of every row without its quotes, end to end. `text` needs 8 bytes to spare."""
    offsets[0] = to = 0
    for row in range(len(starts)):
        at = _field_start(starts, ends, width, field, row)
        end = np.int64(ends[index(row * width + field)])
        is_quoted = byte(data, at) == quote
        at, end = at + is_quoted, end - is_quoted
        while at < end:
            count = end - at
            if is_quoted:  # up to the first quote of a pair, with it
                pair = trailing_zeros(matching_bytes(data, at, end, 255, quote))
                count = min(count, pair + 1, 64)
            for step in range(0, count, 8):
                put_word(text, to + step, word(data, at + step))
            to += count
            at += count + (is_quoted and byte(data, at + count - 1) == quote)
        offsets[index(row + 1)] = to
