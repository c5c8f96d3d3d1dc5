"""Packing, bucketing, and Sparse and Ragged batches."""

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from tests.support.trees import read

METHODS = ["concatenate", "best_fit"]
LENGTHS = np.random.default_rng(0).geometric(1 / 20, 500) - 1
# A token tells its sequence and its place there, and is never 0.
SEQUENCES = [1000 * number + np.arange(1, size + 1) for number, size in enumerate(LENGTHS)]


def columns(dataset):
    rows = list(dataset)
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def test_concatenating_splits_a_sequence_where_a_row_ends():
    packed = columns(Dataset.from_list([[1, 2, 3], [], [4, 5, 6], [7]]).pack(4, padding_values=-1))
    assert packed["tokens"].tolist() == [[1, 2, 3, 4], [5, 6, 7, -1]]
    assert packed["segment_ids"].tolist() == [[1, 1, 1, 2], [1, 1, 2, 0]]
    assert packed["positions"].tolist() == [[0, 1, 2, 0], [0, 1, 0, 0]]


def test_best_fit_keeps_sequences_whole():
    packed = columns(Dataset.from_list([[1, 2, 3], [4, 5], [6], [7, 8]]).pack(4, "best_fit"))
    assert packed["tokens"].tolist() == [[1, 2, 3, 6], [4, 5, 7, 8]]
    assert packed["segment_ids"].tolist() == [[1, 1, 1, 2], [1, 1, 2, 2]]


@pytest.mark.parametrize("max_wait", [None, 0, 7])
@pytest.mark.parametrize("method", METHODS)
def test_packing_loses_no_token(method, max_wait):
    source = Dataset.from_list(SEQUENCES).map(lambda v: {"ids": v, "weights": v / 2})
    packed = columns(source.pack(64, method, max_wait=max_wait))
    ids, segments, positions = packed["ids"], packed["segment_ids"], packed["positions"]
    assert np.array_equal(np.sort(ids[segments > 0]), np.concatenate(SEQUENCES))
    assert np.array_equal(ids == 0, segments == 0)
    assert np.array_equal(packed["weights"], ids / 2)
    goes_on = (np.diff(ids) == 1) & (ids[:, :-1] > 0)
    assert np.array_equal(goes_on, (np.diff(segments) == 0) & (segments[:, 1:] > 0))
    assert np.array_equal(positions[:, 1:], np.where(goes_on, positions[:, :-1] + 1, 0))
    if max_wait is None:
        assert (ids > 0).mean() > 0.99
    else:
        oldest = np.where(ids > 0, ids, ids.max()).min(axis=1) // 1000
        assert (ids.max(axis=1) // 1000 - oldest).max() == max_wait


@pytest.mark.parametrize("method", METHODS)
def test_tokens_are_cut_only_on_request(method):
    ids = columns(Dataset.from_list(SEQUENCES).pack(16, method, truncate=True))["tokens"]
    assert np.array_equal(np.sort(ids[ids > 0]), np.concatenate([v[:16] for v in SEQUENCES]))


@pytest.mark.parametrize("method", METHODS)
def test_arrays_of_different_lengths_cannot_be_packed_together(method):
    uneven = Dataset.from_list([{"a": [1], "b": [2]}, {"a": [1], "b": [2, 3]}]).pack(2, method)
    with pytest.raises(fl.DataError, match=r"step 2 \(pack\).*differ in length: \[1, 2\]"):
        list(uneven)


@pytest.mark.parametrize("max_wait", [None, 20])
def test_bucketing_batches_every_row_with_its_like(max_wait):
    boundaries, sizes = [5, 20, 60], [16, 8, 4, 3]
    source = Dataset.from_list(SEQUENCES).enumerate()
    batches = source.bucket_by_sequence_length(
        lambda n, v: len(v), boundaries, sizes, max_wait=max_wait
    )
    seen = []
    for numbers, padded in batches:
        (bucket,) = set(np.searchsorted(boundaries, LENGTHS[numbers], "right"))
        assert len(numbers) <= sizes[bucket]
        assert padded.shape[1] == LENGTHS[numbers].max()
        assert np.array_equal(padded[padded > 0], np.concatenate([SEQUENCES[n] for n in numbers]))
        assert max_wait is None or numbers[-1] - numbers[0] <= max_wait
        seen += numbers.tolist()
    assert sorted(seen) == list(range(len(SEQUENCES)))


def sparse_rows():
    return Dataset.from_list(
        [fl.Sparse([[1]], [5], [2]), fl.Sparse([[0], [2]], [6, 7], [3]), fl.Sparse([[0]], [8], [1])]
    )


def dense(dataset):
    return [element.to_dense().tolist() for element in dataset]


def test_sparse_elements_are_batched_padded_and_taken_apart():
    rows = sparse_rows()
    assert rows.batch(2).element_spec == fl.SparseSpec("int64", [None, None])
    assert dense(rows.batch(2)) == [[[0, 5, 0], [6, 0, 7]], [[8]]]
    assert dense(rows.padded_batch(2, [4])) == [[[0, 5, 0, 0], [6, 0, 7, 0]], [[8, 0, 0, 0]]]
    assert dense(rows.batch(2).unbatch()) == [[0, 5, 0], [6, 0, 7], [8]]
    assert dense(rows.window(2).flat_map(lambda w: w.batch(2))) == dense(rows.batch(2))
    assert dense(rows.window(2).flat_map(lambda w: w.padded_batch(2, [4]))) == dense(
        rows.padded_batch(2, [4])
    )


def test_dense_to_sparse_batch_keeps_zeros_in_row_major_order():
    first, last = Dataset.from_list([[[0, 1]], [[2], [3]], [[4]]]).dense_to_sparse_batch(2, [3, -1])
    assert first.indices.dtype == np.int64
    assert first.indices.tolist() == [[0, 0, 0], [0, 0, 1], [1, 0, 0], [1, 1, 0]]
    assert first.values.tolist() == [0, 1, 2, 3]
    assert (first.dense_shape.tolist(), last.dense_shape.tolist()) == ([2, 3, 2], [1, 3, 1])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([[1, 2]], "wrong rank: its shape is [1, 2], for row_shape [3]"),
        ([1, 2, 3, 4], "too large: its shape [4] is larger than row_shape [3]"),
    ],
)
def test_dense_to_sparse_batch_tells_its_two_errors_apart(row, message):
    batches = Dataset.from_list([[1], [2], [3], row, [5], [6]]).dense_to_sparse_batch(2, [3])
    found, error = read(batches)
    assert len(found) == 1
    assert "step 2 (dense_to_sparse_batch)" in str(error)
    assert message in str(error)
    assert [batch.values.tolist() for batch in batches.ignore_errors()] == [[1, 2], [5, 6]]
