"""TFRecord framing. A record is: length (8 bytes), its checksum (4), data, its checksum (4)."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from feedline.sources.kernels.base import (
    BYTES,
    INT,
    INTS,
    byte,
    index,
    inlined,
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
            state = _TABLES[0, index((state ^ value) & 255)] ^ (state >> 8)
            at, to = at + 1, to + 1
        corrupt[record] = _masked(state) != word(data, at) & _LOW
