"""The rule push_rank_share: ranks that run apart get the same for a part of the work."""

import functools
import gzip
import itertools
import json
import random

import numpy as np
import pytest

import feedline as fl
from feedline.sources.image_folder import FromImageFolder
from tests.support import functions
from tests.support.pictures import encoded, picture
from tests.support.records import example, write_tfrecord
from tests.support.trees import read, tree

RULE = "push_rank_share"


class Calls(list):
    """A costly random function, which notes its calls and fails on the `bad` numbers."""

    def function(self, bad=()):
        def noisy(x):
            self.append(int(x))
            if x in bad:
                raise ValueError(f"bad {x}")
            return x + np.float64(fl.random.uniform())

        return fl.function(noisy, thread_safe=True, element_spec=fl.ArraySpec(np.float64))


def unshared(ds):
    return ds.with_options(disabled_rules=[RULE])


def outcome(ds, *rank, count=200, **how):
    with ds.iterate(*rank, **how) as iterator:
        elements, error = read(iterator, count)
    return [tree(element) for element in elements], error and str(error)


def numbers(size=61):
    return fl.Dataset.range(size)


def noise(ds):
    return ds.map(lambda x: x + fl.random.uniform())


SHARED_OUT = {
    "rows": lambda f: numbers(60).map(f),
    "batch": lambda f: numbers().shuffle(9).map(f).batch(5),
    "filter first": lambda f: numbers().filter(lambda x: x % 7 > 0).map(f).batch(4),
    "maps of batches": lambda f: noise(numbers().map(f).batch(5)),
    "drop_remainder": lambda f: numbers().map(f).batch(4, drop_remainder=True),
    "repeat": lambda f: noise(numbers(23).map(f).repeat(3)).batch(6),
    "repeated batches": lambda f: numbers(23).map(f).batch(6).prefetch(2).repeat(3),
    "take": lambda f: numbers().map(f).batch(3).take(17),
    "buffer": lambda f: numbers().map(f).repeat(2).shuffle(20).batch(7),
    "whole shuffle": lambda f: numbers().map(f).shuffle().repeat(2).batch(7),
    "zip": lambda f: fl.Dataset.zip({"x": numbers().map(f), "y": noise(numbers())}).batch(5),
    "concatenate": lambda f: numbers(20).map(f).concatenate(numbers(9).map(f)).batch(4),
    "mixture": lambda f: fl.Dataset.sample_from_datasets(
        [numbers(30).map(f), numbers(9).shuffle().map(f).repeat(2)]
    ).batch(5),
    "padding": lambda f: numbers().map(f).map(lambda x: np.arange(int(x) % 6)).padded_batch(6),
    "ragged": lambda f: numbers().map(f).map(lambda x: np.arange(int(x) % 6)).ragged_batch(6),
    "batches of batches": lambda f: numbers(62).map(f).batch(2, drop_remainder=True).batch(4),
}


@pytest.mark.parametrize("block_rows", [2, None])
@pytest.mark.parametrize("case", SHARED_OUT)
def test_ranks_get_the_same_elements_and_do_each_rows_work_once(case, block_rows):
    calls = Calls()
    ds = SHARED_OUT[case](calls.function()).with_options(max_block_rows=block_rows)
    assert RULE in ds.explain()
    wanted = [outcome(unshared(ds), rank, 3, epoch=2) for rank in range(3)]
    whole = len(calls) // 3
    calls.clear()
    assert [outcome(ds, rank, 3, epoch=2) for rank in range(3)] == wanted
    assert all(error is None for _, error in wanted)
    # The cut parts of a padded batch are each taken from all of it.
    assert 0 < len(calls) <= whole + (12 if case in ("padding", "ragged") else 0)


@pytest.mark.parametrize("case", SHARED_OUT)
def test_checkpoints_pass_between_runs_with_and_without_the_rule(case):
    rng, calls = random.Random(case), Calls()
    ds = SHARED_OUT[case](calls.function()).with_options(max_block_rows=3)
    wanted, state, position = outcome(ds)[0], None, 0
    for run in itertools.cycle([ds, unshared(ds), ds, ds]):
        ranks = rng.choice([1, 2, 3])
        if position + ranks > len(wanted):
            break
        rank = rng.randrange(ranks)
        with run.iterate(rank, ranks, resume=state, uneven=True) as iterator:
            assert tree(next(iterator)) == wanted[position + rank]
            state = json.loads(json.dumps(iterator.state_dict()))
        position += ranks
    assert state["cursor"]["position"] > 0


@pytest.mark.parametrize("case", ["batch", "repeat", "repeated batches", "zip", "mixture"])
def test_each_rank_computes_only_its_slice_of_a_global_batch(case):
    calls = Calls()
    ds = SHARED_OUT[case](calls.function())
    wanted = [outcome(unshared(ds), rank, 2, global_batch=True) for rank in range(2)]
    whole = len(calls) // 2
    calls.clear()
    assert [outcome(ds, rank, 2, global_batch=True) for rank in range(2)] == wanted
    assert len(calls) <= whole + 1  # an empty slice takes its shape from a row


@pytest.mark.parametrize(
    ("build", "how"),
    [
        (lambda f: numbers().map(f).ignore_errors().batch(4), {}),
        (lambda f: numbers().map(f).filter(lambda x: x > 3).batch(4), {}),
        (lambda f: numbers().map(f).batch(4).shuffle(3), {}),
        (lambda f: numbers().map(f).take(50).shuffle(3).batch(4), {}),
        (lambda f: numbers().map(f).cache().batch(4), {}),
        (lambda f: noise(numbers().map(f).batch(4)), {"global_batch": True}),
        (lambda f: numbers().map(f).padded_batch(4), {"global_batch": True}),
        (lambda f: numbers().map(f).batch(4).with_options(optimize=False), {}),
    ],
)
def test_it_does_not_fire_where_one_ranks_rows_decide_anothers(build, how):
    ds = build(Calls().function(bad=[33]))
    assert not ds.plan.steps_shared_out(**how)
    for rank in range(2):
        assert outcome(ds, rank, 2, **how) == outcome(unshared(ds), rank, 2, **how)


@pytest.mark.parametrize("store", ["cache", "snapshot", "materialize"])
def test_a_whole_shuffle_reads_a_ranks_rows_from_what_was_stored(store):
    stored = getattr(numbers().map(lambda x: x * 2), store)()
    ds = stored.map(Calls().function()).shuffle().batch(4)
    assert outcome(ds, 1, 2) == outcome(unshared(ds), 1, 2)


@pytest.mark.parametrize("select", [lambda ds: ds.skip(2000), lambda ds: ds.shard(3, 1)])
def test_steps_that_the_optimizer_moved_to_the_source_still_select(select):
    pictures = numbers(2030).map(lambda x: np.full((40, 40, 3), x % 256, np.uint8))
    ds = select(pictures.map(lambda image: fl.image.random_crop(image + fl.random.uniform(), 9)))
    assert "push_selections" in ds.plan.rewrites and ds.plan.steps_shared_out()
    how = {"count": 6, "uneven": True}
    assert outcome(ds, 1, 2, **how) == outcome(ds.with_options(optimize=False), 1, 2, **how)


def test_explain_warns_of_repeated_work_only_where_it_is_costly():
    costly, warning = Calls().function(), "each repeat all the work"
    assert warning not in numbers().filter(lambda x: x > 3).map(costly).batch(4).explain()
    assert warning in numbers().map(costly).filter(lambda x: x > 3).map(costly).explain()


def test_a_function_with_state_sees_every_row():
    seen = []
    ds = numbers(12).map(lambda x: seen.append(x) or len(seen)).batch(2)
    assert [batch.tolist() for batch in ds.iterate(1, 2)] == [[3, 4], [7, 8], [11, 12]]


def test_cheap_steps_that_can_fail_still_stop_every_rank():
    ds = numbers(40).map(lambda x: np.full(500, np.arange(17)[x])).map(lambda x: x * 2).batch(2)
    for rank in range(2):
        elements, error = outcome(ds, rank, 2)
        assert len(elements) == 4 and "index 17" in error


def test_numpy_steps_are_shared_out_where_they_compute_on_enough():
    weights = np.ones((600, 600))
    assert numbers().map(lambda x: (np.full(600, x) @ weights).sum()).plan.steps_shared_out()
    assert numbers().map(lambda x: x + weights[0]).batch(2).plan.steps_shared_out()
    assert not numbers().map(lambda x: weights[x, 0] * 2).batch(2).plan.steps_shared_out()


def test_a_costly_steps_failure_stops_its_own_rank_as_it_did():
    ds = numbers(40).map(Calls().function(bad=[22])).batch(2)
    assert outcome(ds, 1, 2) == outcome(unshared(ds), 1, 2)
    assert "bad 22" in outcome(ds, 1, 2)[1]
    assert outcome(ds, 0, 2) == outcome(numbers(40).map(Calls().function()).batch(2), 0, 2)


def test_a_failure_before_the_costly_steps_stops_every_rank():
    rows = numbers(40).map(lambda x: np.arange(22)[x]).filter(lambda x: x >= 0)
    ds = rows.map(Calls().function()).batch(2)
    for rank in range(2):
        assert outcome(ds, rank, 2) == outcome(unshared(ds), rank, 2)
        assert "index 22" in outcome(ds, rank, 2)[1]


def test_only_the_ranks_own_files_are_read(tmp_path, monkeypatch):
    for number in range(24):
        (tmp_path / f"{number % 2}").mkdir(exist_ok=True)
        (tmp_path / f"{number % 2}/{number}.jpg").write_bytes(encoded(picture(32, 32, number)))
    paths, read_files = [], FromImageFolder.read

    def noting(source, ctx, indices):
        paths.extend(indices)
        return read_files(source, ctx, indices)

    monkeypatch.setattr(FromImageFolder, "read", noting)
    files = fl.Dataset.from_image_folder(str(tmp_path))
    for rows in (files, files.shuffle(), files.shuffle(5)):
        ds = rows.map(lambda row: fl.image.random_crop(fl.image.decode(row["image"]), 8)).batch(2)
        wanted = outcome(unshared(ds), 1, 4)
        paths.clear()
        assert outcome(ds, 1, 4) == wanted
        assert len(paths) == 6


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_records_are_read_by_index_where_they_can_be(tmp_path, compress):
    write_tfrecord(tmp_path / "rows", [example(id=[row]) for row in range(50)], compress)
    rows = fl.Dataset.from_tfrecord(str(tmp_path / "rows")).shuffle().repeat(2)
    ids = rows.parse_example({"id": {"dtype": "int64"}}).map(lambda row: row["id"])
    ds = ids.map(Calls().function()).batch(4)
    assert outcome(ds, 1, 3) == outcome(unshared(ds), 1, 3)


def logged(tmp_path, size):
    log = tmp_path / "calls"
    return numbers(size).map(functools.partial(functions.logged, log=str(log))).batch(10), log


@pytest.mark.parametrize("how", [{}, {"global_batch": True}, {"uneven": True}])
def test_a_server_works_for_the_ranks_that_read_from_it(client, tmp_path, how):
    ds, log = logged(tmp_path, 800)
    id = client.register(ds)["id"]
    wanted = [[batch.tolist() for batch in unshared(ds).iterate(r, 5, **how)] for r in range(5)]
    for ranks in ([1], [0, 3], range(5)):
        log.write_text("")
        steps = zip(*(client.stream(id, rank, 5, **how) for rank in ranks), strict=True)
        got = [[batch.tolist() for batch in own] for own in zip(*steps, strict=True)]
        assert got == [wanted[rank] for rank in ranks]
        assert len(log.read_text()) == 160 * len(ranks)


def test_ranks_on_one_server_all_learn_of_a_costly_steps_failure():
    ds = numbers(4000).map(Calls().function(bad=[3002])).batch(2).with_options(max_block_rows=2)
    runs = [ds.plan.open(lambda got: got.block.rows, rank, 3, shared=True) for rank in range(3)]
    steps = []
    for run in runs:
        run.host_in_background()
        steps.append(run.next())
    for rank, run in enumerate(runs):
        with pytest.raises(fl.DataError, match="bad 3002"):
            while True:
                steps[rank] += run.next()
    assert steps == [500] * 3


@pytest.mark.parametrize("after", [lambda ds: fl.Dataset.zip([ds, ds]), lambda ds: ds.batch(2)])
def test_a_random_map_that_a_filter_was_moved_ahead_of_draws_the_same(after):
    how = {"element_spec": fl.ArraySpec("int64"), "thread_safe": True}
    rows = fl.Dataset.range(40).map(fl.function(lambda n: np.arange(30)[n], **how))
    noisy = rows.map(lambda n: (n, fl.random.normal(size=2048)))
    ds = after(noisy.filter(lambda n, _: n % 3 > 0))
    assert "push_filters" in ds.plan.rewrites and ds.plan.steps_shared_out()
    (got, error), (wanted, failure) = (
        read(ds.with_options(optimize=on).iterate(1, 2)) for on in (True, False)
    )
    np.testing.assert_equal(got, wanted)
    assert str(error) == str(failure)
