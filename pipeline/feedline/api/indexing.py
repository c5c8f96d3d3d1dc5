"""Random access: `len(ds)`, `ds[i]`, `ds[indices]` and `materialize`."""

import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from feedline.api.base import DatasetBase
from feedline.api.iterator import handed_over
from feedline.graph.arguments import expected
from feedline.graph.context import Context
from feedline.graph.node import INFINITE, UNKNOWN, Node
from feedline.operators.holding import Materialize
from feedline.runtime.gathering import gather_all
from feedline.stats.recorder import Recorder
from feedline_wire import RunError, SpecError


class NotIndexed(SpecError, TypeError):
    """Also a `TypeError`, which is how `list(ds)` learns that there is no length."""


class OutOfRange(SpecError, IndexError):
    pass


_last_loop = threading.local()


def note_loop(dataset: object, caller: FrameType) -> None:
    """Remembers which instruction asked for an iterator."""
    _last_loop.place = (id(dataset), id(caller), caller.f_lasti)


def _is_hint(dataset: object, caller: FrameType) -> bool:
    """`list(ds)` asks for an iterator and then a length, which is not worth a pass over files."""
    place, _last_loop.place = getattr(_last_loop, "place", None), None
    return place == (id(dataset), id(caller), caller.f_lasti)


def _as_indices(index: Any, size: int) -> NDArray[Any]:
    with suppress(TypeError, ValueError):
        indices = np.arange(*index.indices(size)) if isinstance(index, slice) else np.asarray(index)
        are_integers = indices.dtype.kind in "iu" or not indices.size
        if indices.ndim <= 1 and are_integers and not isinstance(index, tuple):
            return indices
    raise NotIndexed(*expected("an index: an integer, a slice or a list of integers", index).args)


class IndexingMethods(DatasetBase):
    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        size = self.node.cardinality
        if size == UNKNOWN and not _is_hint(self, sys._getframe(1)):
            size = self.node.with_indexes(Context(self._scope, self.plan.options.seed)).cardinality
        if size == INFINITE:
            raise NotIndexed("this dataset never ends, so it has no length")
        if size < 0:
            raise NotIndexed("the length is not known; use materialize() or assert_cardinality(n)")
        return size

    def __getitem__(self, index: Any) -> Any:
        """The element at an index in epoch 0, or a list of them for a slice or many indices."""
        try:
            return self._read(index)
        except MemoryError:
            raise RunError("these elements do not fit in memory together; ask for fewer") from None

    def _read(self, index: Any) -> Any:
        plan = self.plan
        ctx = Context(plan.scope, plan.options.seed).recording(Recorder(plan.aggregators))
        written = self.node.with_indexes(ctx)
        if not written.indexed:
            culprit: Node = next(node for node in written.walk() if not node.indexed)
            raise NotIndexed(
                f"{culprit.label} allows no random access; call materialize() after it"
            )
        size = written.cardinality
        indices = _as_indices(index, size)
        if not indices.size:
            return []
        for extreme in (int(indices.min()), int(indices.max())):
            if not -size <= extreme < size:
                raise OutOfRange(f"the index {extreme} is outside the dataset's {size} elements")
        block = ctx.read(plan.root.with_indexes(ctx), indices.astype(np.int64).ravel() % size)
        for error in block.failures.values():
            raise type(error)(*error.args)
        elements = list(handed_over(block, self.node.spec))
        return elements if indices.ndim else elements[0]

    def materialize(self, seed: int | None = None, name: str | None = None) -> Self:
        """Runs epoch 0 now and keeps it in memory, so that any finite dataset has random access.

        It runs under `seed`, which defaults to the `seed` option.
        """
        return self._then("materialize", seed=seed, name=name)

    def _then(self, op: str, /, **arguments: Any) -> Self:
        following = super()._then(op, **arguments)
        if isinstance(node := following.node, Materialize):
            seed = self.plan.options.seed if node.seed is None else node.seed
            source = self._with(self.node, self._options | {"seed": seed}).plan
            following.node = node.filled(
                gather_all(source.open(lambda delivery: delivery.block), node), seed
            )
        return following
