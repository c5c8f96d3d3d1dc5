"""An aggregator by itself, and on a server."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import feedline as fl


@pytest.mark.parametrize("centre", [0, -5e6, 1e-4])
def test_totals_are_exact_and_quantiles_within_a_tenth(centre):
    values = np.random.default_rng(0).lognormal(0, 2, 20_000) * (centre or 1)
    aggregator = fl.StatsAggregator()
    for part in np.split(values, [1, 2, 5000]):
        aggregator.add_to_histogram("h", part)
    found = json.loads(json.dumps(aggregator.summary(), allow_nan=False))["histograms"]["h"]
    assert (found["count"], found["min"], found["max"]) == (20_000, values.min(), values.max())
    assert found["mean"] == pytest.approx(values.mean())
    assert found["sum_squares"] == pytest.approx(values @ values)
    quantiles = [found["p50"], found["p90"], found["p99"]]
    assert quantiles == pytest.approx(np.quantile(values, [0.5, 0.9, 0.99]), rel=0.1)
    bounds, counts = zip(*found["buckets"], strict=True)
    assert np.cumsum(counts).tolist() == [(values <= bound).sum() for bound in bounds]


def test_equal_and_extreme_values():
    aggregator = fl.StatsAggregator()
    aggregator.add_to_histogram("nothing", [])
    aggregator.add_repeated("same", 12, 1000)
    aggregator.add_to_histogram("wide", [[-1e100, 0], [5e-324, 1e100]])
    found = json.loads(json.dumps(aggregator.summary(), allow_nan=False))["histograms"]
    assert list(found) == ["same", "wide"]
    assert [found["same"][key] for key in ("count", "sum", "p50", "p99")] == [1000, 12000, 12, 12]
    assert found["wide"]["buckets"] == [[-1e100, 1], [0, 1], [1e-12, 1], [1e100, 1]]


def test_threads_lose_no_update():
    aggregator = fl.StatsAggregator()

    def work(number):
        for _ in range(500):
            aggregator.increment_counter("c", 2)
            aggregator.add_repeated("h", number, 1)
        aggregator.summary()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    summary = aggregator.summary()
    assert (summary["counters"]["c"], summary["histograms"]["h"]["sum"]) == (4000, 3000)


def test_a_summary_comes_back_whole_and_a_copy_starts_empty():
    aggregator = fl.StatsAggregator("mine")
    empty = aggregator.summary()
    aggregator.add_to_histogram("h", range(100))
    aggregator.increment_counter("c")
    aggregator.set_scalar("s", 1)
    aggregator.set_scalar("s", np.float32(0.5))
    summary = json.loads(json.dumps(aggregator.summary()))
    assert (summary["counters"], summary["scalars"]) == ({"c": 1}, {"s": 0.5})
    assert fl.StatsAggregator.from_summary(summary).summary() == summary
    copy = pickle.loads(pickle.dumps(aggregator))
    assert (copy.name, copy.summary()) == ("mine", empty)
    aggregator.clear()
    assert aggregator.summary() == empty


def test_the_events_are_sound_records_in_one_file(tmp_path):
    aggregator = fl.StatsAggregator()
    aggregator.set_scalar("größe", 0.5)
    paths = {aggregator.write_events(tmp_path / "new" / "run", step) for step in (0, 300)}
    assert list(paths) == list((tmp_path / "new" / "run").glob("events.out.tfevents.*"))
    opening, *events = fl.Dataset.from_tfrecord(paths.pop())
    assert opening.endswith(b"brain.Event:2")
    assert [event.endswith("größe".encode() + b"\x15\0\0\0\x3f") for event in events] == [True] * 2


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda a: a.add_to_histogram("h", [1, np.nan]), "finite numbers"),
        (lambda a: a.add_to_histogram("h", ["1"]), "finite numbers"),
        (lambda a: a.add_to_histogram("h", [[1], [2, 3]]), "finite numbers"),
        (lambda a: a.set_scalar("s", 10**400), "finite numbers"),
        (lambda a: a.set_scalar("s", [1, 2]), "one number"),
        (lambda a: a.increment_counter("c", -1), "`by`: expected an integer from 0 up"),
        (lambda a: a.increment_counter(5), "is a string"),
        (lambda a: a.write_events("logs", 0.5), "`step`"),
        (lambda a: a.write_events(__file__), "cannot write the events"),
        (lambda a: a.from_summary({"default": a.summary()}), "the summary of one aggregator"),
    ],
)
def test_a_mistake_is_refused_and_leaves_no_trace(misuse, message):
    aggregator = fl.StatsAggregator()
    with pytest.raises(fl.FeedlineError, match=message):
        misuse(aggregator)
    assert aggregator.summary() == fl.StatsAggregator().summary()


@pytest.mark.parametrize("split_at_source", [False, True])
def test_a_server_counts_what_it_delivered(client, split_at_source):
    rows = fl.Dataset.range(96).map(lambda x: np.arange(x % 3)).feature_stats("row")
    batches = rows.padded_batch(4, [2]).bytes_produced_stats("batch")
    id = client.register(batches.with_stats_aggregator("train", fl.StatsAggregator("mine")))["id"]
    how = {"world_size": 2, "split_at_source": True} if split_at_source else {}
    ranks = range(how.get("world_size", 1))
    delivered = [batch for rank in ranks for batch in client.stream(id, rank, **how)]
    summary = client.stats(id)["aggregators"]["mine"]
    client.delete(id)
    found = summary["histograms"]["train::batch"]
    assert (found["count"], found["sum"]) == (24, sum(batch.nbytes for batch in delivered))
    assert summary["counters"]["train::row:records"] == 96
    assert summary["counters"]["train::row:feature_values_count"] == 96
