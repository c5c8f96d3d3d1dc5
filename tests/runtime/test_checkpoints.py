import numpy as np
import pytest

import feedline as fl
from tests.support.training import lists, state_after


def pipeline(seed=1, size=4):
    return (
        fl.Dataset.range(200)
        .map(lambda x: x + fl.random.uniform())
        .shuffle(16, seed=seed)
        .batch(size)
    )


def test_a_checkpoint_holds_under_other_tuning_names_and_options():
    state = state_after(pipeline(), 20, epoch=3)
    tuned = fl.Dataset.range(200, name="n").map("lambda y: y + fl.random.uniform()", 3).prefetch(2)
    tuned = tuned.shuffle(16, seed=1).batch(4).with_options(optimize=False)
    assert lists(tuned.iterate(resume=state)) == lists(pipeline().iterate(epoch=3))[20:]


def test_resuming_far_in_reads_only_what_the_buffer_needs():
    ds = fl.Dataset.range(3_000_000).filter(lambda x: x % 3 > 0).shuffle(1000).batch(10_000)
    ds = ds.with_options(max_block_rows=10_000)
    resumed = ds.iterate(resume=state_after(ds, 195))
    assert lists(resumed) == lists(ds.iterate())[195:]
    assert resumed.counters()[0]["elements"] < 400_000


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (pipeline(seed=2), r"step 3 \(shuffle\)"),
        (pipeline(size=5), r"step 4 \(batch\)"),
        (pipeline().take(3), "steps were added"),
        (pipeline().with_options(seed=9), "its seed is 0"),
    ],
)
def test_a_checkpoint_of_another_pipeline_is_refused_with_the_cause(other, cause):
    with pytest.raises(fl.CheckpointError, match=cause):
        other.iterate(resume=state_after(pipeline(), 3))


def test_a_checkpoint_of_other_values_in_memory_is_refused():
    state = state_after(fl.Dataset.from_tensor_slices(np.arange(5000)), 3)
    with pytest.raises(fl.CheckpointError, match="from_tensor_slices"):
        fl.Dataset.from_tensor_slices(np.arange(5000)[::-1]).iterate(resume=state)


@pytest.mark.parametrize(
    "damage",
    [{"version": 99}, {"position": -1}, {"position": "3"}, {"epoch": 1.5}, {"fingerprint": 1}],
)
def test_a_malformed_checkpoint_is_refused(damage):
    with pytest.raises(fl.CheckpointError):
        pipeline().iterate(resume=state_after(pipeline(), 3) | damage)


@pytest.mark.parametrize("damage", [{"position": 1}, {"data": "AAAA"}, {"seal": ""}])
def test_a_damaged_cursor_only_costs_time(damage):
    state = state_after(pipeline().with_options(max_block_rows=8), 30)
    state["cursor"] |= damage
    assert lists(pipeline().iterate(resume=state)) == lists(pipeline())[30:]


def test_a_large_array_has_one_fingerprint_however_it_came():
    values = np.arange(1 << 18)
    ds = fl.Dataset.from_tensor_slices(values)
    state = state_after(ds, 3)
    assert next(fl.Dataset.from_spec(ds.to_spec(binary=True)).iterate(resume=state)) == 3
    with pytest.raises(fl.CheckpointError, match="from_tensor_slices"):
        fl.Dataset.from_tensor_slices(np.append(values[:-1], 0)).iterate(resume=state)
