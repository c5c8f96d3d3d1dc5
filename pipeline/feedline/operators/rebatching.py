"""Batches cut to another size."""

from collections.abc import Iterator
from typing import Any

from feedline.elements.block import Block
from feedline.elements.tree import Tree
from feedline.graph.arguments import flag, integer
from feedline.graph.context import Context
from feedline.graph.node import Transform
from feedline.operators.batching import Batch, Batching, Unbatch


class Rebatch(Transform, op="rebatch"):
    """Cuts batches to another size, as `unbatch` and then `batch` would."""

    batch_size: int = integer(minimum=1)
    drop_remainder: bool = flag(default=False)

    def prepare(self) -> Tree:
        return self._steps().spec

    def _steps(self) -> Batching:
        same: dict[str, Any] = {"number": self.number, "name": self.name}
        rows = Unbatch(input=self.input, **same).copy(op=self.op)
        same |= {"batch_size": self.batch_size, "drop_remainder": self.drop_remainder}
        return Batch(input=rows, **same).copy(op=self.op)

    @property
    def cardinality(self) -> int:
        return self._steps().cardinality

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return self._steps().run(ctx, state)
