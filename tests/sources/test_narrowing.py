"""Sources and parsers that the optimizer narrows to the keys in use."""

import numpy as np
import pytest

import feedline as fl
from feedline.sources.tables.targets import Table
from tests.sources.test_tables import as_arrow, as_csv, as_jsonl, as_parquet, as_sqlite
from tests.support.reading import assert_same_however_read, slots
from tests.support.records import example
from tests.support.tables import rows

TABLE = {"a": [1, None, 3], "b": ["x", "y", "z"], "c": [0.5, 1.5, 2.5]}


def as_npz(path, table, **arguments):
    np.savez(path, a=[1, 2, 3], b=table["b"], c=table["c"])
    return fl.Dataset.from_numpy(f"{path}.npz", **arguments)


@pytest.mark.parametrize("write", [as_csv, as_jsonl, as_parquet, as_arrow, as_sqlite, as_npz])
def test_a_narrowed_table_keeps_its_values_and_types(write, tmp_path, monkeypatch):
    whole = write(tmp_path / "table", TABLE, defaults={"a": 7}, types={"c": "float32"})
    expected = rows(whole)
    monkeypatch.setattr(type(whole.node), "survey", Table.survey)
    narrow = whole.node.narrowed({"c", "a"})
    assert narrow.spec == {name: whole.element_spec[name] for name in "ac"}
    assert narrow.cardinality == whole.cardinality()
    assert rows(fl.Dataset(narrow)) == [{"a": r["a"], "c": r["c"]} for r in expected]
    assert rows(fl.Dataset(narrow.narrowed({"c"}))) == [{"c": r["c"]} for r in expected]
    assert_same_however_read(narrow)
    assert rows(whole) == expected


def test_rows_kept_for_random_access_serve_their_own_columns(tmp_path):
    whole = as_parquet(tmp_path / "table", TABLE, defaults={"a": 7})
    narrow = fl.Dataset(whole.node.narrowed({"b"}))
    assert sorted(row["b"] for row in narrow.shuffle()) == ["x", "y", "z"]
    assert sorted(row["a"] for row in whole.shuffle()) == [1, 3, 7]


def test_a_narrowed_parser_fails_only_for_its_own_features():
    records = fl.Dataset.from_list([example(a=[1], b=[2]), example(a=[3]), example(b=[4])])
    whole = records.parse_example({"a": {"dtype": "int64"}, "b": {"dtype": "int64"}}).node
    assert ["is missing" in str(slot) for slot in slots(whole)] == [False, True, True]
    narrow = whole.narrowed({"a"})
    assert ["is missing" in str(slot) for slot in slots(narrow)] == [False, False, True]
    assert rows(fl.Dataset(narrow).take(2)) == [{"a": 1}, {"a": 3}]
