"""A remote stream and a local dataset behind one interface, which can be opened at any place."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

from feedline_client.api import Api, path_of
from feedline_client.steps import run
from feedline_client.streams import Stream
from feedline_client.subscription import Subscription

State: TypeAlias = dict[str, Any]
Shape: TypeAlias = list[int | None] | tuple[int | None, ...] | None


class Ranks(NamedTuple):
    rank: int = 0
    world_size: int = 1


class Start(NamedTuple):
    """Where a loop begins: at `resume`, or else at the beginning of the epoch."""

    epoch: int
    resume: State | None = None


class Reader(Protocol):
    """One rank's pass over one epoch. `state_dict` still works after `close`."""

    def __next__(self) -> Any: ...

    def state_dict(self) -> State: ...

    def close(self) -> None: ...


@dataclass
class Local:
    dataset: Any
    how: Mapping[str, bool]

    def open(self, ranks: Ranks, start: Start) -> Reader:
        reader: Reader = self.dataset.iterate(*ranks, *start, **self.how)
        return reader

    def steps(self, ranks: Ranks) -> int | None:
        steps: int | None = self.dataset.steps(*ranks, **self.how)
        return steps

    def shapes(self) -> list[Shape]:
        """The shape of each leaf, or None where it is no plain array."""
        return list(_shapes(self.dataset.element_spec))


@dataclass
class Remote:
    subscription: Subscription

    def open(self, ranks: Ranks, start: Start) -> Stream:
        own = replace(self.subscription, rank=ranks.rank, world_size=ranks.world_size)
        return Stream(own, *start)

    def steps(self, ranks: Ranks) -> int | None:
        with self.open(ranks, Start(0)) as stream:
            return stream.steps()

    def shapes(self) -> list[Shape]:
        own = self.subscription
        described = run(own.replicas.ask(own.deadline, Api.call, "GET", path_of(own.pipeline)))
        return list(_shapes(described["element_spec"]))


def _shapes(spec: Any) -> Iterator[Shape]:
    """Reads an element spec, as objects or as JSON."""
    if not isinstance(spec, dict | list | tuple):
        yield spec.shape if getattr(spec, "kind", None) == "array" else None
    elif isinstance(spec, dict) and isinstance(spec.get("dtype"), str):
        yield None if "kind" in spec else spec["shape"]
    else:
        for child in spec.values() if isinstance(spec, dict) else spec:
            yield from _shapes(child)
