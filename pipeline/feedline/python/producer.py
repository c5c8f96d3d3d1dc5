"""Runs a user's generator on one thread of its own, as far ahead as it is asked to."""

import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from feedline.elements.columns import map_leaf_arrays
from feedline.elements.tree import Tree, map_tree
from feedline.elements.values import as_element
from feedline.python.caller import described, is_outage
from feedline_wire import DataError, FeedlineError, RunError, SpecError

_PATIENCE_SECONDS = 0.02  # for a full block; then whatever has come goes on


class _Shared:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.items: list[Tree | FeedlineError] = []
        self.wanted = 0
        self.is_over = False

    def close(self) -> None:
        with self.changed:
            self.is_over = True
            self.changed.notify_all()

    def produce(self, start: Callable[[], Iterable[Any]]) -> None:
        try:
            for item in start():
                self.items.append(_own(item))
                if len(self.items) >= self.wanted:
                    with self.changed:
                        self.changed.notify_all()
                        self.changed.wait_for(lambda: self.is_over or len(self.items) < self.wanted)
                if self.is_over:
                    return
        except BaseException as error:
            self.items.append((RunError if is_outage(error) else DataError)(described(error)))
        finally:
            self.close()


def _own(item: Any) -> Tree | FeedlineError:
    """A copy, since a generator may fill the same array again."""
    try:
        return map_tree(lambda leaf: map_leaf_arrays(np.array, leaf), as_element(item))
    except SpecError as error:
        return DataError(str(error))


class Producer:
    """Gives elements, and errors in their places. It stops when it is no longer referred to."""

    def __init__(self, start: Callable[[], Iterable[Any]]) -> None:
        self._shared = _Shared()
        weakref.finalize(self, self._shared.close)
        threading.Thread(
            target=self._shared.produce, args=(start,), name="feedline-generator", daemon=True
        ).start()

    def peek(self, first: int, count: int, check: Callable[[], None]) -> list[Tree | FeedlineError]:
        """Up to `count` of the waiting items from `first` on; none only at the end."""
        shared = self._shared
        with shared.changed:
            shared.wanted = first + count
            shared.changed.notify_all()
            while True:
                shared.changed.wait_for(
                    lambda: shared.is_over or len(shared.items) >= shared.wanted, _PATIENCE_SECONDS
                )
                if shared.is_over or len(shared.items) > first:
                    shared.wanted = 0
                    return shared.items[first : first + count]
                check()

    def drop(self, count: int) -> None:
        del self._shared.items[:count]
