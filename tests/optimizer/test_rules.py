import numpy as np
import pytest

import feedline as fl
from feedline.optimizer.driver import optimize

NUMBERS = fl.Dataset.range(23)
ADD = NUMBERS.map(lambda x: x + 1)
NOISE = NUMBERS.map(lambda x: x + fl.random.uniform())
FAILING = NUMBERS.map(lambda x: np.arange(4)[x % 5])

CASES = {
    "no-ops": (
        NUMBERS.take(-1)
        .skip(0)
        .shard(1, 0)
        .repeat(1)
        .shuffle(1)
        .map(lambda x: x)
        .filter(lambda x: True)
        .prefetch(0),
        ["range"],
        ["eliminate_noops"],
    ),
    "steps that only look like no-ops": (
        NUMBERS.take(22).skip(1).shard(2, 0).repeat(2).shuffle(2),
        ["range", "take", "skip", "shard", "repeat", "shuffle"],
        [],
    ),
    "a repeat that keys random draws": (
        NOISE.repeat(1),
        ["range", "map", "repeat"],
        ["parallelize"],
    ),
    "maps across a no-op": (
        NOISE.skip(0).map(lambda x: x * fl.random.uniform()).map(lambda x: -x),
        ["range", "fused_map"],
        ["eliminate_noops", "parallelize", "fuse_maps"],
    ),
    "maps with different workers": (
        ADD.map(lambda x: x * 2, 1),
        ["range", "map", "map"],
        ["parallelize"],
    ),
    "map and batch": (
        ADD.batch(5, drop_remainder=True),
        ["range", "map_and_batch"],
        ["parallelize", "fuse_map_and_batch"],
    ),
    "a failing map and batch": (
        FAILING.batch(3).ignore_errors(),
        ["range", "map_and_batch", "ignore_errors"],
        ["parallelize", "fuse_map_and_batch"],
    ),
    "a map with another consumer": (
        fl.Dataset.zip([ADD.batch(4), ADD]),
        ["range", "map_and_batch", "range", "map", "zip"],
        ["parallelize", "fuse_map_and_batch"],
    ),
    "a filter between map and batch": (
        ADD.filter(lambda x: x > 3).batch(4),
        ["range", "fused_filter", "batch"],
        ["parallelize", "fuse_map_and_filter"],
    ),
}


@pytest.mark.parametrize(("ds", "ops", "rules"), CASES.values(), ids=CASES)
def test_plan_and_results(ds, ops, rules):
    assert [node.op for node in ds.plan.root.walk()] == [*ops, "prefetch"]
    assert ds.plan.rewrites == [*rules, "inject_prefetch"]
    np.testing.assert_equal(list(ds.iterate()), list(ds.with_options(optimize=False).iterate()))
    assert optimize(ds.plan.root, ds.plan.options) == (ds.plan.root, [])


def test_map_and_batch_keeps_the_workers_and_the_remainder():
    ds = NUMBERS.map(lambda x: x + 1, num_parallel_calls=3).batch(5, drop_remainder=True)
    assert "drop_remainder=True)) [workers=3]" in ds.plan.steps[1]
    assert ds.plan.root.spec == fl.ArraySpec("int64", [5])


def test_a_fused_step_still_names_the_one_that_failed():
    with pytest.raises(fl.DataError, match=r"step 3 \(map 'lookup'\)"):
        list(ADD.map(lambda x: np.arange(9)[x], name="lookup").map(lambda x: -x).batch(2))


def test_the_users_prefetch_is_left_alone():
    assert NUMBERS.prefetch(3).plan.steps == ["range(stop=23)", "prefetch(buffer_size=3)"]


def test_explain_shows_both_plans_and_the_rules():
    text = ADD.batch(4).explain()
    assert text.index("As written") < text.index("3. batch(batch_size=4)") < text.index("Optimized")
    assert text.index("Optimized") < text.index("map_and_batch(") < text.index("fuse_map_and_batch")


def test_assert_next_sees_the_optimized_plan():
    def after(ops):
        return NUMBERS.assert_next(ops).skip(0).map(lambda x: x + 1).batch(30)

    for ops in (["map_and_batch", "prefetch"], ["map", "batch"]):
        assert len(list(after(ops))) == 1
    with pytest.raises(fl.SpecError, match="but the plan has"):
        list(after(["skip"]))
    assert len(list(after(["skip"]).with_options(optimize=False))) == 1


def test_the_longest_chain_allowed_runs():
    ds = NUMBERS
    for number in range(255):
        ds = ds.map(lambda x: x + 1) if number % 2 else ds.filter(lambda x: x >= 0)
    for optimized in (True, False):
        assert list(ds.with_options(optimize=optimized)) == list(range(127, 150))
    with pytest.raises(fl.SpecError, match="at most 256 steps"):
        ds.take(1)


def test_ranks_cut_the_same_batches_when_the_only_random_step_is_removed():
    rows = fl.Dataset.range(10).map(lambda n: (n, fl.random.uniform())).map(lambda n, _: n)
    ruled = rows.batch(4).map(lambda batch: batch - batch.min()).repeat(1)
    plain = ruled.with_options(optimize=False)
    np.testing.assert_equal(list(ruled.iterate(1, 2)), list(plain.iterate(1, 2)))
