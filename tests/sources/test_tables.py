"""What holds for a table whatever its format."""

import csv
import json
import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from tests.support.reading import assert_same_however_read
from tests.support.tables import column, rows

BIG = 2**53 + 1


def as_csv(path, table, **arguments):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])
    return fl.Dataset.from_csv(path, **arguments)


def as_jsonl(path, table, **arguments):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in pa.table(table).to_pylist()))
    return fl.Dataset.from_jsonl(path, **arguments)


def as_parquet(path, table, write_statistics=True, **arguments):
    pq.write_table(pa.table(table), path, row_group_size=2, write_statistics=write_statistics)
    return fl.Dataset.from_parquet(path, **arguments)


def as_bare_parquet(path, table, **arguments):
    return as_parquet(path, table, False, **arguments)


def as_arrow(path, table, **arguments):
    with pa.ipc.new_stream(str(path), pa.table(table).schema) as writer:
        writer.write_table(pa.table(table), 2)
    return fl.Dataset.from_parquet(path, **arguments)


def as_sqlite(path, table, **arguments):
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE t({','.join(table)})")
        insert = f"INSERT INTO t VALUES({','.join('?' * len(table))})"
        database.executemany(insert, zip(*table.values(), strict=True))
    return fl.Dataset.from_sql(path, "SELECT * FROM t", **arguments)


@pytest.fixture(params=[as_csv, as_jsonl, as_parquet, as_bare_parquet, as_arrow, as_sqlite])
def read(request, tmp_path):
    def read(values, **arguments):
        table = {"k": list(range(len(values))), "a": values}
        return request.param(tmp_path / "table", table, **arguments)

    return read


@pytest.mark.parametrize(
    ("values", "arguments", "dtype", "expected"),
    [
        ([1, 2, BIG], {}, "int64", None),
        ([1, 2, None], {}, "float64", None),
        ([0.1, 1e300, None], {}, "float64", None),
        ([None, None], {}, "float64", None),
        (["007", "null", None], {}, "str", ["007", "null", ""]),
        ([1, BIG, None], {"defaults": {"a": -1}}, "int64", [1, BIG, -1]),
        ([1, 2, None], {"defaults": {"a": 0.5}}, "float64", [1, 2, 0.5]),
        (["x", "é", None], {"defaults": {"a": "?"}}, "str", ["x", "é", "?"]),
        ([1, 2, None], {"types": {"a": "float32"}}, "float32", None),
        (["007", "", str(BIG)], {"types": {"a": int}, "defaults": {"a": 0}}, "int64", [7, 0, BIG]),
        ([1, 2], {"types": {"a": "str"}}, "str", ["1", "2"]),
    ],
)
def test_no_value_changes(read, values, arguments, dtype, expected):
    dataset = read(values, **arguments)
    assert repr(dataset.element_spec) == f"{{'k': int64, 'a': {dtype}}}"
    assert column(dataset) == (expected or values)
    assert_same_however_read(dataset.node)
    assert rows(fl.Dataset.from_spec(json.loads(json.dumps(dataset.to_spec())))) == rows(dataset)


def test_a_gap_that_nothing_can_fill_fails_its_own_row(read):
    dataset = read([BIG, 1, None, 2])
    *before, error, after = column(dataset)
    assert (before, after) == ([BIG, 1], 2)
    assert "the column 'a' has no value" in error
    assert "`defaults`" in error
    assert [row["k"] for row in dataset.ignore_errors()] == [0, 1, 3]


def test_a_value_that_the_chosen_type_cannot_hold_fails_its_own_row(read):
    one, error, two = column(read([1, 300, 2], types={"a": "int8"}))
    assert (one, two) == (1, 2)
    assert "which int8 cannot hold" in error


def test_dates_from_text(read):
    found = column(read(["2024-02-29", None, "2024-02-30"], types={"a": "datetime64[D]"}))
    assert (str(found[0]), found[1]) == ("2024-02-29", None)
    assert "'2024-02-30'" in found[2]


def test_columns_choose_and_order(read):
    assert list(read([1], columns=["a", "k"]).element_spec) == ["a", "k"]
    assert rows(read(["x", "y"], columns=["k"])) == [{"k": 0}, {"k": 1}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": ["aa"]}, "did you mean 'a'"),
        ({"defaults": {"b": 1}}, "no column 'b'"),
        ({"defaults": {"a": "x"}}, "cannot hold"),
    ],
)
def test_wrong_arguments_are_refused(read, arguments, message):
    with pytest.raises(fl.SpecError, match=message):
        read([1], **arguments)


def test_ranks_and_resume(read):
    dataset = read(list(range(9))).shuffle(seed=1).batch(2)
    whole = [batch["a"].tolist() for batch in dataset.iterate()]
    assert sorted(a for batch in whole for a in batch) == list(range(9))
    ranks = [[a for batch in dataset.iterate(rank, 2) for a in batch["a"]] for rank in (0, 1)]
    assert sorted(ranks[0] + ranks[1]) == list(range(9))
    iterator = dataset.iterate()
    next(iterator)["a"][:] = -1
    assert [
        batch["a"].tolist() for batch in dataset.iterate(resume=iterator.state_dict())
    ] == whole[1:]
    iterator.close()


@pytest.mark.parametrize("second", ["2024-01-02T00:00:00", "2024-01-02T01:00:00+01:00"])
def test_times_keep_their_nanoseconds(tmp_path, second):
    (path := tmp_path / "times.csv").write_text(
        f"at,n\n2024-01-01T00:00:00.12345678,1\n{second},2\n"
    )
    (batch,) = fl.Dataset.from_csv(path, types={"at": "datetime64[ns]"}).batch(2)
    expected = np.array(["2024-01-01T00:00:00.123456780", "2024-01-02"], "datetime64[ns]")
    np.testing.assert_array_equal(batch["at"], expected)
