"""The protobuf wire format of tf.Example.

    Example  { 1: Features }            Features { 1: repeated entry { 1: key, 2: Feature } }
    Feature  { 1: bytes list | 2: float list | 3: int64 list }       a list { 1: repeated value }

Every loop consumes at least a byte, and every length is checked against the message around it.
"""

from typing import Any

import numpy as np

from feedline.compiling import (
    BYTES,
    HIGH_BITS,
    INT,
    INTS,
    byte,
    copy_bytes,
    count_bits,
    helper,
    index,
    inlined,
    inner_word,
    kernel,
    low_bytes,
    matching_bytes,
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
KEY_START, KEY_SIZE, KEY_HEAD, KIND, IS_SCALAR, PLACE, KEY_MASK, FRAME = range(8)

_VARINT, _FIXED64, _SIZED, _GROUP_START, _GROUP_END, _FIXED32 = range(6)
FIRST, SECOND = 1 << 3 | _SIZED, 2 << 3 | _SIZED
_DONE, _NO_FRAME = -1, -1
_SCALAR_REACH = 128  # bytes that a look at one entry may read; longer keys have no frame
# The columns of `found`: a feature's place in this record, and the one that last followed it.
_START, _STOP, _NEXT, _TRIED = range(4)
FOUND_COLUMNS, TABLE_COLUMNS = 4, 8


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
def field(data: Any, at: int, end: int) -> tuple[int, int, int]:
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
        ends = matching_bytes(data, base, end, 128, 0)
        if count + count_bits(ends) > room:
            count += count_bits(ends)
            continue
        while ends:
            stop = base + trailing_zeros(ends) + 1
            ends &= ends - 1
            if stop - start <= 3:  # as token ids are
                value = word(data, start) & (1 << 8 * (stop - start)) - 1
                value = value & 0x7F | value >> 1 & 0x3F80 | value >> 2 & 0x1FC000
            elif stop - start <= 8:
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
        tag, start, at = field(data, at, end)
        if tag < 0:
            return MALFORMED
        if kind == BYTES_LIST and tag == FIRST:
            if count < room:
                values[2 * (to + count)], values[2 * (to + count) + 1] = start, at
            count += 1
        elif kind == FLOAT_LIST and tag in (FIRST, 1 << 3 | _FIXED32):
            if (at - start) % 4:
                return MALFORMED
            copy_bytes(data, start, values, 4 * (to + count), min(at - start, 4 * (room - count)))
            count += (at - start) // 4
        elif kind == INT64_LIST and tag in (FIRST, 1 << 3 | _VARINT):
            found = _packed_varints(data, start, at, values, to + count, room - count)
            if found < 0:
                return MALFORMED
            count += found
    return count


@helper
def feature_values(data: Any, at: int, end: int, kind: int, values: Any, to: int, room: int) -> int:
    """Counts a Feature's values, and writes them from `to` on if there is room for all.

    Floats are written two to an item, and bytes as their start and stop.
    """
    # As in protobuf, lists of one kind add up, and one of another kind replaces them.
    found, first = 0, at
    while at < end:
        tag, start, stop = field(data, at, end)
        if tag < 0:
            return MALFORMED
        if tag & 7 == _SIZED and tag >> 3 <= INT64_LIST and tag >> 3 != found:
            found, first = tag >> 3, at
        at = stop
    if found != kind:
        return OTHER_KIND - found if found else MISSING
    count, at = 0, first
    while at < end:
        tag, start, at = field(data, at, end)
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
        table[feature, KEY_MASK] = low_bytes(-1, size) if size else 0
        # What lies between the key and a lone packed value, were the value of no length.
        frame = SECOND | 4 << 8 | (table[feature, KIND] << 3 | _SIZED) << 16 | 2 << 24 | FIRST << 32
        table[feature, FRAME] = frame if table[feature, IS_SCALAR] and size < 100 else _NO_FRAME
        slot = _key_slot(keys, at, size, head, slots)
        while slots[slot] >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = feature


@inlined
def _tail_differs(data: Any, at: int, keys: Any, key: int, size: int) -> int:
    """Compares two keys from their ninth byte on."""
    differing, step = 0, 8
    while step < size:
        differing |= low_bytes(word(data, at + step) ^ word(keys, key + step), size - step)
        step += 8
    return differing


@inlined
def _wanted(data: Any, at: int, size: int, keys: Any, table: Any, slots: Any) -> int:
    """The feature that has this key, or -1."""
    head = _key_head(data, at, size)
    slot = _key_slot(data, at, size, head, slots)
    while True:
        feature = int(slots[index(slot)])
        if feature < 0 or (
            table[index(feature), KEY_HEAD] == head
            and table[index(feature), KEY_SIZE] == size
            and not _tail_differs(data, at, keys, table[index(feature), KEY_START], size)
        ):
            return feature
        slot = (slot + 1) & (len(slots) - 1)


@helper
def _any_entry(data: Any, at: int, end: int) -> tuple[int, int, int, int]:
    """Where an entry's key and Feature start and stop. The first is -1 if it is malformed."""
    key_start = key_stop = value_start = value_stop = at
    while at < end:
        tag, start, at = field(data, at, end)
        if tag < 0:
            return -1, 0, 0, 0
        if tag == FIRST:
            key_start, key_stop = start, at
        elif tag == SECOND:
            value_start, value_stop = start, at
    return key_start, key_stop, value_start, value_stop


@inlined
def map_entry(data: Any, at: int, end: int) -> tuple[int, int, int, int]:
    if at + 4 <= end and byte(data, at) == FIRST:
        size = byte(data, at + 1)
        key_stop = at + 2 + size
        rest = end - key_stop - 2
        if 0 <= rest | size < 128 and word(data, key_stop) & 0xFFFF == SECOND | rest << 8:
            return at + 2, key_stop, key_stop + 2, end
    return _any_entry(data, at, end)


@inlined
def _scalar_run(
    data: Any, at: int, end: int, row: int, keys: Any, table: Any, found: Any, values: Any
) -> tuple[int, int]:
    """Takes entries while each is the expected feature, with one number as writers encode it.

    Gives where it stopped, and the last feature that it took, or else `len(table)`.
    """
    last, limit = len(table), min(end, len(data) - _SCALAR_REACH)
    while at < limit:
        key_size, first = table[index(row), KEY_SIZE], inner_word(data, at)
        if table[index(row), FRAME] == _NO_FRAME:
            break
        entry_size = first >> 8 & 255
        size = entry_size - key_size - 8
        frame = table[index(row), FRAME] + size * 0x010001000100
        wrong = first & 0xFFFF00FF ^ (FIRST | FIRST << 16 | key_size << 24)
        wrong |= (
            inner_word(data, at + 4) & table[index(row), KEY_MASK] ^ table[index(row), KEY_HEAD]
        )
        wrong |= inner_word(data, at + 4 + key_size) & 0xFFFFFFFFFFFF ^ frame
        if wrong | (size - 1) >> 3 or at + 2 + entry_size > end:
            break
        if key_size > 8 and _tail_differs(
            data, at + 4, keys, table[index(row), KEY_START], key_size
        ):
            break
        value = inner_word(data, at + 10 + key_size)
        if table[index(row), KIND] == FLOAT_LIST:
            if size != 4:
                break
        elif trailing_zeros(~value & HIGH_BITS) == 8 * size - 1:
            value = _seven_bits_each(value & shift_right(-1, 64 - 8 * size))
        else:
            break
        values[index(row)], found[index(row), _START] = value, _DONE
        at, last, row = at + 2 + entry_size, row, found[index(row), _NEXT]
    return at, last


@inlined
def _find_features(
    data: Any, at: int, end: int, keys: Any, table: Any, slots: Any, found: Any, values: Any
) -> bool:
    """Fills `found` or `values` from a Features message. False if it is malformed."""
    previous = len(table)
    while at < end:
        expected = found[index(previous), _NEXT]
        at, last = _scalar_run(data, at, end, expected, keys, table, found, values)
        previous = last if last < len(table) else previous
        while at < end:
            entry = at
            tag, start, at = field(data, at, end)
            if tag < 0:
                return False
            if tag != FIRST:
                continue
            key, key_stop, start, stop = map_entry(data, start, at)
            if key < 0:
                return False
            feature = _wanted(data, key, key_stop - key, keys, table, slots)
            if feature < 0:
                continue
            found[index(previous), _NEXT] = feature
            found[index(feature), _START], found[index(feature), _STOP] = start, stop
            if table[index(feature), IS_SCALAR] and found[index(feature), _TRIED] != entry + 1:
                # The run has another go at it, now that it knows which feature comes.
                found[index(feature), _TRIED], at = entry + 1, entry
            else:
                previous = feature
            break
    return True


@kernel(
    BYTES,
    INTS,
    BYTES,
    reads(np.int64, 2),
    reads(np.int32),
    writes(np.int64, 2),
    writes(np.int64, 3),
    writes(np.int32, 2),
    writes(bool),
    writes(np.int64, 2),
    writes(np.int64),
)
def scan(
    data: Any,
    offsets: Any,
    keys: Any,
    table: Any,
    slots: Any,
    scalars: Any,
    spans: Any,
    surplus: Any,
    malformed: Any,
    found: Any,
    values: Any,
) -> None:
    """Finds the wanted features of each record. Of two entries with one key, the last counts.

    A scalar number goes to `scalars[place, record]`; where the record does not have exactly one,
    `surplus[feature, record]` is set to the count less 1. For any other feature,
    `spans[place, record]` is where it lies. `found` (zeros, with a row for each feature and one
    more) and `values` (an item for each feature) are working space.
    """
    for record in range(len(offsets) - 1):
        at, end, sound = offsets[record], offsets[record + 1], True
        while at < end and sound:
            tag, start, at = field(data, at, end)
            sound = tag >= 0
            if tag == FIRST:
                sound = _find_features(data, start, at, keys, table, slots, found, values)
        malformed[record] = not sound
        for feature in range(len(table)):
            row, place = index(feature), index(table[index(feature), PLACE])
            start = found[row, _START]
            if start != _DONE:
                stop, kind = found[row, _STOP], table[row, KIND]
                if not table[row, IS_SCALAR]:
                    spans[place, record, 0], spans[place, record, 1] = start, stop
                    found[row, _START] = found[row, _STOP] = 0
                    continue
                to = 2 * feature if kind == FLOAT_LIST else feature
                count = feature_values(data, start, stop, kind, values, to, int(stop > start))
                surplus[row, record] = count - 1
            scalars[place, index(record)] = values[row]
            found[row, _START] = found[row, _STOP] = 0


@kernel(BYTES, reads(np.int64, 2), INT, INTS, writes(np.int64), writes(np.int64))
def read_lists(data: Any, spans: Any, kind: int, offsets: Any, values: Any, counts: Any) -> None:
    """Counts the values of each Feature, and writes them where `offsets` leaves room for them."""
    for record in range(len(spans)):
        to, room = offsets[record], offsets[record + 1] - offsets[record]
        start, stop = spans[record, 0], spans[record, 1]
        counts[record] = feature_values(data, start, stop, kind, values, to, room)
