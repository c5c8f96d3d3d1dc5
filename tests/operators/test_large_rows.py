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
