"""from_list, from_tensors, from_tensor_slices and from_generator, and who owns an array."""

import itertools

import numpy as np
import pytest

import feedline as fl
from feedline import ArraySpec, Dataset
from tests.support.trees import arrays_of, read, tree


@pytest.mark.parametrize(
    ("elements", "spec"),
    [
        ([1, 2], ArraySpec("int64")),
        ([0.5], ArraySpec("float64")),
        ([[1], [2, 3]], ArraySpec("int64", [None])),
        ([[[1, 2]], [[3, 4], [5, 6]]], ArraySpec("int64", [None, 2])),
        ([1, [2]], ArraySpec("int64", None)),
        ([[], ["a"]], ArraySpec(str, [None])),
        (
            [{"a": [], "b": b""}, {"b": b"x", "a": [1]}],
            {"a": ArraySpec(int, [-1]), "b": ArraySpec(bytes)},
        ),
    ],
)
def test_from_list_infers_the_most_specific_spec(elements, spec):
    assert Dataset.from_list(elements).element_spec == spec


@pytest.mark.parametrize(
    ("elements", "message"),
    [
        ([], "one or more elements"),
        ((1, 2), "a list"),
        ([{"a": 1}, {"b": 1}], "element 1 is {'b': int64}, but element 0 is {'a': int64}"),
        ([1, 2.5], "types differ"),
        (["a", b"a"], "types differ"),
        ([1, None], "element 1: a value of type NoneType"),
        ([2**63], "does not fit int64"),
        ([[2**53 + 1, 0.5]], "would be rounded"),
    ],
)
def test_from_list_refuses(elements, message):
    with pytest.raises(fl.SpecError, match=rf"step 1 \(from_list\).*{message}"):
        Dataset.from_list(elements)


def test_no_value_changes():
    element = (2**53 + 1, 0.1, "007", b"a\0\0", np.float32(0.1))
    (found,) = Dataset.from_list([element]).batch(1).unbatch()
    assert found == element
    assert list(map(type, found)) == [np.int64, np.float64, str, bytes, np.float32]


@pytest.mark.parametrize(
    "source", [Dataset.from_tensors, Dataset.from_tensor_slices, lambda v: Dataset.from_list([v])]
)
def test_a_source_keeps_its_own_copy(source):
    values = np.ones((2, 2))
    dataset = source(values)
    values[:] = 0
    assert all(element.all() for element in dataset)


@pytest.mark.parametrize(
    "steps",
    [
        lambda ds: ds.repeat(2),
        lambda ds: ds.map(lambda v: (v, v, v[1:], np.ones(3))),
        lambda ds: ds.map(lambda v: v + 1).cache().repeat(2),
        lambda ds: ds.map(lambda v: v + 1).materialize().shuffle().repeat(2),
        lambda ds: ds.padded_batch(2).repeat(2),
        lambda ds: ds.ragged_batch(2).map(lambda r: (r, r)),
        lambda ds: ds.dense_to_sparse_batch(2, [-1]).unbatch(),
        lambda ds: ds.ragged_batch(1).sliding_window_batch(2),
        lambda ds: ds.scan([0], lambda s, v: (v + 1, (s, v + 1))),
        lambda ds: ds.window(3, 1).flat_map(lambda w: w),
        lambda ds: Dataset.zip([ds, ds]),
    ],
)
@pytest.mark.parametrize("lengths", [[3] * 12, [1, 2, 3] * 4, [40_000, 50_000] * 3])
def test_arrays_are_the_users_to_write_to(steps, lengths):
    dataset = steps(Dataset.from_list([np.arange(n) for n in lengths])).with_options(seed=1)
    first = list(dataset.iterate())
    sums = [array.sum() for array in arrays_of(tuple(first))]
    for a, b in itertools.combinations(arrays_of(tuple(first)), 2):
        assert not np.shares_memory(a, b)
    for array in arrays_of(tuple(first)):
        array[...] = -1
    assert [array.sum() for array in arrays_of(tuple(dataset.iterate()))] == sums


def test_a_generator_is_called_for_each_pass_and_loses_nothing_to_inference():
    calls = []

    def rows():
        calls.append(1)
        for n in range(1, 4):
            yield {"v": list(range(n)), "s": "x" * n}

    dataset = Dataset.from_generator(rows)
    assert dataset.element_spec == {"v": ArraySpec("int64", [None]), "s": ArraySpec(str)}
    assert [row["s"] for row in dataset.repeat(2)] == ["x", "xx", "xxx"] * 2
    assert len(calls) == 2

    once = iter(range(5))
    assert list(Dataset.from_generator(lambda: once)) == [0, 1, 2, 3, 4]


def test_a_generator_may_reuse_its_array():
    def rows():
        row = np.zeros(2)
        for n in range(50):
            row[:] = n
            yield row

    assert [tree(row) for row in Dataset.from_generator(rows)] == [
        tree(np.full(2, float(n))) for n in range(50)
    ]


def test_a_generator_that_raises_is_finished_and_a_misfit_fails_alone():
    def values():
        yield from (1, "two", 3)
        raise ValueError("no more")

    found, error = read(Dataset.from_generator(values))
    assert found == [1]
    assert "step 1 (from_generator) failed" in str(error)
    assert list(Dataset.from_generator(values).ignore_errors().repeat(2)) == [1, 3, 1, 3]


def test_an_endless_generator_is_read_only_as_far_as_needed():
    assert list(Dataset.from_generator(lambda: itertools.count()).take(3)) == [0, 1, 2]


def test_a_masked_array_is_refused_rather_than_unmasked():
    with pytest.raises(fl.SpecError, match="filled"):
        fl.Dataset.from_tensor_slices(np.ma.array([1, 2], mask=[False, True]))
