"""Shuffling, through a buffer or as one permutation of everything."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from feedline import keys
from feedline.elements.block import Block, Cursor, concat_blocks
from feedline.elements.segments import Indices
from feedline.elements.tree import Tree
from feedline.graph.arguments import Workers, derived, flag, integer
from feedline.graph.context import Context, Holding, cursor_of
from feedline.graph.node import INFINITE, Node, SlotForSlot
from feedline.graph.tasks import done, spans
from feedline.operators.shelf import Shelf
from feedline.operators.stores import Places
from feedline_wire import SpecError


class Shuffle(SlotForSlot, op="shuffle"):
    """Puts the elements in a random order, through a buffer or, without one, all of them."""

    buffer_size: int | None = integer(minimum=1, default=None)
    seed: int | None = integer(default=None)
    reshuffle_each_iteration: bool | None = flag(default=None)
    workers: Workers = derived(1)

    only_reorders = True

    def prepare(self) -> Tree:
        if self.buffer_size is None and self.input.cardinality == INFINITE:
            raise SpecError("its input never ends; give a buffer_size, or shuffle before repeat")
        return self.input.spec

    @property
    def indexed(self) -> bool:
        return self.buffer_size is None and self.input.indexed

    @property
    def is_random(self) -> bool:
        return True

    def _key(self, ctx: Context) -> int:
        return ctx.key(self, self.seed, every_pass=self.reshuffle_each_iteration is not False)

    def key_for_all(self, ctx: Context) -> int:
        """The key of the permutation in which it gives what it holds once its input has ended."""
        return self._key(ctx) if self.buffer_size is None else keys.derive(self._key(ctx), 1)

    def state_at(self, position: int) -> int | None:
        return position if self.buffer_size is None else None

    @property
    def does_nothing(self) -> bool:
        return self.buffer_size == 1

    def read(self, ctx: Context, indices: Indices) -> Block:
        return ctx.read(self.input, keys.permutation(self._key(ctx), self.cardinality).at(indices))

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        if self.buffer_size is not None:
            yield from self._through_buffer(ctx, state, self.buffer_size)
        elif (source := self.input.with_indexes(ctx)).reads_as_it_runs:
            read = partial(ctx.read, source)
            yield from self.copy(input=source)._permuted(ctx, state, source.cardinality, read)
        else:
            with ctx.hold(self) as holding:
                everything = gather(ctx.open(self.input), holding)
                yield from self._permuted(ctx, state, len(everything), everything.take)

    def _permuted(
        self, ctx: Context, state: Any, size: int, read: Callable[[Indices], Block]
    ) -> Iterator[Block]:
        order = keys.permutation(self._key(ctx), size)
        return in_spans(self, ctx, state, size, lambda at: read(order.at(at)), self.workers)

    def _through_buffer(self, ctx: Context, state: Any, size: int) -> Iterator[Block]:
        """tf.data's algorithm, with each slot a function of the position so that it can be redone.

        The state is where the oldest element in the buffer lies in the input, as a cursor and as
        a position, and how many elements have left. All that is older has been replaced by then.
        """
        cursor, position, sent = state or (Cursor(), 0, 0)
        key, shelf = self._key(ctx), Shelf(self.spec)
        history = _History(size)
        with ctx.hold(self) as holding:
            for block in ctx.open(self.input, cursor):
                history.note(cursor_of(block), position)
                for piece in block.cut_at(size - position, size + sent - position):
                    positions = np.arange(position, position + len(piece))
                    slots = (
                        positions
                        if position < size
                        else keys.below(keys.bits(key, positions), size)
                    )
                    if position < size + sent:
                        shelf.put(slots, piece)
                    else:
                        yield shelf.exchange(slots, piece).at((*history.oldest(position), sent))
                        sent += len(piece)
                    history.place(slots, positions)
                    holding.resize(shelf.nbytes)
                    position += len(piece)

            held, pace = min(position, size), ctx.pace(self)
            order, passed = keys.Permutation(self.key_for_all(ctx), held), position - held
            while sent < position:
                slots = order.at(np.arange(sent - passed, min(sent - passed + pace.rows, held)))
                block = shelf.get(slots)
                pace.record(len(block), block.nbytes)
                yield block.at((*history.oldest(position), sent))
                sent += len(block)


def in_spans(
    node: Node,
    ctx: Context,
    state: int | None,
    size: int,
    read: Callable[[Indices], Block],
    workers: Workers,
) -> Iterator[Block]:
    """The output of a node that can read the slots at any positions, on several workers."""
    return done(ctx, node, spans(node, ctx, state, size, read), workers)


def gather(blocks: Iterator[Block], holding: Holding) -> Block:
    """All the blocks as one, within the memory budget."""
    gathered, nbytes = [], 0
    for block in blocks:
        gathered.append(block)
        nbytes += block.nbytes
        holding.resize(2 * nbytes)  # joining them makes a copy
    everything = concat_blocks(gathered)
    holding.resize(nbytes)
    return everything


class _History:
    """Finds a cursor at or before the oldest element in a buffer."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._marks: deque[tuple[Cursor, int]] = deque()
        self._arrivals = Places()
        self._next_look = 0

    def note(self, cursor: Cursor, position: int) -> None:
        # A cursor for every block would be more than the precision is worth.
        if not self._marks or position - self._marks[-1][1] > self._size // 4:
            self._marks.append((cursor, position))

    def place(self, slots: Indices, positions: Indices) -> None:
        self._arrivals.put(slots, positions)

    def oldest(self, position: int) -> tuple[Cursor, int]:
        if position >= max(self._next_look, self._size):
            self._next_look = position + self._size // 2
            first = self._arrivals.array[: self._size].min()
            while len(self._marks) > 1 and self._marks[1][1] <= first:
                self._marks.popleft()
        return self._marks[0]
