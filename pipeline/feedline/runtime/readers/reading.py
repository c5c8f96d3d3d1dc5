"""One rank's run."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

from feedline.runtime.meters import Meter, booked
from feedline.runtime.places.place import Place, Placed, Reader
from feedline.runtime.readers.dealing import Dealer, Delivery
from feedline.runtime.readers.production import Production
from feedline.runtime.readers.sharing import Following
from feedline.runtime.run import Run, Spawn
from feedline.runtime.sketches.rank_share import Portioned
from feedline.runtime.stage import Stage
from feedline.runtime.tuning import Tuner

T = TypeVar("T")


class RankRun(Run[T]):
    """Deals the rank its elements, and has `package` prepare them on the run's own threads."""

    def __init__(
        self,
        source: Production | Following,
        start: Place,
        reader: Reader,
        drops_remainder: bool,
        package: Callable[[Delivery], T],
        write: Callable[[Place], dict[str, Any]],
        in_parallel: bool,
    ) -> None:
        self.reader, self._source, self._write = reader, source, write
        self._start = replace(start, position=reader.start_from(start))
        self._dealer = dealer = Dealer(self._start, reader, drops_remainder, write)

        (meter, tuner), first_needed = source.queue, self._start.position

        def packed(delivery: Delivery) -> tuple[T, int, int]:
            return package(delivery), delivery.block.rows, delivery.block.nbytes

        def is_unfinished(placed: Placed) -> bool:
            """Whether a shared stream made it before this rank had joined."""
            block, end = placed.block, placed.position + len(placed.block)
            return isinstance(block, Portioned) and end > first_needed and block.lacks(reader.rank)

        def finished(placed: Placed) -> tuple[Placed, int, int]:
            assert isinstance(placed.block, Portioned)
            block = placed.block.finished_for([reader.rank])
            return placed._replace(block=block), len(block), block.nbytes

        def caught_up(spawn: Spawn) -> Iterator[Placed]:
            for is_due, run in groupby(source.stream(spawn), is_unfinished):
                yield from (made[0] for made in on_workers(spawn, finished, run)) if is_due else run

        def on_workers(spawn: Spawn, work: Callable[[Any], Any], tasks: Iterator[Any]) -> Any:
            # Its time is the last queue's, and its workers are not the plan's.
            work = partial(booked, meter.parallel, work)
            own = Meter(meter.account, serial=meter.serial)
            stage = Stage(tasks, work, lambda made: made[1:], spawn, own, Tuner("auto"))
            return stage.results(eager=0)

        def packages(spawn: Spawn) -> Iterator[tuple[T, int, int]]:
            deliveries = dealer.deliveries(caught_up(spawn))
            return on_workers(spawn, packed, deliveries) if in_parallel else map(packed, deliveries)

        super().__init__(packages, meter, tuner, on_end=source.close)

    def close(self) -> None:
        super().close()
        if isinstance(self._source, Following):  # its worker may be busy for the other readers
            self._source.close()

    @property
    def knows_its_start(self) -> bool:
        """If not, only a delivery's checkpoint is right: the run may start among batches that were
        cut smaller, or has yet to replay another mixture.
        """
        if isinstance(self._source, Following) and self._source.remix:
            return False
        return not self.reader.skipped or self.reader.round_size == 1

    def checkpoint(self) -> dict[str, Any]:
        """The state of a reader that has taken nothing yet."""
        return self._write(self._start)

    def counters(self) -> list[dict[str, Any]]:
        """What each step of the plan has done so far, and what the ranks could not share out."""
        ranks = [{"step": "ranks", "dropped": self._dealer.dropped}]
        return self._source.counters() + ranks * (self.reader.round_size > 1)
