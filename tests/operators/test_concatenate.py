"""A loop over files joins hundreds of datasets, and the last step reads them all."""

import json
from functools import reduce
from itertools import islice

import pytest

from feedline import Dataset
from feedline.graph.context import Context
from feedline.graph.scope import Scope


def joined(parts, prepend):
    if prepend:
        return reduce(lambda later, part: part.concatenate(later), parts[::-1])
    return reduce(Dataset.concatenate, parts)


@pytest.mark.parametrize("prepend", [False, True])
def test_hundreds_of_datasets_are_read_resumed_indexed_and_shuffled(prepend):
    ds = joined([Dataset.range(3 * n, 3 * n + n % 3) for n in range(200)], prepend)
    wanted = [x for n in range(200) for x in range(3 * n, 3 * n + n % 3)]
    with ds.iterate() as rows:
        first, state = list(islice(rows, 50)), json.loads(json.dumps(rows.state_dict()))
    assert first + list(ds.iterate(resume=state)) == wanted
    assert ds[[0, 198, 77]] == [wanted[0], wanted[198], wanted[77]]
    assert sorted(ds.shuffle()) == wanted


def test_a_cursor_names_the_side_in_every_step():
    """Stored checkpoints have this form."""
    a, b, c, d = map(Dataset.from_tensors, range(4))
    node, ctx = a.concatenate(b.concatenate(c)).concatenate(d).node, Context(Scope())

    def at(*sides):
        return ((sides[0], at(*sides[1:])) if sides else 0, 0)

    cursors = [at(0, 0), at(0, 1, 0), at(0, 1, 1), at(1)]
    for first, cursor in enumerate(cursors):
        assert [block.cursor for block in ctx.open(node, cursor)] == cursors[first:]


def test_more_elements_than_an_index_can_count():
    half = Dataset.range(2**62)
    ds = joined([Dataset.range(5, 7), half, half, half, half], False).take(2**62 + 4)
    assert ds[[1, 2**62 + 1, 2**62 + 3]] == [6, 2**62 - 1, 1]
