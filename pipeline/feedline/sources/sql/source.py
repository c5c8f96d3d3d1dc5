"""`from_sql`: a dict for each row of a query. A cursor is the number of rows before it."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.elements.block import Block
from feedline.elements.origins import Origins
from feedline.elements.tree import Tree
from feedline.expr.stopping import check_room, check_wanted
from feedline.graph.arguments import argument, derived, expected, text
from feedline.graph.context import Context
from feedline.graph.node import UNKNOWN
from feedline.graph.pace import CHUNK_BYTES
from feedline.graph.scope import current_scope, parse_databases
from feedline.sources.sql.cells import converted
from feedline.sources.sql.connecting import POSTGRESQL_FORM, is_postgresql, parse_url
from feedline.sources.sql.database import Database
from feedline.sources.sql.postgresql import Postgresql
from feedline.sources.sql.sqlite import Sqlite
from feedline.sources.tables import sampling
from feedline.sources.tables.kinds import STRUCT, Kind, merged
from feedline.sources.tables.targets import Table
from feedline.sources.tables.values import kind_of_values
from feedline_wire import RunError, SpecError

BUILD_SECONDS = 60
"""How long a query may take to show its columns."""
_CONNECTION_STRING = re.compile(r"://|\b(password|dbname|host)\s*=")
_MOST_FETCHED = 8192


def _as_database(value: Any) -> str:
    name = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(name, str) or not name or "\0" in name:
        raise expected("an SQLite file or the name of a database", type(value).__name__)
    if _CONNECTION_STRING.search(name):  # not shown, for it may hold a password
        raise SpecError(
            "a URL cannot stand in a pipeline; give an SQLite file, or a name that is set with "
            "--database NAME=URL or FEEDLINE_DATABASE"
        )
    return name


class FromSql(Table, op="from_sql"):
    """The rows of a query on an SQLite file or a named database, as dicts by column name."""

    database: str = argument(_as_database, {"type": "string"}, changes_result=False)
    query: str = text()
    opened: Database = derived()

    @classmethod
    def declared(cls) -> dict[str, Any]:  # type: ignore[override]
        own = ("database", "query")
        return dict(sorted(super().declared().items(), key=lambda item: item[0] not in own))

    def prepare(self) -> Tree:
        if "\0" in self.query or self.query.encode(errors="replace").decode() != self.query:
            raise SpecError("`query` holds a character that is not text")
        self.settle(opened=self._open())
        return self.row.spec()

    def _open(self) -> Database:
        scope = current_scope()
        named = scope.databases
        if named is None:
            named = parse_databases(os.environ.get("FEEDLINE_DATABASE", ""))
        if self.database not in named:
            try:
                return Sqlite(self.database, self.query)
            except SpecError as error:
                if not str(error).startswith("no file"):
                    raise
                raise SpecError(
                    f"{self.database!r} is neither a file nor a name that is set with "
                    "--database NAME=URL or FEEDLINE_DATABASE"
                ) from None
        url = parse_url(named[self.database])
        if is_postgresql(url):
            return Postgresql(self.database, url, self.query)
        if url.get_backend_name() == "sqlite" and url.database:
            with replace(scope, data=None).active():  # the operator chose this file
                return Sqlite(url.database, self.query)
        raise SpecError(
            f"the URL of the database {self.database!r} must be sqlite:///PATH or {POSTGRESQL_FORM}"
        )

    def survey(self) -> dict[str, Any]:
        deadline = time.monotonic() + BUILD_SECONDS

        def check() -> None:
            check_wanted()
            if time.monotonic() > deadline:
                raise RunError(
                    f"the query took more than the limit of {BUILD_SECONDS} s to show its "
                    "columns; simplify it, or keep its result as a table"
                )

        try:
            facts, known = self.opened.describe(check)
            with self.opened.rows(facts, 0, check) as (names, fetch):
                for name, count in Counter(filter(self.wants, names)).items():
                    if count > 1:
                        raise SpecError(f"several columns are called {name!r}; name them with AS")
                parts = {name: known.get(name, Kind()) for name in names}
                left, count = sampling.WHOLE_UP_TO, 1
                while left > 0 and (cells := fetch(count)):
                    for name, values in self._columns(names, cells).items():
                        parts[name] = merged([parts[name], kind_of_values(values)])
                    row_bytes = (
                        _size_of(cells[: len(names)]) + _size_of(cells[-len(names) :])
                    ) // 2
                    left -= row_bytes * len(cells) // len(names)
                    check_room(row_bytes)
                    count = min(count * 8, _MOST_FETCHED, CHUNK_BYTES // row_bytes + 1)
        except RunError as error:
            raise SpecError(str(error)) from None
        return {"kind": Kind(STRUCT, parts=parts).to_json(), "facts": facts}

    def _columns(self, names: list[str], cells: list[Any]) -> dict[str, list[Any]]:
        return {name: cells[at :: len(names)] for at, name in enumerate(names) if self.wants(name)}

    @property
    def cardinality(self) -> int:
        return int(self.surveyed()["facts"].get("rows", UNKNOWN))

    def data_identity(self) -> Any:
        return self.opened.identity(self.surveyed()["facts"])

    def state_at(self, position: int) -> int:
        return position

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        position, pace, files = state or 0, ctx.pace(self), (self.database,)
        facts = self.surveyed()["facts"]
        with self.blamed(), self.opened.rows(facts, position, ctx.check_cancelled) as result:
            for name in sorted(self.row.parts.keys() - result.names):
                raise RunError(
                    f"the query no longer gives the column {name!r}; build and register it again"
                )
            while cells := result.fetch(min(pace.rows, _MOST_FETCHED)):
                rows = len(cells) // len(result.names)
                outcome = converted(self._columns(result.names, cells), rows, self.row)
                origins = Origins.of(files, "row", 0, np.arange(rows) + (position + 1))
                block = Block(None, rows, {}, origins).mapped(*outcome, self.label)
                del cells
                check_room(block.nbytes)
                pace.record(rows, block.nbytes)
                yield block.at(position)
                position += rows


def _size_of(row: Sequence[Any]) -> int:
    return sum(8 + (len(value) if isinstance(value, str | bytes | list) else 0) for value in row)
