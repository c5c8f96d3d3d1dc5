"""Where each rule fires and what it makes, and where it must not."""

import numpy as np
import pytest

import feedline as fl
from feedline.optimizer.driver import RULES, optimize
from tests.support.pictures import encoded, picture
from tests.support.trees import read, tree

N = np.arange(24)
ROWS = fl.Dataset.from_tensor_slices({"n": N, "w": N / 2})


def heavy(n):
    return np.sqrt(np.arange(4096.0) + n)


def enlarge(row):
    return {**row, "v": heavy(row["n"])}


def draw(row):
    return {**row, "v": heavy(row["n"]) + fl.random.uniform(), "u": fl.random.uniform()}


def fail_on_odd(row):
    return {**row, "v": heavy(row["n"])[row["n"] % 2 * 5000]}


def is_even(row):
    return row["n"] % 2 == 0


def opaque(pure):
    spec = {"n": fl.ArraySpec("int64"), "v": fl.ArraySpec("float64", [4096])}
    how = {"pure": pure, "thread_safe": True, "element_spec": spec}
    return fl.function(lambda row: {"n": row["n"], "v": heavy(row["n"])}, **how)


def only_n(row):
    return row["n"]


LARGE, DRAWN, FAILING = ROWS.map(enlarge), ROWS.map(draw), ROWS.map(fail_on_odd)
CONSTANT = ROWS.map(lambda row: {"n": row["n"], "t": np.arange(9.0)})
BATCHES = ROWS.batch(5).map(lambda b: {**b, "v": heavy(b["n"].sum())})
SUMS = ROWS.filter(lambda row: heavy(row["n"]).sum() % 4 < 3)
RAGGED = ROWS.map(lambda row: np.arange(row["n"] * 50.0))

# The steps after the source, with only this rule on.
FIRES = {
    "push_filters": {
        "a passed-on column": (LARGE.filter(is_even), "filter map"),
        "a cheap result": (
            ROWS.map(lambda r: {"n": r["n"] + 1, "v": heavy(r["n"])}).filter(is_even),
            "filter map",
        ),
        "a random map": (DRAWN.filter(is_even), "numbered filter map"),
        "a random filter": (LARGE.filter(lambda r: fl.random.uniform() < 0.5), "filter map"),
        "a filter that can fail": (
            LARGE.filter(lambda row: np.arange(20)[row["n"]] > 3),
            "sieve map filter",
        ),
        "a costly filter": (SUMS.filter(is_even), "filter filter"),
    },
    "push_selections": {
        "take": (DRAWN.take(5), "take map"),
        "skip": (DRAWN.prefetch(2).skip(5), "numbered skip map prefetch"),
        "shard": (DRAWN.shard(3, 1), "numbered shard map"),
        "pure Python": (ROWS.map(opaque(True)).shard(3, 1), "shard map"),
        "batches": (LARGE.batch(5).skip(1).take(2), "skip take map batch"),
    },
    "shuffle_before_maps": {
        "a random map": (DRAWN.shuffle(9), "numbered shuffle map"),
        "a failing one": (
            LARGE.map(fail_on_odd).map(enlarge).shuffle(9).ignore_errors(),
            "shuffle map map map ignore_errors",
        ),
        "the smallest place": (
            LARGE.map(lambda row: {"n": row["v"].argmax()}).map(enlarge).shuffle(9),
            "map map shuffle map",
        ),
    },
    "prune_columns": {
        "a result": (DRAWN.map(lambda row: row["u"]), "map map"),
        "before a copy": (ROWS.shuffle(5).batch(2).map(only_n), "select shuffle batch map"),
        "a mixture": (
            fl.Dataset.sample_from_datasets([ROWS, ROWS]).map(only_n),
            "select from_tensor_slices select sample_from_datasets map",
        ),
        "nested datasets": (
            ROWS.flat_map(lambda row: fl.Dataset.from_tensors(row).repeat(2)).map(only_n),
            "flat_map map",
        ),
    },
    "fold_constants": {
        "without a warning": (
            ROWS.map(lambda r: (r["n"], 0)).map(lambda n, zero: n // zero + zero // zero),
            "map map",
        ),
        "across a filter": (
            CONSTANT.filter(is_even).map(lambda row: np.exp(row["t"]).sum() * row["n"]),
            "map filter map",
        ),
    },
    "share_subexpressions": {
        "a filter and a map": (
            SUMS.filter(is_even).map(lambda row: heavy(row["n"]).sum()),
            "filter filter map",
        ),
        "two maps": (
            ROWS.map(lambda r: (r["n"], heavy(r["n"]).sum())).map(lambda n, s: heavy(n).sum() - s),
            "map map",
        ),
    },
    "fuse_filters": {"two": (SUMS.filter(is_even), "fused_filter")},
    "fuse_map_and_filter": {"random": (DRAWN.filter(lambda r: r["u"] < 0.5), "fused_filter")},
    "fuse_shuffle_and_repeat": {
        "whole": (ROWS.shuffle().repeat(9), "shuffle_and_repeat"),
        "a large buffer": (ROWS.shuffle(99, seed=1).repeat().take(200), "shuffle_and_repeat take"),
    },
    "parallelize_batches": {"padding": (RAGGED.padded_batch(200), "map padded_batch")},
}
STAYS = {
    "eliminate_noops": {
        "it hides the size from a split": ROWS.filter(lambda row: True).split([0.5, 0.5], 0),
    },
    "push_filters": {
        "it reads the costly result": LARGE.filter(lambda row: row["v"][0] > 2),
        "it reads a draw": DRAWN.filter(lambda row: row["u"] < 0.5),
        "failures are counted": FAILING.filter(is_even).ignore_errors(),
        "the map is cheap": ROWS.map(lambda row: {"n": row["n"] + 1}).filter(is_even),
        "the map is Python": ROWS.map(opaque(True)).filter(is_even),
        "the filter before it draws": LARGE.filter(
            lambda r: fl.random.uniform() < r["v"][0]
        ).filter(is_even),
        "it is measured": LARGE.latency_stats("t").filter(is_even),
        "ranks cut the batches": BATCHES.filter(lambda b: b["n"][0] > 0),
    },
    "push_selections": {
        "failures do not count": FAILING.skip(3).ignore_errors(),
        "a shuffle would show the shift": FAILING.shard(2, 0).shuffle(4),
        "a filter counts": SUMS.take(3),
        "the map has effects": ROWS.map(opaque(False)).skip(3),
        "a failure takes its batch": FAILING.batch(2).take(3).ignore_errors(),
        "ranks cut the batches": BATCHES.skip(1),
    },
    "shuffle_before_maps": {
        "the map shrinks": LARGE.cache().map(only_n).shuffle(9),
        "the map has effects": ROWS.map(opaque(False)).shuffle(9),
        "only indices are shuffled": LARGE.shuffle(),
    },
    "prune_columns": {
        "all is delivered": LARGE.shuffle(3),
        "a failure is counted": FAILING.map(lambda row: row["n"] + row["w"]).ignore_errors(),
        "Python may read it": LARGE.map(opaque(True)),
        "a cache is shared": LARGE.cache().map(only_n),
    },
    "fold_constants": {
        "it fails": CONSTANT.map(lambda row: row["t"][row["t"].argmax() + 1] * row["n"]),
        "a shape would change": CONSTANT.map(lambda row: np.arange(row["t"].argmax())),
    },
    "share_subexpressions": {
        "other arguments": SUMS.map(lambda row: heavy(row["w"]).sum()),
        "a changed column": SUMS.map(lambda row: row["n"] + 1).map(lambda n: heavy(n).sum()),
        "draws": ROWS.filter(lambda r: fl.random.normal(size=4096).sum() > 0).map(
            lambda r: fl.random.normal(size=4096).sum()
        ),
    },
    "fuse_filters": {"the second draws": SUMS.filter(lambda row: fl.random.uniform() < 0.5)},
    "fuse_map_and_filter": {
        "other workers": ROWS.map(enlarge, 3).filter(is_even),
        "ranks cut the batches": BATCHES.filter(lambda b: b["n"][0] > 0),
    },
    "fuse_shuffle_and_repeat": {
        "a small buffer": ROWS.shuffle(5).repeat(3),
        "passes differ": ROWS.map(lambda row: fl.random.uniform()).shuffle().repeat(3),
        "no random access": ROWS.filter(is_even).shuffle().repeat(3),
    },
    "parallelize_batches": {"small batches": ROWS.batch(4)},
    "parallelize": {
        "one worker was asked for": ROWS.map(enlarge, 1),
        "a shuffle would run that one on several": ROWS.map(enlarge, 1).shuffle(),
        "a shuffle has a buffer": ROWS.shuffle(5),
        "nested datasets are in memory": ROWS.flat_map(lambda row: fl.Dataset.range(row["n"])),
    },
    "fuse_map_and_batch": {"it pads": RAGGED.padded_batch(4)},
    "work_in_slices": {
        "nothing is decoded": LARGE,
        "nothing follows the decoding": fl.Dataset.from_list([encoded(picture())] * 2).map(
            lambda data: fl.image.decode(data)
        ),
    },
}


def cases(table):
    return [
        pytest.param(rule, case, id=f"{rule}: {name}")
        for rule, named in table.items()
        for name, case in named.items()
    ]


def with_only(rule, dataset):
    return dataset.with_options(disabled_rules=[name for name in RULES if name != rule])


def outcome(dataset):
    elements, error = read(dataset.iterate(epoch=1))
    return [tree(element) for element in elements], str(error)


@pytest.mark.parametrize(("rule", "case"), cases(FIRES))
def test_it_fires(rule, case):
    dataset, ops = case
    plan = with_only(rule, dataset).plan
    assert plan.rewrites == [rule]
    assert [node.op for node in plan.root.walk()][1:] == ops.split()
    assert optimize(plan.root, plan.options) == (plan.root, [])
    wanted = outcome(dataset.with_options(optimize=False))
    assert outcome(with_only(rule, dataset)) == outcome(dataset) == wanted


@pytest.mark.parametrize(("rule", "dataset"), cases(STAYS))
def test_it_must_not_fire(rule, dataset):
    assert with_only(rule, dataset).plan.rewrites == []
    assert outcome(dataset) == outcome(dataset.with_options(optimize=False))
