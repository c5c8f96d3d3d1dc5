"""Large rows are rearranged by number and copied late; small ones are copied at once."""

import numpy as np
import pytest

import feedline as fl
from feedline.elements.block import Block
from feedline.elements.columns import Dense

STEPS = {
    "filter": lambda ds: ds.filter(lambda row: row[0] % 3 > 0).shard(2, 1).batch(7),
    "mixture": lambda ds: fl.Dataset.sample_from_datasets([ds, ds.map(lambda row: -row)]).batch(5),
    "shuffles": lambda ds: ds.shuffle().take(150).shuffle(20).repeat(2).batch(9),
    "windows": lambda ds: ds.sliding_window_batch(4, 3).unbatch().cache().repeat(2).batch(3),
    "groups": lambda ds: ds.group_by_window(
        lambda row: row[0] % 3, lambda _, rows: rows.batch(4), 4
    ),
    "failures": lambda ds: (
        ds.map(lambda row: row + np.zeros(6, int)[row[0] % 7]).ignore_errors().batch(8)
    ),
}


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
@pytest.mark.parametrize("block_rows", [3, None])
def test_they_give_the_same_batches_and_share_no_memory(steps, block_rows):
    def batches(width):
        rows = fl.Dataset.range(200).map(lambda x: np.full(width, x))
        found = []
        for batch in steps(rows).with_options(max_block_rows=block_rows):
            assert (batch == batch[:, :1]).all()
            found.append(batch[:, 0].tolist())
            batch[:] = -999
        return found

    assert batches(1000) == batches(2)


def test_a_few_rows_do_not_keep_their_block_alive():
    array = np.zeros((100, 1000))
    assert Block(Dense(array), 100).take(np.arange(50)).columns.sources[0] is array
    assert type(Block(Dense(array), 100).take(np.arange(2)).columns) is Dense


@pytest.mark.parametrize(("step", "first"), [(1, 4), (3, 1), (7, 5), (2**62, 9)])
def test_a_ranks_rows_stay_where_they_lie(step, first):
    array = np.add.outer(np.arange(10), np.arange(1000))
    own = Block(Dense(array), 10).every(step, first, in_place=True).columns.array
    np.testing.assert_array_equal(own, array[first::step])
    assert np.shares_memory(own, array)


ARRANGEMENTS = {
    "shuffle": lambda rows, others: rows.repeat(2).shuffle(9),
    "shuffle of two arrays": lambda rows, others: rows.concatenate(others).shuffle(25),
    "sample": lambda rows, others: fl.Dataset.sample_from_datasets([rows, rows.skip(7), others]),
    "interleave": lambda rows, others: rows.batch(6).interleave(
        lambda group: fl.Dataset.from_tensor_slices(group), 3, 2
    ),
}


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_views_of_arrays_in_memory_are_arranged_alike(arrange):
    def batches(width):
        rows, others = (
            fl.Dataset.from_tensor_slices(np.add.outer(np.arange(60) + first, np.arange(width)))
            for first in (0, 100)
        )
        return arrange(rows, others).batch(7)

    large = batches(600)
    wanted = np.concatenate(list(batches(1))) + np.arange(600)
    for _ in range(2):
        found = list(large.iterate())
        np.testing.assert_array_equal(np.concatenate(found), wanted)
        for batch in found:
            batch[...] = -1


def test_long_rows_become_sparse():
    rows = [np.arange(length) + 1 for length in (3000, 0, 1500, 2000, 1)]
    first, second = fl.Dataset.from_list(rows).dense_to_sparse_batch(3, [None])
    for batch, members in ((first, rows[:3]), (second, rows[3:])):
        places = [[row, at] for row, values in enumerate(members) for at in range(len(values))]
        assert batch.indices.tolist() == places
        assert batch.values.tolist() == np.concatenate(members).tolist()
