"""One rank's run."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from feedline.runtime.place import Place, Reader
from feedline.runtime.production import Production
from feedline.runtime.ranks import Dealer, Delivery
from feedline.runtime.run import Run, Spawn
from feedline.runtime.sharing import Following

T = TypeVar("T")


class RankRun(Run[T]):
    """Deals the rank its elements, and has `package` prepare them on the run's own thread."""

    def __init__(
        self,
        source: Production | Following,
        start: Place,
        reader: Reader,
        drops_remainder: bool,
        package: Callable[[Delivery], T],
        write: Callable[[Place], dict[str, Any]],
    ) -> None:
        self.reader, self._source, self._write = reader, source, write
        self._start = replace(start, position=start.position + reader.skipped * reader.stride)
        self._dealer = dealer = Dealer(self._start, reader, drops_remainder, write)

        def packages(spawn: Spawn) -> Iterator[tuple[T, int, int]]:
            for delivery in dealer.deliveries(source.stream(spawn)):
                yield package(delivery), delivery.block.rows, delivery.block.nbytes

        super().__init__(packages, *source.queue, on_end=source.close)

    def checkpoint(self) -> dict[str, Any]:
        """The state of a reader that has taken nothing yet."""
        return self._write(self._start)

    def counters(self) -> list[dict[str, Any]]:
        """What each step of the plan has done so far, and what the ranks could not share out."""
        ranks = [{"step": "ranks", "dropped": self._dealer.dropped}]
        return self._source.counters() + ranks * (self.reader.round_size > 1)
