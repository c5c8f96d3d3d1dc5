"""Writing TFRecord files and tf.Example records, without TensorFlow or the code under test."""

import struct
from pathlib import Path


def _crc_step(state):
    for _ in range(8):
        state = state >> 1 ^ (state & 1) * 0x82F63B78
    return state


_CRC_TABLE = [_crc_step(byte) for byte in range(256)]


def checksum(data):
    """The masked CRC-32C that a TFRecord stores."""
    state = 0xFFFFFFFF
    for byte in data:
        state = _CRC_TABLE[(state ^ byte) & 255] ^ state >> 8
    crc = state ^ 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def record_header(length):
    packed = struct.pack("<Q", length)
    return packed + checksum(packed)


def tfrecord_bytes(records):
    return b"".join(record_header(len(record)) + record + checksum(record) for record in records)


def write_tfrecord(path, records, compress=bytes):
    """Writes the file, through a function such as `gzip.compress`, and gives its path as str."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(compress(tfrecord_bytes(records)))
    return str(path)


def varint(number):
    number, encoded = int(number) % 2**64, bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes([*encoded, number])


def field(number, payload):
    """A length-delimited protobuf field."""
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def feature(values):
    """A Feature of one value or a list. The first value decides its kind; empty is int64."""
    values = values if isinstance(values, list) else [values]
    if not values:
        return field(3, b"")
    if isinstance(values[0], bytes):
        return field(1, b"".join(field(1, value) for value in values))
    if isinstance(values[0], float):
        return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
    return field(3, field(1, b"".join(map(varint, values))))


def example_of(entries):
    """A tf.Example from pairs of a name and an encoded Feature."""
    encoded = (field(1, field(1, name.encode()) + field(2, value)) for name, value in entries)
    return field(1, b"".join(encoded))


def example(**features):
    """A serialized tf.Example, such as `example(label=1, weight=0.5, tokens=[4, 5])`."""
    return example_of((name, feature(values)) for name, values in features.items())
