import itertools
import json
import random

import numpy as np
import pytest

import feedline as fl
from tests.support.training import lists


@pytest.fixture(params=["in process", "served"])
def read(request, client):
    """Opens a rank's pass over a dataset."""
    if request.param == "in process":
        return lambda ds, *rank, **how: ds.iterate(*rank, **how)
    return lambda ds, *rank, **how: client.stream(client.register(ds)["id"], *rank, **how)


def by_rank(read, ds, world_size, **how):
    return [list(read(ds, rank, world_size, **how)) for rank in range(world_size)]


def in_order(ranks):
    return [batch for step in zip(*ranks, strict=True) for batch in step]


def test_five_rows_in_batches_of_two_on_two_ranks(read):
    assert lists(in_order(by_rank(read, fl.Dataset.range(5).batch(2), 2))) == [
        [0, 1],
        [2],
        [3],
        [4],
    ]


@pytest.mark.parametrize("seed", range(40))
def test_steps_are_equal_and_every_row_comes_once_over_changes_of_world_size(seed):
    rng = random.Random(seed)
    size, batch_size = rng.randrange(40, 120), rng.randrange(6, 12)
    ds = fl.Dataset.range(size).filter(lambda x: x % 7 > 0).batch(batch_size)
    ds = ds.map(lambda batch: batch + 0).with_options(max_block_rows=rng.choice([1, 5, None]))
    unbroken, got, state, ranks = lists(ds.iterate()), [], None, 0
    while True:
        ranks = rng.randrange(1, 5)
        readers = [ds.iterate(rank, ranks, resume=state) for rank in range(ranks)]
        steps = rng.randrange(4)
        try:
            taken = [list(itertools.islice(reader, steps)) for reader in readers]
        except fl.RunError:  # too few rows are left for so many ranks
            assert sum(map(len, unbroken)) - sum(map(len, got)) < 2 * ranks
            continue
        got += lists(in_order(taken))
        state = json.loads(json.dumps(rng.choice(readers).state_dict()))
        if rng.random() < 0.3:
            state.pop("cursor", None)
        if len(taken[0]) < steps:
            break
    assert [*itertools.chain(*got)] == [*itertools.chain(*unbroken)]
    assert got[: max(len(unbroken) - 7, 0)] == unbroken[: max(len(unbroken) - 7, 0)]
    assert all(got)


def test_a_served_checkpoint_among_the_cut_batches_resumes_anywhere(client):
    ds = fl.Dataset.range(33).batch(8)
    stream = client.stream(client.register(ds)["id"], 3, 4)
    first = [next(ds.iterate(rank, 4)) for rank in range(3)] + [next(stream)]
    rest = in_order([list(ds.iterate(rank, 3, resume=stream.state_dict())) for rank in range(3)])
    assert np.concatenate(first + rest).tolist() == list(range(33))


def test_a_map_after_the_batch_sees_the_smaller_batches(read):
    ds = fl.Dataset.range(20).batch(8).map(lambda batch: (batch[::-1], len(batch)))
    batches = in_order(by_rank(read, ds, 2))
    assert [(batch.tolist(), size) for batch, size in batches[2:]] == [([17, 16], 2), ([19, 18], 2)]


SEQUENCES = fl.Dataset.range(23).map(lambda x: np.arange(x % 4) + x)


@pytest.mark.parametrize(
    "ds",
    [
        SEQUENCES.padded_batch(5),
        SEQUENCES.ragged_batch(5),
        SEQUENCES.dense_to_sparse_batch(5, [4]),
        SEQUENCES.bucket_by_sequence_length(len, [2], [6, 4]),
        fl.Dataset.range(23)
        .map(lambda x: {"text": "a" + "b", "x": x})
        .batch(5)
        .map(lambda b: b["text"])
        .take(7),
        fl.Dataset.range(23).batch(5).shuffle(3).prefetch(1),
        fl.Dataset.range(23)
        .group_by_window(lambda x: x % 2, lambda k, rows: rows.batch(6), 6)
        .repeat(1),
    ],
)
def test_every_kind_of_batch_can_be_cut(read, ds):
    def rows(batch):
        return int(batch.dense_shape[0]) if isinstance(batch, fl.Sparse) else len(batch)

    assert len(list(ds)) % 3
    assert sum(map(rows, in_order(by_rank(read, ds, 3)))) == 23


def test_drop_remainder_drops_and_counts_the_incomplete_round():
    ds = fl.Dataset.range(23).batch(2, drop_remainder=True)
    readers = [ds.iterate(rank, 4) for rank in range(4)]
    assert np.concatenate(in_order(map(list, readers))).tolist() == list(range(16))
    assert [reader.counters()[-1] for reader in readers] == [{"step": "ranks", "dropped": 3}] * 4
    assert ds.steps(0, 4) == 2


@pytest.mark.parametrize(
    ("ds", "steps"),
    [
        (fl.Dataset.range(7).filter(lambda x: x >= 0), 2),
        (fl.Dataset.range(7).batch(1), 2),
        (fl.Dataset.range(14).batch(2).map(lambda batch: batch.sum()).take(7), 0),
        (
            fl.Dataset.range(28)
            .batch(4)
            .map(lambda b: np.stack([b, b, b]))
            .filter(lambda b: b.sum() >= 0),
            2,
        ),
    ],
)
def test_where_equal_steps_are_impossible_every_rank_is_told_at_the_same_step(read, ds, steps):
    for rank in range(3):
        got = []
        with pytest.raises(fl.FeedlineError, match=r"cannot take equal steps.*uneven=True"):
            got.extend(read(ds, rank, 3))
        assert len(got) == steps
    assert list(map(len, by_rank(read, ds, 3, uneven=True))) == [3, 2, 2]


def test_a_failure_ends_every_rank_at_the_same_step(read):
    ds = fl.Dataset.range(21).map(lambda x: np.arange(7)[x])
    for rank in range(3):
        got = []
        with pytest.raises(fl.DataError, match="index 7"):
            got.extend(read(ds, rank, 3))
        assert got == [rank, rank + 3]


def test_global_batches_stay_the_same_from_four_ranks_to_two(read):
    ds = fl.Dataset.range(43).shuffle().batch(8).map(lambda batch: batch + fl.random.uniform())
    four = [read(ds, rank, 4, global_batch=True) for rank in range(4)]
    head = [np.concatenate([next(reader) for reader in four]) for _ in range(2)]
    two = by_rank(read, ds, 2, global_batch=True, resume=four[2].state_dict())
    assert lists(head + [np.concatenate(step) for step in zip(*two, strict=True)]) == lists(
        ds.iterate()
    )
    assert [len(rank[-1]) for rank in two] == [2, 1]
    with pytest.raises(fl.SpecError, match="end with batch"):
        read(fl.Dataset.range(4), 0, 2, global_batch=True)


def test_steps_are_told_beforehand_where_they_are_known(client):
    ds = fl.Dataset.range(21).batch(4)
    for how in ({}, {"uneven": True}, {"global_batch": True}, {"split_at_source": True}):
        stream = client.stream(client.register(ds)["id"], 3, 4, **how)
        assert stream.steps() == ds.steps(3, 4, **how) == len(list(stream))
    assert ds.filter(lambda batch: batch[0] > 3).steps(0, 4) is None


def test_the_batches_of_a_step_can_come_from_one_bucket():
    lengths = fl.Dataset.range(203).map(lambda x: np.full(1 + x * 7 % 9, x + 1))
    ds = lengths.bucket_by_sequence_length(len, [4, 7], [5, 4, 3], batches_together=4)
    ranks = [list(ds.iterate(rank, 4)) for rank in range(4)]
    steps = list(zip(*ranks, strict=True))
    assert all(len({(batch.shape[1] - 1) // 3 for batch in step}) == 1 for step in steps[:-3])
    assert sorted(np.concatenate([batch[:, 0] for batch in in_order(ranks)])) == list(range(1, 204))


def test_a_split_at_the_source_does_each_rows_work_once(read):
    train = fl.Dataset.range(100).shuffle().split([0.8, 0.2], 0)
    ds = train.map(lambda x: x + fl.random.uniform()).filter(lambda x: x < 90).shuffle(8).batch(4)
    assert "each repeat all the work" in ds.explain()
    rows = np.concatenate(
        [np.concatenate(rank) for rank in by_rank(read, ds, 3, split_at_source=True)]
    )
    assert sorted(rows.astype(int)) == sorted(x for x in train if x < 90)
    assert len({round(x % 1, 9) for x in rows}) == len(rows)
    reader = read(ds, 1, 3, split_at_source=True)
    next(reader)
    state = reader.state_dict()
    assert lists(read(ds, 1, 3, split_at_source=True, resume=state)) == lists(reader)
    with pytest.raises(fl.CheckpointError, match="shard"):
        read(ds, 0, 3, split_at_source=True, resume=state)


def test_a_dimension_that_a_map_put_first_is_never_cut():
    views = fl.Dataset.range(12).batch(4).map(lambda batch: np.stack([batch, batch, batch]))
    with pytest.raises(fl.SpecError, match="cannot take equal steps"):
        fl.Dataset.zip((views, views)).iterate(0, 2)
