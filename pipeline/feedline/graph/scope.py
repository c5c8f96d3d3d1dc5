"""What a pipeline may reach while it is built, and what it found there."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from feedline.remembering import cached_property
from feedline_wire import SpecError
from feedline_wire.folders import default_state

T = TypeVar("T")


@dataclass(frozen=True)
class Scope:
    """In process nothing is confined. A server gives each registration a scope of its own."""

    data: tuple[Path | str, ...] | None = None
    """The folders and URL prefixes that may be read. A relative path is under the first."""
    functions: tuple[str, ...] | None = None
    """The modules whose functions may be named."""
    pins: dict[str, Any] | None = field(default=None, compare=False)
    """JSON-ready findings, such as file lists and schemas. A catalog stores them with the spec."""
    hidden: tuple[Path, ...] = ()
    """Resolved folders that may not be read even under `data`, such as a server's own state."""
    state: Path | None = None
    """A server's `--state`."""
    databases: Mapping[str, str] | None = field(default=None, repr=False, compare=False)
    """URLs, which may hold passwords, by the names that specs use. None: FEEDLINE_DATABASE's."""
    sealed: bool = False
    """Whether `pins` takes no more findings."""

    @cached_property
    def running(self) -> "Scope":
        """The scope of the nodes that a run builds. They come and go, so they pin nothing."""
        return replace(self, sealed=True)

    @property
    def is_pinning(self) -> bool:
        return self.pins is not None and not self.sealed

    @property
    def state_folder(self) -> Path:
        """Where indexes and snapshots are kept. It may not exist yet, or be read-only."""
        return self.state or default_state()

    def pin(self, key: str, find: Callable[[], T]) -> T:
        """What `find` gave when this pipeline was first registered."""
        if self.pins is None or (self.sealed and key not in self.pins):
            return find()
        if key not in self.pins:
            self.pins[key] = find()
        found: T = self.pins[key]
        return found

    def call(self, work: Callable[..., T], *arguments: Any) -> T:
        """As within `active`, and cheap enough for every block."""
        token = _current.set(self)
        try:
            return work(*arguments)
        finally:
            _current.reset(token)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes this the scope of the nodes that are built inside."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


def parse_databases(given: str | list[str]) -> dict[str, str]:
    """URLs by name, from NAME=URL pairs in a list or with spaces between them."""
    pairs = given.split() if isinstance(given, str) else given
    found = [re.fullmatch(r"([\w.-]+)=(.+://.*)", pair) for pair in pairs]
    if not all(found):  # not shown, for it may hold a password
        raise SpecError("--database (FEEDLINE_DATABASE) takes NAME=URL")
    return {pair[1]: pair[2] for pair in found if pair}


_current: ContextVar[Scope] = ContextVar("scope")
_defaults = [Scope()]


def current_scope() -> Scope:
    return _current.get(_defaults[-1])


@contextmanager
def nothing_by_default() -> Iterator[None]:
    """For a server's process: a thread that was given no scope may then reach nothing."""
    _defaults.append(Scope(data=(), functions=(), databases={}))
    try:
        yield
    finally:
        _defaults.pop()
