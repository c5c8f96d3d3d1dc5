import functools
import itertools
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import feedline as fl
from feedline_client import subscription
from tests.support import functions
from tests.support.training import lists

APART = 10**5


def source(number):
    return fl.Dataset.range(number * APART, (number + 1) * APART).shuffle(50)


def mixture(numbers, weights):
    return fl.Dataset.sample_from_datasets([source(number) for number in numbers], weights)


def take(ds, count, **how):
    with ds.iterate(**how) as batches:
        rows = np.concatenate(list(itertools.islice(batches, count)))
        return rows, json.loads(json.dumps(batches.state_dict()))


def rows_of(number, *runs):
    rows = np.concatenate(runs)
    return rows[rows // APART == number].tolist()


def unmixed(number, index, count):
    """What an input gives at this index of a mixture, if it alone is drawn from."""
    return list(mixture([number] * (index + 1), [0] * index + [1]).take(count))


@pytest.mark.parametrize("block_rows", [7, None])
def test_each_unchanged_input_goes_on_from_where_it_was(block_rows):
    def batched(*arguments):
        return (
            mixture(*arguments)
            .map(lambda x: x + 0)
            .batch(10)
            .with_options(max_block_rows=block_rows)
        )

    first, state = take(batched([0, 1, 2], [1, 1, 1]), 30)
    changed = batched([0, 5, 2, 3], [0, 1, 3, 1])
    with pytest.raises(fl.CheckpointError, match="remix=True"):
        changed.iterate(resume=state)
    second, state = take(changed, 30, resume=state, remix=True)
    third, state = take(changed, 30, resume=state)
    fourth, _ = take(batched([0, 5], [1, 1]), 30, resume=state, remix=True)
    assert set(second // APART) == {2, 3, 5} and set(fourth // APART) == {0, 5}
    assert 0.5 < np.mean(second // APART == 2) < 0.7
    for number, index in [(0, 0), (5, 1), (2, 2), (3, 3)]:
        rows = rows_of(number, first, second, third, fourth)
        assert rows == unmixed(number, index, len(rows))


def test_buffers_after_the_mixture_lose_and_repeat_nothing(client):
    def buffered(weights):
        inputs = [fl.Dataset.range(n * APART, n * APART + 2000) for n in range(len(weights))]
        mixed = fl.Dataset.sample_from_datasets(inputs, weights)
        return mixed.filter(lambda x: x % 5 > 0).shuffle(100).batch(10)

    first, state = take(buffered([1, 1]).with_options(max_block_rows=50), 70)
    changed = buffered([1, 9, 5])
    rest = np.concatenate(list(changed.iterate(resume=state, remix=True)))
    assert sorted([*first, *rest]) == sorted(np.concatenate(list(changed)))
    assert np.mean(rest[400:1400] < APART) < 0.15
    # Another rank's checkpoint of the same step has another cursor, and must give the same.
    del state["cursor"]
    served = client.stream(client.register(changed)["id"], resume=state, remix=True)
    assert np.concatenate(list(served)).tolist() == rest.tolist()


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (mixture([0, 1], [1, 2]).shuffle(9).batch(5), "a step after the mixture changed"),
        (mixture([1, 0], [1, 1]).shuffle(9).batch(4), "input 0 of the mixture has moved"),
        (mixture([0], [1]).shuffle(9).batch(4), "keep it with the weight 0"),
        (source(0).batch(4), "start with sample_from_datasets"),
    ],
)
def test_what_cannot_go_on_exactly_is_refused(changed, cause):
    _, state = take(mixture([0, 1], [1, 1]).shuffle(9).batch(4), 5)
    with pytest.raises(fl.CheckpointError, match=cause):
        changed.iterate(resume=state, remix=True)


@pytest.mark.parametrize("buffer", [None, 12])
def test_an_input_that_is_added_after_the_others_ran_out_loses_no_rows(buffer):
    def finite(count):
        inputs = [fl.Dataset.range(n * APART, n * APART + 103) for n in range(count)]
        mixed = fl.Dataset.sample_from_datasets(inputs)
        return (mixed.shuffle(buffer) if buffer else mixed).batch(10)

    first, state = take(finite(2), 5 if buffer else 20)
    rest = list(finite(3).iterate(resume=state, remix=True))
    assert sorted(np.concatenate([first, *rest])) == sorted(np.concatenate(list(finite(3))))
    with pytest.raises(fl.CheckpointError, match="had run out"):
        finite(3).iterate(resume=take(finite(2), 21)[1], remix=True)


def of_sizes(sizes, weights=None, drop_remainder=False):
    """Input n counts from n * APART, and is replaced when its size changes."""
    inputs = [fl.Dataset.range(n * APART, n * APART + size) for n, size in enumerate(sizes)]
    inputs = [each.filter(lambda x: x >= 0) for each in inputs]
    return fl.Dataset.sample_from_datasets(inputs, weights).batch(3, drop_remainder)


@pytest.mark.parametrize("seed", range(30))
def test_removing_an_input_that_ran_out_repeats_and_loses_nothing(seed):
    rng = random.Random(seed)
    sizes, runs, state = [300, 200, rng.randrange(9), rng.randrange(9)], [], None
    for _ in range(4):
        ds = of_sizes(sizes, [rng.randint(1, 4) for _ in sizes])
        ds = ds.with_options(max_block_rows=rng.choice([2, 16, None]))
        rows, state = take(ds, rng.randint(1, 10), resume=state, remix=True)
        runs.append(rows)
        if rng.random() < 0.4:
            state.pop("cursor", None)
        if rng.random() < 0.5:
            sizes[rng.choice([2, 3])] += 1
    runs += list(of_sizes(sizes[:2]).iterate(resume=state, remix=True))
    assert rows_of(0, *runs) == list(range(300))
    assert rows_of(1, *runs) == list(range(APART, APART + 200))


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize("size", range(6))
def test_any_rank_knows_of_an_input_that_ran_out_in_its_last_step(size, uneven):
    before = of_sizes([30, 21, size], drop_remainder=True).with_options(max_block_rows=1)
    ranks = [take(before, 1, rank=rank, world_size=5, uneven=uneven) for rank in range(5)]
    runs = [rows for rows, _ in ranks]
    after = of_sizes([30, 21], drop_remainder=True)
    runs.append(take(after, 6, resume=ranks[0][1], remix=True)[0])
    for number in (0, 1):
        rows = rows_of(number, *runs)
        assert rows == list(range(number * APART, number * APART + len(rows)))


def test_an_input_can_be_removed_beside_an_empty_one():
    first, state = take(of_sizes([0, 30, 30]), 6)
    rest = list(of_sizes([0, 30]).iterate(resume=state, remix=True))
    assert rows_of(1, first, *rest) == list(range(APART, APART + 30))


@pytest.mark.parametrize("steps", [4, 19, 24])
def test_inputs_that_end_at_the_change_give_one_order_from_any_cursor(steps):
    _, state = take(of_sizes([60, 60, 60, 0], [1, 1, 1, 0]), steps)
    changed = of_sizes([60, 60, 0, 0], [2, 2, 3, 9])
    _, state = take(changed, 1, resume=state, remix=True)
    from_cursor = take(changed, 9, resume=state)[0]
    del state["cursor"]
    assert from_cursor.tolist() == take(changed, 9, resume=state)[0].tolist()


def test_a_step_that_the_optimizer_removes_does_not_delay_the_new_weights():
    _, state = take(mixture([0, 1], [1, 0]).shard(1, 0).batch(4), 2)
    changed = mixture([0, 1], [0, 1]).shard(1, 0).batch(4).with_options(optimize=False)
    assert set(take(changed, 2, resume=state, remix=True)[0] // APART) == {1}


def test_a_served_checkpoint_knows_which_inputs_ran_out(client):
    stream = client.stream(client.register(of_sizes([300, 200, 10]))["id"])
    first = [next(stream) for _ in range(30)]
    rest = list(of_sizes([300, 200]).iterate(resume=stream.state_dict(), remix=True))
    assert rows_of(0, *first, *rest) == list(range(300))
    assert rows_of(1, *first, *rest) == list(range(APART, APART + 200))


def test_a_long_replay_keeps_the_reader_waiting_with_heartbeats(client, tmp_path, monkeypatch):
    def mixed(weights):
        rows = fl.Dataset.sample_from_datasets([fl.Dataset.range(50)] * 2, weights)
        return rows.map(functools.partial(functions.held, by=str(tmp_path / "hold"))).batch(5)

    _, state = take(mixed([1, 1]), 4)
    wanted = lists(mixed([1, 3]).iterate(resume=state, remix=True))
    id = client.register(mixed([1, 3]))["id"]

    def read(transport):
        return lists(client.stream(id, resume=state, remix=True, transport=transport, deadline=1))

    monkeypatch.setattr(subscription, "_LEAST_PATIENCE", 3)  # silent seconds, and it gives up
    (tmp_path / "hold").touch()
    threading.Timer(4, (tmp_path / "hold").unlink).start()
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(read, ["http", "websocket"])) == [wanted] * 2
