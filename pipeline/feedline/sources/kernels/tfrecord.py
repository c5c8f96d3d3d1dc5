"""TFRecord framing. A record is: length (8 bytes), its checksum (4), data, its checksum (4)."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from feedline.compiling import (
    BYTES,
    INT,
    INTS,
    byte,
    index,
    inlined,
    inner_word,
    kernel,
    operation,
    put_word,
    shift_right,
    word,
    writes,
)

HEADER, FOOTER = 12, 4
_LOW = 0xFFFFFFFF


def _crc_tables() -> Any:
    """`tables[n, b]` is the CRC-32C state after the byte `b` and then `n` zero bytes."""
    tables = np.zeros((8, 256), np.uint32)
    state = np.arange(256, dtype=np.uint32)
    for table in tables:
        for _ in range(8):
            state = (state >> 1) ^ (state & 1) * np.uint32(0x82F63B78)
        table[:] = state
    return tables


_TABLES = _crc_tables()


@operation
def _crc_by_processor(_: Any, state: Any, value: Any) -> Any:
    """The state after eight more bytes, or -1 where the processor has no such instruction."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = ir.IntType(64)
        if "+sse4.2" not in context.codegen().magic_tuple()[2]:
            return whole(-1)
        instruction = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(whole, [whole, whole]), "llvm.x86.sse42.crc32.64.64"
        )
        return builder.and_(builder.call(instruction, values), whole(_LOW))

    return INT(INT, INT), build


@inlined
def _crc_word(state: int, value: int) -> int:
    following = _crc_by_processor(state, value)
    if following >= 0:
        return following
    value, following = value ^ state, 0
    for step in range(8):
        following ^= _TABLES[7 - step, index(shift_right(value, 8 * step) & 255)]
    return following


@inlined
def _crc_byte(state: int, value: int) -> Any:
    return np.int64(_TABLES[0, index((state ^ value) & 255)]) ^ (state >> 8)


@inlined
def _masked(state: int) -> int:
    """The checksum as it is stored."""
    crc = state ^ _LOW
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & _LOW


@kernel(BYTES, INT)
def length_at(data: Any, at: int) -> int:
    """The length of the record that starts here; -1 if its header is incomplete or corrupt."""
    if at + HEADER > len(data):
        return -1
    length = word(data, at)
    sound = _masked(_crc_word(_LOW, length)) == word(data, at + 8) & _LOW
    return length if sound and 0 <= length < 1 << 62 else -1


@kernel(BYTES, writes(np.int64), writes(np.int64))
def find_records(data: Any, starts: Any, stops: Any) -> int:
    """Notes where the data of each whole record lies, up to a bad header, and counts them."""
    at = 0
    for count in range(len(starts)):
        length = length_at(data, at)
        if length < 0 or at + HEADER + length + FOOTER > len(data):
            return count
        starts[count], stops[count] = at + HEADER, at + HEADER + length
        at += HEADER + length + FOOTER
    return len(starts)


@kernel(BYTES, INTS, INTS, writes(np.uint8), writes(bool))
def copy_checked(data: Any, starts: Any, offsets: Any, payloads: Any, corrupt: Any) -> None:
    """Copies each record's data to its offset, and notes whether it fails its checksum."""
    for record in range(len(starts)):
        at, to, end = starts[record], offsets[record], offsets[record + 1]
        state = _LOW
        while to + 8 <= end:
            value = word(data, at)
            put_word(payloads, to, value)
            state = _crc_word(state, value)
            at, to = at + 8, to + 8
        while to < end:
            value = byte(data, at)
            payloads[index(to)] = value
            state = _crc_byte(state, value)
            at, to = at + 1, to + 1
        corrupt[record] = _masked(state) != word(data, at) & _LOW


@inlined
def _finished(data: Any, at: int, end: int, state: int) -> int:
    """The checksum up to `end`, given the state at `at`."""
    while at + 8 <= end:
        state, at = _crc_word(state, word(data, at)), at + 8
    while at < end:
        state, at = _crc_byte(state, byte(data, at)), at + 1
    return _masked(state)


@kernel(BYTES, INTS, INTS, writes(np.uint32))
def sum_up(data: Any, starts: Any, stops: Any, checksums: Any) -> None:
    """The checksum of each span. Three at once take no longer than one."""
    last = len(starts) - 1
    for a in range(0, len(starts), 3):
        b, c = min(a + 1, last), min(a + 2, last)
        at_a, at_b, at_c = starts[a], starts[b], starts[c]
        shared = min(
            stops[a] - at_a, stops[b] - at_b, stops[c] - at_c, len(data) - max(at_a, at_b, at_c)
        )
        shared &= ~7
        state_a = state_b = state_c = _LOW
        for step in range(0, shared, 8):
            state_a = _crc_word(state_a, inner_word(data, at_a + step))
            state_b = _crc_word(state_b, inner_word(data, at_b + step))
            state_c = _crc_word(state_c, inner_word(data, at_c + step))
        checksums[a] = _finished(data, at_a + shared, stops[a], state_a)
        checksums[b] = _finished(data, at_b + shared, stops[b], state_b)
        checksums[c] = _finished(data, at_c + shared, stops[c], state_c)
