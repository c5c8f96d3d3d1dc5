"""Writing TFRecord files and tf.Example records, without TensorFlow or the code under test."""

import struct
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format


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


def sequence_example(context, **lists):
    """A serialized tf.SequenceExample. Each step of a list is a value or a list of values."""
    steps = {
        name: b"".join(field(1, feature(step)) for step in each) for name, each in lists.items()
    }
    entries = (field(1, field(1, name.encode()) + field(2, value)) for name, value in steps.items())
    return example(**context) + field(2, b"".join(entries))


LISTS = {"bytes": "BYTES", "float32": "FLOAT", "int64": "INT64"}


def example_class(name="Example"):
    """tf.Example by the protobuf library. Entries are a plain list, so keys need not be text."""

    def member(name, number, kind, label="OPTIONAL", extra=""):
        typed = f"type: TYPE_{kind}" if kind.isupper() else f'type_name: "{kind}"'
        return f'field {{ name: "{name}" number: {number} label: LABEL_{label} {typed} {extra} }}'

    kinds = [member(d, i + 1, f"Of{d}", extra="oneof_index: 0") for i, d in enumerate(LISTS)]
    messages = {f"Of{d}": member("value", 1, kind, "REPEATED") for d, kind in LISTS.items()} | {
        "Feature": "".join(kinds) + 'oneof_decl { name: "kind" }',
        "Entry": member("key", 1, "BYTES") + member("value", 2, "Feature"),
        "Features": member("entries", 1, "Entry", "REPEATED"),
        "Example": member("features", 1, "Features"),
        "Steps": member("steps", 1, "Feature", "REPEATED"),
        "ListEntry": member("key", 1, "BYTES") + member("value", 2, "Steps"),
        "Lists": member("entries", 1, "ListEntry", "REPEATED"),
        "SequenceExample": member("context", 1, "Features") + member("lists", 2, "Lists"),
    }
    text = "".join(f'message_type {{ name: "{n}" {body} }}' for n, body in messages.items())
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(f'name: "e" {text}', descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
