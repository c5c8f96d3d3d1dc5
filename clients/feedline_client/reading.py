"""One pass over a stream: its position, and getting back there after a failure."""

import json
import logging
import operator
import secrets
from collections import deque
from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple

from feedline_client.api import next_event
from feedline_client.outage import Outage
from feedline_client.steps import Steps
from feedline_client.subscription import Subscription, integer
from feedline_wire import AccessError, CheckpointError, FeedlineError, RunError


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
        self._advanced = False
        """Whether the current connection has brought the pass further, or shown life."""
        self._server = ""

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
        subscription, outage = self.subscription, None
        while not self.finished:
            subscription.api = (outage or subscription).candidates()[0]
            self._advanced, self._server = False, ""
            try:
                yield from self._read_connection()
            except OSError as error:
                if outage is None or self._advanced:
                    outage = Outage(subscription, error, self._advanced)
                else:
                    outage.note(error)
            except (RunError, AccessError) as error:
                self._blame_replica(error)
                raise
            else:
                break
            yield from outage.wait()

    def _blame_replica(self, error: FeedlineError) -> None:
        """Its files or settings may be at fault, so it is named, and another is asked next time."""
        replicas, api = self.subscription.replicas, self.subscription.api
        replicas.avoid(api)
        if len(replicas.apis) > 1:
            error.args = (f"{error} (on the replica {api.address})",)
        elif self._server:
            error.add_note(f"The stream came from the host {self._server}.")

    def _read_connection(self) -> Steps[None]:
        response = yield from self.subscription.connect(
            self.epoch, self.state(), stream=self.id, reconnects=self._connections
        )
        self._connections += 1
        with closing(response.connection):
            decoder = self.subscription.decoder()
            while not decoder.ended:
                event = yield from next_event(decoder, response)
                if not isinstance(event, dict):
                    self._advanced = True
                    self.place = Place(self.place.state, self.place.received + len(event), event)
                    yield None
                elif event["type"] == "heartbeat":
                    self._advanced = True
                elif event["type"] == "checkpoint":
                    self._note(event)
                    if not self.opened:
                        self.opened = self._advanced = True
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
        self._server = f"{message.get('server', '')!s:.80}"
        differences = message.get("differences")
        if differences and differences != self.subscription.differences:
            self.subscription.differences = differences
            logging.getLogger("feedline.client").warning(
                "the server %s at %s differs from the one that registered this pipeline, so the "
                "last bits of floating-point results may differ: %.2000s",
                self._server,
                self.subscription.api.address,
                differences,
            )


def _copied(state: Any) -> dict[str, Any]:
    if isinstance(state, Mapping):
        try:
            return dict(json.loads(json.dumps(dict(state), default=operator.index)))
        except (TypeError, ValueError):
            pass
    raise CheckpointError(f"resume takes what state_dict() gave; found {state!r:.80}")
