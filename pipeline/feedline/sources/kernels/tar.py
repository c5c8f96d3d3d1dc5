"""The members of a tar file (ustar, GNU and pax), and which of them start a WebDataset sample."""

from typing import Any

import numpy as np

from feedline.compiling import (
    BYTES,
    INTS,
    byte,
    helper,
    index,
    inlined,
    kernel,
    shift_right,
    word,
    writes,
)

BLOCK = 512
# The columns of the table of members. `names` holds each key, a dot, and the extension.
FIRST, DATA, DATA_END, NAME, DOT, NAME_END, OPENS = range(7)
COLUMNS = 7
# How a walk ended: in need of more bytes, the same after an end marker, or at a bad header.
OPEN, CLOSED, BAD = range(3)

_MOST_BYTES = 1 << 60
_SLASH, _DOT, _SPACE, _UNDERSCORE = b"/. _"
_FILE, _CONTIGUOUS, _LONG_NAME, _LONG_LINK, _PAX, _PAX_OLD = b"07LKxX"
_FIRST_EMPTY, _LAST_EMPTY = b"16"  # links, devices, folders and pipes
_USTAR, _PATH, _SIZE = (int.from_bytes(b, "little") for b in (b"ustar\0", b"path=", b"size="))


@helper
def _digits(data: Any, at: int, end: int, base: int) -> tuple[int, int]:
    """A number after any spaces, or -1 if it is too large, and where it stops."""
    value = 0
    while at < end and byte(data, at) == _SPACE:
        at += 1
    while at < end and 0 <= byte(data, at) - 48 < base:
        if value > _MOST_BYTES // base:
            return -1, at
        value, at = value * base + byte(data, at) - 48, at + 1
    return value, at


@inlined
def _size(data: Any, at: int) -> int:
    if byte(data, at) < 128:
        return _digits(data, at, at + 12, 8)[0]
    value = byte(data, at) - 128
    for step in range(1, 12):
        if value > _MOST_BYTES >> 8:
            return -1
        value = value << 8 | byte(data, at + step)
    return int(value)


@inlined
def _sum(data: Any, at: int, size: int) -> int:
    lanes = 0
    for step in range(0, size, 8):
        value = word(data, at + step)
        lanes += (value & 0x00FF00FF00FF00FF) + (shift_right(value, 8) & 0x00FF00FF00FF00FF)
    return (lanes & 0xFFFF) + (lanes >> 16 & 0xFFFF) + (lanes >> 32 & 0xFFFF) + (lanes >> 48)


@helper
def _pax(data: Any, at: int, end: int, name: int, stop: int, size: int) -> tuple[int, int, int]:
    """The name and the size, as an extended header changes them. The size is -2 if it is bad."""
    while at < end:
        length, key = _digits(data, at, end, 10)
        if not key + 1 - at < length <= end - at:
            return name, stop, -2
        key, at = key + 1, at + length
        if key + 5 < at and word(data, key) & 0xFFFFFFFFFF == _PATH:
            name, stop = key + 5, at - 1
        elif key + 5 < at and word(data, key) & 0xFFFFFFFFFF == _SIZE:
            size = _digits(data, key + 5, at, 10)[0]
            if size < 0:
                return name, stop, -2
    return name, stop, size


@inlined
def _copy_name(data: Any, at: int, end: int, names: Any, to: int) -> int:
    while at < end and byte(data, at):
        names[index(to)] = data[index(at)]
        at, to = at + 1, to + 1
    return to


@helper
def _extension_dot(names: Any, at: int, end: int) -> int:
    """The first dot of the base name; -1 for a hidden file, metadata, or no extension."""
    base = top = end
    for place in range(end - 1, at - 1, -1):
        if byte(names, place) == _SLASH:
            top = place
            base = place + 1 if base == end and place + 1 < end else base
    base = at if top == end else base
    if (
        top - at >= 4
        and names[at] == names[at + 1] == names[top - 2] == names[top - 1] == _UNDERSCORE
    ):
        return -1
    for place in range(base, end):
        if byte(names, place) == _DOT:
            return place if place > base else -1
    return -1


@inlined
def _same_key(names: Any, table: Any, row: int) -> bool:
    name, earlier = table[row, NAME], table[row - 1, NAME]
    size = table[row, DOT] - name
    differing = size != table[row - 1, DOT] - earlier
    while size and not differing:
        size -= 1
        differing = names[index(name + size)] != names[index(earlier + size)]
    return not differing


@helper
def _walk(
    data: Any, at: int, end: int, table: Any, names: Any, row: int
) -> tuple[int, int, int, int]:
    to = table[row - 1, NAME_END] if row else 0
    first, state, opens = at, OPEN, True
    name, name_end, given_size = 0, 0, -1
    while at + BLOCK <= end:
        total = _sum(data, at, BLOCK)
        if total == 0:  # an end marker; another archive may follow it
            first = at = at + BLOCK
            state, opens, name_end, given_size = CLOSED, True, 0, -1
            continue
        header, kind, size = at, byte(data, at + 156), _size(data, at + 124)
        stated = _digits(data, at + 148, at + 156, 8)[0]
        if size < 0 or stated != total - _sum(data, at + 148, 8) + 8 * _SPACE:
            return row, first, at, BAD
        extends = kind in (_LONG_NAME, _LONG_LINK, _PAX, _PAX_OLD)
        if given_size >= 0 and not extends:
            size = given_size
        if _FIRST_EMPTY <= kind <= _LAST_EMPTY:
            size = 0
        start = at + BLOCK
        at, state = start + (size + BLOCK - 1) // BLOCK * BLOCK, OPEN
        if extends:
            if at <= end and kind == _LONG_NAME:
                name, name_end = start, start + size
            elif at <= end and kind != _LONG_LINK:
                name, name_end, given_size = _pax(
                    data, start, start + size, name, name_end, given_size
                )
                if given_size < -1:
                    return row, first, at, BAD
            continue
        if kind in (0, _FILE, _CONTIGUOUS):
            stop = to
            if not name_end:
                name, name_end = header, header + 100
                if word(data, header + 257) & 0xFFFFFFFFFFFF == _USTAR and byte(data, header + 345):
                    stop = _copy_name(data, header + 345, header + 500, names, to) + 1
                    names[stop - 1] = _SLASH
            stop = _copy_name(data, name, name_end, names, stop)
            dot = _extension_dot(names, to, stop)
            if dot >= 0:
                for place in range(dot + 1, stop):
                    names[place] |= 32 * (65 <= names[place] <= 90)
                table[row, FIRST], table[row, DATA] = first, start
                table[row, DATA_END], table[row, NAME] = start + size, to
                table[row, DOT], table[row, NAME_END] = dot, stop
                table[row, OPENS] = opens or not _same_key(names, table, row)
                row, to, opens = row + 1, stop, False
        first = at if at <= end else first
        name_end, given_size = 0, -1
    return row, first, at, state


@kernel(BYTES, INTS, INTS, writes(np.int64, 2), writes(np.uint8))
def list_members(
    data: Any, starts: Any, stops: Any, table: Any, names: Any
) -> tuple[int, int, int, int]:
    """Lists the members of samples in some spans. The last may reach past its span.

    `table` has a row for each block, and `names` is as large as the spans. Gives the number of
    rows, and for the last span: where its whole entries end, its next header, and how it ended.
    """
    rows, whole, at, state = 0, 0, 0, OPEN
    for span in range(len(starts)):
        rows, whole, at, state = _walk(data, starts[span], stops[span], table, names, rows)
    return rows, whole, at, state
