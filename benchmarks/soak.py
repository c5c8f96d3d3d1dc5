"""Keep many streams open on one server, while their readers join, stall, leave and are killed.

Every batch is checked against the same pipeline run in process. Throughput is the sum, over the
kinds of pipeline, of the rate under load divided by the rate of one stream alone. Readers run at a
low priority, as they stand for other machines. The exit status is 1 if any check fails.
"""

import argparse
import http.client
import itertools
import multiprocessing
import random
import secrets
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import feedline as fl
from benchmarks.feedline_programs import server
from benchmarks.harness.launch import note
from benchmarks.harness.results import markdown_table
from benchmarks.soak_readers import KINDS, WRONG, Orders, Target, checksum, read
from feedline.runtime.budget import machine_memory
from feedline_client import Client

_VARIANTS = 5
_PROCESSES = 4
_KILL_SECONDS = 60
_ALONE_SECONDS = 2.0
_RAMP_SECONDS = 20.0  # for the readers to start, and the queues to fill
_REST_SECONDS = 30
_PROBE_SECONDS = 0.1


class Check(NamedTuple):
    what: str
    found: str
    wanted: str
    holds: bool


def pipelines(folder: Path) -> Iterator[tuple[str, fl.Dataset]]:
    """One pass of each, the same in every epoch."""
    rng = np.random.default_rng(0)
    np.save(folder / "arrays.npy", rng.integers(0, 256, (8192, 64, 64), np.uint8))
    table = pa.table({f"c{n}": rng.random(400_000).round(4) for n in range(8)})
    pyarrow.parquet.write_table(table, folder / "table.parquet", row_group_size=50_000)
    pyarrow.csv.write_csv(table, folder / "table.csv")
    for n in range(_VARIANTS):
        vectors = fl.Dataset.range(8192).map(f"lambda x: np.arange(1024, dtype='int32') * {n} + x")
        yield "computed", vectors.batch(32)
        arrays = fl.Dataset.from_numpy(str(folder / "arrays.npy"))
        yield "npy", arrays.shuffle(seed=n, reshuffle_each_iteration=False).batch(64)
        rows = fl.Dataset.from_parquet(str(folder / "table.parquet"))
        yield "parquet", rows.filter(f"lambda row: row['c{n}'] > 0.1").batch(4096)
        rows = fl.Dataset.from_csv(str(folder / "table.csv"))
        yield "csv", rows.map(f"lambda row: {{**row, 'log': np.log1p(row['c{n}'])}}").batch(4096)


class Readers:
    """Processes that read, and what they have counted."""

    def __init__(self, orders: Orders, processes: int) -> None:
        self._context, self._orders = multiprocessing.get_context("spawn"), orders
        self._counts = [self._context.RawArray("q", WRONG + 1) for _ in range(processes)]
        self._seeds = itertools.count()
        self._processes = [self._start(counts) for counts in self._counts]

    def _start(self, counts: Any) -> Any:
        arguments = (self._orders, next(self._seeds), counts)
        process = self._context.Process(target=read, args=arguments, daemon=True)
        process.start()
        return process

    def replace_one(self) -> None:
        index = random.randrange(len(self._processes))
        self._processes[index].kill()
        self._processes[index].join()
        self._processes[index] = self._start(self._counts[index])

    def counts(self) -> Any:
        """The bytes of each kind, and then the wrong batches."""
        if any(process.exitcode for process in self._processes):
            raise SystemExit("a reader failed")
        return np.sum(self._counts, axis=0)

    @contextmanager
    def measuring(self) -> Iterator[Any]:
        """Gives an array that afterwards holds each kind's bytes a second."""
        rates, before, began = np.zeros(len(KINDS)), self.counts(), time.monotonic()
        yield rates
        rates += (self.counts() - before)[:WRONG] / (time.monotonic() - began)

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()


def rate_alone(orders: Orders, kind: int) -> float:
    one = orders._replace(targets=orders.targets[kind : kind + 1], streams=1, is_steady=True)
    with closing(Readers(one, 1)) as readers:
        while readers.counts()[kind] < 10**7:
            time.sleep(0.05)
        with readers.measuring() as rates:
            time.sleep(_ALONE_SECONDS)
    return float(rates[kind])


def load(
    readers: Readers, url: str, process: psutil.Process, seconds: float
) -> tuple[list[float], list[int]]:
    """The latencies of /healthz, and the server's memory at each."""
    latencies, memory = [], []
    end, next_kill = time.monotonic() + seconds, time.monotonic() + min(_KILL_SECONDS, seconds / 2)
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        while (began := time.monotonic()) < end:
            connection.request("GET", "/healthz")
            connection.getresponse().read()
            latencies.append(time.monotonic() - began)
            memory.append(process.memory_info().rss)
            if began > next_kill:
                readers.replace_one()
                next_kill += _KILL_SECONDS
            time.sleep(_PROBE_SECONDS)
    return latencies, memory


def held(process: psutil.Process) -> tuple[int, int]:
    return process.num_fds(), process.num_threads()


def at_rest(process: psutil.Process, before: tuple[int, int]) -> tuple[int, int]:
    give_up = time.monotonic() + _REST_SECONDS
    while np.greater(held(process), before).any() and time.monotonic() < give_up:
        time.sleep(0.2)
    return held(process)


def soak(folder: Path, seconds: float, streams: int, budget: int) -> list[Check]:
    token, flags = secrets.token_hex(), ["--memory-budget", str(budget), "--log-level", "warning"]
    with server(str(folder), token, *flags) as url, Client(url, token) as client:
        (process,) = psutil.Process().children()
        targets = [
            Target(client.register(ds.repeat())["id"], KINDS.index(kind), [*map(checksum, ds)])
            for kind, ds in pipelines(folder)
        ]
        orders = Orders(url, token, targets, streams // _PROCESSES)
        while process.cpu_percent(0.5) > 5:  # it loads its kernels in the background
            pass
        idle = process.memory_info().rss
        alone = np.array([rate_alone(orders, kind) for kind in range(len(KINDS))])
        time.sleep(0.5)
        before = held(process)
        with closing(Readers(orders, _PROCESSES)) as readers:
            time.sleep(min(_RAMP_SECONDS, seconds))
            with readers.measuring() as rates:
                latencies, memory = load(readers, url, process, seconds)
            counts, busiest = readers.counts(), held(process)
        after = at_rest(process, before)
    for kind, rate, single in zip(KINDS, rates, alone, strict=True):
        note(f"{kind}: {rate / 1e6:,.0f} MB/s under load, {single / 1e6:,.0f} MB/s alone")
    note(f"Under load: {busiest[0]} descriptors, {busiest[1]} threads. Idle: {idle / 1e6:.0f} MB")
    _, second, _, last = map(statistics.mean, np.array_split(np.array(memory, float), 4))
    share, slowest = float((rates / alone).sum()), 1000 * float(np.percentile(latencies, 99))
    grown, wrong, checked = max(memory) - idle, counts[WRONG], counts[:WRONG].sum() / 1e9
    return [
        Check(f"wrong batches in {checked:,.1f} GB", f"{wrong}", "0", checked > 0 and not wrong),
        Check(
            "peak RSS over idle, MB", f"{grown / 1e6:.0f}", f"{budget / 1e6:.0f}", grown < budget
        ),
        Check("RSS, last quarter / second", f"{last / second:.2f}", "1.1", last < 1.1 * second),
        Check("descriptors afterwards", f"{after[0]}", f"{before[0]}", after[0] <= before[0]),
        Check("threads afterwards", f"{after[1]}", f"{before[1]}", after[1] <= before[1]),
        Check("/healthz p99, ms", f"{slowest:.1f}", "50", slowest < 50),
        Check("throughput / one stream's", f"{share:.2f}", "0.7", share >= 0.7),
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=600, help="default: 600")
    parser.add_argument("--streams", type=int, default=256, help="default: 256")
    usual = machine_memory() // 2 // 10**6
    parser.add_argument("--budget-mb", type=int, default=usual, help="default: a server's")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        checks = soak(Path(folder), options.seconds, options.streams, options.budget_mb * 10**6)
    rows = [{**check._asdict(), "holds": "yes" if check.holds else "NO"} for check in checks]
    print(markdown_table(rows))
    sys.exit(not all(check.holds for check in checks))


if __name__ == "__main__":
    main()
