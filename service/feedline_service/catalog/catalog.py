"""The catalog's operations, the same on either database."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from feedline.environment import differences, environment
from feedline_service.catalog.postgresql import Postgresql
from feedline_service.catalog.sqlite import Sqlite
from feedline_service.catalog.tables import names, notes, pipelines
from feedline_wire import FeedlineError, NotFoundError

_LARGEST_INLINE = 1 << 20

_KEY, _EARLIER = sa.bindparam("key", type_=sa.String), sa.bindparam("earlier", type_=sa.String)
_BY_NAME = (
    sa.select(names.c.id)
    .where(names.c.name == _KEY, names.c.current | (names.c.id == _EARLIER))
    .order_by(names.c.current)
    .limit(1)
)
_LOOK_UP = sa.select(notes.c.id, notes.c.environment).where(
    notes.c.id == sa.func.coalesce(_BY_NAME.scalar_subquery(), _KEY)
)
_NOTED = notes.c.id == pipelines.c.id
_COUNT = sa.select(sa.func.count()).select_from(pipelines)


class Stored(NamedTuple):
    spec: bytes
    """The request body, as it was posted."""
    pins: dict[str, Any]


class Registration(NamedTuple):
    id: str
    name: str | None
    stored: Stored
    description: dict[str, Any]
    outline: bytes


class Entry(NamedTuple):
    id: str
    differences: list[str]
    """How this server differs from the one that registered the pipeline."""


class Catalog:
    """Safe to share between threads and processes. A change is on disk when its method returns.

    A database that is away raises `TransportError`.
    """

    def __init__(self, state: Path, url: str | None = None) -> None:
        self._database = Sqlite(state) if url is None else Postgresql(url)
        try:
            self._database.migrate()
        except BaseException:
            self.close()
            raise
        self._sweep()

    def close(self) -> None:
        self._database.close()

    def add(
        self, entry: Registration, check_room: Callable[[int], None]
    ) -> tuple[dict[str, Any], bool]:
        """Points the name to the id. Gives the whole description, and whether the id is new.

        Before a new id, `check_room` gets the number of pipelines, and may raise.
        """
        id, name, stored, description, outline = entry
        large = len(stored.spec) > _LARGEST_INLINE
        try:
            with self._database.writing() as db:
                new = not db.execute(sa.select(pipelines.c.id).where(pipelines.c.id == id)).first()
                if new:
                    check_room(db.execute(_COUNT).scalar_one())
                    row = {"id": id, "description": description, **stored._asdict()}
                    if large:
                        self._database.put_spec(db, id, stored.spec)
                        row["spec"] = None
                    db.execute(pipelines.insert(), row)
                    noted = {"id": id, "environment": environment(), "outline": outline}
                    db.execute(notes.insert(), noted)
                if name is not None:
                    db.execute(names.delete().where(names.c.name == name, names.c.id == id))
                    db.execute(names.update().where(names.c.name == name).values(current=False))
                    db.execute(names.insert(), {"name": name, "id": id, "current": True})
                return _describe(db, name or id)[0], new
        except FeedlineError:
            if large:
                self._sweep()
            raise

    def look_up(self, key: str, earlier: str | None = None) -> Entry:
        """What a name or id stands for, or the id `earlier` if the name once stood for that."""
        with self._database.reading() as db:
            return _look_up(db, key, earlier)

    def resolve(self, key: str) -> str:
        return self.look_up(key).id

    def stored(self, id: str) -> Stored:
        with self._database.reading() as db:
            query = sa.select(pipelines.c.spec, pipelines.c.pins)
            spec, pins = db.execute(query.where(pipelines.c.id == _look_up(db, id).id)).one()
            return Stored(spec or self._database.get_spec(db, id), pins)

    def describe(self, key: str | None = None) -> list[dict[str, Any]]:
        """The description of one pipeline, or of all in the order of their registration."""
        with self._database.reading() as db:
            return _describe(db, key)

    def outlines(self) -> list[tuple[str, str | None, bytes | None]]:
        """Each pipeline's id, first name and outline, in the order of their registration."""
        rows = sa.select(notes.c.id, notes.c.outline).join(pipelines, _NOTED)
        with self._database.reading() as db:
            named = _names_by_id(db)
            return [
                (id, named[id][0] if id in named else None, outline)
                for id, outline in db.execute(rows.order_by(pipelines.c.number))
            ]

    def set_outline(self, id: str, outline: bytes) -> None:
        with self._database.writing() as db:
            db.execute(notes.update().where(notes.c.id == id).values(outline=outline))

    def remove(self, key: str) -> str | None:
        """Removes a pipeline and gives its id. If another name points to it, only a name goes."""
        with self._database.writing() as db:
            id = _look_up(db, key).id
            if key != id and _names_by_id(db, id)[id] != [key]:
                # The row stays, for the checkpoints of those who read under this name.
                db.execute(names.update().where(names.c.name == key).values(current=False))
                return None
            for table in (names, notes, pipelines):
                db.execute(table.delete().where(table.c.id == id))
        self._sweep()
        return id

    def _sweep(self) -> None:
        with suppress(FeedlineError):  # the next one will free them
            self._database.sweep()


def _look_up(db: sa.Connection, key: str, earlier: str | None = None) -> Entry:
    # No name has other characters, and PostgreSQL would refuse some of them.
    asked = {"key": key, "earlier": earlier if earlier and earlier.isprintable() else ""}
    if not key.isprintable() or not (row := db.execute(_LOOK_UP, asked).first()):
        raise NotFoundError(f"no pipeline has the name or id {key!r:.220}; register it first")
    return Entry(row.id, differences(environment(), row.environment))


def _describe(db: sa.Connection, key: str | None) -> list[dict[str, Any]]:
    rows = (
        sa.select(pipelines.c.id, pipelines.c.description, notes.c.environment)
        .join(notes, _NOTED)
        .order_by(pipelines.c.number)
    )
    only = None if key is None else _look_up(db, key).id
    if only:
        rows = rows.where(pipelines.c.id == only)
    named = _names_by_id(db, only)
    return [
        _naming(id, key, named.get(id, []))
        | description
        | {"differences": differences(environment(), facts)}
        for id, description, facts in db.execute(rows)
    ]


def _names_by_id(db: sa.Connection, only: str | None = None) -> dict[str, list[str]]:
    pointers = sa.select(names.c.id, names.c.name).where(names.c.current)
    named: dict[str, list[str]] = {}
    # Sorted here, as databases collate differently.
    for id, name in sorted(db.execute(pointers.where(names.c.id == only) if only else pointers)):
        named.setdefault(id, []).append(name)
    return named


def _naming(id: str, key: str | None, known: list[str]) -> dict[str, Any]:
    return {"id": id, "name": key if key in known else next(iter(known), None), "names": known}
