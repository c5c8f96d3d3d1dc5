"""Finds the 8x8 blocks in a baseline JPEG's scan, and copies some of them into a smaller scan.

To pass over a block takes only the lengths of its codes, so one look-up passes over several. Each
look-up waits for the one before, so four lanes walk the quarters of a scan side by side. A lane
starts at a guess, but Huffman codes soon fall into step, and what it found counts from where the
true walk meets it.

Tables are numbered by kind: an even one starts a block with its DC code, and the next goes on.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from feedline.compiling import (
    BOOL,
    BYTES,
    INT,
    INTS,
    byte,
    copy_bytes,
    helper,
    index,
    inlined,
    inner_word,
    kernel,
    matching_bytes,
    operation,
    put_word,
    reads,
    shift_right,
    trailing_zeros,
    writes,
)

STEP_BITS = 11
"""A table of steps has an entry for each value of the next so many bits."""
LANES = 4
_LANES_FROM = 8 * 8192  # bits
_END_OF_BLOCK, _SIXTEEN_ZEROS = 0x00, 0xF0
# A place is `bit << 8 | coefficient`, and so is a step, so that one addition moves both.
_FULL, _ENDS, _FIRST_AC = 64, 128, 1
_NO_STEP = _FULL
_LONGEST_STEP, _LONGEST_BLOCK = 32, 64 * 32 + 64  # bits
_LARGEST_DC_SIZE = 11
# The DC values of the three components are fields of one integer, each offset to be positive.
_FIELD, _FIELDS = 21, 1 | 1 << 21 | 1 << 42
_NO_DC, _ANY_DC = 2048 * _FIELDS, 4095 * _FIELDS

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


@operation
def _rarely(_: Any, condition: Any) -> Any:
    """Keeps a branch a branch, and its code out of the way."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flag = values[0].type
        expect = builder.module.declare_intrinsic(
            "llvm.expect", [flag], ir.FunctionType(flag, [flag] * 2)
        )
        return builder.call(expect, [values[0], flag(0)])

    return BOOL(BOOL), build


@inlined
def _wide(value: Any) -> Any:
    return np.int64(value)


@inlined
def _copy_to_ff(source: Any, at: int, target: Any, size: int) -> int:
    """Copies up to the next 0xFF, or to the source's end, and gives how many bytes."""
    stop, found = at, 0
    while stop < len(source) and not found:
        found = matching_bytes(source, stop, len(source), 0xFF, 0xFF)
        stop = min(stop + trailing_zeros(found), len(source))
    copy_bytes(source, at, target, size, stop - at)
    return stop - at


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
            plain[size], size = 0xFF, size + 1
            continue
        ends[interval] = size
        if interval + 1 == len(ends):
            return bool(marker == 0xD9)
        if marker != 0xD0 + interval % 8:
            return False
        interval += 1


@inlined
def _single_step(code: int, kind: int) -> int:
    length, symbol = code >> 8, code & 0xFF
    if not kind & 1:
        return (length + symbol) << 8 if length and symbol <= _LARGEST_DC_SIZE else _NO_STEP
    if not length or not (symbol & 15 or symbol in (_END_OF_BLOCK, _SIXTEEN_ZEROS)):
        return _NO_STEP
    ends = _ENDS if symbol == _END_OF_BLOCK else 0
    return (length + (symbol & 15)) << 8 | ends | (symbol >> 4) + 1


@kernel(INTS, INTS, writes(np.uint16))
def fill_codes(lengths: Any, symbols: Any, codes: Any) -> bool:
    """Gives each value of 16 bits `length << 8 | symbol`, or 0. False if a code is all ones."""
    at = 0
    for each in range(len(lengths)):
        stop = at + (1 << (16 - lengths[each]))
        if stop >= len(codes):
            return False
        code = lengths[each] << 8 | symbols[each]
        for bits in range(at, stop):
            codes[index(bits)] = code
        at = stop
    for bits in range(at, len(codes)):
        codes[index(bits)] = 0
    return at > 0


@kernel(_TABLES, writes(np.uint16, 2))
def fill_steps(codes: Any, steps: Any) -> None:
    for first in range(len(codes)):
        for bits in range(1 << STEP_BITS):
            total, kind = 0, first
            while total >> 8 < STEP_BITS and not total & _ENDS:
                used = total >> 8
                code = _wide(codes[index(kind), index(bits << (16 - STEP_BITS + used) & 0xFFFF)])
                longer = total + _single_step(code, kind)
                if used + (code >> 8) > STEP_BITS or longer & _FULL:
                    break
                total, kind = longer, first | 1
            steps[first, bits] = total or _NO_STEP


@inlined
def _bits_at(plain: Any, bit: int) -> int:
    """At least 57 bits, from the top."""
    return _swapped(inner_word(plain, bit >> 3)) << (bit & 7)


@inlined
def _is_wrong(place: int) -> bool:
    return place & (_ENDS - 1) > _FULL


@inlined
def _stepped(plain: Any, codes: Any, steps: Any, kind: int, place: int) -> int:
    bits = _bits_at(plain, place >> 8)
    step = steps[index(kind << STEP_BITS | shift_right(bits, 64 - STEP_BITS))]
    following: int = place + _wide(step)
    if _rarely(_is_wrong(following)):  # a long code, or a step that runs into the next block
        return place + _single_step(_wide(codes[index(kind), index(shift_right(bits, 48))]), kind)
    return following


@inlined
def _past_block(plain: Any, codes: Any, steps: Any, kind: int, bit: int) -> int:
    """The bit after a block, or -1 if its codes are wrong."""
    place = _stepped(plain, codes, steps, kind, bit << 8 | _FIRST_AC)
    while not place & (_FULL | _ENDS):
        place = _stepped(plain, codes, steps, kind | 1, place)
    return -1 if _is_wrong(place) else place >> 8


@inlined
def _lane_step(walk: Any, lane: int, place: int, mark: int) -> tuple[int, int]:
    """One step without a branch. An even mark notes a block's start, and an odd one nothing."""
    plain, codes, steps, kinds, marks, spans = walk
    place = _stepped(plain, codes, steps, byte(kinds, mark), place)
    if _rarely(_is_wrong(place)):
        place, spans[lane, 0] = place + (1 << 8), (mark | 1) + 1
    ended = _wide(place & (_FULL | _ENDS) != 0)
    mark = (mark | 1) + ended
    marks[index(mark)] = place >> 8
    return place ^ ((place & 0xFF) ^ _FIRST_AC) & -ended, mark


@helper
def _guess(walk: Any, first: int, end: int) -> None:
    """Fills the marks, and for each lane the span of them that follows its last wrong code."""
    marks, spans = walk[4:]
    size, quarter = len(marks) // LANES, (end - first) // LANES
    for lane in range(LANES):
        marks[lane * size], spans[lane, 0] = first + lane * quarter, lane * size
    a, i = first << 8 | _FIRST_AC, 0
    b, j = a + (quarter << 8), size
    c, k = b + (quarter << 8), 2 * size
    d, m = c + (quarter << 8), 3 * size
    while True:
        room = size - 1 - max(i, j - size, k - 2 * size, m - 3 * size)
        count = min((end - (max(a, b, c, d) >> 8)) // _LONGEST_STEP, room // 2)
        if count <= 0:
            break
        for _ in range(count):
            a, i = _lane_step(walk, 0, a, i)
            b, j = _lane_step(walk, 1, b, j)
            c, k = _lane_step(walk, 2, c, k)
            d, m = _lane_step(walk, 3, d, m)
    spans[0, 1], spans[1, 1], spans[2, 1], spans[3, 1] = i & ~1, j & ~1, k & ~1, m & ~1


@helper
def _found_starts(walk: Any, slots: int, bit: int, end: int, starts: Any) -> bool:
    """Notes where each block of an interval starts, and where the last one ends."""
    plain, codes, steps, kinds, marks, spans = walk
    lane, mark, block, slot, count = LANES, 0, 0, 0, len(starts) - 1
    if end - bit >= _LANES_FROM:
        _guess(walk, bit, end)
        lane, mark = 0, spans[0, 0]
    starts[0] = bit
    while block < count:
        while lane < LANES and (mark >= spans[lane, 1] or marks[mark] < bit):
            mark += 2
            if mark >= spans[lane, 1] and (lane := lane + 1) < LANES:
                mark = spans[lane, 0]
        if lane < LANES and marks[mark] == bit and mark // 2 % slots == slot:
            more = min((spans[lane, 1] - mark) // 2, count - block)
            for each in range(1, more + 1):
                starts[index(block + each)] = marks[index(mark + 2 * each)]
            block, mark = block + more, mark + 2 * more
            bit, slot = _wide(starts[block]), block % slots
            continue
        bit = _past_block(plain, codes, steps, byte(kinds, 2 * slot), bit)
        if not 0 <= bit <= end:
            return False
        block, slot = block + 1, slot + 1 if slot + 1 < slots else 0
        starts[index(block)] = bit
    return end - bit < 8


@kernel(
    BYTES, INTS, INT, INT, _TABLES, reads(np.uint16), BYTES,
    writes(np.int32), writes(np.int64, 2), writes(np.int32),
)  # fmt: skip
def find_blocks(
    plain: Any,
    ends: Any,
    interval: int,
    slots: int,
    codes: Any,
    steps: Any,
    kinds: Any,
    marks: Any,
    spans: Any,
    starts: Any,
) -> bool:
    """Notes the bit at which each block starts, and after each interval's blocks their end.

    An interval has so many units, of `slots` blocks each. `kinds` has the table for each mark, and
    `marks` and `spans` are room to work. False if anything is amiss, even where a decoder goes on.
    """
    if 8 * ends[-1] + _LONGEST_BLOCK > 8 * len(plain):
        return False
    walk, each = (plain, codes, steps, kinds, marks, spans), interval * slots + 1
    for run in range(len(ends)):
        first, its_starts = 8 * ends[run - 1] if run else 0, starts[run * each : (run + 1) * each]
        if not _found_starts(walk, slots, first, 8 * ends[run], its_starts):
            return False
    return True


@inlined
def _dc_change(plain: Any, codes: Any, kind: int, bit: int) -> tuple[int, int]:
    """The difference that a block starts with, and the bit after it."""
    bits = _bits_at(plain, bit)
    # Most codes are short, and few entries of the table stay in the processor's cache.
    code = _wide(codes[index(kind), index(shift_right(bits, 58) * 0x410)])
    if _rarely(not 0 < code >> 8 <= 6):
        code = _wide(codes[index(kind), index(shift_right(bits, 48))])
    length, size = code >> 8, code & 15
    bits <<= length & 63
    change = shift_right(shift_right(bits, 1), 63 - size) - (((1 << size) - 1) & ~(bits >> 63))
    return change, bit + length + size


@kernel(BYTES, INT, _LAYOUT, _TABLES, reads(np.int32), writes(np.int64))
def sum_dcs(plain: Any, interval: int, layout: Any, codes: Any, starts: Any, dcs: Any) -> bool:
    """Notes the DC values after each unit. `layout` has the component and kind of each block."""
    block = 0
    for first in range(0, len(dcs), interval):
        latest = _NO_DC
        for unit in range(first, min(first + interval, len(dcs))):
            for slot in range(len(layout)):
                component, kind = layout[index(slot), 0], layout[index(slot), 1]
                change = _dc_change(plain, codes, kind, _wide(starts[index(block + slot)]))[0]
                latest += change << (_FIELD * component & 63)
            if latest & ~_ANY_DC:
                return False
            dcs[index(unit)], block = latest, block + len(layout)
        block += 1
    return True


@inlined
def _dc_of(latest: int, component: int) -> int:
    return latest >> (_FIELD * component & 63) & 4095


@inlined
def _appended(out: Any, written: Any, more: int, count: int) -> tuple[int, int, int]:
    """Writes the top `count` bits of `more`, up to 56, after the `held` bits of the last byte."""
    size, bits, held = written
    bits |= shift_right(more & ~shift_right(-1, count), held)
    put_word(out, size, _swapped(bits))
    held += count
    return size + (held >> 3), bits << (held & 56), held & 7


@inlined
def _stuffed(plain: Any, scan: Any) -> int:
    at = size = 0
    while at < len(plain):
        count = _copy_to_ff(plain, at, scan, size)
        at, size = at + count + 1, size + count
        if at <= len(plain):
            put_word(scan, size, 0xFF)
            size += 2
    put_word(scan, size, 0xD9FF)
    return size + 2


@kernel(
    BYTES, INT, _LAYOUT, _TABLES, reads(np.int64, 2), reads(np.int32), INTS,
    INTS, INT, _OUTPUT, _OUTPUT,
)  # fmt: skip
def cut_scan(
    plain: Any,
    interval: int,
    layout: Any,
    codes: Any,
    dc_codes: Any,
    starts: Any,
    dcs: Any,
    firsts: Any,
    count: int,
    scratch: Any,
    scan: Any,
) -> int:
    """Writes the scan of `count` units from each of the `firsts` on, and gives its length.

    Only the DC differences after a gap or a restart change. `dc_codes` has `code << 8 | length`
    for each component and size of a difference.
    """
    written, latest, slots = (0, 0, 0), _NO_DC, len(layout)
    for first in firsts:
        unit = first
        while unit < first + count:
            run = unit // interval
            stop = min(first + count, (run + 1) * interval)
            before = dcs[unit - 1] if unit % interval else _NO_DC
            for slot in range(slots):
                component, block = layout[slot, 0], unit * slots + run + slot
                change, at = _dc_change(plain, codes, layout[slot, 1], _wide(starts[block]))
                if not slot or component != layout[slot - 1, 0]:
                    change += _dc_of(before, component) - _dc_of(latest, component)
                size = _bit_length(abs(change))
                length = (dc_codes[component, size] & 0xFF) + size
                code = dc_codes[component, size] >> 8 << size
                code |= (change + (change >> 63)) & ((1 << size) - 1)
                written = _appended(scratch, written, code << (64 - length), length)
                end = _wide(starts[block + 1 if slot + 1 < slots else stop * slots + run])
                for bit in range(at, end, 56):
                    written = _appended(scratch, written, _bits_at(plain, bit), min(end - bit, 56))
            unit, latest = stop, dcs[stop - 1]
    size = _appended(scratch, written, -1, -written[2] & 7)[0]
    return _stuffed(scratch[:size], scan)
