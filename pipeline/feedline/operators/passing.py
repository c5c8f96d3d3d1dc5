"""Steps that pass their input on: they tune how it runs, check it, or drop its failures."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from feedline.elements.block import Block, Cursor
from feedline.elements.segments import Indices
from feedline.elements.tree import Tree
from feedline.graph.arguments import (
    Workers,
    argument,
    as_list,
    as_text,
    count_or_auto,
    integer,
    text,
)
from feedline.graph.context import Context
from feedline.graph.node import INFINITE, Node, SlotForSlot, Transform
from feedline.operators.selecting import counted
from feedline_wire import DataError, SpecError

MOST_THREADS = 1024


def passed_on(blocks: Iterator[Block]) -> Iterator[Block]:
    """An input's blocks, with their cursors as the state."""
    return (block.at(block.cursor) for block in blocks)


class Unchanged(SlotForSlot):
    only_tunes = True

    def state_at(self, position: int) -> Any:
        state = self.input.state_at(position)
        return None if state is None else Cursor(state)

    def read(self, ctx: Context, indices: Indices) -> Block:
        return ctx.read(self.input, indices)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return passed_on(ctx.open(self.input, state))


class Prefetch(Unchanged, op="prefetch"):
    """Keeps about `buffer_size` elements ready ahead of the next step."""

    buffer_size: Workers = count_or_auto(minimum=0)

    @property
    def does_nothing(self) -> bool:
        return self.buffer_size == 0

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        blocks = super().run(ctx, state)
        return ctx.prefetch(self, blocks, self.buffer_size) if self.buffer_size else blocks


class WithThreadPool(Unchanged, op="with_thread_pool"):
    """Runs the functions and reads upstream on a private pool of `num_threads` threads."""

    num_threads: int = integer(minimum=0)
    pool: str | None = text(default=None)

    def prepare(self) -> Tree:
        if self.num_threads > MOST_THREADS:
            raise SpecError(f"a pool has at most {MOST_THREADS} threads, found {self.num_threads}")
        for other in self.input.walk():
            if (
                isinstance(other, WithThreadPool)
                and other.pool == self.pool is not None
                and other.num_threads != self.num_threads
            ):
                raise SpecError(
                    f"{other.label} gives the pool {self.pool!r} {other.num_threads} threads; a "
                    "pool has one size"
                )
        return self.input.spec

    def _inside(self, ctx: Context) -> Context:
        return ctx.in_pool(
            self.pool or f"step-{self.number}-{self.site % 0xFFFF:04x}", self.num_threads
        )

    def read(self, ctx: Context, indices: Indices) -> Block:
        inside = self._inside(ctx)
        return next(inside.parallel(self, partial(inside.read, self.input), [indices], workers=1))

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return super().run(self._inside(ctx), state)


class AssertNext(Unchanged, op="assert_next"):
    """Refuses the pipeline unless these ops follow in the optimized plan."""

    ops: list[str] = argument(
        lambda value: [as_text(op) for op in as_list(value)],
        {"type": "array", "items": {"type": "string"}},
    )

    def check(self, following: Sequence[Node]) -> None:
        """A fused step answers to its own name, and to the names of its parts in turn."""
        wanted = self.ops
        for node in following:
            parts = [part.op for part in node.parts]
            if wanted[:1] == [node.op]:
                wanted = wanted[1:]
            elif wanted[: len(parts)] == parts[: len(wanted)]:
                wanted = wanted[len(parts) :]
            else:
                break
        if wanted:
            found = [node.op for node in following]
            raise SpecError(
                f"{self.label}: expected {self.ops} to follow, but the plan has {found}"
            )


class AssertCardinality(Transform, op="assert_cardinality"):
    """States the number of elements (-1: endless), and ends with a failure if it is another."""

    expected: int = integer(minimum=-1)

    @property
    def cardinality(self) -> int:
        return self.expected

    @property
    def indexed(self) -> bool:
        return self.input.indexed and self.input.cardinality == self.expected

    def read(self, ctx: Context, indices: Indices) -> Block:
        return ctx.read(self.input, indices)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        count = state[1] if state else 0
        for block, seen in counted(ctx, self.input, state):
            count = seen + block.rows
            if 0 <= self.expected < count:
                yield block.slice(0, int(block.row_slots()[self.expected - seen]))
                yield self._failure("there are more")
                return
            yield block
        if count != self.expected:
            yield self._failure(f"the input ended after {count}")

    def _failure(self, found: str) -> Block:
        wanted = "no end" if self.expected == INFINITE else f"{self.expected} elements"
        return Block.failed(DataError(f"{self.label}: expected {wanted}, but {found}"))


class IgnoreErrors(Transform, op="ignore_errors"):
    """Drops the elements that failed because of what the data holds."""

    @property
    def can_fail(self) -> bool:
        return False

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        for block in ctx.open(self.input, state):
            if block.failures:
                ctx.dropped(self, list(block.failures.values()))
            yield block.good().at(block.cursor)
