"""Batches of many short strings, whose objects are made late or shared."""

import pickle

import pyarrow as pa
import pytest

from feedline.api.iterator import handed_over
from feedline.elements.batches import in_batches
from feedline.elements.block import Block
from feedline.elements.columns import Strings
from feedline.elements.spec import ArraySpec


@pytest.mark.parametrize("distinct", [7, 9000])
@pytest.mark.parametrize("size", [1, 100, 3000])
def test_they_hold_the_strings_and_are_the_users_own(distinct, size):
    words = [f"é{n % distinct}" for n in range(9000)]
    expected = [words[start : start + size] for start in range(0, 9000, size)]
    column = in_batches(Strings(pa.array(words, pa.large_string())), size)
    kept = Block(column, len(expected)).frozen()
    for _ in range(2):
        batches = list(handed_over(kept, ArraySpec(str, (size,))))
        assert [batch.tolist() for batch in batches] == expected
        batches[0][0] = "changed"
        assert kept.columns.as_dense().array.tolist() == expected
    assert [batch.tolist() for batch in column.slice(1, 3).rows()] == expected[1:3]
    assert pickle.loads(pickle.dumps(column)).array.tolist() == expected
