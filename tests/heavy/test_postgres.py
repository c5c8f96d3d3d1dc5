"""`from_sql` against a real PostgreSQL server on loopback."""

import json
from datetime import date, datetime, timedelta

import psycopg
import pytest

import feedline as fl
import feedline_service
from feedline.sources.sql import source
from tests.support.postgres import PASSWORD, Postgres
from tests.support.reading import assert_same_however_read
from tests.support.tables import column, rows
from tests.support.waiting import until


@pytest.fixture(scope="module")
def url():
    with Postgres() as server:
        yield server.url()


@pytest.fixture
def database(url, monkeypatch):
    monkeypatch.setenv("FEEDLINE_DATABASE", f"shop={url}")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(
            "DROP TABLE IF EXISTS t; CREATE TABLE t(a serial, odd int);"
            "INSERT INTO t(odd) SELECT n % 2 FROM generate_series(1, 8) AS n"
        )
        yield connection


def read(query, **arguments):
    return fl.Dataset.from_sql("shop", query, **arguments)


@pytest.mark.parametrize(
    ("sql", "spec", "value"),
    [
        (f"{2**53 + 1}::int8", "int64", 2**53 + 1),
        ("0.1::float8", "float64", 0.1),
        ("19.99::numeric(6, 2)", "float64", 19.99),
        ("1 / 3.0", "str", "0.33333333333333333333"),
        ("NULL::text", "str", ""),
        ("'100% :x; é'", "str", "100% :x; é"),
        ("$$;'$$ || E'\\';'", "str", ";'';"),
        ("true", "bool", True),
        ("'\\x00ff'::bytea", "bytes", b"\0\xff"),
        ("'2024-02-29'::date", "datetime64[D]", date(2024, 2, 29)),
        ("'2024-02-29 12:00+02'::timestamptz", "datetime64[us]", datetime(2024, 2, 29, 10)),
        ("'01:30'::time", "timedelta64[us]", timedelta(minutes=90)),
        ("ARRAY[1, NULL]", "float64[None]", [1, None]),
        ("""'{"k": 1}'::json""", "str", '{"k": 1}'),
        ("'127.0.0.1'::inet", "str", "127.0.0.1"),
    ],
)
def test_types(database, sql, spec, value):
    dataset = read(f"SELECT {sql} AS a;")
    assert repr(dataset.element_spec["a"]) == spec
    assert column(dataset) == [value]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT * FROM t", [1, 2, 3, 4, 5, 6, 7, 8]),
        ("SELECT * FROM t LIMIT 3", [1, 2, 3]),
        ("SELECT * FROM t ORDER BY odd DESC -- ties\nLIMIT 5", [1, 3, 5, 7, 2]),
        ("SELECT a, rank() OVER (ORDER BY a) AS limit FROM t WHERE a < 3", [1, 2]),
        ("SELECT * FROM t WHERE false", []),
    ],
)
def test_the_order_holds_when_rows_move_on_disk(database, query, expected):
    dataset = read(query)
    database.execute("UPDATE t SET odd = odd WHERE a < 4")
    assert column(dataset) == expected
    assert dataset.cardinality() == len(expected)
    assert_same_however_read(dataset.node)


def test_changed_rows_are_refused(database):
    dataset = read("SELECT * FROM t")
    with dataset.iterate() as iterator:
        next(iterator)
        state = iterator.state_dict()
    database.execute("UPDATE t SET odd = 7 WHERE a = 1")
    with pytest.raises(fl.RunError, match="not those that the pipeline was built on"):
        rows(dataset)
    with pytest.raises(fl.CheckpointError):
        list(read("SELECT * FROM t").iterate(resume=state))


@pytest.mark.parametrize(
    ("query", "change", "message"),
    [
        ("SELECT * FROM t WHERE a > 8", "INSERT INTO t(odd) VALUES (1)", "0 then, 1 now"),
        ("SELECT * FROM t", "DELETE FROM t", "8 then, 0 now"),
        ("SELECT * FROM t", "ALTER TABLE t RENAME odd TO even", "no longer gives the column 'odd'"),
    ],
)
def test_other_changes_are_refused(database, query, change, message):
    dataset = read(query)
    database.execute(change)
    with pytest.raises(fl.RunError, match=message):
        next(iter(dataset))


def test_a_lost_connection_is_one_error_and_logs_nothing(database, caplog):
    node = read("SELECT * FROM t").node
    with (
        pytest.raises(fl.RunError, match="the database 'shop'"),
        node.opened.rows(node.surveyed()["facts"], 0, lambda: None) as result,
    ):
        database.execute(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
            "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        while result.fetch(1):
            pass
    assert not caplog.records


def test_a_run_executes_the_query_once(database):
    database.execute(
        "CREATE OR REPLACE FUNCTION calls() RETURNS int LANGUAGE sql AS $$ SELECT set_config("
        "'seen.calls', concat(current_setting('seen.calls', true), '.'), true);"
        "SELECT length(current_setting('seen.calls')) $$"
    )
    assert column(read("SELECT calls() AS a, 0 AS given, 0 AS whole")) == [1]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM t",
        "SELECT 1; COMMIT; DELETE FROM t",
        "SELECT /* /* */ ' */ 1; COMMIT; DELETE FROM t; --'",
        "WITH gone AS (DELETE FROM t RETURNING a) SELECT * FROM gone",
        "SELECT nextval('t_a_seq')",
        "SELECT set_config('transaction_read_only', 'off', false)",
        "SELECT * INTO copied FROM t",
        "SELECT random()",
    ],
)
def test_a_query_only_reads_and_is_repeatable(database, query):
    with pytest.raises(fl.SpecError):
        read(query)
    found = database.execute("SELECT count(*), max(last_value) FROM t, t_a_seq").fetchone()
    assert found == (8, 8)


def test_a_slow_query_is_cancelled_on_the_server(database, monkeypatch):
    monkeypatch.setattr(source, "BUILD_SECONDS", 0.2)
    with pytest.raises(fl.SpecError, match="the limit of"):
        read("SELECT pg_sleep(600)::text")
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    until(lambda: database.execute(sleeping).fetchone() == (0,))


def test_a_server_streams_by_name_and_shows_no_password(database, url, tmp_path, caplog):
    names = {"shop": url, "locked": url.replace(PASSWORD, f"{PASSWORD}-staple")}
    dataset = read("SELECT n AS a FROM generate_series(1, 20000) AS n").batch(1000)
    with feedline_service.serve(tmp_path, state=tmp_path / "state", database=names) as client:
        answer = client.register(dataset, name="numbers")
        ranks = [
            [b["a"][0] for b in client.stream("numbers", rank=r, world_size=2)] for r in (0, 1)
        ]
        assert ranks == [list(range(first, 20000, 2000)) for first in (1, 1001)]
        with pytest.raises(fl.SpecError, match="password authentication failed") as caught:
            client.register(
                {"steps": [{"op": "from_sql", "database": "locked", "query": "SELECT 1"}]}
            )
    stored = [path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file()]
    shown = [json.dumps(answer), caught.value, caplog.text, dataset.to_spec(), stored]
    assert PASSWORD not in repr(shown)
