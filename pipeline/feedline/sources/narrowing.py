"""Steps that make dicts, and do less work when only some of the keys are wanted."""

from collections.abc import Collection
from functools import cached_property
from typing import Any, Self

from feedline.graph.node import Node


class Narrowable(Node):
    def narrowed(self, names: Collection[str]) -> Self:
        """The same slots with only these keys of its spec, at least one, in the spec's order.

        Nothing is read or inferred again. A failure that only other keys cause may be gone.
        """
        spec = {name: part for name, part in self.spec.items() if name in names}
        changed = self.copy(spec=spec)
        for key in list(vars(changed)):
            if isinstance(getattr(type(self), key, None), cached_property):
                del vars(changed)[key]
        changed.settle(**self.choosing(list(spec)))
        return changed

    def choosing(self, names: list[str]) -> dict[str, Any]:
        """The fields that make it give only these keys."""
        raise NotImplementedError
