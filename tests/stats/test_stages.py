"""The statistics stages change no element, and count what passes them."""

import json
import random

import numpy as np
import pytest
from google.protobuf.message import DecodeError

import feedline as fl
from feedline import Dataset
from tests.support.records import (
    example,
    example_class,
    example_of,
    feature,
    field,
    sequence_example,
    write_tfrecord,
)
from tests.support.threaded import sleeping

NUMBERS = Dataset.range(100)


def recorded(dataset, **options):
    """The summary after one pass."""
    aggregator = fl.StatsAggregator()
    for _ in dataset.with_stats_aggregator(aggregator=aggregator).with_options(**options):
        pass
    return aggregator.summary()


def totals(summary, name):
    histogram = summary["histograms"][name]
    return [histogram[key] for key in ("count", "sum", "min", "max")]


def totals_of(values):
    return [len(values), sum(values), min(values), max(values)]


def test_latency_is_the_wait_for_the_input_and_not_for_the_reader():
    slow = sleeping(0.005)
    dataset = Dataset.range(20).latency_stats("quick").map(slow, 1).latency_stats("slow")
    found = recorded(dataset)["histograms"]
    assert found["slow"]["count"] == found["quick"]["count"] == 20
    assert found["slow"]["min"] >= 0.005
    assert found["quick"]["min"] < 0.005


LARGE = np.zeros((5, 1000), np.float32)
WORDS = ["", "a", "né", "日本語"]


@pytest.mark.parametrize("max_block_rows", [1, 3, None])
@pytest.mark.parametrize(
    ("dataset", "nbytes", "values"),
    [
        (Dataset.range(5), [8] * 5, [1] * 5),
        (Dataset.range(7).batch(3), [24, 24, 8], [3, 3, 1]),
        (
            Dataset.from_tensor_slices(LARGE).shuffle().batch(2),
            [8000] * 2 + [4000],
            [2000] * 2 + [1000],
        ),
        (Dataset.from_list([[1], [2, 3], [4, 5, 6]]).enumerate(), [16, 24, 32], [2, 3, 4]),
        (Dataset.from_list(WORDS), [0, 1, 3, 9], [1] * 4),
        (Dataset.from_list(WORDS).map("lambda s: s.upper()").skip(1), [1, 3, 9], [1] * 3),
        (Dataset.from_list(WORDS).batch(3), [4, 9], [3, 1]),
        (Dataset.from_list([{"a": b"xy", "b": True}, {"a": b"", "b": False}]), [3, 1], [2, 2]),
        (Dataset.from_list([[1], [2, 3]]).ragged_batch(2), [24 + 24], [3]),
        (Dataset.from_list([[1], [2, 3]]).dense_to_sparse_batch(2, [2]), [24 + 48 + 16], [3]),
    ],
)
def test_sizes_are_exact_in_any_block(dataset, nbytes, values, max_block_rows):
    measured = dataset.bytes_produced_stats("bytes").feature_stats("row")
    summary = recorded(measured, max_block_rows=max_block_rows)
    assert totals(summary, "bytes") == totals_of(nbytes)
    assert totals(summary, "row:feature-values") == totals_of(values)
    assert summary["counters"]["row:feature_values_count"] == sum(values)


def test_a_parsed_row_has_a_feature_for_each_leaf():
    rows = NUMBERS.map(lambda x: {"id": x, "pair": (x, np.arange(x % 3))}).feature_stats("f")
    summary = recorded(rows)
    assert totals(summary, "f:features") == [100, 300, 3, 3]
    assert summary["counters"] == {
        "f:records": 100,
        "f:features_count": 300,
        "f:feature_values_count": 299,
    }


@pytest.mark.parametrize("batch_size", [None, 4])
def test_serialized_records_are_counted_inside(tmp_path, batch_size):
    records = [
        example(label=1, weight=0.5, tokens=[4, 5, 600], words=[b"a", b"bc"], none=[]),
        example(),
        example_of([("twice", feature([1, 2, 3])), ("twice", feature([0.5])), ("kindless", b"")]),
        sequence_example({"id": 7}, id=[[1, 2], [3]], frames=[0.5, 0.25]),
        example(**{f"feature number {i}": i for i in range(3000)}),
        b"\xff not a record",
    ]
    dataset = Dataset.from_tfrecord(write_tfrecord(tmp_path / "a.tfrecord", records))
    summary = recorded((dataset.batch(batch_size) if batch_size else dataset).feature_stats("f"))
    assert totals(summary, "f:features") == totals_of([5, 0, 2, 3, 3000])
    assert totals(summary, "f:feature-values") == totals_of([7, 0, 1, 6, 3000])
    assert (summary["counters"]["f:records"], summary["counters"]["f:unreadable"]) == (5, 1)


def test_damaged_records_count_as_protobuf_reads_them():
    rng, parse = random.Random(0), example_class("SequenceExample").FromString
    sound = sequence_example(
        {"a": [1, 300], "b": [b"x", b"yz"], "e": 300, "f": 0.5, "g": b"x"}, c=[[0.5, 1.5], [2.5]]
    )
    sound += field(1, field(1, field(1, b"d") + field(2, feature([1, 2]) + feature([b"e"]))))

    def size(found):
        return len(getattr(found, kind).value) if (kind := found.WhichOneof("kind")) else 0

    records, values = [], []
    for _ in range(2000):
        record = bytearray(sound)
        record[rng.randrange(len(record))] = rng.choice([0, 1, 2, 10, 18, 26, 97, 255])
        try:
            message = parse(bytes(record))
        except DecodeError:
            continue
        context = {entry.key: size(entry.value) for entry in message.context.entries}
        lists = {entry.key: sum(map(size, entry.value.steps)) for entry in message.lists.entries}
        records.append(bytes(record))
        values.append(sum(context.values()) + sum(lists.values()))
    summary = recorded(Dataset.from_list(records).feature_stats("f"))
    assert totals(summary, "f:feature-values") == totals_of(values)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("after", "count"),
    [
        (lambda d: d.map(lambda row: row["a"] + 1).batch(7), 100),
        (lambda d: d.filter(lambda row: row["a"] < 5), 100),
        (lambda d: d.skip(90), 100),
        (lambda d: d.shard(4, 1), 100),
        (lambda d: d.shuffle(), 100),
        (lambda d: d.shuffle(10).repeat(3), 300),
        (lambda d: d.cache().repeat(3), 100),
        (lambda d: d.map(lambda row: len(json.dumps(int(row["a"])))), 100),
        (lambda d: Dataset.zip([d, d]), 200),
        (lambda d: d.take(10), 10),
        (lambda d: d.take(10).repeat(3), 30),
        (lambda d: d.map(lambda row: np.arange(200)[row["a"]]).prefetch().batch(7).take(3), 21),
        (lambda d: d.skip(5).enumerate().take(10).ignore_errors(), 15),
        (lambda d: Dataset.zip([d, Dataset.range(9)]), 9),
        (lambda d: d.map(lambda row: np.arange(1)[row["a"] % 10]).ignore_errors().take(11), 100),
    ],
)
def test_a_stage_counts_what_it_would_as_written(tmp_path, after, count, optimize):
    np.savez(tmp_path / "t.npz", a=np.arange(100), unused=np.zeros(100, np.int32))
    measured = Dataset.from_numpy(tmp_path / "t.npz").bytes_produced_stats("b").latency_stats("t")
    summary = recorded(after(measured), optimize=optimize)
    assert totals(summary, "b") == [count, 12 * count, 12, 12]
    assert summary["histograms"]["t"]["count"] == count


def test_a_failure_is_no_element():
    failing = NUMBERS.map(lambda x: np.arange(3)[x % 4]).bytes_produced_stats("b")
    assert totals(recorded(failing.ignore_errors()), "b") == [75, 600, 8, 8]


def test_the_nearest_aggregator_counts_and_a_name_is_shared():
    own = fl.StatsAggregator("own")
    left = NUMBERS.latency_stats("t").with_stats_aggregator("left", "shared")
    right = NUMBERS.latency_stats("t").with_stats_aggregator("right", "shared")
    both = Dataset.zip([left, right]).latency_stats("t").with_stats_aggregator("pairs", own)
    dataset = both.latency_stats("t")
    assert dataset.aggregators.keys() == {"own", "shared", "default"}
    assert len(list(dataset)) + len(dataset[:5]) == 105
    assert dataset.aggregators["own"] is own
    counts = {
        (name, tag): histogram["count"]
        for name, aggregator in dataset.aggregators.items()
        for tag, histogram in aggregator.summary()["histograms"].items()
    }
    names = [("shared", "left::t"), ("shared", "right::t"), ("own", "pairs::t"), ("default", "t")]
    assert counts == dict.fromkeys(names, 105)


def test_a_spec_names_the_aggregator():
    dataset = NUMBERS.latency_stats("t").with_stats_aggregator("p", fl.StatsAggregator("mine"))
    spec = json.loads(json.dumps(dataset.to_spec()))
    assert spec["steps"][-1] == {"op": "with_stats_aggregator", "prefix": "p", "aggregator": "mine"}
    again = Dataset.from_spec(spec)
    assert list(again) == list(range(100))
    assert again.aggregators["mine"].summary()["histograms"]["p::t"]["count"] == 100


def test_stages_record_inside_nested_datasets():
    own = fl.StatsAggregator()
    named = "lambda n: Dataset.range(n).latency_stats('t').with_stats_aggregator('in', 'inner')"
    for dataset, aggregator, name in [
        (NUMBERS.flat_map(lambda n: Dataset.range(n).latency_stats("t")), "default", "t"),
        (NUMBERS.interleave(named, 4), "inner", "in::t"),
        (
            NUMBERS.interleave(
                lambda n: Dataset.range(n).latency_stats("t").with_stats_aggregator("own", own), 4
            ),
            "default",
            "own::t",
        ),
    ]:
        assert len(list(dataset)) == 4950
        assert dataset.aggregators[aggregator].summary()["histograms"][name]["count"] == 4950
    assert list(own.summary()["histograms"]) == ["own::t"]


def test_small_and_large_nested_datasets_are_counted_once():
    inner = (
        "Dataset.range(n).feature_stats('in').with_stats_aggregator('p').bytes_produced_stats('b')"
    )
    failing = f"lambda n: {inner}.map(lambda x: np.arange(9)[x % 10 + (n > 99) * -1])"
    sizes = [3, 0, 5, 10, 2, 50_000, 4] * 3  # the tenth element of 10 fails
    summary = recorded(Dataset.from_list(sizes).flat_map(failing).ignore_errors())
    assert summary["counters"]["p::in:records"] == sum(sizes)
    assert totals(summary, "b") == [sum(sizes), 8 * sum(sizes), 8, 8]


def test_names_from_the_data_take_bounded_memory():
    tagged = "lambda s: Dataset.range(2).latency_stats(s).with_stats_aggregator('', s)"
    dataset = Dataset.from_list([f"name {i}" for i in range(1100)]).flat_map(tagged)
    assert len(list(dataset)) == 2200
    overflow = dataset.aggregators["default"].summary()
    assert (len(dataset.aggregators), len(overflow["histograms"])) == (65, 1000)
    assert overflow["left_out"] >= 1100 - 64 - 1000


def test_a_checkpoint_holds_with_or_without_stages():
    batches = NUMBERS.shuffle(10).batch(8)
    with batches.iterate() as elements:
        next(elements)
        state = elements.state_dict()
    measured = NUMBERS.feature_stats("f").shuffle(10).batch(8).latency_stats("t")
    rest = measured.with_stats_aggregator().iterate(resume=state)
    assert [b.tolist() for b in rest] == [b.tolist() for b in batches.iterate()][1:]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: NUMBERS.latency_stats(5), r"step 2 \(latency_stats\): `tag`: expected a string"),
        (lambda: NUMBERS.feature_stats("x" * 201), "at most 200 characters"),
        (lambda: NUMBERS.with_stats_aggregator("p", {}), "a name or an fl.StatsAggregator"),
        (lambda: NUMBERS.with_stats_aggregator(fl.StatsAggregator()), "`prefix`: expected a str"),
    ],
)
def test_a_mistake_is_refused(build, message):
    with pytest.raises(fl.SpecError, match=message):
        build()
