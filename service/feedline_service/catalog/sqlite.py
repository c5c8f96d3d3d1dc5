"""A catalog in a server's state folder."""

import errno
import os
import sqlite3
from pathlib import Path

import sqlalchemy as sa

from feedline_service.catalog import tables
from feedline_service.catalog.database import (
    LOCK_WAIT_SECONDS,
    CatalogError,
    CatalogFullError,
    Database,
)
from feedline_wire import FeedlineError


def catalog_files(state: Path) -> tuple[Path, Path, Path]:
    return state / "catalog.sqlite", state / "catalog.sqlite-journal", state / "catalog.specs"


class Sqlite(Database):
    """A large spec gets a file: SQLite would keep readers out for seconds, and never free it."""

    def __init__(self, state: Path) -> None:
        self._path, _, self._specs = catalog_files(state)
        state.mkdir(0o700, parents=True, exist_ok=True)
        if not self._path.exists():  # closing the file would drop this process's locks on it
            self._path.touch(0o600)  # specs can hold data
        engine = sa.create_engine(
            "sqlite://", creator=self._connect, poolclass=sa.QueuePool, pool_size=1, max_overflow=8
        )
        super().__init__(str(self._path), engine)

    def put_spec(self, db: sa.Connection, id: str, spec: bytes) -> None:
        self._specs.mkdir(0o700, exist_ok=True)
        with (self._specs / id).open("wb") as file:
            file.write(spec)
            file.flush()
            os.fsync(file.fileno())
        _sync_folder(self._specs)
        _sync_folder(self._specs.parent)

    def get_spec(self, db: sa.Connection, id: str) -> bytes:
        return (self._specs / id).read_bytes()

    def sweep(self) -> None:
        with self.writing() as db:  # so that no file is one whose row is still to come
            if files := [file for file in self._specs.glob("*") if file.is_file()]:
                ids = set(db.scalars(sa.select(tables.pipelines.c.id)))
                for file in files:
                    if file.name not in ids:
                        file.unlink()

    def _connect(self) -> sqlite3.Connection:
        # Left to itself, sqlite3 would run a migration's statements outside any transaction.
        connection = sqlite3.connect(
            self._path, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            connection.execute("PRAGMA synchronous = EXTRA")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _begin_reading(self, db: sa.Connection) -> None:
        db.exec_driver_sql("BEGIN")

    def _begin_writing(self, db: sa.Connection) -> None:
        db.exec_driver_sql("BEGIN IMMEDIATE")

    def _format(self, db: sa.Connection) -> int:
        # Format 1 has its number in the file's header, and no table for it.
        in_header: int = db.exec_driver_sql("PRAGMA user_version").scalar_one()
        return max(in_header, super()._format(db))

    def _failure(self, error: Exception) -> FeedlineError:
        cause = getattr(error, "orig", error)
        is_full = getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL or (
            isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT)
        )
        kind = CatalogFullError if is_full else CatalogError
        return kind(f"the catalog {self.name} failed: {cause}")


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
