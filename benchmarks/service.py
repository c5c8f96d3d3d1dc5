"""Measure what a server promises besides its rate. There is no peer here.

  latency   from registering a small pipeline to its first batch
  registration   of pipelines of 200 steps
  memory    the server's peak RSS while it streams one large CSV or TFRecord file
  resume    the first batch after a checkpoint 10% and 90% into a TFRecord set, behind a shuffle
            and a filter
  sharing   the server's CPU time, with its workers', for one reader, four ranks and four jobs,
            on a 1 ms Python function followed by ignore_errors
  replicas  the CPU time of two servers that each serve half the ranks of `images`, and of one

The large files repeat the rows of the `csv` and `examples` workloads, and are deleted afterwards.
"""

import argparse
import itertools
import os
import secrets
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

import feedline as fl
from benchmarks.definitions.burn import loops_per_millisecond
from benchmarks.definitions.workloads import CLICK_DTYPES, shards
from benchmarks.feedline_programs import click_features, dataset, server
from benchmarks.harness.contest import one_of
from benchmarks.harness.launch import WORK, Launcher
from benchmarks.harness.results import markdown_table
from feedline_client import Client

Figures = dict[str, float]
FEATURES = {name: {"dtype": dtype} for name, dtype in CLICK_DTYPES.items()}
FUNCTIONS = "benchmarks.definitions.burn"


class Bench(NamedTuple):
    workloads: str
    scratch: Path

    @contextmanager
    def served(self, token: str | None = None) -> Iterator[tuple[Client, psutil.Process]]:
        token, others = token or secrets.token_hex(), psutil.Process().children()
        flags = ["--data", self.workloads, "--functions", FUNCTIONS]
        with server(str(self.scratch), token, *flags) as url, Client(url, token) as client:
            (process,) = set(psutil.Process().children()) - set(others)
            while process.cpu_percent(0.5) > 5:  # it loads its kernels in the background
                pass
            yield client, process

    def large(self, workload: str, name: str, gigabytes: float) -> str:
        path = self.scratch / name
        if not path.exists():
            contents = Path(shards(self.workloads, workload)[0]).read_bytes()
            header = contents[: contents.index(b"\n") + 1] if workload == "csv" else b""
            with path.open("wb") as file:
                file.write(header)
                file.writelines([contents[len(header) :]] * round(gigabytes * 1e9 / len(contents)))
        return str(path)


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)


def cpu_seconds(process: psutil.Process) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in [process, *process.children(recursive=True)])


def epoch_cost(
    client: Client, name: str, places: list[tuple[int, int]], servers: list[psutil.Process]
) -> float:
    """The servers' CPU time while readers, each a rank and a world size, take an epoch in step."""
    before = sum(map(cpu_seconds, servers))
    for _ in zip(*(client.stream(name, *place) for place in places), strict=True):
        pass
    return sum(map(cpu_seconds, servers)) - before


def latency(bench: Bench) -> Figures:
    table = bench.scratch / "small.csv"
    table.write_text("x,word\n" + "".join(f"{row / 8},w{row}\n" for row in range(1000)))
    records = shards(bench.workloads, "examples")[0]
    pipelines = {
        "range": fl.Dataset.range(1000).map(lambda x: x * 2),
        "CSV": fl.Dataset.from_csv(str(table)),
        "TFRecord": fl.Dataset.from_tfrecord(records).parse_example(FEATURES),
    }
    with bench.served() as (client, _):

        def first_batch(ds: fl.Dataset) -> float:
            return milliseconds(lambda: next(client.stream(client.register(ds)["id"])))

        return {
            f"first batch, {name}, ms": first_batch(ds.shuffle(100).batch(32))
            for name, ds in pipelines.items()
        }


def registration(bench: Bench) -> Figures:
    def chain(kinds: list[Callable[[int], dict[str, object]]], seed: int) -> dict[str, object]:
        steps = [kinds[n % len(kinds)](n + seed) for n in range(199)]
        return {"steps": [{"op": "range", "stop": 10**9}, *steps]}

    def cheap(n: int) -> dict[str, object]:
        return {"op": "map", "fn": f"lambda x: x * 2 + {n}"}

    def heavy(n: int) -> dict[str, object]:
        return {"op": "map", "fn": f"lambda x: np.sum(np.sort(np.full(64, x) % 7)) + x + {n}"}

    mixed = [
        cheap,
        lambda n: {"op": "filter", "fn": f"lambda x: x % {n + 2} != 0"},
        lambda n: {"op": "shuffle", "buffer_size": n + 2, "reshuffle_each_iteration": True},
        lambda n: {"op": "skip", "count": n},
    ]
    chains = {"mixed steps": mixed, "short maps": [cheap], "maps of six calls": [heavy]}
    with bench.served() as (client, process):
        client.register(chain(mixed, 1000))
        while process.cpu_percent(0.3) > 5:  # it loads its kernels in the background
            pass
        return {
            f"registering 200 {name}, ms": milliseconds(partial(client.register, chain(kinds, 0)))
            for name, kinds in chains.items()
        }


def memory(bench: Bench) -> Figures:
    sources = {
        "CSV": fl.Dataset.from_csv(bench.large("csv", "large.csv", 2)),
        "TFRecord": fl.Dataset.from_tfrecord(
            bench.large("examples", "large.tfrecord", 2)
        ).parse_example(FEATURES),
    }
    figures = {}
    for name, rows in sources.items():
        with bench.served() as (client, process):
            stream = client.stream(
                client.register(rows.map(click_features).shuffle(10_000).batch(1024))["id"]
            )
            figures[f"peak RSS, 2 GB of {name}, MB"] = (
                max(process.memory_info().rss for _ in stream) / 1e6
            )
    return figures


def resume(bench: Bench) -> Figures:
    files = [bench.large("examples", f"set-{part}.tfrecord", 5 / 8) for part in range(8)]
    rows = fl.Dataset.from_tfrecord(files).shuffle(10_000).parse_example(FEATURES)
    ds = rows.filter(lambda row: row["c0"] > 1).map(click_features).batch(1024)
    with bench.served() as (client, _):
        stream = client.stream(client.register(ds, name="set")["id"])
        states = [stream.state_dict() for _ in itertools.islice(stream, 0, None, 10)]
    with bench.served() as (client, _):
        client.register(ds, name="set")

        def first_batch(state: dict[str, object]) -> float:
            return milliseconds(lambda: next(client.stream("set", resume=state)))

        return {
            f"resume {part}% into 5 GB, ms": first_batch(states[len(states) * part // 100])
            for part in (10, 90)
        }


def sharing(bench: Bench) -> Figures:
    fn = {"call": f"{FUNCTIONS}:burn_or_fail", "kwargs": {"loops": loops_per_millisecond()}}
    ds = fl.Dataset.range(4000).map(fn).ignore_errors().batch(32)
    with bench.served() as (client, process):
        client.register(ds, name="costly")

        def cost(places: list[tuple[int, int]]) -> float:
            return epoch_cost(client, "costly", places, [process])

        cost([(0, 1)])  # starts the workers
        alone = cost([(0, 1)])
        return {
            "CPU of 4 ranks, x one reader": cost([(rank, 4) for rank in range(4)]) / alone,
            "CPU of 4 jobs, x one reader": cost([(0, 1)] * 4) / alone,
        }


def replicas(bench: Bench) -> Figures:
    ds, token = dataset("images", bench.workloads).take(48), secrets.token_hex()
    with bench.served(token) as (one, first), bench.served(token) as (other, second):
        for client in (one, other):  # they get one id, so they need no shared catalog here
            client.register(ds, name="images")
            epoch_cost(client, "images", [(0, 1)], [])  # a warm-up
        both, figures = Client([one.url, other.url], token), {}
        for ranks in (2, 8):
            places = [(rank, ranks) for rank in range(ranks)]
            alone, together = (
                epoch_cost(client, "images", places, [first, second]) for client in (one, both)
            )
            figures[f"CPU of 2 replicas for {ranks} ranks, x one server"] = together / alone
        return figures


MEASURES = {
    measure.__name__: measure
    for measure in (latency, registration, memory, resume, sharing, replicas)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.service",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("measures", nargs="*", type=one_of(MEASURES), help="default: all")
    parser.add_argument("--runs", type=int, default=3, help="each on a new server (default: 3)")
    parser.add_argument(
        "--peer-python",
        type=Path,
        default=os.environ.get("BENCHMARK_PEER_PYTHON"),
        help="writes the data",
    )
    options = parser.parse_args()
    launcher = Launcher(options.peer_python, 0, 0, WORK / "logs" / "service.log")
    workloads = launcher.data("workloads", WORK / "workloads-seed0-scale1", 0, 1.0)
    rows = []
    for name in options.measures or MEASURES:
        with tempfile.TemporaryDirectory(dir=WORK) as scratch:
            runs = [MEASURES[name](Bench(workloads, Path(scratch))) for _ in range(options.runs)]
        for key in runs[0]:
            found = [run[key] for run in runs]
            rows.append(
                {
                    "what": key,
                    "median": f"{statistics.median(found):.3g}",
                    "worst": f"{max(found):.3g}",
                }
            )
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
