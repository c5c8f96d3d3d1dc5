"""One pass over a stream: its position, and getting back there after a failure."""

import json
import operator
import random
import secrets
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline_client.api import Api, next_event, path_of, seconds
from feedline_client.connection import SilenceError
from feedline_client.responses import Response, WebSocket
from feedline_client.steps import Steps, Wait
from feedline_wire import CheckpointError, FeedlineError, SpecError, TransportError
from feedline_wire.decoding import Decoder

_TRANSPORTS = ("http", "websocket")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
# A working server sends something every second.
_LEAST_PATIENCE, _MOST_PATIENCE = 2.0, 15.0


@dataclass
class Subscription:
    """What all passes over one stream share."""

    api: Api
    pipeline: str
    """The name or id that was asked for, and then the id that the server gave."""
    rank: int
    world_size: int
    transport: str
    deadline: float
    how: dict[str, bool]
    """The ways of dealing to ranks that were chosen."""
    progress: bool = False
    stride: int = 1
    """How far the stream's position moves with each step. The server tells it, and `steps`."""
    steps: int | None = None

    def __post_init__(self) -> None:
        self.rank = integer("rank", self.rank)
        self.world_size = integer("world_size", self.world_size)
        seconds("deadline", self.deadline)
        if self.transport not in _TRANSPORTS:
            raise SpecError(f"transport must be 'http' or 'websocket'; found {self.transport!r}")

    @property
    def patience(self) -> float:
        """After how many silent seconds a connection counts as lost."""
        return min(max(self.deadline / 3, _LEAST_PATIENCE), _MOST_PATIENCE)

    def connect(self, epoch: int, state: dict[str, Any] | None, **about: Any) -> Steps[Response]:
        query = {"rank": self.rank, "world_size": self.world_size, "epoch": epoch, **about}
        query |= {key: 1 for key, chosen in self.how.items() if chosen}
        body = b"" if state is None else json.dumps(state).encode()
        if self.transport == "http":
            path, method = path_of(self.pipeline, "/stream", **query), "POST" if body else "GET"
            return (yield from self.api.request(method, path, body, patience=self.patience))
        path = path_of(self.pipeline, "/ws", **query, resume=int(bool(body)))
        response = yield from self.api.request("GET", path, websocket=True, patience=self.patience)
        if body and isinstance(response, WebSocket):
            yield from response.send_text(body)
        return response


class Place(NamedTuple):
    """Replaced as a whole, so that an interrupt cannot leave its parts in disagreement."""

    state: dict[str, Any] | None
    received: int
    """Elements that have come since `state`, those in `ready` included."""
    ready: deque[Any]


class Reading:
    def __init__(self, subscription: Subscription, epoch: int, resume: Any = None) -> None:
        self.subscription = subscription
        self.epoch = integer("epoch", epoch)
        self.place = Place(None if resume is None else _copied(resume), 0, deque())
        self.opened = False
        """Whether the server has accepted this pass."""
        self.finished = False
        self.id, self._connections = secrets.token_hex(8), 0
        self._failing_since: float | None = None

    def state(self) -> dict[str, Any] | None:
        """The checkpoint after the elements that the user has taken."""
        state, received, ready = self.place
        if state is None:
            return None
        state = _copied(state)
        if taken := received - len(ready):
            state["position"] += taken * self.subscription.stride
        return state

    def forget_ready(self) -> None:
        state, received, ready = self.place
        self.place = Place(state, received - len(ready), deque())

    def steps(self) -> Steps[None]:
        """Pauses once it is opened, and then whenever elements are ready. Go on only when all of
        those are taken.
        """
        self._failing_since = None
        pauses = _pauses()
        while not self.finished:
            try:
                yield from self._read_connection()
            except OSError as error:
                if self._failing_since is None:
                    silence = self.subscription.patience if isinstance(error, SilenceError) else 0
                    self._failing_since, pauses = time.monotonic() - silence, _pauses()
                left = self._failing_since + self.subscription.deadline - time.monotonic()
                self._give_up_if_due(error, left)
                pause = min(next(pauses), left)
            else:
                break
            yield Wait(pause)

    def _give_up_if_due(self, error: OSError, left: float) -> None:
        api, deadline = self.subscription.api, self.subscription.deadline
        if not api.reached:
            with api.translating():
                raise error
        if left <= 0:
            raise TransportError(
                f"lost the stream from {api.address}, and could not get it back within the "
                f"deadline of {deadline:g} s: {error}. The stream's state_dict() resumes it"
            ) from None

    def _read_connection(self) -> Steps[None]:
        response = yield from self.subscription.connect(
            self.epoch, self.state(), stream=self.id, reconnects=self._connections
        )
        self._connections += 1
        with closing(response.connection):
            decoder = Decoder()
            while not decoder.ended:
                event = yield from next_event(decoder, response)
                if not isinstance(event, dict):
                    self._failing_since = None
                    self.place = Place(self.place.state, self.place.received + len(event), event)
                    yield None
                elif event["type"] == "heartbeat":
                    self._failing_since = None
                elif event["type"] == "checkpoint":
                    self._note(event)
                    if not self.opened:
                        self.opened, self._failing_since = True, None
                        yield None
        self.finished = True

    def _note(self, message: dict[str, Any]) -> None:
        state = message.get("state")
        if not isinstance(state, dict) or not state.keys() >= {"epoch", "position"}:
            raise FeedlineError(f"the stream holds a malformed checkpoint: {state!r:.80}")
        self.subscription.pipeline = state.get("pipeline", self.subscription.pipeline)
        self.subscription.stride = message.get("stride", self.subscription.world_size)
        self.subscription.steps = message.get("steps")
        self.epoch = state["epoch"]
        self.place = Place(state, 0, deque())


def _pauses() -> Iterator[float]:
    """Growing pauses, spread so that the ranks of a job do not all come back at once."""
    jitter = random.SystemRandom()  # the trainer's own `random` must not notice a reconnect
    pause = _FIRST_PAUSE
    while True:
        yield pause * jitter.uniform(0.5, 1)
        pause = min(2 * pause, _LONGEST_PAUSE)


def _copied(state: Any) -> dict[str, Any]:
    if isinstance(state, Mapping):
        try:
            return dict(json.loads(json.dumps(dict(state), default=operator.index)))
        except (TypeError, ValueError):
            pass
    raise CheckpointError(f"resume takes what state_dict() gave; found {state!r:.80}")


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise SpecError(f"{name} must be an integer; found {value!r:.80}") from None
