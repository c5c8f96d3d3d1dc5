"""A failure names its file and position, whatever its row has been through."""

import numpy as np
import pytest

import feedline as fl
from tests.support.reading import slots

JOINS = {
    "concatenate": lambda a, b, c: c.concatenate(a).concatenate(b).concatenate(c),
    "mixture": lambda a, b, c: fl.Dataset.sample_from_datasets([a, b, c, c], [1, 1, 1, 1]),
    "choice": lambda a, b, c: fl.Dataset.choose_from_datasets(
        [a, b, c, c], fl.Dataset.range(4).repeat(3)
    ),
}
LATER = {
    "nothing": lambda rows: rows,
    "small shuffle": lambda rows: rows.shuffle(4),
    "large shuffle": lambda rows: rows.shuffle(100),
    "whole shuffle": lambda rows: rows.shuffle(),
    "unbatch": lambda rows: rows.shuffle().map(lambda x: np.stack([x])).unbatch(),
}


def failures_of(numbers):
    found = slots(numbers.map(lambda x: np.arange(1)[x]).node)
    return sorted(
        str(error).partition("(map) failed")[2].partition(" is out")[0] for error in found
    )


@pytest.mark.parametrize("later", LATER.values(), ids=LATER)
@pytest.mark.parametrize("join", JOINS.values(), ids=JOINS)
def test_rows_of_several_sources_keep_their_origins(join, later, write):
    a, b = write("x\n1\n2\n3\n", "a.csv"), write('{"x": 4}\n{"x": 5}\n{"x": 6}\n', "b.jsonl")
    tables = [fl.Dataset.from_csv(a), fl.Dataset.from_jsonl(b)]
    joined = join(*(table.map(lambda row: row["x"]) for table in tables), fl.Dataset.range(7, 10))
    expected = [f" on {a}, line {x + 1}: IndexError: index {x}" for x in (1, 2, 3)]
    expected += [f" on {b}, line {x - 3}: IndexError: index {x}" for x in (4, 5, 6)]
    expected += [f": IndexError: index {x}" for x in (7, 8, 9)] * 2
    assert failures_of(later(joined)) == sorted(expected)


@pytest.mark.parametrize("later", LATER.values(), ids=LATER)
def test_interleaved_files_keep_their_origins(later, write):
    paths = [write("1" * size + "\n", f"{size}.txt") for size in (1, 2, 3)]
    lines = fl.Dataset.from_list(paths).interleave(lambda path: fl.Dataset.from_text(path), 2)
    assert failures_of(later(lines.map(lambda line: len(line)))) == [
        f" on {path}, line 1: IndexError: index {size}" for size, path in enumerate(paths, 1)
    ]
