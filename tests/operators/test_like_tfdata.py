"""Corners in which tf.data's answer is easy to miss. Each expectation was checked against it."""

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from tests.support.trees import read

ROWS = [[1], [2, 3, 4], [], [5, 6], [7, 8, 9, 10], [0], [11, 0]]


def fails_from_five():
    return Dataset.range(9).map("lambda x: np.arange(5)[x]")


def test_rebatch_keeps_ragged_batches_ragged():
    batches = Dataset.from_list(ROWS).enumerate().ragged_batch(2).rebatch(3)
    assert batches.element_spec[1] == fl.RaggedSpec("int64", [None, None])
    assert [(numbers.tolist(), rows.to_list()) for numbers, rows in batches] == [
        ([0, 1, 2], ROWS[:3]),
        ([3, 4, 5], ROWS[3:6]),
        ([6], ROWS[6:]),
    ]


@pytest.mark.parametrize("source", [fails_from_five(), Dataset.range(3).repeat()])
def test_skipping_everything_reads_nothing(source):
    assert source.skip(-1).cardinality() == 0
    assert list(source.skip(-1)) == []


def test_repeat_passes_on_a_failure_from_an_input_without_elements():
    repeated = fails_from_five().batch(20, drop_remainder=True).repeat(2)
    assert repeated.cardinality() == 0
    with pytest.raises(fl.DataError, match=r"step 2 \(map\)"):
        list(repeated)


def test_choosing_for_ever_among_datasets_of_which_one_is_endless():
    sources, choices = [Dataset.range(3).repeat(), Dataset.range(2)], Dataset.range(2).repeat()
    assert Dataset.choose_from_datasets(sources, choices, False).cardinality() == fl.INFINITE
    assert Dataset.choose_from_datasets(sources, choices, True).cardinality() == fl.UNKNOWN


def test_unique_takes_one_leaf_in_any_structure():
    assert list(Dataset.from_list([{"a": 1}, {"a": 2}, {"a": 1}]).unique()) == [{"a": 1}, {"a": 2}]
    assert list(Dataset.from_list([("x",), ("x",)]).unique()) == [("x",)]
    with pytest.raises(fl.SpecError, match=r"step 2 \(unique\)"):
        Dataset.from_list([(1, 2)]).unique()


@pytest.mark.parametrize("more", [{}, {"padded_shapes": [9]}, {"drop_remainder": True}])
def test_a_length_past_the_last_boundary_cannot_be_padded_to_one(more):
    batches = Dataset.from_list([[1], [2], [3, 4, 5]]).bucket_by_sequence_length(
        len, [3], [2, 2], pad_to_bucket_boundary=True, **more
    )
    found, error = read(batches)
    assert [batch[:, 0].tolist() for batch in found] == [[1, 2]]
    assert "below the last boundary" in str(error)


@pytest.mark.parametrize(("expected", "cause"), [(2, "there are more"), (4, "ended after 3")])
def test_a_wrong_cardinality_is_a_failure_at_its_position(expected, cause):
    asserted = Dataset.range(3).assert_cardinality(expected)
    found, error = read(asserted)
    assert found == list(asserted.ignore_errors()) == list(range(min(expected, 3)))
    assert f"step 2 (assert_cardinality): expected {expected} elements" in str(error)
    assert cause in str(error)


def test_zip_completes_every_cache_of_one_length():
    passes = []

    def numbers():
        passes.append(1)
        yield from range(3)

    caches = [Dataset.from_generator(numbers, fl.ArraySpec("int64")).cache() for _ in range(2)]
    assert list(Dataset.zip(caches).repeat(3)) == [(0, 0), (1, 1), (2, 2)] * 3
    assert len(passes) == 2


def test_sparse_and_ragged_bytes_may_be_empty():
    none, one = np.empty(0, object), np.array([b"x"], object)
    elements = [
        (fl.Sparse([], none, [2]), fl.Ragged(none, [0, 0])),
        (fl.Sparse([[1]], one, [2]), fl.Ragged(one, [0, 1])),
    ]
    listed = Dataset.from_list(elements)
    assert listed.element_spec == (fl.SparseSpec(bytes, [2]), fl.RaggedSpec(bytes, [1, None]))
    generated = Dataset.from_generator(lambda: iter(elements), listed.element_spec)
    assert [ragged.to_list() for _, ragged in generated] == [[[]], [[b"x"]]]


def test_the_rows_of_a_ragged_batch_into_a_ragged_again():
    rows = fl.Dataset.from_list([[1], [2, 3], [4, 5, 6]]).ragged_batch(3).unbatch().skip(1)
    assert [batch.to_list() for batch in rows.batch(2)] == [[[2, 3], [4, 5, 6]]]
    assert [batch.tolist() for batch in rows.padded_batch(1)] == [[[2, 3]], [[4, 5, 6]]]


def test_skip_after_shuffled_files_is_refused(tmp_path):
    (tmp_path / "rows.txt").write_text("a\nb\n")
    with pytest.raises(fl.SpecError, match="use split"):
        fl.Dataset.from_text(tmp_path / "rows.txt", shuffle_files=True).skip(1)
