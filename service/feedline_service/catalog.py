"""What a server keeps across restarts: pipelines by id, and the names that point to them."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from feedline_wire import NotFoundError, RunError

FORMAT = 1
# A larger spec gets a file: SQLite would hold its lock for seconds, and never free the space.
_LARGEST_INLINE = 1 << 20

_tables = sa.MetaData()
_pipelines = sa.Table(
    "pipelines",
    _tables,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", sa.String, unique=True, nullable=False),
    sa.Column("description", sa.JSON, nullable=False),
    sa.Column("pins", sa.JSON, nullable=False),
    sa.Column("spec", sa.LargeBinary),
)
# Every id that a name has pointed to, so that a checkpoint can keep an earlier one.
_names = sa.Table(
    "names",
    _tables,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("id", sa.String, primary_key=True, index=True),
    sa.Column("current", sa.Boolean, nullable=False),
)


class Stored(NamedTuple):
    spec: bytes
    """The request body, as it was posted."""
    pins: dict[str, Any]


def catalog_files(state: Path) -> tuple[Path, Path, Path]:
    return state / "catalog.sqlite", state / "catalog.sqlite-journal", state / "catalog.specs"


class Catalog:
    """Safe to share between threads. A change is on disk when its method returns."""

    def __init__(self, state: Path) -> None:
        self._path, _, self._specs = catalog_files(state)
        state.mkdir(0o700, parents=True, exist_ok=True)
        self._path.touch(0o600)  # specs can hold data
        self._engine = sa.create_engine(sa.URL.create("sqlite", database=str(self._path)))
        self._lock = threading.Lock()
        with self._transaction() as db:
            found = db.exec_driver_sql("PRAGMA user_version").scalar()
            if found == 0:
                _tables.create_all(db)
                db.exec_driver_sql(f"PRAGMA user_version = {FORMAT}")
        if found not in (0, FORMAT):
            self.close()
            raise RunError(
                f"{self._path} has format {found}, and this release reads format {FORMAT}; "
                "upgrade Feedline, or give another --state"
            )

    def close(self) -> None:
        self._engine.dispose()

    def add(self, id: str, name: str | None, stored: Stored, description: dict[str, Any]) -> bool:
        """Points the name to the id, and tells whether the id is new."""
        with self._drafted(stored.spec) as draft, self._transaction() as db:
            new = not _exists(db, id)
            if new:
                row = {"id": id, "description": description, **stored._asdict()}
                if draft:
                    draft.replace(self._specs / id)
                    row["spec"] = None
                db.execute(_pipelines.insert(), row)
            if name is not None:
                db.execute(_names.update().where(_names.c.name == name).values(current=False))
                pointer = {"name": name, "id": id, "current": True}
                db.execute(_names.insert().prefix_with("OR REPLACE"), pointer)
        return new

    def resolve(self, key: str, earlier: str | None = None) -> str:
        """The id that a name or id stands for, or `earlier` if the name once stood for that."""
        with self._transaction() as db:
            once = sa.select(_names).where(_names.c.name == key, _names.c.id == earlier)
            return earlier if earlier and db.execute(once).first() else _resolve(db, key)

    def stored(self, id: str) -> Stored:
        with self._transaction() as db:
            query = sa.select(_pipelines.c.spec, _pipelines.c.pins)
            spec, pins = db.execute(query.where(_pipelines.c.id == _resolve(db, id))).one()
        with self._translating():
            return Stored(spec or (self._specs / id).read_bytes(), pins)

    def describe(self, key: str | None = None) -> list[dict[str, Any]]:
        """The description of one pipeline, or of all in the order of their registration."""
        pipelines = sa.select(_pipelines.c.id, _pipelines.c.description).order_by("number")
        pointers = sa.select(_names.c.id, _names.c.name).where(_names.c.current).order_by("name")
        names: dict[str, list[str]] = {}
        with self._transaction() as db:
            if key is not None:
                id = _resolve(db, key)
                pipelines = pipelines.where(_pipelines.c.id == id)
                pointers = pointers.where(_names.c.id == id)
            for id, name in db.execute(pointers):
                names.setdefault(id, []).append(name)
            rows = db.execute(pipelines).all()
        return [_described(id, key, names.get(id, []), description) for id, description in rows]

    def remove(self, key: str) -> str | None:
        """Removes a pipeline and gives its id. If another name points to it, only a name goes."""
        with self._transaction() as db:
            id = _resolve(db, key)
            db.execute(_names.delete().where(_names.c.name == key, _names.c.id == id))
            others = sa.select(_names).where(_names.c.id == id, _names.c.current)
            if key != id and db.execute(others).first():
                return None
            db.execute(_names.delete().where(_names.c.id == id))
            db.execute(_pipelines.delete().where(_pipelines.c.id == id))
            db.commit()
            (self._specs / id).unlink(missing_ok=True)
        return id

    @contextmanager
    def _drafted(self, spec: bytes) -> Iterator[Path | None]:
        """A temporary file that holds the spec, if it is a large one."""
        if len(spec) <= _LARGEST_INLINE:
            yield None
            return
        with self._translating():
            self._specs.mkdir(0o700, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._specs) as folder:
                with (draft := Path(folder, "draft")).open("wb") as file:
                    file.write(spec)
                    file.flush()
                    os.fsync(file.fileno())
                yield draft

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self._translating(), self._lock, self._engine.connect() as db:
            yield db
            db.commit()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, OSError) as error:
            cause = getattr(error, "orig", error)
            raise RunError(f"the catalog {self._path} failed: {cause}") from None


def _exists(db: sa.Connection, id: str) -> bool:
    return db.scalar(sa.select(_pipelines.c.id).where(_pipelines.c.id == id)) is not None


def _resolve(db: sa.Connection, key: str) -> str:
    if _exists(db, key):
        return key
    id = db.scalar(sa.select(_names.c.id).where(_names.c.name == key, _names.c.current))
    if id is None:
        raise NotFoundError(f"no pipeline has the name or id {key!r:.220}; register it first")
    return str(id)


def _described(id: str, key: str | None, names: list[str], rest: dict[str, Any]) -> dict[str, Any]:
    name = key if key in names else next(iter(names), None)
    return {"id": id, "name": name, "names": names, **rest}
