"""Computes the stream that all ranks share."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from feedline.graph.node import Node
from feedline.graph.options import Options
from feedline.graph.scope import Scope
from feedline.operators.passing import Prefetch
from feedline.runtime.allocator import keep_freed_memory
from feedline.runtime.evening import Rounds, evened
from feedline.runtime.place import Place, Placed
from feedline.runtime.stage import Counters
from feedline.runtime.staged import StagedContext


class Production:
    """One pass over a plan from a place, for rounds of `round_size` that begin at its position."""

    def __init__(
        self, root: Node, scope: Scope, options: Options, place: Place, round_size: int
    ) -> None:
        self._root, self._place = root, place
        self._rounds = Rounds(round_size, place.position, place.cuts)
        self._ctx = StagedContext(scope, options, place.epoch, place.eras)

    @property
    def queue(self) -> tuple[int | None, Counters]:
        """The last queue is the plan's final prefetch: its size in elements, and its counters.

        Without one, it holds a single block.
        """
        if not isinstance(root := self._root, Prefetch):
            return 1, Counters()
        return None if root.buffer_size == "auto" else max(
            root.buffer_size, 1
        ), self._ctx.counters_of(root)

    def stream(self, spawn: Callable[[Callable[[], None]], None]) -> Iterator[Placed]:
        """`spawn` starts the threads that its stages want."""
        keep_freed_memory()
        self._ctx.spawn = spawn
        position = self._place.cursor_position
        for block in self._ctx.open(evened(self._root, self._rounds), self._place.cursor):
            yield Placed(block, position, self._rounds.cuts)
            position += len(block)

    def close(self) -> None:
        self._ctx.close()

    def counters(self) -> list[dict[str, Any]]:
        """What each step of the plan has done so far."""
        steps = self._root.walk()
        return [
            {"step": node.label, **dataclasses.asdict(self._ctx.counters_of(node))}
            for node in steps
        ]
