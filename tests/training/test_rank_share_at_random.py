"""Random pipelines give each rank the same with push_rank_share as without it, and on a
cluster as on the server.

`PROPERTY_SEEDS=0:5000` runs the pipelines of those seeds.
"""

import json
import os
import random

import pytest

import feedline as fl
from tests.properties.files import write_files
from tests.properties.generator import Generator
from tests.properties.recipes import Text
from tests.support.trees import read, tree

SEEDS = range(*map(int, os.environ.get("PROPERTY_SEEDS", "0:24").split(":")))
MOST_READ = 12
MOVED_PAST = ["map", "map", "batch", "batch", "padded_batch", "ragged_batch", "shuffle", "repeat"]
MOVED_PAST += ["take", "skip", "shard", "prefetch", "zip", "concatenate"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("files"))


def costly_pipeline(seed, files):
    """Its maps are Python functions, one of which draws at random."""
    generator, rng = Generator(seed, files), random.Random(seed)
    start = generator.grown(generator.start(), rng.randint(1, 2)).then("enumerate")
    start = start.then("map", fn=Text("lambda n, x: (n, x)"))
    ops = [op for op in MOVED_PAST if op in Generator.STEPS]
    recipe = generator.grown(start, rng.randint(1, 5), ops)

    def drawing(n, x):
        return n + fl.random.integers(0, 2), x

    def function(step, text):
        if step.op != "map" or (step is not start and rng.random() < 0.4):
            return str(text)
        fn = drawing if step is start else text.callable()
        return fl.function(fn, element_spec=step.spec, thread_safe=True)

    return recipe, recipe.dataset_with(function)


def outcome(dataset, pause=0, **how):
    """The elements, their error, and the checkpoint after `pause` of them."""
    try:
        iterator = dataset.iterate(**how)
    except fl.SpecError as error:
        return [], error, None
    with iterator:
        first, error = read(iterator, pause)
        state = json.loads(json.dumps(iterator.state_dict()))
        rest, error = ([], error) if error else read(iterator, MOST_READ - pause)
    return [tree(element) for element in first + rest], error, state


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pipeline(seed, files):
    (recipe, dataset), rng = costly_pipeline(seed, files), random.Random(seed)
    dataset = dataset.with_options(max_block_rows=rng.choice([1, 2, 5, None]))
    plain = dataset.with_options(disabled_rules=["push_rank_share"])
    ranks, pause = rng.choice([2, 3, 4]), rng.randrange(4)
    how = {"world_size": ranks, "epoch": rng.randrange(2)}
    how |= rng.choice([{}, {}, {"uneven": True}, {"global_batch": True}])
    for rank in range(ranks):
        wanted, failure, plain_state = outcome(plain, pause, rank=rank, **how)
        got, error, state = outcome(dataset, pause, rank=rank, **how)
        if isinstance(failure, fl.DataError):
            # The last two rounds are cut smaller unless a failure is known to end them.
            kept = len(wanted) - (len(how) == 2)
            assert got[: max(kept, 0)] == wanted[: max(kept, 0)], recipe
            continue
        assert (got, str(error)) == (wanted, str(failure)), recipe
        for run, resume in [(plain, state), (dataset, plain_state)] * (len(got) > pause):
            rest = outcome(run, rank=rank, resume=resume, **how)[0]
            assert rest[: MOST_READ - pause] == wanted[pause:], recipe


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pipeline_on_workers_that_have_built_its_plan(seed, files):
    (recipe, dataset), rng = costly_pipeline(seed, files), random.Random(seed)
    dataset = dataset.ignore_errors() if dataset.cardinality() >= 0 and seed % 3 else dataset
    options = {"max_block_rows": rng.choice([1, 3, None]), "optimize": rng.random() < 0.8}
    here, server, worker = (dataset.with_options(**options) for _ in range(3))
    server.plan.cluster = lambda part, packet, _: worker.plan.offloading.answer(packet)
    for how in ({}, {"rank": 1, "world_size": 2}):
        wanted, failure, state = outcome(here, 2, **how)
        got, error, own_state = outcome(server, 2, **how)
        assert (got, type(error)) == (wanted, type(failure)), recipe
        for run, resume in [(here, own_state), (server, state)] * (len(got) > 2):
            assert outcome(run, resume=resume, **how)[0][: MOST_READ - 2] == wanted[2:], recipe


def test_the_rule_fires_in_most_of_them(files):
    fired = [bool(costly_pipeline(seed, files)[1].plan.steps_shared_out()) for seed in range(20)]
    assert sum(fired) > 10
