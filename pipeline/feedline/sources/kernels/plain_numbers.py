"""A shortcut for the CSV rows of which training data mostly consists: plain decimal numbers."""

from typing import Any

import numpy as np

from feedline.sources.kernels.base import (
    BYTES,
    HIGH_BITS,
    INT,
    INTS,
    byte,
    index,
    inlined,
    kernel,
    shift_right,
    times,
    trailing_zeros,
    word,
    writes,
)

UNUSED, INTEGER, REAL = range(3)
_MINUS, _POINT, _ZERO, _LF, _CR = b"-.0\n\r"
_TENS = 10 ** np.arange(17)
_EXACT_DIGITS = 15  # such a number and its power of ten are exact, so their quotient rounds right


@inlined
def _word_of_digits(data: Any, at: int) -> tuple[int, int]:
    """The number in up to eight digits, and how many there are."""
    value = word(data, at) ^ 0x3030303030303030
    count = trailing_zeros(((value & ~HIGH_BITS) + 0x7676767676767676 | value) & HIGH_BITS) >> 3
    value = value << (32 - 4 * count) << (32 - 4 * count)
    value = shift_right(times(value, 10 << 8 | 1), 8) & 0x00FF00FF00FF00FF
    value = shift_right(times(value, 100 << 16 | 1), 16) & 0x0000FFFF0000FFFF
    return shift_right(times(value, 10000 << 32 | 1), 32), count


@inlined
def _digits(data: Any, at: int) -> tuple[int, int]:
    """The number in up to sixteen digits, and how many there are."""
    value, count = _word_of_digits(data, at)
    if count < 8:
        return value, count
    low, more = _word_of_digits(data, at + 8)
    return value * _TENS[index(more)] + low, 8 + more


@kernel(BYTES, INTS, INTS, INT, INTS, INTS, writes(np.int64, 2), writes(np.float64, 2))
def parse_rows(
    data: Any,
    starts: Any,
    stops: Any,
    delimiter: int,
    kinds: Any,
    places: Any,
    integers: Any,
    reals: Any,
) -> bool:
    """Fills `integers` and `reals[place, row]` from rows that have no quotes and end in line ends.

    An empty real is NaN. At anything else that is not a short, plain number it gives up: False.
    """
    last = len(kinds) - 1
    for row in range(len(starts)):
        at, stop = starts[row], stops[row]
        for field in range(last + 1):
            kind = kinds[index(field)]
            if kind == UNUSED:
                while at < stop - 1 and byte(data, at) != delimiter:
                    at += 1
            else:
                negative = byte(data, at) == _MINUS
                if negative:
                    at += 1
                value, count = _digits(data, at)
                if (count > 1) & (byte(data, at) == _ZERO):
                    return False
                at += count
                if count == 0:
                    if kind == INTEGER or negative:
                        return False
                    reals[index(places[index(field)]), index(row)] = np.nan
                elif kind == INTEGER:
                    value = -value if negative else value
                    integers[index(places[index(field)]), index(row)] = value
                else:
                    fraction = decimals = 0
                    if byte(data, at) == _POINT:
                        fraction, decimals = _digits(data, at + 1)
                        at += decimals + 1
                    if count + decimals > _EXACT_DIGITS:
                        return False
                    scale = _TENS[index(decimals)]
                    real = (value * scale + fraction) / scale
                    reals[index(places[index(field)]), index(row)] = -real if negative else real
            after = byte(data, at)
            if after != delimiter if field < last else after != _LF and after != _CR:
                return False
            at += 1
    return True
