import gzip
import random
import struct
import zlib

import pytest

from feedline_wire import DataError
from tests.support.reading import assert_same_by_index, assert_same_however_read, slots, source
from tests.support.records import checksum, record_header, tfrecord_bytes

RECORDS = [random.Random(size).randbytes(size) for size in (5, 0, 8, 31, 300, 1)]


def read(files, **arguments):
    return source("from_tfrecord", files, **arguments)


def test_the_test_writer_has_the_standard_check_value():
    crc = 0xE3069283
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    assert checksum(b"123456789") == struct.pack("<I", masked)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_records_arrive(write, compress, any_chunks):
    files = [write(compress(tfrecord_bytes(RECORDS))), write(compress(b""), "empty")] * 2
    assert assert_same_however_read(read(files)) == RECORDS * 2


def test_a_length_that_looks_like_zlib(write):
    record = bytes(0x9C78)
    assert slots(read(write(tfrecord_bytes([record])))) == [record]


def test_every_flipped_byte_is_caught(write, any_chunks):
    records = RECORDS[:3]
    data = tfrecord_bytes(records)
    owners = [(i, at) for i, record in enumerate(records) for at in range(16 + len(record))]
    for place, (owner, at) in enumerate(owners):
        flipped = data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]
        found = slots(read([write(flipped, "bad"), write(data)]))
        assert f"bad, record {owner + 1}" in str(found.pop(owner))
        rest = records[owner + 1 :] if at >= 12 else []
        assert found == records[:owner] + rest + records


def test_every_truncation_is_caught(write, any_chunks):
    data = tfrecord_bytes(RECORDS[:2])
    for size in range(22, len(data)):
        first, error, *rest = assert_same_however_read(
            read([write(data[:size], "cut"), write(data)])
        )
        assert [first, *rest] == RECORDS[:1] + RECORDS[:2]
        assert "cut, record 2: the file is truncated" in str(error)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("length", [200 << 20, 1 << 40, 2**64 - 1])
def test_a_huge_length_is_one_failure(write, length, compress):
    data = tfrecord_bytes([b"a"]) + record_header(length) + b"short"
    first, error = slots(read(write(compress(data))))
    assert first == b"a"
    assert isinstance(error, DataError)


def test_large_records_are_checked_too(write):
    rng = random.Random(0)
    records = [
        rng.randbytes(size) for size in (60_001, 3, 40_000, 30_007, 50_002, 20_000, 0, 33_333)
    ]
    data = tfrecord_bytes(records)
    assert assert_same_by_index(read(write(data))) == records
    for owner, record in enumerate(records):
        for place in {0, len(record) - 1} if len(record) > 99 else ():
            at = data.index(record) + place
            found = slots(read(write(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])))
            assert "fails its checksum" in str(found.pop(owner))
            assert found == records[:owner] + records[owner + 1 :]


@pytest.mark.parametrize("damage", ["none", "data", "length", "cut"])
def test_large_records_read_straight_from_the_file_are_the_same(write, monkeypatch, damage):
    rng = random.Random(0)
    records = [rng.randbytes(size) for size in (50_001, 0, 70_000, 1, 90_002, 60_000, 80_003)]
    data = bytearray(tfrecord_bytes(records))
    at = data.index(records[4])
    if damage == "cut":
        del data[at + 9 :]
    elif damage != "none":
        data[at + 9 if damage == "data" else at - 9] ^= 1
    node = read([write(data), write(tfrecord_bytes(records), "sound")])
    expected = repr(slots(node))
    monkeypatch.setattr("feedline.sources.reader.CHUNK_BYTES", 70_000)
    assert repr(assert_same_however_read(node)) == repr(assert_same_by_index(node)) == expected
    assert ("DataError" in expected) == (damage != "none")
    assert slots(node)[-7:] == records
