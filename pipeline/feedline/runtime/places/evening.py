"""Cuts an epoch's last batches smaller, so that every rank takes the same number of steps."""

import heapq
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from feedline.elements.block import Block, concat_blocks
from feedline.elements.tree import leaves
from feedline.graph.arguments import derived
from feedline.graph.context import Context
from feedline.graph.node import INFINITE, Node, Transform
from feedline.operators.passing import Prefetch
from feedline.operators.rowwise import RowWise
from feedline.runtime.places.batches import Batches, batches_of, first_dimension, rows_between
from feedline.runtime.places.place import Cuts


class Rounds:
    """One run's rounds: `size` elements each, counted from the position `base`."""

    def __init__(self, size: int, base: int, cuts: Cuts) -> None:
        self.size, self.base = size, base
        self.earlier_cuts = cuts
        self.cuts = cuts
        """Grows by this run's own cut, just before the first batch that it changes."""

    def settled(self, end: int) -> int:
        """Up to which position no cut can reach, if the stream is at least this long."""
        if self.earlier_cuts:
            return min(end, self.earlier_cuts[0][0])
        if self.size == 1 or end <= self.base:
            return end
        return self.base + max((end - self.base) // self.size - 1, 0) * self.size


class _Piece(NamedTuple):
    batch: int
    start: int
    stop: int


class Even(Transform, op="even", internal=True):
    """Stands before the maps that end a plan, which therefore see the smaller batches."""

    rounds: Rounds = derived()
    batches: Batches = derived()

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        cursor, position = state or (None, 0)
        held: deque[Block] = deque()
        end = position
        for block in ctx.open(self.input, cursor):
            held.append(block)
            end += len(block)
            settled = end if block.failures else self.rounds.settled(end)
            while position < settled:
                first, *rest = held.popleft().cut_at(settled - position)
                held.extendleft(rest)
                yield first.at((first.cursor, position))
                position += len(first)
        if held:
            tail = concat_blocks(held)
            yield self._cut(tail, position).at((tail.cursor, position))

    def _cut(self, tail: Block, position: int) -> Block:
        rounds, elements = self.rounds, list(tail.elements())
        sizes = [{first_dimension(leaf) for leaf in leaves(element)} for element in elements]
        counts = [count for of_leaves in sizes for count in of_leaves if count is not None]
        if len(counts) != len(elements) or any(len(of_leaves) != 1 for of_leaves in sizes):
            return tail
        if self.batches.size_to_check not in (None, max(counts)):
            return tail
        pieces = [_Piece(batch, 0, count) for batch, count in enumerate(counts)]
        for start, ranks in rounds.earlier_cuts:
            pieces[start - position :] = _divided(pieces[start - position :], ranks)
        short = -(position + len(pieces) - rounds.base) % rounds.size
        for span in (rounds.size - short, 2 * rounds.size - short) if short else ():
            start = position + len(pieces) - span
            if (
                start >= max(position, rounds.base)
                and sum(p.stop - p.start for p in pieces[-span:]) >= span + short
            ):
                pieces[-span:] = _divided(pieces[-span:], rounds.size)
                rounds.cuts = (*rounds.earlier_cuts, (start, rounds.size))
                break
        if not rounds.cuts:
            return tail
        return Block.of(
            [rows_between(elements[batch], start, stop) for batch, start, stop in pieces]
        )


def _divided(pieces: list[_Piece], ranks: int) -> list[_Piece]:
    """The pieces cut up, the largest and latest first, until they divide among the ranks."""
    parts = [1] * len(pieces)
    largest = [(float(start - stop), -index) for index, (_, start, stop) in enumerate(pieces)]
    heapq.heapify(largest)
    for _ in range(-len(pieces) % ranks):
        index = -heapq.heappop(largest)[1]
        parts[index] += 1
        heapq.heappush(largest, ((pieces[index].start - pieces[index].stop) / parts[index], -index))
    return [
        _Piece(batch, first, last)
        for (batch, start, stop), count in zip(pieces, parts, strict=True)
        for first, last in pairwise(
            stop - (stop - start) * left // count for left in range(count, -1, -1)
        )
    ]


def _end_of(root: Node) -> tuple[list[Transform], Node]:
    """The last steps, which map each element alone, and the step before them."""
    steps = []
    while isinstance(root, Transform) and (
        isinstance(root, RowWise) or root.only_tunes or root.does_nothing or root.op == "enumerate"
    ):
        steps.append(root)
        root = root.input
    return steps, root


def last_batches(root: Node) -> Batches | None:
    return batches_of(_end_of(root)[1])


def evened(root: Node, rounds: Rounds) -> Node:
    """The plan with an `Even` wherever one could be needed, so cursors suit any number of ranks.

    A final prefetch is left out, as the run's last queue takes its place.
    """
    root = root.input if isinstance(root, Prefetch) else root
    steps, node = _end_of(root)
    batches = batches_of(node)
    if batches is None or batches.drops_remainder or node.cardinality == INFINITE:
        return root
    node = Even(input=node, rounds=rounds, batches=batches, number=node.number)
    for step in reversed(steps):
        node = step.copy(input=node)
    return node
