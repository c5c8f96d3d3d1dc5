"""Reading a pipeline in this process."""

import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from feedline.api.plan import Plan
from feedline.elements.block import Block, elements_of
from feedline.elements.columns import Column, Strings
from feedline.elements.tree import Tree, map_tree
from feedline.python.job import for_user
from feedline.python.opaque import holds_datasets
from feedline.runtime.readers.dealing import Delivery

_NOTHING: Any = object()


def handed_over(block: Block, spec: Tree) -> Iterator[Tree]:
    """The block's elements, in writable memory that they share with nothing else."""
    owners: set[int] = set()

    def own(array: NDArray[Any]) -> NDArray[Any]:
        owner = id(array if array.base is None else array.base)
        if owner in owners or not array.flags.writeable or not array.flags.c_contiguous:
            return np.array(array, order="C")
        seen.add(owner)
        return array

    def own_column(column: Column) -> Column:
        # Within a column the rows do not overlap, though they may lie in one array.
        column = (column.as_dense() if isinstance(column, Strings) else column).map_arrays(own)
        owners.update(seen)
        seen.clear()
        return column

    seen: set[int] = set()
    elements = elements_of(map_tree(own_column, block.columns), block.rows)
    return map(for_user, elements) if holds_datasets(spec) else elements


class DatasetIterator:
    """One rank's pass over one epoch, for `for` and for `async for`.

    It stops its threads when it ends, is closed, or is no longer referred to.
    """

    def __init__(
        self, plan: Plan, rank: int, world_size: int, epoch: int, resume: Any, **how: bool
    ) -> None:
        spec = plan.root.spec

        def package(delivery: Delivery) -> tuple[Delivery, Iterator[Tree]]:
            return replace(delivery, block=Block(None, 0)), handed_over(delivery.block, spec)

        self._run = plan.open(
            package, rank, world_size, epoch, resume=resume, in_parallel=True, **how
        )
        self._latest: Delivery | None = None
        self._elements: Iterator[Tree] = iter(())
        self._taken = 0
        self._finalizer = weakref.finalize(self, self._run.close)
        self._run.host_in_background()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Tree:
        while (element := next(self._elements, _NOTHING)) is _NOTHING:
            try:
                if not self._accept(self._run.next()):
                    raise StopIteration
            except KeyboardInterrupt:
                del self  # a notebook keeps the traceback, which must not keep the run going
                raise
        self._taken += 1
        return element

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Tree:
        while (element := next(self._elements, _NOTHING)) is _NOTHING:
            if not self._accept(await self._run.receive()):
                raise StopAsyncIteration
        self._taken += 1
        return element

    def _accept(self, package: tuple[Delivery, Iterator[Tree]] | None) -> bool:
        if package is not None:
            (self._latest, self._elements), self._taken = package, 0
        return package is not None

    def state_dict(self) -> dict[str, Any]:
        """A JSON-ready checkpoint after the elements taken so far, for `iterate(resume=...)`."""
        state = self._run.checkpoint() if self._latest is None else self._latest.checkpoint()
        return {**state, "position": state["position"] + self._taken * self._run.reader.stride}

    def counters(self) -> list[dict[str, Any]]:
        """What each step of the plan has done so far, with the errors that were dropped."""
        return self._run.counters()

    def close(self) -> None:
        self._elements = iter(())
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
