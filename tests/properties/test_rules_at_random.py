"""With and without the optimizer's rules, random pipelines give the same bits and failures.

`PROPERTY_SEEDS=0:5000` runs the pipelines of those seeds.
"""

import functools
import json
import os
import pickle
import random
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline.elements.tree import map_tree
from feedline.graph.context import Context
from feedline.graph.scope import current_scope
from feedline.optimizer.driver import RULES, optimize
from tests.properties.naive_pipelines import built, pipeline_text, write_files
from tests.support.trees import read

USUAL = 50
SEEDS = range(*map(int, os.environ.get("PROPERTY_SEEDS", f"0:{USUAL}").split(":")))
# These may leave out the failure of a value that nothing reads.
SPARING = {"prune_columns", "push_filters", "push_selections", "push_filter_into_parquet"}


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    write_files(folder := tmp_path_factory.mktemp("files"))

    @functools.lru_cache(USUAL)
    def made(seed):
        options = {"seed": seed % 3, "latency_stats": seed % 10 == 0}
        return built(pipeline_text(seed), folder).with_options(**options)

    return made


def bits(element):
    def of_leaf(leaf):
        array = np.asarray(leaf, object if isinstance(leaf, str | bytes) else None)
        return (
            array.dtype,
            array.shape,
            array.tolist() if array.dtype.hasobject else array.tobytes(),
        )

    return list(element), map_tree(of_leaf, element)


def outcome(iterator):
    with iterator:
        elements, error = read(iterator)
    assert error is None or "the run failed" not in str(error), error
    return [*map(bits, elements)], error and (type(error), str(error))


class Witness(Context):
    """Runs a plan past its failures, and notes them."""

    def __init__(self, dataset, root, epoch):
        super().__init__(current_scope(), dataset.plan.options.seed, epoch)
        self.ignored, self.failing = [], set()
        self.slots = [
            str(block.failures[0]) if block.failures else bits(next(block.elements()))
            for whole in self.open(root)
            for block in whole.cut_at(*range(len(whole)))
        ]

    def open(self, node, cursor=None):
        for block in super().open(node, cursor):
            self.failing.update([node] if block.failures else [])
            yield block

    def dropped(self, node, errors):
        self.ignored += map(str, errors)


def may_differ(dataset, witness):
    """Whether a step failed that no `ignore_errors` follows, and a rule might have spared it."""
    root = dataset.plan.written
    guarded = {s for node in root.walk() if node.op == "ignore_errors" for s in node.walk()}
    fired = set(dataset.plan.rewrites)
    if "optimize_nested" in fired:
        fired |= SPARING - set(dataset.plan.options.disabled_rules)
    return bool(fired & SPARING and witness.failing & (set(root.walk()) - guarded))


@pytest.mark.parametrize("seed", SEEDS)
def test_rules_change_nothing(seed, pipeline):
    rng, dataset = random.Random(seed), pipeline(seed)
    if rng.random() < 0.3:
        dataset = dataset.with_options(disabled_rules=rng.sample(sorted(RULES), 5))
    try:
        check(dataset, rng, pipeline_text(seed))
    except BaseException as error:
        error.add_note(f"{pipeline_text(seed)}\n{dataset.plan.options}\n{dataset.explain()}")
        raise


def check(dataset, rng, text):
    def varied(optimize):
        return dataset.with_options(
            optimize=optimize, max_block_rows=rng.choice([1, 3, 8, 8, None, None])
        )

    plan, epoch = dataset.plan, rng.choice([0, 2])
    assert optimize(plan.root, plan.options) == (plan.root, [])
    plain, ruled = (Witness(dataset, root, epoch) for root in (plan.written, plan.root))
    wanted, found = (outcome(varied(on).iterate(epoch=epoch)) for on in (False, True))
    assert found[0] == ruled.slots[: len(found[0])]
    if found != wanted and may_differ(dataset, plain):
        if ".shuffle(" not in text:
            assert wanted[1] and found[0][: len(wanted[0])] == wanted[0]
        return
    assert found == wanted
    if not may_differ(dataset, plain):
        assert ruled.slots == plain.slots
        if not any(step in text for step in (".take", "zip", ".cache")):  # these stop early
            assert sorted(ruled.ignored) == sorted(plain.ignored)

    # A checkpoint of either plan resumes both.
    pause = rng.randint(0, len(wanted[0]))
    with varied(rng.random() < 0.8).iterate(epoch=epoch) as iterator:
        assert [*map(bits, islice(iterator, pause))] == wanted[0][:pause]
        state = json.loads(json.dumps(iterator.state_dict()))
    assert outcome(varied(rng.random() < 0.8).iterate(resume=state)) == (
        wanted[0][pause:],
        wanted[1],
    )

    if not wanted[1]:
        rank, uneven = rng.randrange(3), "batch(" not in text or rng.random() < 0.3
        assert len({repr(of_rank(varied(on), rank, epoch, uneven)) for on in (False, True)}) == 1
    if rng.random() < 0.2 and not any(name in text for name in ("doubled", "noisy", "impure")):
        assert Witness(dataset, pickle.loads(pickle.dumps(plan.root)), epoch).slots == ruled.slots


def of_rank(dataset, rank, epoch, uneven):
    try:
        return outcome(dataset.iterate(rank, 3, epoch, uneven=uneven))
    except fl.SpecError as error:
        return str(error)


def test_every_rule_fires(pipeline):
    fired = {name for seed in range(USUAL) for name in pipeline(seed).plan.rewrites}
    assert fired == set(RULES)
