import copy
import itertools
import json

import pytest

import feedline as fl
from tests.support.training import lists, state_after

JUNK = [None, True, -1, 0, 1, 7, 2**62, 0.5, float("nan"), "", "\ud800", [], [[]], {}]


def mixture(weights, size=20):
    inputs = [fl.Dataset.range(n * size, (n + 1) * size) for n in range(len(weights))]
    mixed = fl.Dataset.sample_from_datasets(inputs, weights)
    return mixed.batch(9).with_options(max_block_rows=9)


def damaged(value):
    """Copies with one part missing or replaced."""
    for key in value if isinstance(value, dict) else range(len(value)):
        inner = damaged(value[key]) if isinstance(value[key], dict | list) else ()
        for part in itertools.chain(JUNK, inner):
            changed = copy.copy(value)
            changed[key] = part
            yield changed
        changed = copy.copy(value)
        del changed[key]
        yield changed


@pytest.mark.parametrize("remix", [False, True])
def test_damage_gives_an_error_or_the_right_elements(remix):
    ds = mixture([1, 3], 23)
    state = state_after(ds, 1, resume=state_after(mixture([1, 1], 23), 0), remix=True)
    if remix:
        ds = mixture([5, 1], 23)
    else:
        state = state_after(ds, 1, 0, 4, resume=state)
        assert state.keys() >= {"cuts", "eras", "mixture"}
    expected = lists(ds.iterate(resume=state, remix=remix))
    assert expected
    for other in damaged(state):
        if type(position := other.get("position")) is int and position in {0, 1, 7}:
            continue
        try:
            got = lists(ds.iterate(resume=other, remix=remix))
        except fl.CheckpointError:
            continue
        assert got == expected, other


def test_whole_weights_may_come_back_as_integers():
    state = state_after(ds := mixture([1, 3]), 2)
    state["mixture"][2] = [1, 3]
    assert lists(ds.iterate(resume=state)) == lists(ds.iterate())[2:]


@pytest.mark.parametrize("inputs", [200, 1100])
def test_a_checkpoint_of_a_large_mixture_is_small(inputs):
    ds = mixture([1 / (n + 3) for n in range(inputs)]).take(6)
    state = state_after(ds, 4)
    assert len(json.dumps(state)) < 16_000 and "cursor" in state
    assert lists(ds.iterate(resume=state)) == lists(ds.iterate())[4:]


def test_remixing_is_refused_before_a_checkpoint_grows_too_large():
    state = None
    with pytest.raises(fl.CheckpointError, match="no room"):
        for change in range(10):
            ds = mixture([1 / (n + change + 3) for n in range(100)])
            state = state_after(ds, 1, resume=state, remix=state is not None)
            assert len(json.dumps(state)) < 16_000


def test_a_checkpoint_of_the_longest_pipeline_is_small():
    ds = fl.Dataset.range(12).with_options(max_block_rows=4)
    for _ in range(255):
        ds = ds.shuffle(2)
    state = state_after(ds, 9)
    assert len(json.dumps(state)) < 16_000
    assert lists(ds.iterate(resume=state)) == lists(ds.iterate())[9:]
