"""Where in a stream a run starts, and who reads it."""

from dataclasses import dataclass
from typing import NamedTuple

from feedline.elements.block import Block, Cursor
from feedline.graph.context import Endings, Era

Cuts = tuple[tuple[int, int], ...]
"""How an epoch's last batches were cut smaller: from which position on, for how many ranks."""


@dataclass(frozen=True)
class Place:
    """The plan is opened at `cursor`, which lies at or before `position`."""

    epoch: int
    position: int = 0
    cursor: Cursor = Cursor()
    cursor_position: int = 0
    cuts: Cuts = ()
    eras: tuple[Era, ...] = ()
    endings: Endings | None = ()
    """At least those before the next elements; None if a checkpoint had no room for them."""

    @property
    def history(self) -> tuple[Cuts, Endings | None]:
        """What only running tells. A checkpoint holds for later positions while it is the same."""
        return self.cuts, self.endings


@dataclass(frozen=True)
class Reader:
    rank: int = 0
    world_size: int = 1
    global_batch: bool = False
    uneven: bool = False
    skipped: int = 0
    """How many of its elements it leaves out."""

    @property
    def stride(self) -> int:
        """How many elements of the stream all ranks together use up in one step."""
        return 1 if self.global_batch else self.world_size

    def start_from(self, place: Place) -> int:
        """The position of its first step."""
        return place.position + self.skipped * self.stride

    @property
    def round_size(self) -> int:
        """What the number of elements must be a multiple of."""
        return 1 if self.uneven else self.stride


class Placed(NamedTuple):
    """A block of the stream that all ranks share."""

    block: Block
    position: int
    cuts: Cuts
    eras: tuple[Era, ...]
    endings: Endings | None
