"""What the catalog needs of a database, and bringing one to the current format."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from feedline.loading import load
from feedline_service.catalog import tables
from feedline_wire import FeedlineError, RunError

LOCK_WAIT_SECONDS = 120
_MIGRATIONS = Path(__file__).with_name("migrations")


class CatalogError(RunError):
    """The catalog has failed, through no fault of the request."""


class CatalogFullError(CatalogError):
    """Its disk has no room."""


class Database(ABC):
    """Safe to share between threads, and with other processes."""

    def __init__(self, name: str, engine: sa.Engine) -> None:
        self.name, self._engine = name, engine
        self._writer = threading.Lock()  # writers that wait hold no connection that readers need

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A transaction that sees one state of the catalog."""
        with self._translating(), self._engine.connect() as db:
            self._begin_reading(db)
            yield db

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction beside which no process writes. It is on disk when the block ends."""
        with self._translating(), self._writer, self._engine.connect() as db:
            self._begin_writing(db)
            yield db
            db.commit()

    def migrate(self) -> None:
        """Creates the tables or upgrades them, wholly or not at all."""
        with self.reading() as db:
            if self._checked_format(db) == tables.FORMAT:
                return
        with self.writing() as db:
            found = self._checked_format(db)  # another replica may have come first
            if found == 0:  # without Alembic, which is slow to load
                tables.metadata.create_all(db, checkfirst=False)
                db.execute(tables.formats.insert(), {"version_num": str(tables.FORMAT)})
            elif found < tables.FORMAT:
                config = load("alembic.config").Config(attributes={"connection": db})
                config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
                load("alembic.command").upgrade(config, "head")

    def _checked_format(self, db: sa.Connection) -> int:
        if (found := self._format(db)) > tables.FORMAT:
            raise RunError(
                f"the catalog {self.name} has format {found}, and this release reads formats up to "
                f"{tables.FORMAT}; upgrade Feedline, or give another --state or --catalog"
            )
        return found

    def _format(self, db: sa.Connection) -> int:
        """0 for a database that holds no catalog."""
        if not sa.inspect(db).has_table(tables.formats.name):
            return 0
        return int(db.execute(sa.select(tables.formats)).scalar_one())

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except FeedlineError:
            raise
        except (sa.exc.SQLAlchemyError, OSError) as error:
            raise self._failure(error) from None

    @abstractmethod
    def put_spec(self, db: sa.Connection, id: str, spec: bytes) -> None:
        """Stores a spec that is too large for its pipeline's row."""

    @abstractmethod
    def get_spec(self, db: sa.Connection, id: str) -> bytes: ...

    @abstractmethod
    def sweep(self) -> None:
        """Frees the large specs that belong to no pipeline."""

    @abstractmethod
    def _begin_reading(self, db: sa.Connection) -> None: ...

    @abstractmethod
    def _begin_writing(self, db: sa.Connection) -> None: ...

    @abstractmethod
    def _failure(self, error: Exception) -> FeedlineError: ...
