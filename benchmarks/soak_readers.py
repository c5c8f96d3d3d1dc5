"""The readers of the soak: training jobs that check every batch, and behave badly."""

import os
import random
import time
import zlib
from contextlib import AsyncExitStack
from typing import Any, Literal, NamedTuple

import anyio

from feedline_client import AsyncClient

KINDS = ("computed", "npy", "parquet", "csv")
WRONG = len(KINDS)
"""Where wrong batches are counted, after the bytes of each kind."""

_TRANSPORTS: tuple[Literal["http", "websocket"], ...] = ("http", "websocket")
_RANKS = 4
_MEAN_SECONDS = 60.0  # between two things that happen to a job
_LONGEST_STALL = 10.0


class Target(NamedTuple):
    id: str
    kind: int
    checksums: list[int]
    """Of one pass, which the pipeline repeats."""


class Orders(NamedTuple):
    url: str
    token: str
    targets: list[Target]
    streams: int
    is_steady: bool = False


def _arrays(batch: Any) -> list[Any]:
    return list(batch.values()) if isinstance(batch, dict) else [batch]


def checksum(batch: Any) -> int:
    value = 0
    for array in _arrays(batch):
        value = zlib.crc32(array, value)
    return value


def read(orders: Orders, seed: int, counts: Any) -> None:
    """Keeps its streams open until it is killed. Half are the ranks of jobs, and half are alone."""
    os.nice(10)
    jobs = orders.streams // 2 // _RANKS
    sizes = [_RANKS] * jobs + [1] * (orders.streams - jobs * _RANKS)

    async def main() -> None:
        async with AsyncClient(orders.url, orders.token) as client:  # noqa: SIM117
            async with anyio.create_task_group() as tasks:
                for number, ranks in enumerate(sizes):
                    rng = random.Random(f"{seed} {number}")
                    tasks.start_soon(_jobs, client, orders, ranks, rng, counts)

    anyio.run(main)


async def _jobs(
    client: AsyncClient, orders: Orders, ranks: int, rng: random.Random, counts: Any
) -> None:
    """One job after another. Each stalls, leaves for good, or leaves and resumes."""
    state = None
    while True:
        if state is None:
            # Epochs differ, so that jobs do not share their work.
            target, epoch, position = rng.choice(orders.targets), rng.randrange(10**6), 0
        async with AsyncExitStack() as stack:
            transport = "http" if orders.is_steady else rng.choice(_TRANSPORTS)
            streams = [
                await stack.enter_async_context(
                    client.stream(target.id, rank, ranks, epoch, transport=transport, resume=state)
                )
                for rank in range(ranks)
            ]
            while True:
                due = time.monotonic() + rng.expovariate(1 / _MEAN_SECONDS)
                while orders.is_steady or time.monotonic() < due:
                    for stream in streams:
                        batch = await anext(stream)
                        expected = target.checksums[position % len(target.checksums)]
                        counts[WRONG] += checksum(batch) != expected
                        counts[target.kind] += sum(array.nbytes for array in _arrays(batch))
                        position += 1
                if rng.random() < 0.5:
                    break
                await anyio.sleep(rng.uniform(0, _LONGEST_STALL))
            state = streams[0].state_dict() if rng.random() < 0.5 else None
