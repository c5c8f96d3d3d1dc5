"""The streams that trainers loop over."""

from collections.abc import Generator
from inspect import GEN_CLOSED, GEN_RUNNING, getgeneratorstate
from typing import Any, Generic, Self, TypeVar

from feedline_client.metering import Meter
from feedline_client.reading import Reading
from feedline_client.steps import Steps, run, run_async
from feedline_client.subscription import Subscription
from feedline_wire import FeedlineError


class _Pass:
    """One epoch. Nothing that it holds refers back to it, so dropping it closes its socket."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.meter = Meter(reading, self)
        self.looped = False
        self._steps = reading.steps()
        self._closed = False

    def steps(self) -> Steps[None]:
        if self._closed:
            raise FeedlineError("this stream is closed, or a later loop has begun its next epoch")
        if getgeneratorstate(self._steps) == GEN_CLOSED:  # by an error or an interrupt
            self._steps = self.reading.steps()
        return self._steps

    def close(self) -> None:
        self._closed = True
        self.reading.forget_ready()
        self.meter.end()
        if getgeneratorstate(self._steps) != GEN_RUNNING:
            self._steps.close()

    def open(self) -> None:
        while not self.reading.opened and not self.reading.finished:
            run(self.steps())


class _SyncPass(_Pass):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while not (ready := self.reading.place.ready):
            if self.reading.finished:
                raise StopIteration
            self.meter.run(self.steps())
        return ready.popleft()


class _AsyncPass(_Pass):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while not (ready := self.reading.place.ready):
            if self.reading.finished:
                raise StopAsyncIteration
            await self.meter.run_async(self.steps())
        return ready.popleft()


P = TypeVar("P", bound=_Pass)


class BaseStream(Generic[P]):
    _pass_type: type[P]

    def __init__(self, subscription: Subscription, epoch: int, resume: Any) -> None:
        self._subscription = subscription
        self._pass = self._pass_type(Reading(subscription, epoch, resume))

    @property
    def id(self) -> str:
        """The pipeline's id, which stays when its name is registered again."""
        self._pass.open()
        return self._subscription.pipeline

    @property
    def epoch(self) -> int:
        """The epoch of the current pass."""
        return self._pass.reading.epoch

    def steps(self) -> int | None:
        """How many elements this rank takes in a whole epoch; None if unknown or endless."""
        self._pass.open()
        return self._subscription.steps

    def state_dict(self) -> dict[str, Any]:
        """A JSON-ready checkpoint after the elements taken so far. It needs no server."""
        if self._pass.reading.state() is None:
            self._pass.open()
        return self._pass.reading.state() or {}

    def close(self) -> None:
        """Ends the current pass, and with it the server's work."""
        self._pass.close()

    def _loop(self) -> P:
        reading = self._pass.reading
        if reading.finished or (self._pass.looped and reading.opened):
            self._pass.close()
            self._pass = self._pass_type(Reading(self._subscription, self.epoch + 1))
        self._pass.looped = True
        return self._pass


class Stream(BaseStream[_SyncPass]):
    """One rank's elements. Each `for` loop is the next epoch; `next` stays in the current one."""

    _pass_type = _SyncPass

    def __init__(self, subscription: Subscription, epoch: int, resume: Any) -> None:
        super().__init__(subscription, epoch, resume)
        self._pass.open()

    def __iter__(self) -> _SyncPass:
        self._loop().open()
        return self._pass

    def __next__(self) -> Any:
        return next(self._pass)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncStream(BaseStream[_AsyncPass]):
    """A `Stream` for `async for`. It connects when it is awaited, entered or first read."""

    _pass_type = _AsyncPass

    def __aiter__(self) -> _AsyncPass:
        return self._loop()

    async def __anext__(self) -> Any:
        return await anext(self._pass)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if not self._pass.reading.opened:
            await run_async(self._pass.steps())
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def aclose(self) -> None:
        self.close()
