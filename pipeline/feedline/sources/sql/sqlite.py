"""A query on an SQLite file, whose rows are the same for as long as the file is."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import reduce
from itertools import chain, islice, takewhile
from operator import iadd, itemgetter
from pathlib import Path
from time import perf_counter
from typing import Any

from feedline.sources.sql import statement
from feedline.sources.sql.database import Check, Database, Result
from feedline.sources.storage.access import Access
from feedline.sources.storage.listing import Listing
from feedline.sources.tables.kinds import Kind
from feedline_wire import RunError, SpecError

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE)
_RANDOM = ("random", "randomblob")
_CLOCKS = ("current_date", "current_time", "current_timestamp")
# The authorizer is not shown arguments, and these read the clock only when given none or 'now'.
_READS_CLOCK = re.compile(
    r"\b(date|time|datetime|julianday|unixepoch|timediff|strftime)\s*\("
    r"(?:\s*'%[^']*'\s*,?)?\s*(?:\)|'now')",
    re.IGNORECASE,
)
_UNSAFE = ("load_extension", "fts3_tokenizer")
# What SQLite asks as it sets up a virtual table, such as json_each or a full-text index.
_FOR_ITSELF: dict[tuple[int, str | None], int] = {
    (sqlite3.SQLITE_UPDATE, "sqlite_master"): sqlite3.SQLITE_IGNORE,
    (sqlite3.SQLITE_PRAGMA, "data_version"): sqlite3.SQLITE_OK,
}
_MOST_VALUE_BYTES = 256 << 20
_STEPS_A_CHECK = 1 << 17
_FETCH_SECONDS = 0.03


class Sqlite(Database):
    def __init__(self, path: str, query: str) -> None:
        self._listing, self._query = Listing(path), statement.single_query(query, statement.SQLITE)
        if len(self._listing) > 1 or self._listing.fetcher(0):
            raise SpecError(f"`database`: {path} must be one file on the server's own disks")

    def _place(self) -> Path:
        return Access(self._listing.scope).local_path(self._listing.paths[0])

    def _log(self, place: Path) -> list[str]:
        """Rows may wait in a write-ahead log, or a journal, beside a file that has not changed."""
        found = []
        for log in (Path(f"{place}-wal"), Path(f"{place}-journal")):
            if os.path.lexists(log) and (status := log.lstat()).st_size:
                found.append(f"{status.st_size}@{status.st_mtime_ns}")
        return found

    def describe(self, check: Check) -> tuple[dict[str, Any], dict[str, Kind]]:
        return {"log": self._log(self._place())}, {}

    def identity(self, facts: dict[str, Any]) -> Any:
        return {**self._listing.identity, **facts}

    @contextmanager
    def rows(self, facts: dict[str, Any], start: int, check: Check) -> Iterator[Result]:
        place, stopped = self._place(), list[BaseException]()
        clocks = [*_CLOCKS, *map(str.lower, _READS_CLOCK.findall(self._query))]

        def confirm() -> None:
            file, status = self._listing.open(0)
            with file:
                # SQLite opens by name, and that must have led to the file that was allowed.
                if not os.path.samestat(status, place.lstat()) or self._log(place) != facts["log"]:
                    raise self._listing.changed(0, "has changed")

        def interrupted() -> bool:
            try:
                check()
            except BaseException as error:  # sqlite3 would swallow it
                stopped.append(error)
            return bool(stopped)

        def authorize(action: int, subject: str | None, name: str | None, *_: Any) -> int:
            if action == sqlite3.SQLITE_FUNCTION and name in _RANDOM:
                stopped.append(RunError(f"{name}() would give other rows each time; use shuffle"))
            elif action == sqlite3.SQLITE_FUNCTION and name in clocks:
                stopped.append(RunError(f"{name}() would give other rows each time; give a date"))
            elif action in _READING or (action == sqlite3.SQLITE_FUNCTION and name not in _UNSAFE):
                return sqlite3.SQLITE_OK
            return _FOR_ITSELF.get((action, subject), sqlite3.SQLITE_DENY)

        def fetch(count: int) -> list[Any]:
            # Rows may turn huge without warning, and those take long.
            ticks = takewhile((perf_counter() + _FETCH_SECONDS).__gt__, iter(perf_counter, None))
            rows = map(itemgetter(1), zip(chain([0], ticks), islice(cursor, count), strict=False))
            cells: list[Any] = reduce(iadd, rows, [])
            confirm()
            return cells

        confirm()
        # Without `immutable`, reading a file in WAL mode leaves two more files beside it.
        uri = f"{place.as_uri()}?mode=ro&immutable={int(not facts['log'])}"
        try:
            with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as connection:
                connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MOST_VALUE_BYTES)
                connection.execute("PRAGMA trusted_schema = OFF")
                connection.set_authorizer(authorize)
                connection.set_progress_handler(interrupted, _STEPS_A_CHECK)
                # One form for every start, so that SQLite chooses one plan and so one order.
                query = f"SELECT * FROM (\n{self._query}\n) LIMIT -1 OFFSET ?"
                cursor = connection.execute(query, (start,))
                yield Result(_names([column[0] for column in cursor.description]), fetch)
        except sqlite3.Error as error:
            if stopped:
                raise stopped[0] from None
            confirm()
            raise RunError(f"{self._listing.paths[0]}: {error!s:.300}") from None


def _names(found: list[str]) -> list[str]:
    """In a subquery, SQLite calls a second column `id` "id:1"."""
    bare = (re.sub(r":\d+\Z", "", name) for name in found)
    return [base if base in found else name for base, name in zip(bare, found, strict=True)]
