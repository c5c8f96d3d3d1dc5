"""Random access, materialize, cache, restructure, reduce, and the memory budget."""

import gc
import json

import numpy as np
import pytest

import feedline as fl
from feedline import ArraySpec, Dataset
from feedline.runtime.budget import BUDGET
from tests.support.trees import read
from tests.support.waiting import until


def watched(source):
    """The source, and a list of the elements that have been read from it."""
    seen = []

    @fl.function(thread_safe=True, element_spec=source.element_spec)
    def note(x):
        seen.append(int(x))
        return x

    return source.map(note), seen


def test_indexing_reads_only_what_is_asked():
    numbers, seen = watched(Dataset.range(10**12))
    batches = numbers.skip(10).shard(2, 1).batch(3)
    assert len(batches) == -(-(10**12 - 10) // 6)
    assert batches[5].tolist() == seen == [41, 43, 45]
    seen.clear()
    assert numbers.shuffle().enumerate()[[7, -1, 7]] == list(
        zip([7, 10**12 - 1, 7], seen, strict=True)
    )
    assert numbers[2:9:3] == [2, 5, 8]


def test_indexing_says_why_it_cannot():
    with pytest.raises(IndexError, match="index 5 is outside the dataset's 5 elements"):
        Dataset.range(5)[[0, 5]]
    odd = Dataset.range(5).filter(lambda x: x % 2 == 1).batch(1)
    with pytest.raises(fl.SpecError, match=r"step 2 \(filter\).*materialize"):
        odd[0]
    with pytest.raises(TypeError, match="materialize"):
        len(odd)


def test_materialize_runs_its_input_once_and_gives_random_access():
    numbers, seen = watched(Dataset.range(20))
    odd = numbers.filter(lambda x: x % 2 == 1).materialize()
    assert (len(odd), odd[3], odd[[0, -1]]) == (10, 7, [1, 19])
    assert sorted(odd.shuffle()) == list(odd) == list(range(1, 20, 2))
    assert sorted(seen) == list(range(20))


def test_materialize_raises_a_failure_of_its_input():
    with pytest.raises(fl.DataError, match=r"step 2 \(map\)"):
        Dataset.range(5).map(lambda x: np.arange(3)[x]).materialize()


@pytest.mark.parametrize("passes", [lambda ds: ds, lambda ds: ds.shuffle()])
def test_after_a_full_pass_nothing_upstream_of_a_cache_runs(passes):
    numbers, seen = watched(Dataset.range(50))
    cached = numbers.cache()
    assert sorted(passes(cached)) == sorted(passes(cached).repeat(2).unique()) == list(range(50))
    assert list(cached.batch(50).unbatch()) == list(range(50))
    assert sorted(seen) == list(range(50))


def test_a_partly_read_cache_is_not_taken_for_complete():
    cached = Dataset.range(5000).filter(lambda x: x >= 0).cache().with_options(max_block_rows=10)
    with cached.iterate() as begun:
        assert read(begun, 25)[0] == list(range(25))
        state = begun.state_dict()
    assert list(cached.take(3)) == [0, 1, 2]
    assert list(cached.iterate(resume=state)) == list(range(25, 5000))
    assert list(cached) == list(cached) == list(range(5000))


@pytest.mark.parametrize(
    "before",
    [
        lambda numbers: numbers.flat_map(lambda x: Dataset.range(x % 4).map(lambda y: y + 9 * x)),
        lambda numbers: numbers.interleave(lambda x: Dataset.range(x).shuffle(2).take(3), 3, 2),
        lambda numbers: numbers.skip(3),
    ],
    ids=["flat_map", "interleave", "skip"],
)
def test_checkpoints_of_a_filling_and_a_full_cache_resume_in_either(before):
    def cached():
        return before(Dataset.range(8)).cache().repeat(2).with_options(max_block_rows=3)

    full, rows, states = cached(), [], []
    for row in (elements := full.iterate()):
        rows.append(row)
        states.append(json.loads(json.dumps(elements.state_dict())))
    for taken, state in enumerate(states, 1):
        for resumed in (cached(), full):
            assert list(resumed.iterate(resume=state)) == rows[taken:]


def test_a_cache_fixes_the_draws_upstream_whichever_epoch_fills_it():
    def cached():
        return Dataset.range(20).shuffle().map(lambda x: x + fl.random.uniform()).cache()

    assert list(cached().iterate(epoch=3)) * 2 == list(cached().repeat(2))


def test_restructure_renames_leaves_and_checks_tighter_shapes():
    pairs = Dataset.from_list([(1, [1, 2]), (2, [3]), (3, [4, 5])])
    spec = {"id": ArraySpec("int64"), "pair": ArraySpec("int64", [2])}
    named = pairs.restructure(spec)
    assert named.element_spec == spec
    assert "element['pair'] has the shape [1], not [2]" in str(read(named)[1])
    (batch,) = named.ignore_errors().batch(2)
    assert (batch["id"].tolist(), batch["pair"].tolist()) == ([1, 3], [[1, 2], [4, 5]])
    with pytest.raises(fl.SpecError, match="another number of leaves"):
        pairs.restructure(ArraySpec("int64"))
    with pytest.raises(fl.SpecError, match=r"element\[0\] is int64, which cannot be float32"):
        pairs.restructure((ArraySpec("float32"), ArraySpec("int64", [2])))


def test_restructure_matches_a_dict_by_its_keys():
    row = Dataset.from_tensors({"a": 1, "b": 2})
    assert list(row.restructure({"b": ArraySpec(int), "a": ArraySpec(int)})) == [{"a": 1, "b": 2}]


def test_reduce():
    numbers = Dataset.range(5)
    assert numbers.reduce(0, lambda total, x: total + x) == 10
    assert numbers.take(0).reduce(7, "lambda total, x: total + x") == 7
    assert numbers.reduce([9], lambda s, x: np.concatenate([s, [x]])).tolist() == [9, 0, 1, 2, 3, 4]
    assert numbers.enumerate().reduce({"n": 0}, lambda s, p: {"n": s["n"] + p[0] * p[1]}) == {
        "n": 30
    }
    with pytest.raises(fl.DataError, match=r"step 2 \(reduce\) failed: IndexError"):
        numbers.reduce(0, lambda total, x: np.arange(3)[x])
    with pytest.raises(fl.SpecError, match="never ends"):
        numbers.repeat().reduce(0, lambda total, x: total + x)


MANY = 10**9
HOLDERS = {
    "unique": lambda rows: rows.unique(),
    "cache": lambda rows: rows.cache(),
    "materialize": lambda rows: rows.materialize(),
    "shuffle": lambda rows: rows.shuffle(),
    "shuffle buffer": lambda rows: rows.shuffle(MANY),
    "batch": lambda rows: rows.batch(MANY),
    "padded_batch": lambda rows: rows.padded_batch(MANY),
    "rebatch": lambda rows: rows.rebatch(MANY),
    "sliding_window_batch": lambda rows: rows.sliding_window_batch(MANY),
    "window": lambda rows: rows.window(MANY),
    "bucket_by_sequence_length": lambda rows: rows.bucket_by_sequence_length(len, [], [MANY]),
    "pack": lambda rows: rows.pack(MANY),
    "pack best_fit": lambda rows: rows.pack(8, "best_fit", max_wait=MANY),
    "group_by_window": lambda rows: rows.group_by_window(lambda v: v[0], lambda k, d: d, 2),
    "group_by_reducer": lambda rows: rows.group_by_reducer(
        lambda v: v[0], lambda k: np.zeros(100, np.int64), lambda s, v: s + v, lambda s: s
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_step_that_holds_data_stops_at_the_budget(holder, small_budget):
    before = BUDGET.held
    rows = Dataset.range(200_000).filter(lambda x: x >= 0).map(lambda x: np.full(100, x))
    with pytest.raises(fl.RunError, match=rf"step 4 \({holder.split()[0]}\).*memory budget"):
        for _ in HOLDERS[holder](rows).ignore_errors():
            pass
    assert BUDGET.held <= before


def test_a_cache_counts_against_the_budget_until_it_is_gone(small_budget):
    before = BUDGET.held
    cached = Dataset.range(100_000).cache()
    assert sum(map(len, cached.batch(10_000))) == 100_000
    assert BUDGET.held >= before + 800_000
    del cached

    def is_freed():
        gc.collect()
        return BUDGET.held <= before

    until(is_freed)
