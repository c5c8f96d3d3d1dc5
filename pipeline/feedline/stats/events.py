"""An aggregator's summary as TensorBoard's events: protobuf messages in a TFRecord file.

Event      { 1: wall time, 2: step, 3: file version, 5: Summary { 1: repeated Value } }
Value      { 1: tag, 2: simple value, 5: Histogram }
Histogram  { 1: min, 2: max, 3: count, 4: sum, 5: sum of squares, 6: limits, 7: counts }
"""

import os
import secrets
import struct
import time
from pathlib import Path
from typing import Any

import numpy as np

from feedline.loading import lazy
from feedline.stats.histogram import lower_bound

crc32c = lazy("google_crc32c")

_VARINT, _DOUBLE, _SIZED, _FLOAT = 0, 1, 2, 5


def new_file_name() -> str:
    """TensorBoard reads the files that are named so, in the order of their names."""
    return f"events.out.tfevents.{int(time.time())}.feedline.{os.getpid()}.{secrets.token_hex(4)}"


def append_event(path: Path, summary: dict[str, Any], step: int) -> None:
    numbers = [*summary["counters"].items(), *summary["scalars"].items()]
    values = [_value(tag, _float(2, number)) for tag, number in numbers]
    values += [_value(tag, _sized(5, _histogram(h))) for tag, h in summary["histograms"].items()]
    now = _double(1, time.time())
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        opening = b"" if file.tell() else _record(now + _sized(3, b"brain.Event:2"))
        event = now + _key(2, _VARINT) + _varint(step) + _sized(5, b"".join(values))
        file.write(opening + _record(event))


def _value(tag: str, content: bytes) -> bytes:
    return _sized(1, _sized(1, tag.encode(errors="replace")) + content)


def _histogram(summary: dict[str, Any]) -> bytes:
    # A bucket there begins where the one before it ends, so a gap needs an empty one.
    buckets: dict[float, int] = {}
    for upper, count in summary["buckets"]:
        if buckets:
            buckets.setdefault(lower_bound(upper), 0)
        buckets[upper] = count
    totals = enumerate(("min", "max", "count", "sum", "sum_squares"), 1)
    return (
        b"".join(_double(number, summary[key]) for number, key in totals)
        + _sized(6, np.array(list(buckets), "<f8").tobytes())
        + _sized(7, np.array(list(buckets.values()), "<f8").tobytes())
    )


def _record(data: bytes) -> bytes:
    size = struct.pack("<Q", len(data))
    return size + _checksum(size) + data + _checksum(data)


def _checksum(data: bytes) -> bytes:
    crc = crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _key(field: int, kind: int) -> bytes:
    return bytes([field << 3 | kind])


def _sized(field: int, payload: bytes) -> bytes:
    return _key(field, _SIZED) + _varint(len(payload)) + payload


def _double(field: int, value: float) -> bytes:
    return _key(field, _DOUBLE) + struct.pack("<d", value)


def _float(field: int, value: float) -> bytes:
    with np.errstate(over="ignore"):
        return _key(field, _FLOAT) + np.array(float(value), "<f4").tobytes()
