"""A shortcut for the CSV rows of which training data mostly consists: plain decimal numbers."""

from typing import Any

import numpy as np

from feedline.sources.kernels.base import (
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
    shift_right,
    times,
    trailing_zeros,
    word,
    writes,
)

UNUSED, INTEGER, REAL = range(3)
_MINUS, _POINT, _ZERO, _CR = b"-.0\r"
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
def _find_delimiters(data: Any, at: int, end: int, delimiter: int, found: Any) -> int:
    """Notes their offsets and counts them. It stops early where `found` would overflow."""
    count = 0
    while at < end and count + 64 <= len(found):
        bits = matching_bytes(data, at, end, 255, delimiter)
        to, count = count, count + count_bits(bits)
        while to < count:
            for step in range(16):  # more than there are, to spare a branch that is hard to guess
                found[index(to + step)] = at + trailing_zeros(bits)
                bits &= bits - 1
            to += 16
        at += 64
    return count


@kernel(
    BYTES, INTS, INTS, INT, INTS, INTS, writes(np.int64, 2), writes(np.float64, 2), writes(np.int64)
)
def parse_rows(
    data: Any,
    starts: Any,
    stops: Any,
    delimiter: int,
    kinds: Any,
    places: Any,
    integers: Any,
    reals: Any,
    ends: Any,
) -> bool:
    """Fills `integers` and `reals[place, row]` from rows that have no quotes and end in line ends.

    An empty real is NaN. At anything else that is not a short, plain number it gives up: False.
    `ends` is working space, with 64 items more than a row has fields.
    """
    for row in range(len(starts)):
        start, stop = starts[row], stops[row] - 1
        if stop > start and byte(data, stop - 1) == _CR:
            stop -= 1
        # With every field's place known first, the processor can work on several at once.
        if _find_delimiters(data, start, stop, delimiter, ends) != len(kinds) - 1:
            return False
        ends[len(kinds) - 1] = stop
        for field in range(len(kinds)):
            at, end, kind = start, ends[index(field)], kinds[index(field)]
            place, start = index(places[index(field)]), end + 1
            if kind == UNUSED:
                continue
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
                return False
            if kind == INTEGER:
                integers[place, index(row)] = -value if negative else value
                continue
            decimals = max(end - at - count - 1, 0)
            fraction = _digits(data, end - decimals, decimals) if decimals else 0
            if fraction < 0 or count + decimals > _EXACT_DIGITS:
                return False
            scale = _TENS[index(decimals)]
            real = (value * scale + fraction) / scale
            reals[place, index(row)] = -real if negative else real
    return True
