"""Padding and bucketing copy many long rows in another way than a few short ones."""

import numpy as np
import pytest

import feedline as fl
from feedline.elements.columns import Varying
from feedline.elements.splicing import as_spliced

STEPS = {
    "padded": lambda ds: ds.padded_batch(7, padding_values=1),
    "bucketed": lambda ds: ds.bucket_by_sequence_length(
        lambda x: len(x), [3, 200, 396], [5, 8, 3, 2], padding_values=1
    ),
    "one bucket with nothing to pad": lambda ds: ds.bucket_by_sequence_length(
        lambda x: len(x), [], [1]
    ),
}


def uneven_rows(dtype, inner=()):
    rng = np.random.default_rng(0)
    lengths = rng.choice([0, 1, 2, 3, 6, 12, 13, *range(387, 400)], 900)
    return [rng.integers(2, 100, (length, *inner)).astype(dtype) for length in lengths]


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
@pytest.mark.parametrize(
    ("dtype", "inner"), [("uint8", ()), ("int32", ()), ("float64", (2,)), ("complex128", ())]
)
def test_large_blocks_give_the_batches_of_small_ones(step, dtype, inner):
    ds = step(fl.Dataset.from_list(uneven_rows(dtype, inner)).map(lambda x: x + x))
    for found, expected in zip(ds, ds.with_options(max_block_rows=4), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
        assert found.flags.writeable


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int64", "datetime64[s]"])
def test_rows_from_several_columns_are_chosen_and_padded(dtype):
    rows, order = uneven_rows(dtype), np.random.default_rng(1).permutation(900)
    parts = rows[:5], rows[5:600], rows[600:]
    joined = as_spliced(
        *(Varying(np.concatenate(part), np.array([row.shape for row in part])) for part in parts)
    )
    for chosen in (order, order[:3], order[:0]):
        found = joined.take(chosen).rows()
        assert [row.tolist() for row in found] == [rows[at].tolist() for at in chosen]
    expected = np.full((900, 400), 1, dtype)
    for target, at in zip(expected, order, strict=True):
        target[: len(rows[at])] = rows[at]
    padded = joined.take(order).padded(np.full(900, 400), 1)
    np.testing.assert_array_equal(padded, expected.ravel(), strict=True)
