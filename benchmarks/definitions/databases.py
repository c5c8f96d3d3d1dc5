"""The databases in the benchmark of the sources. They hold the rows of the text tables."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psycopg

import feedline as fl
from benchmarks.definitions.source_case import Case, endless
from benchmarks.definitions.tables import CASES as TABLES
from benchmarks.definitions.tables import parts

QUERY = "SELECT * FROM clicks"
TYPES = {
    "i": ("BIGINT", np.int64),
    "f": ("DOUBLE PRECISION", np.float64),
    "s": ("TEXT", object),
}
Fetch = Callable[[Path, int], Iterator[list[Any]]]


def creation(names: list[str]) -> str:
    return f"CREATE TABLE clicks({', '.join(f'{name} {TYPES[name[0]][0]}' for name in names)})"


def write_sqlite(folder: Path, scale: float) -> None:
    with closing(sqlite3.connect(folder / "table.db")) as database, database:
        names = next(parts(1)).column_names
        database.execute(creation(names))
        for part in parts(scale):
            rows = zip(*part.to_pydict().values(), strict=True)
            database.executemany(f"INSERT INTO clicks VALUES({','.join('?' * len(names))})", rows)


def fetch_sqlite(folder: Path, size: int) -> Iterator[list[Any]]:
    with closing(sqlite3.connect(folder / "table.db")) as database:
        yield from iter(partial(database.execute(QUERY).fetchmany, size), [])


@contextmanager
def postgresql(folder: Path) -> Iterator[None]:
    """A server on a Unix socket, which contestants reach from their own network namespaces."""
    places = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]]
    if not (initdb := shutil.which("initdb", path=os.pathsep.join(places))):
        raise SystemExit("The case postgresql needs its server; on Debian, install postgresql")
    owner = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as home, (folder / "table.csv").open("rb") as table:

        def run(program: str, *arguments: str) -> None:
            command = [Path(initdb).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=home, user=owner, check=True, stdout=subprocess.DEVNULL)

        if owner:
            shutil.chown(home, owner)
            Path(home).chmod(0o711)  # root has no privilege in the contestants' namespaces
        run("initdb", "-U", "reader", "-A", "trust", "-N", "-E", "UTF8", "--no-locale")
        run("pg_ctl", "-l", "log", "-o", f"-h '' -k {home} -F", "--wait", "start")
        try:
            os.environ["FEEDLINE_DATABASE"] = f"clicks=postgresql://reader@/postgres?host={home}"
            with connected() as connection:
                connection.execute(creation(next(parts(1)).column_names))
                with connection.cursor().copy("COPY clicks FROM STDIN CSV HEADER") as copy:
                    while data := table.read(1 << 20):
                        copy.write(data)
                connection.execute("ANALYZE")
            yield
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


def connected() -> psycopg.Connection[Any]:
    return psycopg.connect(os.environ["FEEDLINE_DATABASE"].removeprefix("clicks="))


def fetch_postgresql(folder: Path, size: int) -> Iterator[list[Any]]:
    """In any order, and unchecked. Feedline has the server sort the rows and sum them up."""
    with connected() as connection, connection.cursor("rows", binary=True) as cursor:
        yield from iter(partial(cursor.execute(QUERY).fetchmany, size), [])


def case(
    write: Callable[[Path, float], None], database: Callable[[Path], Any], fetch: Fetch
) -> Case:
    def values(folder: Path, size: int) -> Iterator[Any]:
        dtype = np.dtype([(name, TYPES[name[0]][1]) for name in next(parts(1)).column_names])
        for rows in endless(lambda folder: fetch(folder, size), folder):
            table = np.array(rows, dtype)
            yield {name: table[name].copy() for name in dtype.names or ()}

    return Case(
        write,
        lambda folder: fl.Dataset.from_sql(database(folder), QUERY),
        lambda folder: map(len, fetch(folder, 1024)),
        values,
    )


CASES = {
    "sqlite": case(write_sqlite, lambda folder: folder / "table.db", fetch_sqlite),
    "postgresql": case(TABLES["csv-text"].write, lambda _: "clicks", fetch_postgresql)._replace(
        serve=postgresql
    ),
}
