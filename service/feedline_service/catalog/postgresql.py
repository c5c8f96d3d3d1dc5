"""A catalog that replicas share."""

from typing import Any

import sqlalchemy as sa

from feedline.loading import load
from feedline.sources.sql import connecting
from feedline_service.catalog import tables
from feedline_service.catalog.database import (
    LOCK_WAIT_SECONDS,
    CatalogError,
    CatalogFullError,
    Database,
)
from feedline_wire import FeedlineError, SpecError, TransportError

_PART_BYTES = 8 << 20  # a value is copied several times on its way, and must stay under 1 GB
_DISK_FULL = "53100"
_WRITERS_LOCK = int.from_bytes(b"feedline")
# All are local to the transaction, so they work through a connection pooler. A replica that
# freezes while it writes loses the lock before the others give up waiting.
_BEGIN_WRITING = (
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
    f"SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s';"
    f"SET LOCAL idle_in_transaction_session_timeout = '{LOCK_WAIT_SECONDS // 2}s';"
    "SELECT set_config('synchronous_commit', 'on', true)"
    " WHERE current_setting('synchronous_commit') = 'off';"
    f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})"
)


class Postgresql(Database):
    def __init__(self, url: str) -> None:
        self._url = parsed = connecting.parse_url(url)
        if not connecting.is_postgresql(parsed):
            raise SpecError(f"--catalog (FEEDLINE_CATALOG) must be {connecting.POSTGRESQL_FORM}")
        name = sa.URL.create("postgresql", None, None, parsed.host, parsed.port, parsed.database)
        engine = connecting.postgresql_engine(
            parsed, pool_size=2, max_overflow=6, pool_pre_ping=True, hide_parameters=True
        )
        super().__init__(str(name), engine)

    def put_spec(self, db: sa.Connection, id: str, spec: bytes) -> None:
        for number, start in enumerate(range(0, len(spec), _PART_BYTES)):
            part = {"id": id, "number": number, "data": spec[start : start + _PART_BYTES]}
            db.execute(tables.spec_parts.insert(), part)

    def get_spec(self, db: sa.Connection, id: str) -> bytes:
        parts = tables.spec_parts.c
        query = sa.select(parts.data).where(parts.id == id).order_by(parts.number)
        sa.event.listen(db, "before_cursor_execute", _fetch_in_binary)
        with db.execute(query.execution_options(yield_per=1)) as rows:
            return b"".join(rows.scalars())

    def sweep(self) -> None:
        with self.writing() as db:
            ids = sa.select(tables.pipelines.c.id)
            db.execute(tables.spec_parts.delete().where(tables.spec_parts.c.id.not_in(ids)))

    def _begin_reading(self, db: sa.Connection) -> None:
        db.execution_options(isolation_level="REPEATABLE READ")

    def _begin_writing(self, db: sa.Connection) -> None:
        db.exec_driver_sql(_BEGIN_WRITING)

    def _failure(self, error: Exception) -> FeedlineError:
        message = f"the catalog {self.name} failed: {connecting.failure_text(self._url, error)}"
        if getattr(getattr(error, "orig", None), "sqlstate", None) == _DISK_FULL:
            return CatalogFullError(message)
        passing = isinstance(error, sa.exc.OperationalError | sa.exc.TimeoutError) or (
            isinstance(error, sa.exc.DBAPIError) and error.connection_invalidated
        )
        return (TransportError if passing else CatalogError)(message)


def _fetch_in_binary(db: sa.Connection, cursor: Any, *_: Any) -> None:
    cursor.format = load("psycopg").pq.Format.BINARY  # or bytes would travel as hex digits
