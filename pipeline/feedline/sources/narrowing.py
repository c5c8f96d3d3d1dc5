"""Steps that make dicts, and do less work when only some of the keys are wanted."""

from collections.abc import Sequence
from typing import Any, Self

from feedline.graph.node import Node
from feedline.remembering import cached_property


class Narrowable(Node):
    def narrowed(self, names: Sequence[str]) -> Self:
        """Nothing is read or inferred again."""
        changed = self.copy(spec={name: self.spec[name] for name in names})
        for key in list(vars(changed)):
            if isinstance(getattr(type(self), key, None), cached_property):
                del vars(changed)[key]
        changed.settle(**self.choosing(list(names)))
        return changed

    def choosing(self, names: list[str]) -> dict[str, Any]:
        """The fields, besides its spec, that make it give only these keys."""
        return {}
