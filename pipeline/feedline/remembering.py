"""`functools.cached_property` without the lock that it has in Python 3.11.

That lock is one for all instances, so workers would take turns at their different blocks.
"""

import functools
from typing import Any, TypeVar

T = TypeVar("T")


class cached_property(functools.cached_property[T]):
    def __get__(self, instance: Any, owner: Any = None) -> T:  # type: ignore[override]
        if instance is None:
            return self  # type: ignore[return-value]
        # Of two threads that both compute it, each gets the first one's value.
        return vars(instance).setdefault(self.attrname, self.func(instance))  # type: ignore[no-any-return]
