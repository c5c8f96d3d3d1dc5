"""The protobuf wire format of tf.Example.

    Example  { 1: Features }            Features { 1: repeated entry { 1: key, 2: Feature } }
    Feature  { 1: bytes list | 2: float list | 3: int64 list }       a list { 1: repeated value }

Every loop consumes at least a byte, and every length is checked against the message around it.
"""

from typing import Any

import numpy as np

from feedline.sources.kernels.base import (
    BYTES,
    HIGH_BITS,
    INT,
    INTS,
    byte,
    count_bits,
    flags_of,
    helper,
    index,
    inlined,
    kernel,
    low_bytes,
    reads,
    shift_right,
    times,
    trailing_zeros,
    word,
    writes,
)

BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
# In place of a count of values. A list of another kind gives OTHER_KIND - its kind.
MISSING, MALFORMED, OTHER_KIND = -1, -2, -3
# The columns of the table of wanted features.
KEY_START, KEY_SIZE, KEY_HEAD, KIND, IS_SCALAR, PLACE = range(6)

_VARINT, _FIXED64, _SIZED, _GROUP_START, _GROUP_END, _FIXED32 = range(6)
_FIRST, _SECOND = 1 << 3 | _SIZED, 2 << 3 | _SIZED
_DONE = -1


@inlined
def _seven_bits_each(value: int) -> int:
    """The number in a word that holds one varint and nothing else."""
    value = (value & 0x007F007F007F007F) | (value & 0x7F007F007F007F00) >> 1
    value = (value & 0x00003FFF00003FFF) | (value & 0x3FFF00003FFF0000) >> 2
    return (value & 0x000000000FFFFFFF) | (value & 0x0FFFFFFF00000000) >> 4


@helper
def _varint(data: Any, at: int, end: int) -> tuple[int, int]:
    """A number and the offset after it, which is -1 if it is malformed."""
    value = 0
    for step in range(min(10, end - at)):
        part = byte(data, at + step)
        value |= (part & 127) << (7 * step)
        if part < 128:
            return value, at + step + 1
    return 0, -1


@helper
def _any_field(data: Any, at: int, end: int) -> tuple[int, int, int]:
    depth = 0
    while True:
        tag, start = _varint(data, at, end)
        if start < 0 or not 8 <= tag < 1 << 32:
            return -1, 0, 0
        wire, size = tag & 7, 0
        if wire == _VARINT:
            size = _varint(data, start, end)[1] - start
        elif wire == _SIZED:
            size, start = _varint(data, start, end)
        elif wire in (_FIXED32, _FIXED64):
            size = 4 if wire == _FIXED32 else 8
        else:
            depth += 1 if wire == _GROUP_START else -1
        if start < 0 or not 0 <= size <= end - start or depth < 0 or wire > _FIXED32:
            return -1, 0, 0
        at = start + size
        if depth == 0:
            return tag, start, at


@inlined
def _field(data: Any, at: int, end: int) -> tuple[int, int, int]:
    """A field's tag, which is -1 if it is malformed, and where its value starts and stops."""
    if at + 2 <= end:
        tag, size = byte(data, at), byte(data, at + 1)
        if tag & 0x87 == _SIZED and tag >= 8 and size < 128 and at + 2 + size <= end:
            return tag, at + 2, at + 2 + size
    return _any_field(data, at, end)


@helper
def _packed_varints(data: Any, at: int, end: int, values: Any, to: int, room: int) -> int:
    """Counts the numbers, and writes them if there is any room. Finds 64 bytes' ends at once."""
    if at < end and byte(data, end - 1) >= 128:
        return MALFORMED
    count, start = 0, at
    for base in range(at, end, 64):
        ends = 0
        for step in range(8):
            ends |= flags_of(~word(data, base + 8 * step)) << (8 * step)
        ends &= shift_right(-1, 64 - min(end - base, 64))
        if count + count_bits(ends) > room:
            count += count_bits(ends)
            continue
        while ends:
            stop = base + trailing_zeros(ends) + 1
            ends &= ends - 1
            if stop - start <= 8:
                value = _seven_bits_each(low_bytes(word(data, start), stop - start))
            else:
                value, after = _varint(data, start, stop)
                if after < 0:
                    return MALFORMED
            values[index(to + count)] = value
            count, start = count + 1, stop
    return count


@helper
def _list_values(data: Any, at: int, end: int, kind: int, values: Any, to: int, room: int) -> int:
    count = 0
    while at < end:
        tag, start, at = _field(data, at, end)
        if tag < 0:
            return MALFORMED
        if kind == BYTES_LIST and tag == _FIRST:
            if count < room:
                values[2 * (to + count)], values[2 * (to + count) + 1] = start, at
            count += 1
        elif kind == FLOAT_LIST and tag in (_FIRST, 1 << 3 | _FIXED32):
            if (at - start) % 4:
                return MALFORMED
            for step in range(min((at - start) // 4, room - count)):
                values[index(to + count + step)] = word(data, start + 4 * step) & 0xFFFFFFFF
            count += (at - start) // 4
        elif kind == INT64_LIST and tag in (_FIRST, 1 << 3 | _VARINT):
            found = _packed_varints(data, start, at, values, to + count, room - count)
            if found < 0:
                return MALFORMED
            count += found
    return count


@helper
def _feature_values(
    data: Any, at: int, end: int, kind: int, values: Any, to: int, room: int
) -> int:
    """Counts a Feature's values, and writes them from `to` on if there is room for all.

    A float is written as its bits, and bytes as their start and stop.
    """
    # As in protobuf, lists of one kind add up, and one of another kind replaces them.
    found, first = 0, at
    while at < end:
        tag, start, stop = _field(data, at, end)
        if tag < 0:
            return MALFORMED
        if tag & 7 == _SIZED and tag >> 3 <= INT64_LIST and tag >> 3 != found:
            found, first = tag >> 3, at
        at = stop
    if found != kind:
        return OTHER_KIND - found if found else MISSING
    count, at = 0, first
    while at < end:
        tag, start, at = _field(data, at, end)
        if tag == kind << 3 | _SIZED:
            more = _list_values(data, start, at, kind, values, to + count, room - count)
            if more < 0:
                return MALFORMED
            count += more
    return count


@inlined
def _key_head(data: Any, at: int, size: int) -> int:
    return low_bytes(word(data, at), size) if size else 0


@inlined
def _key_slot(data: Any, at: int, size: int, head: int, slots: Any) -> int:
    mixed = times(head, 0x2545F4914F6CDD1D)
    for step in range(8, size, 8):
        part = low_bytes(word(data, at + step), size - step)
        mixed = times(mixed ^ shift_right(mixed, 29) ^ part, 0x2545F4914F6CDD1D)
    return shift_right(mixed, 64 - trailing_zeros(len(slots)))


@kernel(BYTES, writes(np.int64, 2), writes(np.int32))
def fill_slots(keys: Any, table: Any, slots: Any) -> None:
    """Enters each key in a hash table, which is all -1, and whose size is a larger power of 2."""
    for feature in range(len(table)):
        at, size = table[feature, KEY_START], table[feature, KEY_SIZE]
        table[feature, KEY_HEAD] = head = _key_head(keys, at, size)
        slot = _key_slot(keys, at, size, head, slots)
        while slots[slot] >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = feature


@inlined
def _wanted(data: Any, at: int, size: int, keys: Any, table: Any, slots: Any) -> int:
    """The feature that has this key, or -1."""
    head = _key_head(data, at, size)
    slot = _key_slot(data, at, size, head, slots)
    while True:
        feature = int(slots[index(slot)])
        if feature < 0:
            return -1
        if table[index(feature), KEY_HEAD] == head and table[index(feature), KEY_SIZE] == size:
            differing = 0
            for step in range(8, size, 8):
                other = word(keys, table[index(feature), KEY_START] + step)
                differing |= low_bytes(word(data, at + step) ^ other, size - step)
            if not differing:
                return feature
        slot = (slot + 1) & (len(slots) - 1)


@helper
def _any_entry(data: Any, at: int, end: int) -> tuple[int, int, int, int]:
    """Where an entry's key and Feature start and stop. The first is -1 if it is malformed."""
    key_start = key_stop = value_start = value_stop = at
    while at < end:
        tag, start, at = _field(data, at, end)
        if tag < 0:
            return -1, 0, 0, 0
        if tag == _FIRST:
            key_start, key_stop = start, at
        elif tag == _SECOND:
            value_start, value_stop = start, at
    return key_start, key_stop, value_start, value_stop


@inlined
def _entry(data: Any, at: int, end: int) -> tuple[int, int, int, int]:
    if at + 4 <= end and byte(data, at) == _FIRST:
        size = byte(data, at + 1)
        key_stop = at + 2 + size
        rest = end - key_stop - 2
        if 0 <= rest | size < 128 and word(data, key_stop) & 0xFFFF == _SECOND | rest << 8:
            return at + 2, key_stop, key_stop + 2, end
    return _any_entry(data, at, end)


@inlined
def _lone_value(data: Any, at: int, end: int, kind: int) -> int:
    """The value of a Feature that is one short packed number, as writers make it; else -1."""
    size = end - at - 4
    frame = kind << 3 | _SIZED | (size + 2) << 8 | _FIRST << 16 | size << 24
    if not 1 <= size <= 8 or word(data, at) & 0xFFFFFFFF != frame:
        return -1
    value = word(data, at + 4)
    if kind == FLOAT_LIST:
        return value & 0xFFFFFFFF if size == 4 else -1
    if trailing_zeros(~value & HIGH_BITS) != 8 * size - 1:
        return -1
    return _seven_bits_each(low_bytes(value, size))


@kernel(
    BYTES,
    INTS,
    BYTES,
    reads(np.int64, 2),
    reads(np.int32),
    writes(np.int64, 2),
    writes(np.int32, 2),
    writes(np.int64, 3),
    writes(np.int32, 2),
    writes(bool),
    writes(np.int64),
)
def scan(
    data: Any,
    offsets: Any,
    keys: Any,
    table: Any,
    slots: Any,
    integers: Any,
    floats: Any,
    spans: Any,
    surplus: Any,
    malformed: Any,
    scratch: Any,
) -> None:
    """Finds the wanted features of each record. Of two entries with one key, the last counts.

    A scalar number goes to `integers` or `floats[place, record]`; where the record does not have
    exactly one, `surplus[feature, record]` is set to the count less 1. For any other feature,
    `spans[place, record]` is where it lies. `scratch` has two items for each feature, and one.
    """
    features = len(table)
    for record in range(len(offsets) - 1):
        for feature in range(features):
            scratch[2 * feature] = scratch[2 * feature + 1] = 0
        outer, record_end, tag = offsets[record], offsets[record + 1], 0
        while outer < record_end and tag >= 0:
            tag, at, outer = _field(data, outer, record_end)
            if tag != _FIRST:
                continue
            while at < outer and tag >= 0:
                tag, start, at = _field(data, at, outer)
                if tag != _FIRST:
                    continue
                key, key_stop, start, stop = _entry(data, start, at)
                if key < 0:
                    tag = -1
                    break
                feature = _wanted(data, key, key_stop - key, keys, table, slots)
                if feature < 0:
                    continue
                row = index(feature)
                if table[row, IS_SCALAR]:
                    value = _lone_value(data, start, stop, table[row, KIND])
                    if value >= 0:
                        if table[row, KIND] == FLOAT_LIST:
                            floats[index(table[row, PLACE]), index(record)] = value
                        else:
                            integers[index(table[row, PLACE]), index(record)] = value
                        start = _DONE
                scratch[index(2 * feature)], scratch[index(2 * feature + 1)] = start, stop
        malformed[record] = tag < 0
        for feature in range(features):
            start = scratch[index(2 * feature)]
            if start == _DONE:
                continue
            stop, kind, place = (
                scratch[2 * feature + 1],
                table[feature, KIND],
                table[feature, PLACE],
            )
            if not table[feature, IS_SCALAR]:
                spans[place, record, 0], spans[place, record, 1] = start, stop
                continue
            count = _feature_values(
                data, start, stop, kind, scratch, 2 * features, int(features > 0)
            )
            surplus[feature, record] = count - 1
            if kind == FLOAT_LIST:
                floats[place, record] = scratch[2 * features]
            else:
                integers[place, record] = scratch[2 * features]


@kernel(BYTES, reads(np.int64, 2), INT, INTS, writes(np.int64), writes(np.int64))
def read_lists(data: Any, spans: Any, kind: int, offsets: Any, values: Any, counts: Any) -> None:
    """Counts the values of each Feature, and writes them where `offsets` leaves room for them."""
    for record in range(len(spans)):
        to, room = offsets[record], offsets[record + 1] - offsets[record]
        start, stop = spans[record, 0], spans[record, 1]
        counts[record] = _feature_values(data, start, stop, kind, values, to, room)
