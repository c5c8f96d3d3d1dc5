"""Measure small, wide and uneven elements through each client, beside iteration in process."""

import argparse
import asyncio
import secrets
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import psutil

import feedline as fl
from benchmarks.definitions.workloads import ENDLESS
from benchmarks.feedline_programs import server
from benchmarks.harness.contest import one_of, positive
from benchmarks.harness.results import markdown_table, rate_text
from benchmarks.service import cpu_seconds
from feedline_client import AsyncClient, Client
from feedline_client.torch import TorchDataset

ROWS = 4096
CHUNK = 16  # elements between two looks at the clock


def shapes() -> dict[str, fl.Dataset]:
    rng = np.random.default_rng(0)

    def table(columns: Any) -> fl.Dataset:
        return fl.Dataset.from_tensor_slices(columns).repeat()

    labels = rng.integers(0, 10, ROWS)
    words = np.array([f"word {n} " * (1 + n % 7) for n in range(ROWS)], object)
    pairs = table({"x": rng.random((ROWS, 32), np.float32), "y": labels})
    wide = table({f"c{n}": rng.random(ROWS, np.float32) for n in range(500)})
    texts = table({"text": words, "y": labels})
    tokens = fl.Dataset.range(ENDLESS).map(lambda x: np.arange(1 + x * 37 % 100))
    return {
        "scalars": fl.Dataset.range(ENDLESS),
        "pairs": pairs,
        "pairs-1": pairs.batch(1),
        "pairs-8": pairs.batch(8),
        "wide": wide,
        "wide-8": wide.batch(8),
        "wide-256": wide.batch(256),
        "strings": table(words),
        "texts": texts,
        "texts-8": texts.batch(8),
        "texts-256": texts.batch(256),
        "tokens": tokens,
        "padded-8": tokens.padded_batch(8),
        "ragged-8": tokens.ragged_batch(8),
        "ragged-256": tokens.ragged_batch(256),
    }


class Lap:
    """Counts elements for a time, after a warm-up, with the CPU time of the reader and a server."""

    def __init__(self, seconds: float, serving: psutil.Process) -> None:
        self._serving, self._phases = serving, [seconds, seconds / 3]
        self._deadline = 0.0

    def wants_more(self) -> bool:
        if time.perf_counter() < self._deadline:
            self._count += CHUNK
            return True
        now = np.array([time.perf_counter(), time.process_time(), cpu_seconds(self._serving)])
        if not self._phases:
            self.per_element = (now - self._began) / self._count
            return False
        self._began, self._count, self._deadline = now, CHUNK, now[0] + self._phases.pop()
        return True

    def follow(self, source: Any) -> None:
        with closing(source):
            elements = iter(source)
            while self.wants_more():
                for _ in islice(elements, CHUNK):
                    pass

    async def follow_async(self, source: Any) -> None:
        with closing(source):
            elements = aiter(source)
            while self.wants_more():
                for _ in range(CHUNK):
                    await anext(elements)


def ways(url: str, token: str, name: str, ds: fl.Dataset) -> dict[str, Callable[[Lap], None]]:
    plain, awaited = Client(url, token), AsyncClient(url, token)
    plain.register(ds, name)
    return {
        "in process": lambda lap: lap.follow(ds.iterate()),
        "async in process": lambda lap: asyncio.run(lap.follow_async(ds.iterate())),
        "PyTorch in process": lambda lap: lap.follow(TorchDataset(ds)),
        "HTTP": lambda lap: lap.follow(plain.stream(name)),
        "PyTorch over HTTP": lambda lap: lap.follow(TorchDataset(plain.stream(name))),
        "WebSocket": lambda lap: lap.follow(plain.stream(name, transport="websocket")),
        "async HTTP": lambda lap: asyncio.run(lap.follow_async(awaited.stream(name))),
        "async WebSocket": lambda lap: asyncio.run(
            lap.follow_async(awaited.stream(name, transport="websocket"))
        ),
    }


def main() -> None:
    known = shapes()
    parser = argparse.ArgumentParser("python -m benchmarks.shapes", description=__doc__)
    parser.add_argument("shapes", nargs="*", type=one_of(known), help="default: all")
    parser.add_argument("--runs", type=positive(int), default=3)
    parser.add_argument("--seconds", type=positive(float), default=1.0)
    options, token, rows = parser.parse_args(), secrets.token_hex(), []
    with tempfile.TemporaryDirectory() as data, server(data, token) as url:
        (serving,) = psutil.Process().children()
        while serving.cpu_percent(0.25) > 10:  # it loads its kernels in the background
            pass
        for name in options.shapes or known:
            row = {"shape": name}
            for way, read in ways(url, token, name, known[name]).items():
                laps = [Lap(options.seconds, serving) for _ in range(options.runs)]
                for lap in laps:
                    read(lap)
                wall, *cpu = map(
                    statistics.median, zip(*(lap.per_element for lap in laps), strict=True)
                )
                row[f"{way}, elements/s"] = rate_text(1 / wall)
                if way == "HTTP":
                    costs = " + ".join(f"{1e6 * each:.3g}" for each in cpu)
            rows.append(row | {"HTTP: client + server CPU, us": costs})
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
