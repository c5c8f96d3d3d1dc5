"""Measure served workloads across a limited link, with and without zstd, and what they cost.

The server and the trainer are in two network namespaces that the benchmark makes, joined by a
veth pair with a token bucket on the server's end. It needs Linux and iproute2, but not root.
"""

import argparse
import json
import os
import secrets
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks.definitions.workloads import WORKLOADS
from benchmarks.feedline_programs import dataset, server
from benchmarks.harness.contest import one_of, positive
from benchmarks.harness.launch import CHECKOUT, WORK, Launcher
from benchmarks.harness.results import markdown_table, rate_text
from benchmarks.service import cpu_seconds
from feedline_client import Client

SERVER, TRAINER = "10.0.0.1", "10.0.0.2"
USUAL = ("images", "arrays", "examples", "sequences", "bulk")
WIRING = f"""
mount -t tmpfs none /run
ip link set lo up
ip netns add trainer
ip link add server type veth peer name trainer netns trainer
ip address add {SERVER}/24 dev server
ip link set server up
ip -n trainer address add {TRAINER}/24 dev trainer
ip -n trainer link set trainer up
tc qdisc add dev server root tbf rate "$0"gbit burst 2mb latency 10ms
exec "$@"
"""


def run_under(prefix: list[str], function: str, *arguments: Any) -> Any:
    """Calls one of this module's functions in another process, and gives its result."""
    call = f"from benchmarks.link import *; print(json.dumps({function}(*json.load(sys.stdin))))"
    done = subprocess.run(
        [*prefix, sys.executable, "-c", call],
        input=json.dumps(arguments).encode(),
        stdout=subprocess.PIPE,
        cwd=CHECKOUT,
        env=os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"},
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def serve(data: str, plan: dict[str, Any]) -> Any:
    token = secrets.token_hex()
    with server(data, token, "--host", "0.0.0.0") as url, Client(url, token) as client:
        for workload in plan["workloads"]:
            client.register(dataset(workload, data), name=workload)
        (process,) = psutil.Process().children()
        across = url.replace("127.0.0.1", SERVER)
        inside = ["ip", "netns", "exec", "trainer"]
        return run_under(inside, "train", across, token, process.pid, plan)


def train(url: str, token: str, pid: int, plan: dict[str, Any]) -> list[dict[str, str]]:
    client, serving, rows = Client(url, token), psutil.Process(pid), []
    while serving.cpu_percent(0.25) > 10:  # it loads its kernels in the background
        pass

    def counters() -> list[float]:
        received = psutil.net_io_counters(pernic=True)["trainer"].bytes_recv
        return [time.perf_counter(), received, cpu_seconds(serving), time.process_time()]

    def per_example(workload: str, compression: Any) -> list[float]:
        with client.stream(workload, transport=plan["transport"], compression=compression) as got:
            for seconds in (plan["seconds"] / 2, plan["seconds"]):  # the first is a warm-up
                before, examples = counters(), 0
                while time.perf_counter() < before[0] + seconds:
                    next(got)
                    examples += WORKLOADS[workload].rows
            return [(now - then) / examples for now, then in zip(counters(), before, strict=True)]

    for workload in plan["workloads"]:
        ways = plan["compressions"]
        runs = [[per_example(workload, way) for way in ways] for _ in range(plan["runs"])]
        for way, found in zip(ways, zip(*runs, strict=True), strict=True):
            seconds, size, served, trained = map(statistics.median, zip(*found, strict=True))
            rows.append(
                {
                    "workload": workload,
                    "compression": way or "none",
                    "examples/s": rate_text(1 / seconds),
                    "Gbit/s": f"{8e-9 * size / seconds:.2f}",
                    "bytes an example": rate_text(size),
                    "examples a server CPU second": rate_text(1 / served),
                    "a trainer CPU second": rate_text(1 / trained),
                }
            )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.link", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", type=one_of(WORKLOADS), help=f"default: {' '.join(USUAL)}")
    add("--gbit", type=positive(float), default=1.0, help="the link's rate (default: 1)")
    add("--transport", choices=("http", "websocket"), default="http")
    add("--plain", action="store_true", help="leave out zstd")
    add("--runs", type=positive(int), default=3)
    add("--seconds", type=positive(float), default=4.0)
    add("--peer-python", type=Path, default=os.environ.get("BENCHMARK_PEER_PYTHON"))
    options = parser.parse_args()
    launcher = Launcher(options.peer_python, 0, 0, WORK / "logs" / "link.log")
    data = launcher.data("workloads", WORK / "workloads-seed0-scale1", 0, 1.0)
    plan = {
        "workloads": options.workloads or USUAL,
        "compressions": [None] if options.plain else [None, "zstd", "auto"],
        **{key: vars(options)[key] for key in ("transport", "runs", "seconds")},
    }
    wired = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", WIRING]
    print(markdown_table(run_under([*wired, str(options.gbit)], "serve", data, plan)))


if __name__ == "__main__":
    main()
