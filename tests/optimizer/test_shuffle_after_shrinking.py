"""Records are parsed, and columns joined, before they enter a shuffle's buffer."""

import numpy as np
import pytest

import feedline as fl
from feedline.optimizer.driver import optimize
from tests.support.reading import slots
from tests.support.records import example, write_tfrecord

NUMBERS = {name: {"dtype": "int64"} for name in "ab"}


@pytest.fixture
def records(tmp_path):
    some = [example(a=[n], b=[-n] * (n % 7 > 0), c=[b"text"]) for n in range(40)]
    write_tfrecord(tmp_path / "records", some)
    return fl.Dataset.from_tfrecord(tmp_path / "records").repeat(2)


def steps_of(dataset):
    root = optimize(dataset.node, dataset.plan.options).root
    assert list(map(repr, slots(root))) == list(map(repr, slots(dataset.node)))
    return [part.op for node in root.walk() for part in node.parts][2:-1]


def test_it_keeps_the_order_the_failures_and_the_draws(records):
    rows = records.shuffle(9).parse_example(NUMBERS).map(lambda r: np.stack([r["a"], r["b"]]))
    noisy = rows.map(lambda x: x + fl.random.uniform())
    assert steps_of(noisy) == ["parse_example", "map", "shuffle", "map"]


def test_what_may_be_large_is_still_shuffled_as_records(records):
    for feature in ({"dtype": "bytes"}, {"dtype": "int64", "shape": [None]}):
        rows = records.shuffle(9).parse_example({**NUMBERS, "c": feature})
        assert steps_of(rows) == ["shuffle", "parse_example"]


@pytest.mark.parametrize(
    "fn", [lambda r: r["a"] + r["b"] + fl.random.uniform(), lambda r: np.full(9, r["a"] + r["b"])]
)
def test_a_map_that_draws_or_enlarges_stays_after_it(records, fn):
    rows = records.shuffle(9).parse_example(NUMBERS).map(fn)
    assert steps_of(rows) == ["parse_example", "shuffle", "map"]
