"""Random pipelines of all operators give what the plain reference gives, however they are run.

`PROPERTY_SEEDS=0:5000` runs the pipelines of those seeds.
"""

import functools
import json
import os
import random
from itertools import islice

import pytest

import feedline as fl
from feedline.elements.spec import fits
from feedline.elements.values import is_empty_strings, spec_of
from feedline.graph.node import OPERATORS
from tests.properties.files import write_files
from tests.properties.generator import Generator
from tests.properties.leaves import across
from tests.properties.recipes import MOST_READ, Text
from tests.properties.reference.slots import FAILED, Unusable
from tests.support.trees import arrays_of, read, tree

USUAL = 150
SEEDS = range(*map(int, os.environ.get("PROPERTY_SEEDS", f"0:{USUAL}").split(":")))
BLOCK_ROWS = [1, 1, 2, 3, 5, 8, 17, None]


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    files = write_files(tmp_path_factory.mktemp("files"))
    return functools.lru_cache(500)(lambda seed: Generator(seed, files).pipeline())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pipeline(seed, pipeline):
    check_pipeline(pipeline(seed), seed)


def test_every_operator_is_among_them(pipeline):
    assert {*Generator.SOURCES, *Generator.STEPS} == set(OPERATORS)
    assert {step.op for seed in range(USUAL) for step in pipeline(seed).walk()} == set(OPERATORS)


def check_pipeline(recipe, seed):
    rng = random.Random(seed)
    stream_seed, epoch = rng.choice([0, 0, 5]), rng.choice([0, 0, 3])
    try:
        outcome = recipe.outcome(stream_seed, epoch)
    except Unusable:
        stream_seed, epoch, outcome = 0, 0, recipe.outcome()
    try:
        dataset = recipe.dataset.with_options(seed=stream_seed)
        trial = Trial(rng, epoch, [tree(e) for e in outcome.elements], outcome.fails)
        check_facts(dataset, outcome)
        trial.check_whole(through_json(dataset))
        trial.check_whole(recipe.dataset_with(trial.as_python).with_options(seed=stream_seed))
        trial.check_ranks(dataset)
        trial.check_resumes(dataset)
        if not epoch:
            check_indexing(trial.varied(dataset), outcome, rng)
        if len(outcome.slots) > 1 and not outcome.fails and rng.random() < 0.4:
            check_own_draws(recipe, rng)
    except BaseException as error:
        error.add_note(f"seed option {stream_seed}, epoch {epoch}: {recipe}")
        raise


def through_json(dataset):
    return fl.Dataset.from_spec(json.loads(json.dumps(dataset.to_spec(), allow_nan=False)))


class Trial:
    """Runs a pipeline in ways that must not show in its elements."""

    def __init__(self, rng, epoch, wanted, fails):
        self.rng, self.epoch, self.wanted, self.fails = rng, epoch, wanted, fails

    def varied(self, dataset, optimize=None):
        rows = self.rng.choice(BLOCK_ROWS)
        optimize = self.rng.random() < 0.6 if optimize is None else optimize
        return dataset.with_options(max_block_rows=rows, optimize=optimize)

    def as_python(self, step, text):
        """The function as a callable: mostly traced, else opaque on threads or on processes."""
        fn, roll = text.callable(), self.rng.random()
        if step.op not in ("map", "filter", "take_while") or roll < 0.6:
            return fn
        spec = step.spec if step.op == "map" else fl.ArraySpec(bool)
        return fl.function(fn, element_spec=spec, thread_safe=roll < 0.98)

    def check_rest(self, iterator, wanted, pause=0):
        """Reads as far as the reference went. Gives the state after `pause` elements."""
        with iterator:
            elements = list(islice(iterator, pause))
            state = json.loads(json.dumps(iterator.state_dict()))
            rest, error = read(iterator, len(wanted) - pause + (len(self.wanted) < MOST_READ))
        elements += rest
        assert [tree(element) for element in elements] == wanted, error
        assert (error is not None) == self.fails, error
        assert not str(error).startswith("the run failed"), error
        # Nothing that the user writes to may be read again, by this run or a later one.
        for number, array in enumerate(arrays := arrays_of(tuple(elements))):
            array[...] = number % 2
        assert all((array == number % 2).all() for number, array in enumerate(arrays))
        return state

    def check_whole(self, dataset):
        self.check_rest(self.varied(dataset).iterate(epoch=self.epoch), self.wanted)

    def check_ranks(self, dataset):
        ranks = self.rng.choice([2, 3])
        rank = self.rng.randrange(ranks)
        iterator = self.varied(dataset).iterate(rank, ranks, self.epoch, uneven=True)
        self.check_rest(iterator, self.wanted[rank::ranks])

    def check_resumes(self, dataset):
        """Each resume starts from a state that the one before gave."""
        position, state, optimize = 0, None, self.rng.random() < 0.5
        for _ in range(3 + (len(self.wanted) > 8)):
            iterator = self.varied(dataset, optimize).iterate(epoch=self.epoch, resume=state)
            rest = self.wanted[position:]
            pause = min(self.rng.randint(0, len(rest)), self.rng.randint(0, len(rest) + 3))
            position, state = position + pause, self.check_rest(iterator, rest, pause)
            if self.rng.random() < 0.1:
                state.pop("cursor", None)
            optimize ^= self.rng.random() < 0.1


def check_facts(dataset, outcome):
    def check_leaf(spec, value):
        if isinstance(spec, fl.DatasetSpec):
            for member in read(value)[0]:
                across(check_leaf, spec.element_spec, member)
            return
        found = spec_of(value)
        assert (found.kind, found.storage) == (spec.kind, spec.storage)
        assert fits(found.shape, spec.shape) or spec.kind == "ragged"
        assert found.dtype == spec.dtype or is_empty_strings(value)

    for slot in outcome.slots:
        if slot is not FAILED:
            across(check_leaf, dataset.element_spec, slot)
    size = dataset.cardinality()
    if not outcome.fails and size != fl.UNKNOWN:
        assert len(outcome.slots) == (MOST_READ if size == fl.INFINITE else min(size, MOST_READ))


def check_indexing(dataset, outcome, rng):
    node = dataset.node
    if not outcome.slots or not (node.reads_as_it_runs or (node.indexed and outcome.clean)):
        return
    indices = rng.choices(range(len(outcome.slots)), k=6)
    good = [index for index in indices if outcome.slots[index] is not FAILED]
    assert [tree(element) for element in dataset[good]] == [tree(outcome.slots[i]) for i in good]
    if outcome.slots[indices[0]] is FAILED:
        with pytest.raises(fl.DataError):
            dataset[indices[0]]
    else:
        assert tree(dataset[indices[0]]) == tree(outcome.slots[indices[0]])


def check_own_draws(recipe, rng):
    """Steps without a seed draw what the reference cannot know, but the same in every run."""
    draw = Text("lambda n, x: (x, fl.random.uniform())")
    keep = Text("lambda x, u: fl.random.uniform() < 0.8")
    noisy = recipe.then("take", count=15).then("enumerate").then("map", fn=draw)
    noisy = noisy.then("filter", fn=keep).then("shuffle", buffer_size=rng.choice([3, None]))
    dataset = noisy.then("repeat", count=2).dataset
    plainest = dataset.with_options(max_block_rows=1, optimize=False)
    try:
        recipe.then("take", count=15).then("repeat", count=2).outcome(epoch=1)
    except Unusable:
        return
    with plainest.iterate(epoch=1) as iterator:
        elements, error = read(iterator)
    Trial(rng, 1, [tree(e) for e in elements], error is not None).check_resumes(dataset)
