"""Reads an input by the slot rather than by the block."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from feedline.elements.block import Block, Cursor, concat_blocks
from feedline.graph.context import Context, Holding, cursor_of
from feedline.graph.node import Node


class Feed:
    def __init__(self, ctx: Context, node: Node, cursor: Sequence[Any] | None = None) -> None:
        self._blocks = ctx.open(node, cursor)
        self._waiting: deque[Block] = deque()
        self._used = 0
        self._size = 0
        self._end = Cursor(*cursor) if cursor else Cursor()

    @property
    def cursor(self) -> Cursor:
        """Where the next slot lies."""
        return cursor_of(self._waiting[0]).after(self._used) if self._waiting else self._end

    def fill(self, slots: int = 1, holding: Holding | None = None) -> int:
        """Reads on until this many slots wait, or the input ends. Gives the number waiting."""
        while self._size < slots and (block := next(self._blocks, None)) is not None:
            self._waiting.append(block)
            self._size += len(block)
            self._end = cursor_of(block).after(len(block))
            if holding:
                holding.resize(block.nbytes * self._size // len(block))
        return self._size

    def peek(self, slots: int) -> Block:
        """The next slots as one block; fewer only at the end of the input."""
        self.fill(slots)
        pieces, start = [], self._used
        for block in self._waiting:
            if slots <= 0:
                break
            pieces.append(block.slice(start, start + slots))
            slots, start = slots - len(pieces[-1]), 0
        return concat_blocks(pieces)

    def drop(self, slots: int) -> None:
        """Moves past slots that are waiting."""
        self._size -= slots
        self._used += slots
        while self._waiting and self._used >= len(self._waiting[0]):
            self._used -= len(self._waiting.popleft())

    def skip(self, slots: int) -> None:
        """Moves past this many slots, or to the end, without holding them."""
        while slots and (waiting := self.fill()):
            self.drop(dropped := min(slots, waiting))
            slots -= dropped

    def take(self, slots: int) -> Block:
        block = self.peek(slots)
        self.drop(len(block))
        return block
