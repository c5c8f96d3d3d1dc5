"""What all passes over one stream share, and how one of them connects."""

import json
import operator
from dataclasses import dataclass, field
from typing import Any

from feedline_client.api import Api, path_of, seconds
from feedline_client.replicas import Replicas
from feedline_client.responses import Inflated, Response, WebSocket
from feedline_client.steps import Steps
from feedline_wire import SpecError
from feedline_wire.decoding import Decoder

MOST_INFLATED = 1 << 30
_TRANSPORTS = ("http", "websocket")
# A working server sends something every second.
_LEAST_PATIENCE, _MOST_PATIENCE = 2.0, 15.0


@dataclass
class Subscription:
    replicas: Replicas
    pipeline: str
    """The name or id that was asked for, and then the id that the server gave."""
    rank: int
    world_size: int
    transport: str
    deadline: float
    how: dict[str, bool]
    """The ways of dealing to ranks that were chosen."""
    progress: bool = False
    compression: str | None = None
    max_inflated: int = MOST_INFLATED
    stride: int = 1
    """How far the stream's position moves with each step. The server tells it, and `steps`."""
    steps: int | None = None
    differences: list[str] = field(default_factory=list)
    """How the latest server differs from the one that registered the pipeline."""
    api: Api = field(init=False)
    """The replica that was asked last."""

    def __post_init__(self) -> None:
        self.rank = integer("rank", self.rank)
        self.world_size = integer("world_size", self.world_size)
        seconds("deadline", self.deadline)
        if self.transport not in _TRANSPORTS:
            raise SpecError(f"transport must be 'http' or 'websocket'; found {self.transport!r}")
        if self.compression not in (None, "zstd", "auto"):
            raise SpecError(
                f"compression must be 'zstd', 'auto' or None; found {self.compression!r:.80}"
            )
        self.max_inflated = integer("max_inflated", self.max_inflated)
        self._preferred = self.replicas.for_rank(self.pipeline, self.rank, self.world_size)
        self.api = self._preferred[0]

    def candidates(self) -> list[Api]:
        return self.replicas.failed_last(self._preferred)

    @property
    def patience(self) -> float:
        """After how many silent seconds a connection counts as lost."""
        return min(max(self.deadline / 3, _LEAST_PATIENCE), _MOST_PATIENCE)

    def connect(self, epoch: int, state: dict[str, Any] | None, **about: Any) -> Steps[Response]:
        if self.compression is None:
            return (yield from self._request(epoch, state, about))
        about["compression"] = self.compression
        return Inflated((yield from self._request(epoch, state, about)))

    def decoder(self) -> Decoder:
        return Decoder(self.max_inflated if self.compression else None)

    def _request(
        self, epoch: int, state: dict[str, Any] | None, about: dict[str, Any]
    ) -> Steps[Response]:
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


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise SpecError(f"{name} must be an integer; found {value!r:.80}") from None
