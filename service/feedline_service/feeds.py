"""What a stream sends: a run's elements or chosen ones, encoded off the event loop."""

import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from feedline.elements.block import Block
from feedline.elements.columns import Dense
from feedline.elements.tree import leaves, map_tree
from feedline.runtime.ranks import Delivery
from feedline_service.refusals import failing_as
from feedline_service.registry import Pipeline
from feedline_wire import DataError, RunError
from feedline_wire.encoding import Encoder, Piece, encode_message

_CHECKPOINT_SECONDS = 0.25
_READ_BYTES = 16 << 20
_FEWEST_GATHERED = 4  # fewer rows are quicker to encode one by one
_ID_KEY = "pipeline"


class Parcel(NamedTuple):
    """Encoded elements, and the error that comes after them if one could not be encoded."""

    pieces: list[Piece]
    elements: int
    error: DataError | None = None

    @staticmethod
    def of(encoded: Iterable[Piece], elements: int) -> "Parcel":
        pieces: list[Piece] = []
        try:
            pieces.extend(encoded)
        except DataError as error:
            return Parcel(pieces, 0, error)
        return Parcel(pieces, elements)


class RunFeed:
    """One rank's pass over a pipeline, with a checkpoint first and then now and again."""

    def __init__(self, pipeline: Pipeline, resume: dict[str, Any] | None, **place: int) -> None:
        self.id, self.place = pipeline.id, place
        self.elements = self.bytes = 0
        self._encoder = Encoder()
        self._checkpoint_due = time.monotonic() + _CHECKPOINT_SECONDS
        with failing_as(RunError, "opening the stream"):
            self.run = pipeline.dataset.plan.open(self._package, resume=resume, **place)
            state = self.run.checkpoint()
        self.place["epoch"] = state["epoch"]
        self._opening: Parcel | None = Parcel([self._checkpoint(state)], 0)

    @staticmethod
    def id_in(resume: dict[str, Any] | None) -> Any:
        return resume and resume.get(_ID_KEY)

    async def receive(self) -> Parcel | None:
        """The next parcel, or None at the end. Safe to cancel."""
        parcel, self._opening = self._opening or await self.run.receive(), None
        if parcel:
            self.elements += parcel.elements
            self.bytes += sum(map(len, parcel.pieces))
        return parcel

    def _package(self, delivery: Delivery) -> Parcel:
        parcel = Parcel.of(
            _encode(self._encoder, delivery.index, delivery.block), delivery.block.rows
        )
        if (now := time.monotonic()) >= self._checkpoint_due:
            self._checkpoint_due = now + _CHECKPOINT_SECONDS
            parcel.pieces.insert(0, self._checkpoint(delivery.checkpoint()))
        return parcel

    def _checkpoint(self, state: dict[str, Any]) -> bytes:
        return encode_message("checkpoint", state={**state, _ID_KEY: self.id})


def _encode(encoder: Encoder, index: int, block: Block) -> Iterator[Piece]:
    if block.rows >= _FEWEST_GATHERED and all(
        isinstance(column, Dense) and not column.array.dtype.hasobject
        for column in leaves(block.columns)
    ):
        yield from encoder.rows(index, map_tree(lambda c: c.array, block.columns), block.rows)
    else:
        yield from encoder.elements(index, block.elements())


def read_parcels(pipeline: Pipeline, indices: list[int]) -> Iterator[Parcel]:
    """The elements at these indices, read a bounded number of bytes at a time."""
    encoder, done, step = Encoder(), 0, 1
    while done < len(indices):
        wanted = indices[done : done + step]
        with failing_as(RunError, "reading elements"):
            parcel = Parcel.of(encoder.elements(done, pipeline.dataset[wanted]), len(wanted))
        yield parcel
        done += len(wanted)
        step = max(1, len(wanted) * _READ_BYTES // max(1, sum(map(len, parcel.pieces))))
