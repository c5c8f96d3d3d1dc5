"""A pipeline's operators and function primitives as one plain graph, which can be stored.

An edge leads from a node to one of its inputs, and is labelled with the input's position: `input`,
`0`, `fn`, or inside a list `datasets[1]`. Where the order of inputs means nothing, `_` stands for
the index.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgpack

FORMAT = 2
"""Raise it when an outline would come out otherwise; the stored ones are then made again."""

# Why a snapshot does not belong after a step.
RANDOM = "it may be random, and a snapshot would repeat the first epoch"
ENDLESS = "it never ends"
STORED = "it only reads and arranges what is stored already"


class Port(NamedTuple):
    """One position at which a node takes an input."""

    position: str
    members: int
    """How many different nodes are in the list that it is part of; 1 outside a list."""

    @property
    def argument(self) -> str:
        return _argument(self.position)


def _argument(position: str) -> str:
    return position.partition("[")[0]


def ports_of(label: str) -> list[Port]:
    """What an edge's label says. A node may take one input at several positions."""
    pairs = (port.split("/") for port in label.split())
    return [Port(position, int(members)) for position, members in pairs]


class Step(NamedTuple):
    """What is known of an operator besides its place in the graph."""

    node: int
    number: int
    site: int
    inputs: list[int]
    """As indices of steps."""
    prefix: str
    """A digest of the step and all that is upstream. Empty for a step that only tunes."""
    no_snapshot: str
    """Why a snapshot does not belong after it, if it does not."""


@dataclass
class Outline:
    """Nodes are numbered from 0."""

    kinds: list[str] = field(default_factory=list)
    """For each node, its operator or primitive."""
    names: list[str] = field(default_factory=list)
    """For each node, its name or kind, and its place: `decode@3`, `np.log1p@3.fn.1`."""
    owners: list[int] = field(default_factory=list)
    """For each node, the node of the operator that it is, or whose function it is in."""
    consumers: list[int] = field(default_factory=list)
    producers: list[int] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    """With the two above, an entry for each edge."""
    steps: list[Step] = field(default_factory=list)
    """Inputs first."""

    def add(self, kind: str, name: str, owner: int | None = None) -> int:
        self.owners.append(len(self.kinds) if owner is None else owner)
        self.kinds.append(kind)
        self.names.append(name)
        return len(self.kinds) - 1

    def connect(self, consumer: int, inputs: Sequence[tuple[str, int]]) -> None:
        """Gives a node all of its inputs, each as a position and a node."""
        lists: dict[str, set[int]] = {}
        for position, producer in inputs:
            if "[" in position:
                lists.setdefault(_argument(position), set()).add(producer)
        ports: dict[int, list[str]] = {}
        for position, producer in inputs:
            members = len(lists.get(_argument(position), ())) or 1
            ports.setdefault(producer, []).append(f"{position}/{members}")
        for producer, each in ports.items():
            self.consumers.append(consumer)
            self.producers.append(producer)
            self.labels.append(" ".join(sorted(each)))

    def packed(self) -> bytes:
        return bytes(msgpack.packb([FORMAT, *vars(self).values()], unicode_errors="surrogatepass"))

    @staticmethod
    def unpacked(data: bytes) -> Outline | None:
        """None for the outline of another release."""
        version, *fields = msgpack.unpackb(data, unicode_errors="surrogatepass")
        if version != FORMAT:
            return None
        outline = Outline(*fields)
        outline.steps = [Step(*step) for step in outline.steps]
        return outline
