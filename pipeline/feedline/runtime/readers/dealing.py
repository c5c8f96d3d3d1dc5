"""Deals a stream to one rank: of W ranks, rank r takes elements r, r + W, and so on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from feedline.elements.block import Block
from feedline.graph.context import Endings, cursor_of
from feedline.runtime.places.batches import rank_slices
from feedline.runtime.places.place import Place, Placed, Reader
from feedline.runtime.sketches.rank_share import Portioned
from feedline_wire import RunError


@dataclass(frozen=True)
class Delivery:
    """A rank's next elements."""

    block: Block
    index: int
    place: Place
    """Where all ranks stand before the step of the first element."""
    write: Callable[[Place], dict[str, Any]]

    def checkpoint(self) -> dict[str, Any]:
        return self.write(self.place)

    def knowing(self, endings: Endings | None) -> "Delivery":
        """The checkpoint after a step must also tell what the later ranks met in it."""
        return replace(self, place=replace(self.place, endings=endings))


def why_uneven(left_over: int, ranks: int) -> str:
    return (
        f"the {ranks} ranks cannot take equal steps: {left_over} elements are left over, and they "
        "are not batches with enough rows to be cut smaller. Make batch() the last step before any "
        "maps, give it drop_remainder=True to drop them, or read with uneven=True if no rank waits "
        "for another"
    )


class Dealer:
    def __init__(
        self,
        start: Place,
        reader: Reader,
        drops_remainder: bool,
        write: Callable[[Place], dict[str, Any]],
    ) -> None:
        self._start = start
        self._reader = reader
        self._drops_remainder = drops_remainder
        self._write = write
        self.dropped = 0
        """The elements of an incomplete last round."""

    def deliveries(self, stream: Iterator[Placed]) -> Iterator[Delivery]:
        """An element is given once its round is complete, and a failure ends every rank, whoever's
        element it is. So no rank waits in a collective for one that has stopped.
        """
        start, reader, stride = self._start, self._reader, self._reader.stride
        mark, taken, left_over = (start.cursor, start.cursor_position), 0, 0
        waiting: list[Delivery] = []
        endings, error = start.endings, None
        for block, position, cuts, eras, endings in stream:
            good = next(iter(block.failures), len(block))
            left_over = max(position + good - start.position, 0) % stride
            while (
                first := start.position + taken * stride + reader.rank % stride - position
            ) < good:
                round_start = start.position + taken * stride
                if position <= round_start:
                    mark = cursor_of(block), position
                # The last round may be incomplete, so its element goes on its own.
                stop = good - left_over if first < good - left_over else good
                own = _own(block, reader, first, stop)
                place = Place(start.epoch, round_start, *mark, cuts, eras, endings)
                waiting.append(Delivery(own, reader.skipped + taken, place, self._write))
                taken += own.rows
            if position <= start.position + taken * stride:
                mark = cursor_of(block), position
            while waiting and waiting[0].place.position < position + good - left_over:
                yield waiting.pop(0).knowing(endings)
            if block.failures:
                error = block.failures[good]
                break
        if reader.uneven:
            yield from (delivery.knowing(endings) for delivery in waiting)
            left_over = 0
        if error is not None:
            raise type(error)(*error.args)
        if left_over and not self._drops_remainder:
            raise RunError(why_uneven(left_over, reader.world_size))
        self.dropped = left_over


def _own(block: Block, reader: Reader, first: int, stop: int) -> Block:
    """The reader's elements among these slots, of which the first is its own."""
    if isinstance(block, Portioned):
        return block.own(reader.rank, first, stop)
    own = block.slice(0, stop).every(reader.stride, first, in_place=True)
    return rank_slices(own, reader.rank, reader.world_size) if reader.global_batch else own
