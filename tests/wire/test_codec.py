import io
import random
import struct

import msgpack
import numpy as np
import pytest

from feedline_wire import DataError, FeedlineError, Ragged, Sparse, TransportError
from feedline_wire.decoding import Decoder
from feedline_wire.encoding import Encoder, encode_error, encode_message

END = encode_message("end")
SPLITS = np.array([0, 2, 2, 3])
ELEMENTS = {
    "scalar": np.float32(1.5),
    "bool": np.True_,
    "array": np.arange(6, dtype=np.int16).reshape(2, 3),
    "strided": np.arange(24.0).reshape(4, 6)[::2, ::-1].T,
    "large": np.arange(100_000).reshape(100, -1).T,
    "empty": np.zeros((0, 3), np.float16),
    "complex": np.array([1 + 2j]),
    "dates": np.array(["2024-02-29", "NaT"], "datetime64[D]"),
    "many dates": np.arange(50_000).astype("datetime64[ns]"),
    "duration": np.timedelta64(5, "ms"),
    "text": "naïve\0",
    "bytes": b"\xff\0",
    "long bytes": bytes(range(256)) * 4000,
    "texts": np.array([["a", ""], ["b", "ü"]], object),
    "byte strings": np.array([b"a\0", b""], object),
    "no strings": np.empty((0, 2), object),
    "sparse": Sparse(np.array([[0, 1]]), np.array(["x"], object), np.array([2, 2])),
    "ragged": Ragged(Ragged(np.arange(3.0), SPLITS), np.array([0, 1, 3])),
    "tree": {"a": (np.int8(1), {"b": np.ones(3, np.uint8)}, ()), "c": {}, "d": "x"},
}


def encode(elements):
    return b"".join(Encoder().elements(0, elements))


def decode(data, sizes=None, decoder=None):
    decoder, stream = decoder or Decoder(), io.BytesIO(data)
    while not decoder.ended:
        if (event := decoder.event()) is None:
            decoder.advance(stream.readinto(decoder.space()[: sizes and sizes()]))
        while event and not isinstance(event, dict):
            yield event.popleft()


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, Sparse | Ragged):
        got, want = (tuple(getattr(x, name) for name in x.__match_args__) for x in (got, want))
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = tuple(got.values()), tuple(want.values())
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, np.ndarray):
        assert got.flags.writeable and got.flags.aligned and got.flags.c_contiguous
        np.testing.assert_array_equal(got, want, strict=True)
    else:
        assert got == want


def message(header, body=b""):
    packed = msgpack.packb(header)
    lead, body_lead = struct.pack(">I", len(packed)), struct.pack(">I", len(body))
    return b"\x92\xc6" + lead + packed + b"\xc6" + body_lead + body


@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("name", ELEMENTS)
def test_every_leaf_survives(name, count):
    elements = [ELEMENTS[name]] * count
    assert_same(list(decode(encode(elements) + END)), elements)


@pytest.mark.parametrize("longest", [1, 50, 200_000])
def test_bytes_may_be_cut_anywhere(longest):
    rng = random.Random(longest)
    kinds = [e for e in ELEMENTS.values() if longest > 1000 or len(encode([e])) < 1000]
    elements = [e for e in rng.choices(kinds, k=40) for _ in range(rng.choice([1, 7]))]
    data = encode(elements[:9]) + encode_message("news") + encode(elements[9:]) + END + b"more"
    assert_same(list(decode(data, lambda: rng.randint(1, longest))), elements)


@pytest.mark.parametrize("width", [0, 3, 20_000])
def test_rows_give_the_bytes_of_their_elements(width):
    x, y = np.arange(8.0 * width).reshape(width, 8).T, np.arange(8).astype(">i2")
    same = np.broadcast_to(np.arange(6).reshape(2, 3).astype("datetime64[s]"), (8, 2, 3))
    rows = b"".join(Encoder().rows(0, {"y": y, "rest": (x, same, y > 3)}, 8))
    elements = [{"y": y[i], "rest": (x[i], same[i], y[i] > 3)} for i in range(8)]
    assert rows == encode(elements)
    assert_same(list(decode(rows + END)), elements)


def test_messages_of_one_length_keep_their_own_layouts():
    elements = [np.full(2, i, np.int32 if i % 23 else np.float32) for i in range(100)]
    assert_same(list(decode(encode(elements) + END)), elements)


def test_plain_msgpack_reads_the_messages():
    data = b"".join(Encoder().rows(7, (np.ones((5, 3), np.uint8), np.arange(5)), 5))
    header, body = list(msgpack.Unpacker(io.BytesIO(data)))[2]
    tree = ["tuple", [["array", "uint8", [3], 0], ["array", "int64", [], 64]]]
    assert msgpack.unpackb(header) == {"type": "element", "index": 9, "value": tree}
    assert body == b"\1\1\1" + bytes(61) + struct.pack("<q", 2)


def test_another_writers_headers_are_read():
    header = {"value": ["array", "int8", [], 0], "extra": 1, "index": 0, "type": "element"}
    assert list(decode(b"".join(message(header, bytes([i])) for i in range(9)) + END)) == [
        *range(9)
    ]


def test_a_large_array_is_sent_without_a_copy():
    array = np.zeros(1 << 20, np.uint8)
    _, piece = Encoder().elements(0, [array])
    assert np.shares_memory(np.asarray(piece), array)


def test_memory_is_reused_only_once_nothing_refers_to_it():
    data = encode(np.full(100_000, i) for i in range(12)) + END
    kept, addresses = {}, set()
    for i, array in enumerate(decode(data)):
        addresses.add(array.ctypes.data)
        if i in (2, 5):
            kept[i] = array[10:][::2] if i == 2 else memoryview(array)
    assert {i: set(view.tolist()) for i, view in kept.items()} == {2: {2}, 5: {5}}
    assert len(addresses) == 4


def test_a_cut_stream_is_never_complete():
    data = encode([ELEMENTS["tree"]]) + END
    for length in range(len(data)):
        with pytest.raises(TransportError, match="cut"):
            list(decode(data[:length]))


def test_an_error_keeps_its_class_and_comes_after_the_elements():
    elements = decode(encode(["a"]) + encode_error(DataError("row 2")))
    assert next(elements) == "a"
    with pytest.raises(DataError, match="row 2"):
        next(elements)


@pytest.mark.parametrize(
    "tree",
    [
        ["array", "object", [1], 0],
        ["array", "i4,i4", [1], 0],
        ["array", "int64", [2], 0],
        ["array", "int64", [-1], 0],
        ["array", "int64", [1], -8],
        ["array", "int64", [2**62, 2**62], 0],
        ["text", [2], ["a"]],
        ["text", [], [b"a"]],
        ["sparse", ["tuple", []]],
        ["dict", []],
        ["set", []],
        None,
    ],
)
def test_a_malformed_tree_is_an_error_after_the_good_elements(tree):
    elements = decode(encode(["a"]) + message({"type": "element", "value": tree}, bytes(8)) + END)
    assert next(elements) == "a"
    with pytest.raises(FeedlineError, match="malformed"):
        next(elements)


def test_damaged_bytes_raise_nothing_but_feedline_errors():
    rng = random.Random(0)
    data = encode([ELEMENTS["tree"]] * 6 + [ELEMENTS["ragged"], ELEMENTS["sparse"]]) + END
    refused = 0
    for _ in range(2000):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.randrange(256)
        try:
            list(decode(damaged))
        except FeedlineError:
            refused += 1
    assert refused > 500


def test_an_element_that_cannot_be_sent_fails_in_its_place():
    pieces = Encoder().elements(0, ["a", "\udc80"])
    assert list(decode(next(pieces) + END)) == ["a"]
    with pytest.raises(DataError, match="element 1"):
        next(pieces)
