"""Time the graph analyzer over a server's pipelines, through `GET /analyze`.

The pipelines are all different: 6 to 14 steps drawn at random, with random functions of 1 to 12
calls, and a zip or a mixture in one of five. They are analyzed on the server that registered them,
and then on a new one that has only their catalog.
"""

import argparse
import random
import statistics
import tempfile
import time
from typing import Any

from benchmarks.harness.results import Row, markdown_table
from feedline_client import Client
from feedline_service import serve

UNARY = ("np.abs", "np.exp", "np.log1p", "np.sin", "np.sqrt", "np.tanh", "np.floor", "np.square")
BINARY = ("({} + {})", "({} - {})", "({} * {})", "({} / {})", "np.maximum({}, {})")
Step = dict[str, Any]


def expression(rng: random.Random, calls: int) -> str:
    if not calls:
        return "x"
    if rng.random() < 0.5:
        return f"{rng.choice(UNARY)}({expression(rng, calls - 1)})"
    left = rng.randrange(calls)
    return rng.choice(BINARY).format(expression(rng, left), expression(rng, calls - 1 - left))


def chain(rng: random.Random, length: int) -> list[Step]:
    steps: list[Step] = [{"op": "range", "stop": 1000}, {"op": "map", "fn": "lambda x: x / 7"}]
    while len(steps) < length:
        text = expression(rng, rng.randint(1, 12))
        choices = [
            *[{"op": "map", "fn": f"lambda x: {text}"}] * 3,
            {"op": "filter", "fn": f"lambda x: {text} > 0"},
            {"op": "shuffle", "buffer_size": 100},
            {"op": "take", "count": rng.randrange(1000)},
            {"op": rng.choice(["cache", "prefetch", "ignore_errors"])},
        ]
        steps.append(rng.choice(choices))
    return steps


def pipeline(rng: random.Random) -> dict[str, Any]:
    length = rng.randint(5, 13)
    if rng.random() < 0.2:
        sides = [{"steps": chain(rng, length // 2)} for _ in range(2)]
        steps = [{"op": rng.choice(["zip", "sample_from_datasets"]), "datasets": sides}]
    else:
        steps = chain(rng, length)
    return {"steps": [*steps, {"op": "batch", "batch_size": rng.randint(1, 10**6)}]}


def measured(client: Client, server: str, options: argparse.Namespace) -> Row:
    seconds = []
    for _ in range(options.runs):
        began = time.perf_counter()
        report = client.analyze(size=options.size, names=True)
        seconds.append(time.perf_counter() - began)
    counts = ("pipelines", "nodes", "subgraphs", "distinct_patterns")
    return {
        "server": server,
        **{key: f"{report[key]:,}" for key in counts},
        "first, s": f"{seconds[0]:.2f}",
        "median, s": f"{statistics.median(seconds):.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.analyzer", description=__doc__)
    parser.add_argument("--pipelines", type=int, default=1000)
    parser.add_argument("--size", type=int, default=4)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, rows = random.Random(options.seed), []
    with tempfile.TemporaryDirectory() as state:
        with serve(state=state) as client:
            for _ in range(options.pipelines):
                client.register(pipeline(rng))
            rows.append(measured(client, "running", options))
        with serve(state=state) as client:
            rows.append(measured(client, "restarted", options))
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
