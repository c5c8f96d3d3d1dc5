"""What the rules spare a run, and the options that steer them."""

import pickle
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.graph.context import Context
from feedline.graph.scope import current_scope
from tests.support.reading import slots
from tests.support.records import example, write_tfrecord
from tests.support.trees import read
from tests.support.web import Site


def heavy(n):
    return np.sqrt(np.arange(4096.0) + n)


def steps_run(dataset):
    """Each node that a run opens or reads, those of nested datasets too."""
    seen = []
    for _ in Context(current_scope()).watched(seen.append).open(dataset.plan.root):
        pass
    return seen


@pytest.fixture
def table(tmp_path):
    pq.write_table(pa.table({name: np.arange(9) for name in "abcd"}), tmp_path / "t.parquet")
    return str(tmp_path / "t.parquet")


def test_only_the_columns_that_are_used_are_read(table):
    rows = fl.Dataset.from_parquet(table).filter(lambda row: row["d"] % 2 == 0).shuffle(3)
    ds = rows.map(lambda row: {**row, "e": row["c"]}).batch(2).map(lambda batch: batch["b"])
    assert list(next(ds.plan.root.walk()).spec) == ["b", "d"]
    assert sorted(np.concatenate(list(ds))) == [0, 2, 4, 6, 8]


def test_columns_are_pruned_inside_nested_datasets(table):
    files = fl.Dataset.list_files(table)
    ds = files.interleave(lambda path: fl.Dataset.from_parquet(path), 2).map(lambda row: row["c"])
    assert [list(n.spec) for n in steps_run(ds) if n.op == "from_parquet"] == [["c"]]
    assert list(ds) == list(pickle.loads(pickle.dumps(ds))) == list(range(9))


def test_steps_move_and_fuse_inside_nested_datasets():
    def inner(n):
        drawn = fl.Dataset.range(9).map(lambda i: (i, heavy(i + n) + fl.random.uniform()))
        return drawn.filter(lambda i, v: i > n).map(lambda i, v: v.sum())

    ds = fl.Dataset.range(3).flat_map(inner)
    assert {"fused_filter", "fused_map"} <= {node.op for node in steps_run(ds)}
    assert list(ds) == list(ds.with_options(optimize=False))


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_unused_feature_fails_only_where_failures_are_counted(tmp_path, is_nested):
    write_tfrecord(tmp_path / "records", [example(a=1, b=1), example(a=2), example(a=3, b=3)])
    features = {name: {"dtype": "int64"} for name in "ab"}

    def read(path):
        return fl.Dataset.from_tfrecord(path).parse_example(features).map(lambda row: row["a"])

    path = str(tmp_path / "records")
    ds = fl.Dataset.list_files(path).flat_map(read) if is_nested else read(path)
    assert list(ds) == [1, 2, 3]
    assert list(ds.ignore_errors()) == [1, 3]
    cached = ds.cache()
    assert (list(cached), list(cached.ignore_errors())) == ([1, 2, 3], [1, 3])


def test_a_moved_map_names_its_step_and_record(table):
    rows = fl.Dataset.from_parquet(table).map(lambda row: heavy(np.arange(8)[row["a"]]))
    ds = rows.shuffle(4)
    assert "shuffle_before_maps" in ds.plan.rewrites
    assert "step 2 (map) failed on" in str(error := read(ds)[1]) and "t.parquet, row 9" in str(
        error
    )


def test_skip_starts_far_into_a_source():
    ds = fl.Dataset.range(10**15).map(lambda n: n + 1).skip(10**15 - 2)
    assert list(ds) == [10**15 - 1, 10**15]


def test_shard_reads_only_its_own_large_records(tmp_path):
    (tmp_path / "records").write_bytes(b"".join(bytes([n]) * 5000 for n in range(12)))
    ds = fl.Dataset.from_fixed_length(tmp_path / "records", 5000).shard(4, 1)
    with ds.iterate() as iterator:
        assert [record[0] for record in iterator] == [1, 5, 9]
        assert iterator.counters()[0]["elements"] == 3


def test_pure_python_is_called_only_for_the_rows_that_are_kept():
    seen = []

    @fl.function(pure=True, thread_safe=True, element_spec=fl.ArraySpec("int64"))
    def noted(n):
        seen.append(int(n))
        return n

    ds = fl.Dataset.range(1000).map(noted).skip(10).shard(5, 0).batch(2).take(2)
    assert np.concatenate(list(ds.with_options(auto_cache=False))).tolist() == [10, 15, 20, 25]
    assert sorted(seen) == [10, 15, 20, 25]


def test_a_pruned_function_draws_the_same_after_pickling():
    both = fl.Dataset.range(5).map(lambda n: (fl.random.uniform(), fl.random.uniform()))
    root = both.map(lambda first, second: second).plan.root
    assert slots(pickle.loads(pickle.dumps(root))) == [second for _, second in both]


def test_interleave_opens_files_side_by_side(tmp_path):
    for n in range(12):
        (tmp_path / f"{n}.txt").write_text(f"{n}\n")
    meeting, met = threading.Barrier(3), threading.Event()

    class Requests(list):
        def append(self, request):
            if not met.is_set():
                meeting.wait(20)
                met.set()

    with Site(tmp_path) as site:
        urls = fl.Dataset.from_list([f"{site.url}/{n}.txt" for n in range(12)])
        ds = urls.interleave(lambda url: fl.Dataset.from_text(url), 1, num_parallel_calls=4)
        site.requests = Requests()
        assert list(ds.with_options(max_block_rows=1)) == [str(n) for n in range(12)]
    assert met.is_set()


def test_rules_are_turned_off_by_name():
    ds = fl.Dataset.range(9).map(lambda n: n + 1).batch(2)
    assert "fuse_map_and_batch" in ds.plan.rewrites
    off = ds.with_options(disabled_rules=["fuse_map_and_batch"])
    assert off.plan.rewrites == ["parallelize", "inject_prefetch"]
    with pytest.raises(fl.SpecError, match="unknown rule 'fuse_map'; did you mean 'fuse_maps'"):
        ds.with_options(disabled_rules=["fuse_map"]).explain()


@pytest.mark.parametrize("optimize", [True, False])
def test_latency_is_recorded_on_every_edge(optimize):
    numbers = fl.Dataset.range(8).assert_next(["map"]).map(lambda n: n + 1)
    ds = numbers.shuffle(3).batch(2).with_options(latency_stats=True, optimize=optimize)
    assert len(list(ds)) == 4
    histograms = ds.plan.aggregators.summary()["default"]["histograms"]
    assert {tag.removeprefix("record_latency/"): h["count"] for tag, h in histograms.items()} == {
        "1_range": 8,
        "3_map": 8,
        "4_shuffle": 8,
        "5_batch": 4,
    }


def test_a_batch_of_slow_small_rows_is_shared_among_the_workers():
    sizes = []

    @fl.function(batched=True, thread_safe=True, element_spec=fl.ArraySpec("int64"))
    def slow(numbers):
        sizes.append(len(numbers))
        time.sleep(0.005 * len(numbers))
        return numbers

    assert len(list(fl.Dataset.range(128).map(slow, 4).batch(32))) == 4
    assert max(sizes) < 16


@pytest.mark.parametrize(("record_bytes", "moves"), [(9_000, True), (900_000, False)])
def test_a_shuffle_does_not_come_to_hold_larger_records(tmp_path, record_bytes, moves):
    write_tfrecord(tmp_path / "records", [bytes(record_bytes)])
    records = fl.Dataset.from_tfrecord(tmp_path / "records")
    ds = records.map(lambda data: fl.image.resize(fl.image.decode(data), 224)).shuffle(1000)
    assert ("shuffle_before_maps" in ds.plan.rewrites) == moves


def failing_on_3(numbers):
    return numbers.map(lambda n: (n, heavy(n)[(n == 3) * 5000]))


@pytest.mark.parametrize(
    ("choose", "window"),
    [
        (lambda ds: ds.filter(lambda n, v: n % 2 == 0), (1, 3)),
        (lambda ds: ds.shard(2, 1), (1, 4)),
        (lambda ds: ds.skip(1).shard(2, 0), (2, 4, 2)),
    ],
)
def test_no_failure_is_spared_before_windows_that_pass_over_slots(choose, window):
    ds = choose(failing_on_3(fl.Dataset.range(23))).window(*window)
    ds = ds.flat_map(lambda n, v: fl.Dataset.zip(n, v))
    assert list(ds) == list(ds.with_options(optimize=False))


def test_a_cache_of_nested_datasets_keeps_the_failures_that_another_pipeline_needs():
    def cached():
        return (
            fl.Dataset.range(1)
            .flat_map(lambda _: failing_on_3(fl.Dataset.range(9000)).skip(8995))
            .cache()
        )

    ds, plain = cached(), cached().with_options(optimize=False)
    assert len(list(ds)) == 5
    assert list(ds.ignore_errors()) == list(plain.ignore_errors())
    assert not any(step.op == "range" for step in steps_run(ds.shuffle(2)))


def test_a_cache_keeps_the_failures_that_a_skip_jumped_over(tmp_path):
    cells = pa.array([None if n == 3 else 2**60 + n for n in range(3000)])
    pq.write_table(pa.table({"n": cells}), tmp_path / "t.parquet")
    rows = fl.Dataset.from_parquet(str(tmp_path / "t.parquet"), types={"n": "int64"})
    ds = rows.map(lambda row: row["n"]).skip(2990).cache()
    assert len(list(ds)) == 10
    assert len(list(ds.ignore_errors())) == 9


@pytest.mark.parametrize("call", ["np.fft.rfft(x)", "np.convolve(x, x)"])
def test_work_that_is_worth_caching_is_left_to_the_rank_that_needs_it(call):
    ds = fl.Dataset.range(8).map("lambda n: np.ones(n + 1)").map(f"lambda x: {call}")
    assert "cache_costly_results" in ds.plan.rewrites
    assert ds.plan.steps_shared_out()
