"""What the adapters have in common: a loop for each epoch, a length and a checkpoint."""

import weakref
from collections.abc import Callable
from typing import Any, Protocol, Self

from feedline_client.epochs import Epochs, Pass
from feedline_client.sources import Reader, State
from feedline_wire import FeedlineError


class UnknownLengthError(FeedlineError, TypeError):
    """A `TypeError`, by which `list` and training frameworks know that there is no length."""


class Destination(Protocol):
    """A device, or several under one sharding."""

    def send(self, element: Any) -> Callable[[], Any]:
        """Starts the copy. The trainer's thread calls the result to get the batch."""


class Loop:
    """One epoch's iterator. Dropping it stops the work behind it."""

    def __init__(self, epochs: Epochs, current: Pass) -> None:
        self._epochs, self._pass = epochs, current
        self.close = weakref.finalize(self, current.close)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._pass)

    def state_dict(self) -> State:
        return self._pass.state_dict()

    def load_state_dict(self, state: State) -> None:
        """Makes this loop, which has not been read, the rest of the state's epoch."""
        self._epochs.rewind(self._pass, state)


class Loader:
    """Each `for` loop is the next epoch."""

    def __init__(self, epochs: Epochs, prepare: Callable[[Reader], Reader]) -> None:
        self._epochs, self._prepare = epochs, prepare

    def __iter__(self) -> Loop:
        return Loop(self._epochs, self._epochs.begin(self._prepare))

    def __len__(self) -> int:
        """This rank's steps in a whole epoch."""
        if (steps := self._epochs.steps()) is None:
            raise UnknownLengthError(
                "the pipeline's length is infinite or unknown; assert_cardinality can declare it"
            )
        return steps

    def __bool__(self) -> bool:
        return True

    @property
    def rank(self) -> int:
        return self._epochs.ranks.rank

    @property
    def world_size(self) -> int:
        return self._epochs.ranks.world_size

    @property
    def epoch(self) -> int:
        """The epoch of the running loop or, between loops, of the next one."""
        return self._epochs.epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next loop's epoch. A loaded state of that epoch still holds."""
        self._epochs.set_epoch(epoch)

    @property
    def sampler(self) -> Self:
        """Where Lightning looks for `set_epoch`."""
        return self

    def state_dict(self) -> State:
        """A JSON-ready checkpoint after what the trainer has taken. It resumes any rank."""
        return self._epochs.state_dict()

    def load_state_dict(self, state: State) -> None:
        """The next loop is the rest of the state's epoch or, if its loop had ended, the next."""
        self._epochs.load_state_dict(state)

    def close(self) -> None:
        """Ends the running loop."""
        self._epochs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Converted:
    """A reader whose elements are converted as they are taken, in the trainer's thread."""

    def __init__(self, convert: Callable[[Any], Any], reader: Reader) -> None:
        self._convert, self._reader = convert, reader
        self._held: list[Any] = []
        """An element whose conversion failed. It has not been delivered, so it comes again."""

    def __next__(self) -> Any:
        if not self._held:
            self._held.append(next(self._reader))
        batch = self._convert(self._held[0])
        self._held.clear()
        return batch

    def state_dict(self) -> State:
        if self._held:
            raise FeedlineError("there is no checkpoint here: the last batch was not delivered")
        return self._reader.state_dict()

    def close(self) -> None:
        self._reader.close()
