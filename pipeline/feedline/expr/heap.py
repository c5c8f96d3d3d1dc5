"""The lists, dicts and cells of a traced callable, whose changes a branch must be able to undo."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feedline.expr.expression import parts_of
from feedline.expr.limits import Unsupported


class Cell(list[Any]):
    """A variable that inner functions share, as a list of one value."""


@dataclass(frozen=True)
class Unusable:
    """In a variable that has no value that could be traced. Reading it ends the trace."""

    reason: str


UNBOUND = Unusable("it may read a variable that is not set")
Changes = dict[int, tuple[Any, Any]]
"""By `id`, containers and a copy of what they held."""


class Heap:
    def __init__(self) -> None:
        self.version = 0
        """Rises with every change."""
        # The containers are kept, so that no `id` is used again.
        self._births: dict[int, tuple[Any, int | None]] = {}
        self._trails: list[tuple[int, Changes]] = []

    def own(self, value: Any) -> Any:
        """Notes a value that the callable may change, unless it is known already."""
        if isinstance(value, list | dict):
            self._births.setdefault(id(value), (value, len(self._births)))
        return value

    def own_all(self, tree: Any) -> None:
        if id(tree) not in self._births:
            for part in parts_of(self.own(tree)) or ():
                self.own_all(part)

    def fix(self, value: Any) -> Any:
        """Forbids changes to a value that is captured, or that stands for one of two."""
        if isinstance(value, list | dict):
            self._births[id(value)] = value, None
        return value

    def changing(self, container: Any) -> Any:
        """To be called before a container is changed."""
        birth = self._births.get(id(container), (None, None))[1]
        if birth is None:
            raise Unsupported("it changes an array, or a value that is not its own")
        self.version += 1
        if (
            self._trails
            and birth < self._trails[-1][0]
            and id(container) not in self._trails[-1][1]
        ):
            self._trails[-1][1][id(container)] = container, container.copy()
        return container

    def apart(self, run: Callable[[], Any]) -> tuple[Any, Changes]:
        """What `run` gives, and what it left in older containers, which are then restored."""
        self._trails.append((len(self._births), {}))
        result = run()
        changes = {}
        for key, (container, before) in self._trails.pop()[1].items():
            changes[key] = container, container.copy()
            refill(container, before)
        return result, changes


def refill(container: Any, content: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict) else container.extend)(content)
