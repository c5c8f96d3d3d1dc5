"""What `from_sql` asks of a database."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from feedline.sources.tables.kinds import Kind

Check = Callable[[], None]
"""Raises if the work should stop. It is called while the database is busy."""


class Result(NamedTuple):
    names: list[str]
    fetch: Callable[[int], list[Any]]
    """The cells of more rows, end to end, as many as this or the last call asked for at most;
    none at the end."""


class Database:
    """One query on one database. Its failures are `RunError`s that hold no password."""

    def describe(self, check: Check) -> tuple[dict[str, Any], dict[str, Kind]]:
        """JSON-ready facts that pin the rows, and what is known of columns without a look."""
        raise NotImplementedError

    def identity(self, facts: dict[str, Any]) -> Any:
        return facts

    def rows(
        self, facts: dict[str, Any], start: int, check: Check
    ) -> AbstractContextManager[Result]:
        """The rows from `start` on, which must be the same, in the same order, as were pinned."""
        raise NotImplementedError
