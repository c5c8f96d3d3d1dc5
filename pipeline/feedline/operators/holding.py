"""Steps that keep data in memory, under the budget."""

import threading
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from feedline.elements.block import Block, Cursor
from feedline.elements.columns import Column
from feedline.elements.segments import Indices, offsets_of
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree, leaves
from feedline.graph.arguments import derived, integer
from feedline.graph.context import Context, cursor_of
from feedline.graph.node import INFINITE, SlotForSlot, Transform
from feedline.operators.origin import InMemory
from feedline.operators.sequencing import read_by_group
from feedline_wire import SpecError

_SET_ENTRY_BYTES = 100


class _Kept:
    """One whole pass."""

    def __init__(self, blocks: list[Block], layout: list[Any]) -> None:
        self.blocks, self.layout = blocks, layout
        """The blocks' cursors are those of the plan that made them."""
        self.offsets = offsets_of(np.array([len(block) for block in blocks], np.int64))


class _Store(dict[Any, _Kept]):
    """The passes that a cache has kept, by what decides their contents. Copies share it."""

    def __init__(self) -> None:
        self.filling = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Store, ()


class Cache(SlotForSlot, op="cache"):
    """Keeps the first complete pass in memory, and serves every later one from there."""

    store: _Store = derived()
    variant: str = derived("")
    """Names an input that rules have rewritten, which may lack failures that other plans need."""

    fixes_input = True

    def prepare(self) -> Tree:
        self.settle(store=_Store())
        return self.input.spec

    @property
    def indexed(self) -> bool:
        return self.input.reads_as_it_runs

    def read(self, ctx: Context, indices: Indices) -> Block:
        key = ctx.first_pass().key(self, 0), self.variant
        with self.store.filling:
            if key not in self.store:
                for _ in self.run(ctx, None):
                    pass
        kept = self.store[key]
        ctx.cached(self, len(indices), 0)
        which = np.searchsorted(kept.offsets, indices, "right") - 1
        return read_by_group(
            which, lambda n, at: kept.blocks[n].take(indices[at] - kept.offsets[n])
        )

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        ctx = ctx.first_pass()
        key, layout = (ctx.key(self, 0), self.variant), [n.state_form for n in self.input.walk()]
        cursor, position = state or (None, 0)
        if kept := self.store.get(key):
            for block, start in zip(kept.blocks, kept.offsets.tolist(), strict=False):
                if (skip := max(position - start, 0)) < len(block):
                    first = cursor_of(block) if kept.layout == layout else Cursor(None, start)
                    ctx.cached(self, len(block) - skip, 0)
                    yield block.slice(skip, len(block)).at((first.after(skip), start + skip))
            return
        blocks: list[Block] = []
        nbytes, from_start = 0, position == 0
        with ctx.hold(self) as holding:
            for block in ctx.open(self.input, cursor):
                if from_start:
                    blocks.append(block := block.frozen())
                    holding.resize(nbytes := nbytes + block.nbytes + _SET_ENTRY_BYTES * 10)
                ctx.cached(self, 0, len(block))
                yield block.at((block.cursor, position))
                position += len(block)
            if from_start:
                self.store[key] = kept = _Kept(blocks, layout)
                holding.keep_for(kept)


class Materialize(InMemory, Transform, op="materialize"):
    """Runs its input once, when the pipeline is built, and gives random access to the result."""

    seed: int | None = integer(default=None)

    def prepare(self) -> Tree:
        if self.input.cardinality == INFINITE:
            raise SpecError("its input never ends; take() a part of it first")
        return self.input.spec

    def filled(self, everything: Block, seed: int) -> Self:
        return self.copy(held=everything, seed=seed)


class Unique(Transform, op="unique"):
    """Drops every element that has come before."""

    def prepare(self) -> Tree:
        spec = self.input.spec
        found = leaves(spec)
        if [isinstance(leaf, ArraySpec) and leaf.dtype.kind in "biuUS" for leaf in found] != [True]:
            raise SpecError(
                "it compares single integers, strings or arrays of them, but the elements are "
                f"{spec!r}"
            )
        return spec

    @property
    def can_fail(self) -> bool:
        return False

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        """What it has seen is in no cursor, so it resumes by replay."""
        seen: set[Any] = set()
        nbytes = 0
        with ctx.hold(self) as holding:
            for block in ctx.open(self.input):
                if block.rows:
                    block = block.keep(self._new_rows(leaves(block.columns)[0], seen))
                    holding.resize(nbytes := nbytes + block.nbytes + _SET_ENTRY_BYTES * block.rows)
                yield block.unmarked()

    def _new_rows(self, column: Column, seen: set[Any]) -> Indices:
        (spec,) = leaves(self.spec)
        if spec.shape == () and (dense := column.as_dense()):
            values = dense.array.tolist()
        else:
            arrays = (np.asarray(row, spec.storage) for row in column.rows())
            values = [(a.shape, tuple(a.flat) if spec.is_string else a.tobytes()) for a in arrays]
        if seen.issuperset(values):
            return np.empty(0, np.int64)
        new = [row for row, value in enumerate(values) if not (value in seen or seen.add(value))]  # type: ignore[func-returns-value]
        return np.array(new, np.int64)
