"""What a stream sends: a run's elements or chosen ones, encoded off the event loop."""

import socket
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import anyio.to_thread

from feedline.elements.block import Block
from feedline.elements.columns import Dense
from feedline.elements.tree import leaves, map_tree, paths
from feedline.runtime.places.place import Place
from feedline.runtime.readers.dealing import Delivery
from feedline_service.pipelines.registry import Pipeline
from feedline_service.refusals import failing_as
from feedline_wire import DataError, RunError
from feedline_wire.encoding import Encoder, Piece, encode_message
from feedline_wire.stopwatch import Stopwatch

_CHECKPOINT_SECONDS = 0.25
_READ_BYTES = 16 << 20
_FEWEST_GATHERED = 4  # fewer rows are quicker to encode one by one
_LEAF_OVERHEAD, _MOST_OVERHEAD = 96, 2 << 20  # bytes of header and padding
_ID_KEY = "pipeline"

_Rest: TypeAlias = tuple[int, Block] | None
"""Rows that are still to be encoded, and the index of the first."""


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

    def __init__(self, pipeline: Pipeline, resume: dict[str, Any] | None, **place: Any) -> None:
        self.id, self.place = pipeline.id, place
        self.elements = self.bytes = 0
        self.waiting = Stopwatch()
        self._encoder = Encoder()
        self._rest: _Rest = None
        self._checkpoint_due = time.monotonic() + _CHECKPOINT_SECONDS
        with failing_as(RunError, "opening the stream"):
            self.plan = plan = pipeline.dataset.plan
            self.run = plan.open(self._package, resume=resume, shared=True, **place)
            state = self.run.checkpoint()
            steps = plan.steps_for(
                **{k: v for k, v in place.items() if k not in ("epoch", "start")}
            )
        self._about: dict[str, Any] = {"stride": self.run.reader.stride, "steps": steps}
        self._about |= {"server": socket.gethostname(), "differences": pipeline.differences}
        self._history = Place(0).history
        self.place["epoch"] = state["epoch"]
        self._opening: Parcel | None = Parcel([self._checkpoint(state)], 0)
        if not self.run.knows_its_start:
            self._opening, self._checkpoint_due = None, 0.0

    @staticmethod
    def id_in(resume: dict[str, Any] | None) -> Any:
        return resume and resume.get(_ID_KEY)

    async def receive(self) -> Parcel | None:
        """The next parcel, or None at the end. Safe to cancel."""
        if self._opening:
            parcel, self._opening = self._opening, None
        elif self._rest:
            parcel, self._rest = await anyio.to_thread.run_sync(self._encode, *self._rest)
        elif packed := await self.run.receive():
            parcel, self._rest = packed
        else:
            return None
        self.elements += parcel.elements
        self.bytes += sum(map(len, parcel.pieces))
        return parcel

    def _package(self, delivery: Delivery) -> tuple[Parcel, _Rest]:
        parcel, rest = self._encode(delivery.index, delivery.block)
        # A reader counts on from its last checkpoint, which must have the history up to there.
        now, history = time.monotonic(), delivery.place.history
        if now >= self._checkpoint_due or history != self._history:
            self._history = history
            self._checkpoint_due = now + _CHECKPOINT_SECONDS
            parcel.pieces.insert(0, self._checkpoint(delivery.checkpoint()))
        return parcel, rest

    def _encode(self, index: int, block: Block) -> tuple[Parcel, _Rest]:
        """The block's first rows. Messages of small rows are many times their size, which the
        memory budget does not count, so the rest waits until the reader wants it.
        """
        overhead = sum(len(path) + _LEAF_OVERHEAD for path in paths(block.columns))
        rows = min(block.rows, max(1, _MOST_OVERHEAD // (overhead + _LEAF_OVERHEAD)))
        parcel = Parcel.of(_pieces(self._encoder, index, block.slice(0, rows)), rows)
        return parcel, (index + rows, block.slice(rows, block.rows)) if rows < block.rows else None

    def _checkpoint(self, state: dict[str, Any]) -> bytes:
        return encode_message("checkpoint", state={**state, _ID_KEY: self.id}, **self._about)


def _pieces(encoder: Encoder, index: int, block: Block) -> Iterator[Piece]:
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
