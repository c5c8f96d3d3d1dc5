"""Deals a plan's output to one rank: of W ranks, rank r takes elements r, r + W, and so on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from feedline.elements.block import Block
from feedline.graph.context import cursor_of
from feedline.runtime.checkpoint import Place


@dataclass(frozen=True)
class Reader:
    rank: int
    world_size: int
    first_index: int
    """The index that its first element gets."""


@dataclass(frozen=True)
class Delivery:
    """A rank's next elements."""

    block: Block
    index: int
    place: Place
    """Where all ranks stand before the round of the first element."""
    write: Callable[[Place], dict[str, Any]]

    def checkpoint(self) -> dict[str, Any]:
        return self.write(self.place)


def deliveries(
    blocks: Iterator[Block], start: Place, reader: Reader, write: Callable[[Place], dict[str, Any]]
) -> Iterator[Delivery]:
    """`blocks` begin at the start's cursor. A failure ends every rank, whoever's element it is."""
    position, taken, ranks = start.cursor_position, 0, reader.world_size
    mark = start.cursor, position
    for block in blocks:
        end = next(iter(block.failures), len(block))
        round_start = start.position + taken * ranks
        if position <= round_start:
            mark = cursor_of(block), position
        first = round_start + reader.rank - position
        if first < end:
            own = block.slice(0, end).every(ranks, first)
            yield Delivery(
                own, reader.first_index + taken, Place(start.epoch, round_start, *mark), write
            )
            taken += own.rows
            if position <= start.position + taken * ranks:
                mark = cursor_of(block), position
        if block.failures:
            raise type(error := block.failures[end])(*error.args)
        position += end
