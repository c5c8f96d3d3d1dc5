"""Finds the 8x8 blocks in a baseline JPEG's scan, and copies some of them into a smaller scan.

To pass over a block takes only the lengths of its codes, so one look-up passes over several.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from feedline.sources.kernels.base import (
    BYTES,
    HIGH_BITS,
    INT,
    INTS,
    byte,
    index,
    inlined,
    inner_word,
    kernel,
    operation,
    put_word,
    reads,
    shift_right,
    trailing_zeros,
    word,
    writes,
)

STEP_BITS = 12
"""A table of steps has an entry for each value of the next so many bits."""
_END_OF_BLOCK, _SIXTEEN_ZEROS = 0x00, 0xF0
# A step is `coefficients << 8 | bits`, so that one addition and one test serve both counts.
_ENDS, _NO_STEP = 1 << 15, 64 << 8
_FULL, _OVERFULL = 64 << 8, 65 << 8
_STRIDE = 18  # the most bits of a step, so that three fit between refills
_LONGEST_UNIT = 6 * 64 * 4 + 16  # bytes
# The latest DC values of the three components are lanes of one integer, each offset to be positive.
_LARGEST_DC, _LANE = 1 << 11, 16
_NO_DC = _LARGEST_DC * 0x0001_0001_0001
_LOW_BITS = 0x0101010101010101

_OUTPUT, _TABLES, _LAYOUT = writes(np.uint8), reads(np.uint16, 2), reads(np.int64, 2)


@operation
def _swapped(_: Any, bits: Any) -> Any:
    return INT(INT), lambda context, builder, signature, values: builder.bswap(values[0])


@operation
def _bit_length(_: Any, bits: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zeros = builder.ctlz(values[0], ir.IntType(1)(0))
        return builder.sub(values[0].type(64), zeros)

    return INT(INT), build


@inlined
def _wide(value: Any) -> Any:
    return np.int64(value)


@inlined
def _copy_to_ff(source: Any, at: int, target: Any, size: int) -> int:
    """Copies up to the next 0xFF, or past the source's end, and gives how many bytes."""
    count = 0
    while at + count < len(source):
        bits = word(source, at + count)
        put_word(target, size + count, bits)
        found = (~bits - _LOW_BITS) & bits & HIGH_BITS
        if found:
            return count + (trailing_zeros(found) >> 3)
        count += 8
    return count


@kernel(BYTES, _OUTPUT, writes(np.int64))
def unstuff(scan: Any, plain: Any, ends: Any) -> bool:
    """Copies a scan without its markers and stuffed zeros, and notes where each interval ends.

    False unless it has exactly these intervals, and then the end of the picture.
    """
    at = size = interval = 0
    while True:
        count = _copy_to_ff(scan, at, plain, size)
        at, size = at + count + 2, size + count
        if at > len(scan):
            return False
        marker = byte(scan, at - 1)
        if not marker:
            size += 1
            continue
        ends[interval] = size
        if interval + 1 == len(ends):
            return bool(marker == 0xD9)
        if marker != 0xD0 + interval % 8:
            return False
        interval += 1


@inlined
def _single_step(code: int) -> int:
    length, symbol = code >> 8, code & 0xFF
    if not length or not (symbol & 15 or symbol in (_END_OF_BLOCK, _SIXTEEN_ZEROS)):
        return _NO_STEP
    ends = _ENDS if symbol == _END_OF_BLOCK else 0
    return ends | ((symbol >> 4) + 1) << 8 | length + (symbol & 15)


@kernel(reads(np.uint16), writes(np.uint16))
def fill_steps(codes: Any, steps: Any) -> None:
    """The steps of an AC table. `codes` has `length << 8 | symbol` for each value of 16 bits."""
    for bits in range(1 << STEP_BITS):
        total = 0
        while total & 0xFF < STEP_BITS and total < _FULL:
            used = total & 0xFF
            code = _wide(codes[index(bits << (16 - STEP_BITS + used) & 0xFFFF)])
            longer = total + _single_step(code)
            if used + (code >> 8) > STEP_BITS or longer & 0xFF > _STRIDE or longer & _FULL:
                break
            total = longer
        steps[bits] = total or _NO_STEP


@inlined
def _refilled(plain: Any, bits: int, held: int, at: int) -> tuple[int, int, int]:
    """The same position, with at least 56 bits held."""
    bits |= shift_right(_swapped(inner_word(plain, at)), held)
    return bits, held | 56, at + ((63 - held) >> 3)


@inlined
def _past_ac_codes(
    plain: Any, codes: Any, steps: Any, bits: int, held: int, at: int
) -> tuple[int, int, int]:
    """The position after a block. `held` is negative if its codes are wrong."""
    total = 1 << 8
    while True:
        bits, held, at = _refilled(plain, bits, held, at)
        for _ in range(3):
            step = _wide(steps[index(shift_right(bits, 64 - STEP_BITS))])
            total += step
            if total >= _FULL:
                break
            bits <<= step & 63
        else:
            held, total = held - (total & 0xFF), total & ~0xFF
            continue
        if total & ~_ENDS >= _OVERFULL:  # a long code, or a step that runs into the next block
            total -= step
            bits, held, at = _refilled(plain, bits, held - (total & 0xFF), at)
            step = _single_step(_wide(codes[index(shift_right(bits, 48))]))
            total = (total & ~0xFF) + step
            if total & ~_ENDS >= _OVERFULL:
                return bits, -1, at
        bits, held, total = bits << (step & 63), held - (total & 0xFF), total & ~0xFF
        if total >= _FULL:
            return bits, held, at


@inlined
def _row(table: Any, row: int) -> Any:
    return table[index(row), 0], index(table[index(row), 1]), index(table[index(row), 2])


@inlined
def _dc_of(latest: int, component: int) -> int:
    return (latest >> (_LANE * component & 63) & 0xFFFF) - _LARGEST_DC


@kernel(BYTES, INTS, INT, _LAYOUT, _TABLES, _TABLES, writes(np.int32, 3))
def find_blocks(
    plain: Any, ends: Any, interval: int, layout: Any, codes: Any, steps: Any, blocks: Any
) -> bool:
    """Notes for each block its DC value, and the bits at which its AC codes start and stop.

    `layout` has the component, DC table and AC table of each block of a unit, and `interval` units
    lie between restarts. False if anything is amiss, even where a decoder would go on.
    """
    for run in range(len(ends)):
        bits, held, at = 0, 0, ends[run - 1] if run else 0
        latest = _NO_DC
        for unit in range(run * interval, min((run + 1) * interval, len(blocks))):
            if at + _LONGEST_UNIT > len(plain):
                return False
            for slot in range(len(layout)):
                place, (component, dc, ac) = (index(unit), index(slot)), _row(layout, slot)
                bits, held, at = _refilled(plain, bits, held, at)
                code = _wide(steps[dc, index(shift_right(bits, 64 - STEP_BITS))])
                code = code or _wide(codes[dc, index(shift_right(bits, 48))])
                length, size = code >> 8, code & 15
                bits <<= length & 63
                change = shift_right(shift_right(bits, 1), 63 - size)
                change -= ((1 << size) - 1) & ~(bits >> 63)
                value = _dc_of(latest, component) + change
                latest += change << (_LANE * component & 63)
                bits, held = bits << size, held - length - size
                start = 8 * at - held
                bits, held, at = _past_ac_codes(plain, codes[ac], steps[ac], bits, held, at)
                if not code or held < 0 or index(value + _LARGEST_DC) >= 2 * _LARGEST_DC:
                    return False
                found = blocks[place]
                found[0], found[1], found[2] = value, start, 8 * at - held
        if at - (held >> 3) != ends[run]:
            return False
    return True


@inlined
def _appended(out: Any, size: int, bits: int, held: int, more: int, count: int) -> Any:
    """Writes the top `count` bits of `more`, up to 56, after the `held` bits of the last byte."""
    bits |= shift_right(more & ~shift_right(-1, count), held)
    put_word(out, size, _swapped(bits))
    held += count
    return size + (held >> 3), bits << (held & 56), held & 7


@kernel(BYTES, _LAYOUT, reads(np.int32, 4), INT, INT, _OUTPUT, _OUTPUT)
def cut_scan(
    plain: Any, layout: Any, rows: Any, left: int, right: int, scratch: Any, scan: Any
) -> int:
    """Writes the scan of these columns of these rows of units, and gives its length.

    The code of a DC difference is its size, in four bits.
    """
    size, bits, held, latest = 0, 0, 0, _NO_DC
    for row in range(len(rows)):
        for unit in range(left, right):
            for slot in range(len(layout)):
                component, found = _row(layout, slot)[0], rows[index(row), index(unit), index(slot)]
                change = found[0] - _dc_of(latest, component)
                latest += change << (_LANE * component & 63)
                length = _bit_length(abs(change))
                code = length << length | (change + (change >> 63)) & ((1 << length) - 1)
                size, bits, held = _appended(
                    scratch, size, bits, held, code << (60 - length), 4 + length
                )
                at, stop = _wide(found[1]), _wide(found[2])
                while at < stop:
                    more, count = _swapped(word(plain, at >> 3)) << (at & 7), min(stop - at, 56)
                    size, bits, held = _appended(scratch, size, bits, held, more, count)
                    at += 56
    size = _appended(scratch, size, bits, held, -1, -held & 7)[0]
    at = written = 0
    while at < size:
        count = min(_copy_to_ff(scratch[:size], at, scan, written), size - at)
        at, written = at + count + 1, written + count
        if at <= size:
            put_word(scan, written, 0xFF)
            written += 2
    put_word(scan, written, 0xD9FF)
    return written + 2
