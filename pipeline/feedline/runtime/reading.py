"""One rank's run."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from feedline.runtime.meters import Meter, booked
from feedline.runtime.place import Place, Placed, Reader
from feedline.runtime.production import Production
from feedline.runtime.rank_share import Portioned
from feedline.runtime.ranks import Dealer, Delivery
from feedline.runtime.run import Run, Spawn
from feedline.runtime.sharing import Following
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

        def caught_up(placed: Placed) -> tuple[Placed, int, int]:
            """What a shared stream made before this rank joined it is not yet finished for it."""
            block, end = placed.block, placed.position + len(placed.block)
            if isinstance(block, Portioned) and end > first_needed:
                block = block.finished_for([reader.rank])
            return placed._replace(block=block), len(block), block.nbytes

        def on_workers(spawn: Spawn, work: Callable[[Any], Any], tasks: Iterator[Any]) -> Any:
            # Its time is the last queue's, and its workers are not the plan's.
            work = partial(booked, meter.parallel, work)
            own = Meter(meter.account, serial=meter.serial)
            stage = Stage(tasks, work, lambda made: made[1:], spawn, own, Tuner("auto"))
            return stage.results(eager=0)

        def packages(spawn: Spawn) -> Iterator[tuple[T, int, int]]:
            stream = source.stream(spawn)
            if isinstance(source, Following) and source.by_rank:
                stream = (placed for placed, _, _ in on_workers(spawn, caught_up, stream))
            deliveries = dealer.deliveries(stream)
            return on_workers(spawn, packed, deliveries) if in_parallel else map(packed, deliveries)

        super().__init__(packages, meter, tuner, on_end=source.close)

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
