import errno
import json
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import feedline as fl
import feedline_service
from feedline_client import CheckpointError, NotFoundError, RunError
from feedline_service.catalog import Catalog, tables
from feedline_service.catalog.sqlite import Sqlite
from tests.support.servers import http_to

FORMAT_1 = (Path(__file__).parents[1] / "golden" / "catalog-1.sql").read_text()
OLD_ID = "edf8897900c14cdef2ba34f3"


def in_sqlite(state, script="", query="SELECT 1"):
    with closing(sqlite3.connect(state / "catalog.sqlite")) as db:
        db.executescript(script)
        return db.execute(query).fetchall()


def test_migrations_give_the_current_tables_and_keep_every_row(tmp_path):
    before = in_sqlite(tmp_path, FORMAT_1, "SELECT * FROM pipelines NATURAL JOIN names")
    with ThreadPoolExecutor(4) as threads:
        for catalog in threads.map(Catalog, [tmp_path] * 4):
            with closing(catalog):
                (described,) = catalog.describe()
    assert described == json.loads(before[0][2]) | {
        "id": OLD_ID,
        "name": "buffer",
        "names": ["buffer"],
        "differences": [],
    }
    assert in_sqlite(tmp_path, query="SELECT * FROM pipelines NATURAL JOIN names") == before
    engine = sa.create_engine(f"sqlite:///{tmp_path}/catalog.sqlite", poolclass=sa.NullPool)
    with engine.connect() as db:
        options = {"version_table": tables.formats.name, "compare_type": False}
        context = MigrationContext.configure(db, opts=options)
        assert context.get_current_revision() == str(tables.FORMAT)
        assert compare_metadata(context, tables.metadata) == []


def test_a_large_spec_of_format_1_stays(tmp_path):
    ((spec,),) = in_sqlite(tmp_path, FORMAT_1, "SELECT spec FROM pipelines")
    in_sqlite(tmp_path, "UPDATE pipelines SET spec = NULL")
    (tmp_path / "catalog.specs").mkdir()
    (tmp_path / "catalog.specs" / OLD_ID).write_bytes(spec)
    with closing(Catalog(tmp_path)) as catalog:
        assert catalog.stored(OLD_ID).spec == spec


def test_a_migration_that_fails_changes_nothing(tmp_path):
    schema = "SELECT name FROM sqlite_master UNION ALL SELECT * FROM pragma_user_version"
    before = in_sqlite(tmp_path, FORMAT_1 + "CREATE TABLE spec_parts (in_the_way);", schema)
    with pytest.raises(RunError, match="spec_parts already exists"):
        Catalog(tmp_path)
    assert in_sqlite(tmp_path, query=schema) == before


def test_a_later_format_or_another_file_is_refused(tmp_path):
    Catalog(tmp_path).close()
    in_sqlite(tmp_path, "UPDATE catalog_format SET version_num = '30'")
    with pytest.raises(RunError, match="has format 30"):
        Catalog(tmp_path)
    (tmp_path / "catalog.sqlite").write_text("no database" * 100)
    with pytest.raises(RunError, match="sqlite failed: file is not a database"):
        Catalog(tmp_path)


def test_a_catalogs_failure_is_not_blamed_on_the_request(tmp_path, monkeypatch):
    def without_room(database, connect=Sqlite._connect):
        connection = connect(database)
        connection.execute("PRAGMA max_page_count = 20")
        return connection

    def fail_to_write(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def register(characters):
        spec = {"steps": [{"op": "from_tensors", "value": "a" * characters}]}
        answer = http.post("/pipelines", json=spec)
        return answer.status_code, answer.json().get("error")

    monkeypatch.setattr(Sqlite, "_connect", without_room)
    with feedline_service.serve(state=tmp_path) as client, http_to(client) as http:
        monkeypatch.setattr(os, "fsync", fail_to_write)
        assert register(500_000) == register(2_000_000) == (507, "RunError")  # a row, and a file
        assert register(1) == (201, None)
        in_sqlite(tmp_path, "DROP TABLE notes")
        assert register(2) == (500, "RunError")


def test_a_trainer_never_gets_other_data(tmp_path):
    first, second = fl.Dataset.range(6), fl.Dataset.range(100, 106)
    with feedline_service.serve(data=tmp_path) as client:
        id = client.register(first, name="train")["id"]
        client.register(first, name="alias")
        stream = client.stream("train")
        assert next(stream) == 0
        state = stream.state_dict()

        client.delete("train")  # the name alone
        assert client.describe(id)["names"] == ["alias"]
        client.register(second, name="train")
        assert list(stream) == [1, 2, 3, 4, 5]
        assert list(stream) == [0, 1, 2, 3, 4, 5]
        assert list(client.stream("train", resume=state)) == [1, 2, 3, 4, 5]
        assert next(client.stream("train")) == 100

        client.delete(id)
        with pytest.raises(NotFoundError, match=id):
            list(stream)
        with pytest.raises(CheckpointError, match="another stream"):
            client.stream("train", resume=state)
