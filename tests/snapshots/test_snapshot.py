"""When a snapshot is written and found, and that none of this shows in the elements."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.runtime.budget import BUDGET
from feedline.sources.snapshots import writing
from feedline.sources.snapshots.store import Store
from feedline.sources.storage import listing
from tests.support.archives import every_leaf, flip_byte
from tests.support.reading import slots
from tests.support.trees import tree
from tests.support.waiting import run_script, until

NOISE = "lambda x: x + fl.random.uniform()"
posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs signals and resource limits")


def passed(dataset, **how):
    """The elements, and whether the pipeline's source ran to give them."""
    elements = dataset.iterate(**how)
    return list(elements), elements.counters()[0]["elements"] > 0


def clear(snapshots):
    for path in snapshots.glob("*.arrow"):
        path.unlink()


def test_after_a_full_pass_nothing_upstream_runs(snapshots):
    def build():
        return Dataset.range(50).shuffle(9).map(NOISE).map("lambda x: x * 2")

    expected = list(build())
    assert passed(build().snapshot(), epoch=3) == (expected, True)
    for later in (
        build().snapshot(name="other"),
        build().prefetch(2).snapshot().with_options(optimize=False, max_block_rows=3),
    ):
        assert passed(later, epoch=1) == (expected, False)
    assert passed(build().snapshot().repeat(2)) == (expected * 2, False)
    assert len(list(snapshots.iterdir())) == 1


def test_every_kind_of_leaf_is_kept_though_the_reader_changes_it():
    dataset, expected = every_leaf().snapshot(), list(map(tree, every_leaf()))
    assert list(map(tree, dataset)) == list(map(tree, dataset)) == expected
    rows = Dataset.range(900).batch(3, drop_remainder=True).snapshot()
    for row in rows:
        row[:] = -1
    assert np.array_equal(np.concatenate(list(rows)), np.arange(900))


def test_another_function_argument_seed_or_file_misses_it(tmp_path):
    def build(fn="lambda s: len(s)", count=9, seed=0):
        lines = Dataset.from_text(tmp_path / "lines.txt").take(count)
        return lines.map(fn).snapshot().with_options(seed=seed)

    def opaque(extra):
        return fl.function(thread_safe=True)(lambda s: len(s.split("|")) + extra)

    (tmp_path / "lines.txt").write_text("a\nbb\n")
    assert [passed(build()) for _ in range(2)] == [([1, 2], True), ([1, 2], False)]
    assert passed(build("lambda s: len(s) + 1")) == ([2, 3], True)
    assert [passed(build(opaque(n)))[0] for n in (0, 1)] == [[1, 1], [2, 2]]
    assert passed(build(count=1)) == ([1], True)
    assert passed(build(seed=1)) == ([1, 2], True)
    (tmp_path / "lines.txt").write_text("aa\nb\n")
    assert passed(build()) == ([2, 1], True)


def test_a_change_between_the_samples_of_a_large_file_misses_it(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "HASHED_BYTES", 0)
    path = tmp_path / "large.txt"
    for letter in "ab":
        path.write_text(f"{'x' * 5000}\n{letter}\n{'x' * 500_000}\n")
        os.utime(path, (1, 1))
        assert list(Dataset.from_text(path).snapshot())[1] == letter


@pytest.mark.parametrize("twice", [False, True])
def test_a_changed_file_that_a_function_opened_misses_it(tmp_path, twice):
    path = tmp_path / "lines.txt"
    dataset = Dataset.from_list([str(path)]).flat_map("lambda f: Dataset.from_text(f)").snapshot()
    path.write_text("old\n")
    assert list(dataset) == ["old"]
    dataset = dataset.take(5).snapshot() if twice else dataset
    assert [passed(dataset) for _ in range(2)] == [(["old"], False)] * 2
    path.write_text("newer\n")
    assert dataset[0] == "newer"


def test_a_partial_pass_is_not_kept(snapshots):
    dataset = Dataset.range(10**8).snapshot()
    assert list(dataset.take(3)) == list(dataset.skip(0).take(3)) == [0, 1, 2]
    until(lambda: not list(snapshots.iterdir()))


def test_a_reader_that_stops_at_the_last_element_completes_it():
    dataset = Dataset.range(5).snapshot().take(5).with_options(optimize=False)
    assert [passed(dataset)[1] for _ in range(2)] == [True, False]


def test_learning_what_a_function_gives_writes_nothing(snapshots):
    shuffled = Dataset.range(4).shuffle().snapshot().repeat(3)
    mapped = shuffled.map(fl.function(thread_safe=True)(lambda x: int(str(x))))
    assert not snapshots.exists()
    assert list(mapped) == list(Dataset.range(4).shuffle()) * 3


def test_failures_are_kept_in_their_places(monkeypatch, snapshots):
    monkeypatch.setattr(writing, "BLOCK_BYTES", 3000)
    failing = Dataset.range(60).map("lambda x: np.arange(40)[x + x % 3 * 10]").batch(1)
    dataset, expected = failing.snapshot(), list(map(repr, slots(failing.node)))
    assert sum("IndexError" in slot for slot in expected) == 30
    for _ in range(2):
        assert list(map(repr, slots(dataset.node))) == expected
    shuffled = [list(map(repr, slots(d.shuffle(seed=2).node))) for d in (dataset, failing)]
    assert shuffled[0] == shuffled[1]


@pytest.mark.parametrize("there_before", [False, True])
@pytest.mark.parametrize("there_after", [False, True])
def test_a_checkpoint_holds_with_or_without_it(snapshots, there_before, there_after):
    source = Dataset.range(30).filter("lambda x: x % 4 > 0").shuffle(5).map(NOISE)
    dataset, expected = source.snapshot().with_options(max_block_rows=4), list(source)
    if there_before:
        list(dataset)
    elements = dataset.iterate()
    states = [elements.state_dict(), *(elements.state_dict() for _ in elements)]
    for position, state in enumerate(states):
        if not there_after:
            clear(snapshots)
        assert list(dataset.iterate(resume=state)) == expected[position:]


def test_it_gives_random_access_to_a_stream_of_unknown_length(snapshots):
    source = Dataset.range(300).map(NOISE).filter("lambda x: x % 1 < 0.5").with_options(seed=4)
    dataset, expected = source.snapshot(), list(source)
    for check in (
        lambda: len(dataset) == len(expected),
        lambda: dataset[[7, -1]] == [expected[7], expected[-1]],
        lambda: list(dataset.batch(4)[1]) == expected[4:8],
        lambda: list(dataset.shuffle(seed=1)) == list(source.shuffle(seed=1)),
    ):
        clear(snapshots)
        assert check() and check()
        assert passed(dataset) == (expected, False)
        assert dataset.cardinality() == fl.UNKNOWN


def test_a_whole_shuffle_holds_nothing(monkeypatch):
    monkeypatch.setattr(BUDGET, "limit", BUDGET.held + 5_000_000)
    source = Dataset.range(2000).filter("lambda x: x > 0").map("lambda x: np.full(1000, x)")
    assert sorted(row[-1] for row in source.snapshot().shuffle()) == list(range(1, 2000))
    with pytest.raises(fl.RunError, match="budget"):
        list(source.shuffle().with_options(optimize=False))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("damage", ["flip", "cut", "empty"])
def test_a_damaged_snapshot_is_made_again(snapshots, caplog, shuffled, damage):
    dataset = Dataset.range(600_000).snapshot()
    dataset = (dataset.shuffle() if shuffled else dataset).batch(100_000)
    expected = np.array(list(dataset))
    (path,) = snapshots.iterdir()
    if damage == "flip":
        flip_byte(path, 3_000_000)
    else:
        os.truncate(path, 3_000_000 * (damage == "cut"))
    assert np.array_equal(list(dataset.iterate()), expected)
    assert "will be made again" in caplog.text
    assert not passed(dataset)[1]


def test_deleting_it_does_not_disturb_a_reader(snapshots):
    dataset = Dataset.range(1_000_000).snapshot().shuffle().batch(10_000)
    found = []
    for index, batch in enumerate(dataset):
        found.append(batch)
        if index % 30 == 0:
            clear(snapshots)
    assert np.array_equal(found, list(dataset.iterate()))


def test_writers_at_once_leave_one_file(snapshots):
    def total(_):
        return sum(batch.sum() for batch in Dataset.range(10**6).snapshot().batch(10**4))

    paused = iter(Dataset.range(10**6).snapshot().prefetch(1))
    assert next(paused) == 0
    with paused, ThreadPoolExecutor(4) as pool:
        assert set(pool.map(total, range(4))) == {10**6 * (10**6 - 1) // 2}
        assert len(Store(snapshots.parent).entries()) == 1
        assert sum(1 for _ in paused) == 10**6 - 1
    assert len(list(snapshots.iterdir())) == 1


@posix
def test_what_a_killed_writer_left_is_cleared_away_later(snapshots):
    script = "import feedline as fl; it = iter(fl.Dataset.range(10**9).snapshot()); next(it)"
    command = [sys.executable, "-c", f"{script}; print(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert Store(snapshots.parent).entries() == []
        assert len(list(snapshots.iterdir())) == 1
        writer.kill()
    assert list(Dataset.range(3).snapshot()) == [0, 1, 2]
    assert [path.suffix for path in snapshots.iterdir()] == [".arrow"]


@posix
def test_a_full_disk_costs_the_snapshot_and_not_the_stream(tmp_path, snapshots):
    printed = run_script(
        tmp_path,
        """
        import logging, resource, sys
        import feedline as fl

        logging.basicConfig(stream=sys.stdout)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))
        dataset = fl.Dataset.range(10**6).snapshot()
        print(sum(batch.sum() for batch in dataset.batch(10**4)))
        for act in (lambda: dataset[5], lambda: fl.Dataset.range(10**6).save("saved")):
            try:
                act()
            except fl.RunError as error:
                print(error)
        """,
    )
    for words in (
        "could not be written to",
        "499999500000",
        "make room",
        "could not write to saved",
    ):
        assert words in printed
    assert [*snapshots.iterdir(), *(tmp_path / "saved").iterdir()] == []


def test_a_function_cannot_snapshot_its_element():
    with pytest.raises(fl.SpecError):
        Dataset.range(6).window(2).flat_map("lambda w: w.snapshot()")
    with pytest.raises(fl.SpecError, match="no fingerprint"):
        next(iter(Dataset.range(6).window(2))).snapshot()


def test_a_server_keeps_snapshots_in_its_state_folder(client, server):
    dataset = Dataset.range(11).map(NOISE).snapshot(name="served")
    id = client.register(dataset)["id"]
    assert list(client.stream(id)) == list(client.stream(id, epoch=1)) == list(dataset)
    made = [entry.manifest.steps for entry in Store(server.state).entries()]
    assert ["range", "map", "snapshot 'served'"] in made
