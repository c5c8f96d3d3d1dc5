"""A query on PostgreSQL, whose rows are put in one order and pinned by a checksum."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import reduce
from operator import iadd
from typing import Any, TypeVar

from feedline.loading import lazy
from feedline.sources.sql import statement
from feedline.sources.sql.connecting import failure_text, postgresql_engine
from feedline.sources.sql.database import Check, Database, Result
from feedline.sources.tables.kinds import ITEM, LIST, Kind
from feedline_wire import RunError

T = TypeVar("T")

sqlalchemy, psycopg = lazy("sqlalchemy"), lazy("psycopg", "postgresql")

_SETTINGS = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;"
    "SET LOCAL standard_conforming_strings = on; SET LOCAL cursor_tuple_fraction = 1;"
    # The checksum is of the rows as text, which these decide.
    "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'postgres';"
    "SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex';"
    "SELECT 1"  # after its first query, a transaction can no longer be made writable
)
_UNSORTABLE = {"json", "xml", "point", "line", "lseg", "box", "path", "polygon", "circle"}
_KINDS = {
    **dict.fromkeys(("int2", "int4", "int8", "oid"), "int64"),
    **dict.fromkeys(("float4", "float8"), "float64"),
    **dict.fromkeys(("text", "varchar", "bpchar", "json", "jsonb", "uuid"), "str"),
    **dict.fromkeys(("timestamp", "timestamptz"), "datetime64[us]"),
    "bool": "bool",
    "bytea": "bytes",
    "date": "datetime64[D]",
}
# The binary form takes half as long, but a float4 would keep digits that its text has not.
_SAME_IN_BINARY = _KINDS.keys() - {"float4", "json", "jsonb"}
_CHECKSUM = "coalesce(sum(hashtextextended(whole, place)), 0)"
_POLL_SECONDS = 0.1


class _Session:
    """A read-only transaction. Users' text goes only into cursors, which take one SELECT."""

    def __init__(self, connection: Any, worker: ThreadPoolExecutor, check: Check) -> None:
        self._connection, self._worker, self._check = connection, worker, check
        connection.execute(_SETTINGS)
        for name in ("json", "jsonb"):
            connection.adapters.register_loader(name, psycopg.types.string.TextLoader)

    def call(self, work: Callable[..., T], *arguments: Any) -> T:
        """Waits for the database, and stops it if the reader leaves."""
        return self._result(self._worker.submit(work, *arguments))

    def _result(self, future: Future[T]) -> T:
        try:
            while not wait([future], _POLL_SECONDS).done:
                self._check()
        finally:
            if not future.done():
                self._connection.cancel_safe()
        return future.result()

    @contextmanager
    def cursor(self, query: str, binary: bool = False) -> Iterator[Any]:
        with self._connection.cursor("rows", binary=binary, scrollable=False) as cursor:
            yield self.call(cursor.execute, query)

    @contextmanager
    def fetching(self, cursor: Any) -> Iterator[Callable[[int], list[Any]]]:
        """`Result.fetch`. The server works on the next rows while the caller converts these."""
        coming: list[Future[list[Any]]] = []

        def cells(count: int) -> list[Any]:
            return reduce(iadd, cursor.fetchmany(count), [])

        def fetch(count: int) -> list[Any]:
            found = self._result(coming.pop()) if coming else self.call(cells, count)
            if found:
                coming.append(self._worker.submit(cells, count))
            return found

        try:
            yield fetch
        finally:
            if wait(coming, _POLL_SECONDS).not_done:
                self._connection.cancel_safe()
                wait(coming)


class Postgresql(Database):
    def __init__(self, name: str, url: Any, query: str) -> None:
        self._name, self._url = name, url
        self._query = statement.single_query(query, statement.POSTGRESQL)

    @contextmanager
    def _session(self, check: Check) -> Iterator[_Session]:
        errors = (psycopg.Error, sqlalchemy.exc.SQLAlchemyError, UnicodeError)
        try:
            # Closing ends the transaction. A rollback would log a traceback if the server is gone.
            engine = postgresql_engine(
                self._url, poolclass=sqlalchemy.NullPool, pool_reset_on_return=None
            )
            with closing(engine.raw_connection()) as lent, ThreadPoolExecutor(1) as worker:
                yield _Session(lent.driver_connection, worker, check)
        except errors as error:
            cause = failure_text(self._url, error)
            raise RunError(f"the database {self._name!r}: {cause}") from None

    def _totals(self, session: _Session, ordered: str, width: int) -> list[int]:
        """The number of rows, a checksum that depends on their order, and each column's count."""
        names = [f"c{column}" for column in range(width)]
        query = (
            f"SELECT count(*), {_CHECKSUM}, {', '.join(f'count({name})' for name in names)} FROM ("
            "SELECT *, (given.*)::text AS whole, row_number() OVER () AS place "
            f"FROM (\n{ordered}\n) AS given({', '.join(names)})) AS numbered"
        )
        with session.cursor(query) as cursor:
            return [int(total) for total in session.call(cursor.fetchone)]

    def describe(self, check: Check) -> tuple[dict[str, Any], dict[str, Kind]]:
        with self._session(check) as session:
            with session.cursor(self._query) as cursor:
                columns = [(column.name, column.type_code) for column in cursor.description or ()]
            if not columns:
                raise RunError("the query gives no columns")
            types = [psycopg.postgres.types.get(code) for _, code in columns]
            keys = [
                n for n, type in enumerate(types, 1) if not type or type.name not in _UNSORTABLE
            ]
            ordered = statement.fully_ordered(self._query, keys)
            rows, checksum, *counts = self._totals(session, ordered, len(columns))
        kinds = {}
        for (name, code), type, count in zip(columns, types, counts, strict=True):
            kind = Kind(_KINDS[type.name]) if type and type.name in _KINDS else Kind()
            if type and code == type.array_oid:  # its rank is known only from its values
                kind = Kind(LIST, parts={ITEM: kind}) if not count else Kind()
            kinds[name] = Kind(kind.type, gaps=count < rows, parts=kind.parts)
        return {"rows": rows, "checksum": str(checksum), "keys": keys, "width": len(columns)}, kinds

    @contextmanager
    def rows(self, facts: dict[str, Any], start: int, check: Check) -> Iterator[Result]:
        ordered = statement.fully_ordered(self._query, facts["keys"])
        pinned = [int(facts["rows"]), int(facts["checksum"])]
        query = _only_if_same(ordered, *pinned)
        with self._session(check) as session:
            with session.cursor(query) as cursor:
                names = [column.name for column in cursor.description]
                types = [psycopg.postgres.types.get(c.type_code) for c in cursor.description]
            binary = all(type and type.name in _SAME_IN_BINARY for type in types)
            with session.cursor(query, binary) as cursor, session.fetching(cursor) as fetch:
                session.call(cursor.scroll, start)
                if first := fetch(1):
                    held = [first]
                    yield Result(names, lambda count: held.pop() if held else fetch(count))
                    return
            # Either no row is left, or the rows are other ones.
            found = self._totals(session, ordered, facts["width"])[:2]
            if found != pinned or start < pinned[0]:
                raise RunError(
                    f"the query's rows in the database {self._name!r} are not those that the "
                    f"pipeline was built on ({pinned[0]:,} then, {found[0]:,} now); select rows "
                    "that stay the same, without random() or now(), or build and register it again"
                )
            yield Result(names, lambda _: [])


def _only_if_same(ordered: str, rows: int, checksum: int) -> str:
    """A query that runs this one once, and gives its rows if they have these totals, else none."""
    return (
        f"WITH given AS MATERIALIZED (\n{ordered}\n) SELECT * FROM given WHERE ("
        f"SELECT count(*) = {rows} AND {_CHECKSUM} = {checksum} FROM ("
        "SELECT (given.*)::text AS whole, row_number() OVER () AS place FROM given) AS numbered)"
    )
