"""Counts the features and values of tf.Example and tf.SequenceExample records, without names."""

from typing import Any

import numpy as np

from feedline.compiling import (
    BYTES,
    HIGH_BITS,
    INTS,
    helper,
    inlined,
    kernel,
    low_bytes,
    shift_right,
    times,
    trailing_zeros,
    word,
    writes,
)
from feedline.sources.kernels.example import (
    BYTES_LIST,
    FIRST,
    FLOAT_LIST,
    INT64_LIST,
    MALFORMED,
    MISSING,
    OTHER_KIND,
    SECOND,
    feature_values,
    field,
    map_entry,
)

# The columns of the hash table of a record's keys. Keys are told apart by 64 bits of hash.
_RECORD, _HASH, _VALUES = range(3)
COLUMNS = 3


@helper
def _in_feature(data: Any, at: int, end: int, no_room: Any) -> int:
    # The first field's number is the kind, unless a later list replaces it.
    kind = min(max(word(data, at) >> 3 & 31, BYTES_LIST), INT64_LIST)
    found = feature_values(data, at, end, kind, no_room, 0, 0)
    if found < OTHER_KIND:
        found = feature_values(data, at, end, OTHER_KIND - found, no_room, 0, 0)
    return 0 if found == MISSING else found


@inlined
def _is_one_value(data: Any, at: int, end: int) -> bool:
    """Whether a Feature holds one short value as writers encode it, as most do."""
    size = end - at - 4
    if not 0 < size <= 8:
        return False
    head = word(data, at)
    kind = head >> 3 & 31
    if head & 0xFFFFFF07 != FIRST & 7 | (size + 2) << 8 | FIRST << 16 | size << 24:
        return False
    if kind == INT64_LIST:
        return trailing_zeros(~word(data, at + 4) & HIGH_BITS) == 8 * size - 1
    return kind == BYTES_LIST or (kind == FLOAT_LIST and size == 4)


@helper
def _in_feature_list(data: Any, at: int, end: int, no_room: Any) -> int:
    total = 0
    while at < end:
        tag, start, at = field(data, at, end)
        found = _in_feature(data, start, at, no_room) if tag == FIRST else 0
        if tag < 0 or found < 0:
            return MALFORMED
        total += found
    return total


@inlined
def _hash(data: Any, at: int, end: int, salt: int) -> int:
    mixed = times(salt + 256 * (end - at), 0x2545F4914F6CDD1D)
    for start in range(at, end, 8):
        mixed = times(mixed ^ low_bytes(word(data, start), end - start), 0x2545F4914F6CDD1D)
        mixed ^= shift_right(mixed, 29)
    return mixed


@helper
def _in_record(data: Any, at: int, end: int, mark: int, seen: Any, no_room: Any) -> tuple[int, int]:
    """Its features and values. It stops once `seen` is half full. Of two keys, the last counts."""
    features = values = 0
    while at < end:
        outer, inside, at = field(data, at, end)
        if outer < 0:
            return MALFORMED, MALFORMED
        while (outer == FIRST or outer == SECOND) and inside < at:  # noqa: SIM109
            tag, start, inside = field(data, inside, at)
            if tag < 0:
                return MALFORMED, MALFORMED
            if tag != FIRST:
                continue
            key, key_stop, start, stop = map_entry(data, start, inside)
            if outer == FIRST:
                is_one = _is_one_value(data, start, stop)
                found = 1 if is_one else _in_feature(data, start, stop, no_room)
            else:
                found = _in_feature_list(data, start, stop, no_room)
            if key < 0 or found < 0:
                return MALFORMED, MALFORMED
            hashed = _hash(data, key, key_stop, outer)
            slot = shift_right(hashed, 20) & (len(seen) - 1)
            while seen[slot, _RECORD] == mark and seen[slot, _HASH] != hashed:
                slot = (slot + 1) & (len(seen) - 1)
            if seen[slot, _RECORD] == mark:
                values -= seen[slot, _VALUES]
            else:
                features += 1
            seen[slot, _RECORD], seen[slot, _HASH], seen[slot, _VALUES] = mark, hashed, found
            values += found
            if 2 * features > len(seen):
                return features, values
    return features, values


@kernel(BYTES, INTS, writes(np.int64, 2), writes(np.int64, 2))
def count(data: Any, offsets: Any, seen: Any, counts: Any) -> bool:
    """Writes each record's features and values to `counts[:, record]`, negative if malformed.

    `seen` is working space: zeros, with a power of 2 of rows. False if it is too small.
    """
    no_room = counts[0, :0]
    for record in range(len(offsets) - 1):
        features, values = _in_record(
            data, offsets[record], offsets[record + 1], record + 1, seen, no_room
        )
        if 2 * features > len(seen):
            return False
        counts[0, record], counts[1, record] = features, values
    return True
