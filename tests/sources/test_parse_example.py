import random

import numpy as np
import pytest
from google.protobuf import message

import feedline as fl
from feedline.graph.node import build
from feedline.sources.examples import parse_example
from feedline_wire import DataError, SpecError
from tests.support.reading import slots, source
from tests.support.records import (
    example,
    example_class,
    example_of,
    feature,
    field,
    varint,
    write_tfrecord,
)


@pytest.fixture
def parse(tmp_path):
    def parse(records, features, batch=None):
        node = source("from_tfrecord", write_tfrecord(tmp_path / "records", records))
        if batch:
            node = build("batch", node, {"batch_size": batch})
        return slots(build("parse_example", node, {"features": features}))

    return parse


def test_every_kind_and_shape(parse):
    features = {
        "i": {"dtype": "int64"},
        "f": {"dtype": "float32", "default": 2},
        "b": {"dtype": "bytes", "default": "none"},
        "m": {"dtype": "int64", "shape": [2, 2], "default": [[1, 2], [3, 4]]},
        "v": {"dtype": "float32", "shape": [None]},
    }
    full = example(i=-(2**63), f=0.5, b=b"\0", m=[5, 6, 7, 8], v=[1.0, 2.0], other=1)
    first, second = parse([full, example(i=300)], features)
    np.testing.assert_equal(
        first, {"i": -(2**63), "f": 0.5, "b": b"\0", "m": [[5, 6], [7, 8]], "v": [1, 2]}
    )
    np.testing.assert_equal(
        second, {"i": 300, "f": 2, "b": b"none", "m": [[1, 2], [3, 4]], "v": []}
    )
    assert second["f"].dtype == second["v"].dtype == np.float32


@pytest.mark.parametrize(
    ("wanted", "value"),
    [
        ({"dtype": "int64"}, 1),
        ({"dtype": "int64", "shape": [2]}, [1, 2]),
        ({"dtype": "bytes"}, b"x"),
    ],
)
@pytest.mark.parametrize(
    ("bad", "cause"),
    [(example(), "is missing"), (example(k=0.5), "holds float32"), (b"no", "not a valid")],
)
def test_a_bad_record_fails_alone(parse, wanted, value, bad, cause):
    first, error, last = parse([example(k=value), bad, example(k=value)], {"k": wanted})
    np.testing.assert_equal([first, last], [{"k": value}] * 2)
    assert "records, record 2" in str(error)
    assert cause in str(error)


def test_an_empty_list_is_not_missing_and_the_last_duplicate_wins(parse):
    records = [
        example(k=[]),
        example_of([("k", b"")]),
        example_of([("k", feature(0.5)), ("k", feature(2))]),
    ]
    error, *rest = parse(records, {"k": {"dtype": "int64", "default": 3}})
    assert "has 0 values" in str(error)
    assert rest == [{"k": 3}, {"k": 2}]


def test_batches_give_arrays_and_ragged_lists(parse):
    records = [example(n=n, b=b"x", v=list(range(n))) for n in (2, 0, 1, 1, 3)]
    records[3] = example()
    features = {
        "n": {"dtype": "int64"},
        "b": {"dtype": "bytes"},
        "v": {"dtype": "int64", "shape": [None]},
    }
    first, error, last = parse(records, features, batch=2)
    assert first["n"].tolist() == [2, 0]
    assert first["b"].tolist() == [b"x", b"x"]
    assert (first["v"].values.tolist(), first["v"].row_splits.tolist()) == ([0, 1], [0, 2, 2])
    assert "item 1 of the batch" in str(error)
    assert last["v"].row_splits.tolist() == [0, 3]


@pytest.mark.parametrize(
    "wanted",
    [
        "int64",
        {"dtype": "float64"},
        {"dtype": "int64", "size": 1},
        {"dtype": "int64", "shape": [None, 2]},
        {"dtype": "int64", "shape": [2**40]},
        {"dtype": "int64", "default": 0.5},
        {"dtype": "int64", "default": 2**63},
        {"dtype": "int64", "shape": [2], "default": [1, 2, 3]},
        {"dtype": "bytes", "default": 1},
    ],
)
def test_bad_features_are_refused(parse, wanted):
    with pytest.raises(SpecError, match="`features`: 'k'"):
        parse([], {"k": wanted})


@pytest.mark.parametrize("shape", [[], [None], [2]])
def test_mutated_records_agree_with_the_protobuf_library(parse, shape):
    rng, oracle = random.Random(len(shape)), example_class()
    dtypes = {"": "int64", "i": "int64", "f": "float32", "b": "bytes"}
    dtypes |= {"a_long_name_number_1": "int64", "a_long_name_number_2": "float32"}

    def encoded(dtype):
        count = rng.choice([0, 1, 2, 70]) if shape == [None] else sum(shape) or 1
        numbers = [rng.getrandbits(rng.choice([3, 16, 33, 56, 64])) for _ in range(count)]
        if dtype == "int64" and rng.random() < 0.2:
            return field(3, b"".join(b"\x08" + varint(number) for number in numbers))
        made = {"int64": int, "float32": float, "bytes": varint}[dtype]
        return feature(list(map(made, numbers))) if count else b""

    def record():
        names = [*dtypes, "unwanted"]
        if rng.random() < 0.3:
            names = rng.sample(names, len(names)) + rng.choices(names, k=2)
        data = bytearray(example_of((name, encoded(dtypes.get(name, "int64"))) for name in names))
        for _ in range(rng.choice([0, 1, 1, 3])):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 10, 18, 26, 128, rng.randrange(256)])
        return bytes(data)

    def expected(data):
        entries = {e.key: e.value for e in oracle.FromString(data).features.entries}
        element = {}
        for name, dtype in dtypes.items():
            found = entries.get(name.encode())
            kind = found.WhichOneof("kind") if found is not None else None
            element[name] = values = list(getattr(found, kind).value) if kind else []
            if kind not in (dtype, None) or (shape != [None] and len(values) != (sum(shape) or 1)):
                return None
        return element

    records = [record() for _ in range(1500)]
    found = parse(records, {name: {"dtype": d, "shape": shape} for name, d in dtypes.items()})
    compared = 0
    for data, element in zip(records, found, strict=True):
        try:
            wanted = expected(data)
        except message.DecodeError:  # perhaps only in a feature that is not read
            continue
        assert isinstance(element, DataError) == (wanted is None), data
        for name, values in (wanted or {}).items():
            ours = np.array(element[name], object).ravel().tolist()
            assert ours == values or np.array_equal(ours, values, equal_nan=True), data
            compared += 1
    assert compared > 2000


@pytest.mark.parametrize("most_joined", [1, 100_000, 1 << 30])
def test_large_records_are_parsed_a_few_at_a_time(monkeypatch, most_joined):
    monkeypatch.setattr(parse_example, "_MOST_JOINED_BYTES", most_joined)
    pictures = [bytes([n]) * (50_000 if n % 5 else n) for n in range(60)]
    records = [example(one=[each], two=[each, b""], n=[n]) for n, each in enumerate(pictures)]
    records[20:23] = b"\xff", example(n=[1]), b"\xff"
    features = {
        "one": {"dtype": "bytes"},
        "two": {"dtype": "bytes", "shape": [None]},
        "n": {"dtype": "int64"},
    }
    ds = fl.Dataset.from_list(records).parse_example(features).ignore_errors()
    found = [(row["n"], row["one"], row["two"].tolist()) for row in ds]
    sound = [*range(20), *range(23, 60)]
    assert found == [(n, pictures[n], [pictures[n], b""]) for n in sound]
