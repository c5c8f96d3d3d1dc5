import json
import sqlite3
from contextlib import closing

import pytest

import feedline as fl
import feedline_service
from feedline.graph.scope import Scope
from feedline.sources.sql import source
from feedline_service.settings import Settings
from tests.support.tables import column, rows

read = fl.Dataset.from_sql


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").mkdir()
    path = tmp_path / "data" / "odd ?#% name.db"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE t(a INTEGER, b)")
        database.executemany("INSERT INTO t VALUES(?, ?)", [(2, "x"), (1, b"\xff"), (3, 1.5)])
    return path


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select a from t; -- done", [2, 1, 3]),
        ("/* ; */ SELECT a FROM t WHERE a <> ';:x%' ORDER BY a DESC LIMIT 2", [3, 2]),
        (
            "WITH RECURSIVE n(a) AS (SELECT 1 UNION SELECT 2 FROM n) SELECT * FROM n",
            [1, 2],
        ),
        ("SELECT value AS a FROM json_each('[4, 5]')", [4, 5]),
        ("SELECT a FROM t WHERE a > 9", []),
        ("SELECT strftime('%d', date('2024-01-09')) + 0 AS a WHERE 'now' IN ('now')", [9]),
    ],
)
def test_queries(path, query, expected):
    assert column(read(path, query)) == expected
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("DELETE FROM t", "must be a SELECT"),
        ("WITH n AS (SELECT 1) DELETE FROM t RETURNING a", "syntax error"),
        ("SELECT 1; DROP TABLE t", "several statements"),
        ("ATTACH 'other.db' AS other", "must be a SELECT"),
        ("SELECT load_extension('none')", "not authorized"),
        ("SELECT * FROM pragma_database_list", "not authorized"),
        ("SELECT a FROM t ORDER BY random()", "use shuffle"),
        ("SELECT a FROM t WHERE b < DATE('now', '-1 day')", "give a date"),
        ("SELECT strftime('%s', 'now')", "give a date"),
        ("SELECT datetime()", "give a date"),
        ("SELECT current_date", "give a date"),
        ("SELECT a, a FROM t", "several columns are called 'a'"),
        ("SELECT * FROM t", "'b' holds both"),
        ("SELECT * FROM nothing_here", "no such table"),
    ],
)
def test_refusals(path, query, message):
    before = path.read_bytes()
    with pytest.raises(fl.SpecError, match=message):
        read(path, query)
    assert path.read_bytes() == before


def test_a_query_that_never_answers_is_stopped(path, monkeypatch):
    monkeypatch.setattr(source, "BUILD_SECONDS", 0.05)
    endless = "WITH RECURSIVE n(a) AS (SELECT 1 UNION ALL SELECT a FROM n) SELECT max(a) FROM n"
    with pytest.raises(fl.SpecError, match="the limit of"):
        read(path, endless)


def test_rows_in_the_log_are_read_and_a_later_write_is_noticed(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("INSERT INTO t VALUES(4, NULL)")
        dataset = read(path, "SELECT a FROM t")
        assert column(dataset) == [2, 1, 3, 4]
        writer.execute("INSERT INTO t VALUES(5, NULL)")
        with pytest.raises(fl.RunError, match="has changed"):
            rows(dataset)


def test_the_file_is_confined(path, tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    (allowed / "link.db").symlink_to(path)
    for name in (path, "link.db"):
        with Scope(data=(allowed,)).active(), pytest.raises(fl.AccessError, match="outside"):
            read(name, "SELECT 1")
    assert column(read(allowed / "link.db", "SELECT a FROM t")) == [2, 1, 3]


def test_named_databases(path, tmp_path, monkeypatch):
    url = f"sqlite:///{path.rename(tmp_path / 'shop.db')}"
    monkeypatch.setenv("FEEDLINE_DATABASE", f"other=postgresql://127.0.0.1/x shop={url}")
    dataset = read("shop", "SELECT a FROM t")
    assert "shop.db" not in json.dumps(dataset.to_spec())
    with feedline_service.serve(data=path.parent) as client:
        client.register(dataset.batch(3), name="shop")
        assert [batch["a"].tolist() for batch in client.stream("shop")] == [[2, 1, 3]]
        with pytest.raises(fl.SpecError, match="--database"):
            client.register(
                {"steps": [{"op": "from_sql", "database": "shoq", "query": "SELECT 1"}]}
            )


def test_no_refusal_shows_a_password():
    url = "postgresql://me:hunter2@127.0.0.1/db"

    def named(url):
        with Scope(databases={"shop": url}).active():
            read("shop", "SELECT 1")

    for refused in (
        lambda: read(url, "SELECT 1"),
        lambda: Settings.load(database=[url]),
        lambda: named(url.replace("postgresql", "oracle")),
        lambda: named(url.replace("me:", "me:x@")),
    ):
        with pytest.raises(fl.SpecError) as caught:
            refused()
        assert "hunter2" not in str(caught.value)
    assert "hunter2" not in repr(Settings.load(database=[f"shop={url}"]))
