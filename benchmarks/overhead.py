"""Measure what the always-on statistics cost. There is no peer here.

They have no switch, so this takes them out of the running program: the stages' counters and clocks,
the server's watch over a stream, and the client's timing and reports. Short passes with and without
them take turns in one process, which for `served` holds both the server and the client. The cost
is the mean over the pairs of passes, with its 95% confidence interval.
"""

import argparse
import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import feedline_service
from benchmarks.definitions.workloads import WORKLOADS
from benchmarks.feedline_programs import dataset
from benchmarks.harness.contest import one_of, positive
from benchmarks.harness.launch import WORK, Launcher
from benchmarks.harness.results import Row, markdown_table, rate_text
from feedline_client.steps import run

WARM_UP_SECONDS = 0.15
PLACES = ("local", "served")


def _unbooked(_: Any, call: Callable[..., Any], *arguments: Any) -> Any:
    return call(*arguments)


STAND_INS = {
    "feedline.runtime.staged.Metered": lambda _, blocks, is_output: blocks,
    "feedline.runtime.staged.as_input": _unbooked,
    "feedline.runtime.staged.booked": _unbooked,
    "feedline.runtime.stage.booked": _unbooked,
    "feedline.runtime.readers.reading.booked": _unbooked,
    "feedline.runtime.meters.Clock.switch": lambda *_: None,
    "feedline.runtime.meters.Meter.count": lambda _, block: block,
    "feedline_service.monitoring.monitor.Monitor.watching": lambda *_: contextlib.nullcontext(),
    "feedline_service.sending.feeds.Stopwatch": contextlib.nullcontext,
    "feedline_client.metering.Meter.run": staticmethod(run),
}


class Timing(NamedTuple):
    """Seconds for one batch."""

    wall: float
    cpu: float


def timed_pass(begin: Callable[[], Any], seconds: float, with_statistics: bool) -> Timing:
    with contextlib.ExitStack() as stack:
        for target, stand_in in () if with_statistics else STAND_INS.items():
            stack.enter_context(mock.patch(target, stand_in))
        batches = stack.enter_context(contextlib.closing(begin()))
        next(batches)
        _time(batches, WARM_UP_SECONDS)
        timing = _time(batches, seconds)
    time.sleep(0.03)  # for the pass's threads to end
    return timing


def _time(batches: Iterator[Any], seconds: float) -> Timing:
    count, began, cpu = 0, time.perf_counter(), time.process_time()
    while (elapsed := time.perf_counter() - began) < seconds:
        next(batches)
        count += 1
    return Timing(elapsed / count, (time.process_time() - cpu) / count)


def compare(begin: Callable[[], Any], rows: int, pairs: int, seconds: float) -> Row:
    timed_pass(begin, WARM_UP_SECONDS, True)
    timings: dict[bool, list[Timing]] = {True: [], False: []}
    for pair in range(pairs):
        for with_statistics in (True, False) if pair % 2 else (False, True):
            timings[with_statistics].append(timed_pass(begin, seconds, with_statistics))

    def cost(kind: str) -> str:
        both = zip(timings[True], timings[False], strict=True)
        logs = [math.log(getattr(on, kind) / getattr(off, kind)) for on, off in both]
        error = 1.96 * statistics.stdev(logs) / math.sqrt(pairs)
        return f"{math.expm1(statistics.mean(logs)):+.1%} ± {error:.1%}"

    rate = rows / statistics.median(timing.wall for timing in timings[True])
    return {"examples/s": rate_text(rate), "cost in time": cost("wall"), "in CPU time": cost("cpu")}


@contextlib.contextmanager
def opener(workload: str, place: str, data: str) -> Iterator[Callable[[], Any]]:
    pipeline = dataset(workload, data)
    if place == "local":
        yield pipeline.iterate
        return
    with feedline_service.serve(data) as client:
        id = client.register(pipeline)["id"]
        yield lambda: client.stream(id)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.overhead", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", type=one_of(WORKLOADS), help="default: scalars and examples")
    add("--only", choices=PLACES, help="default: both")
    add("--pairs", type=positive(int), default=60, help="default: 60")
    add("--seconds", type=positive(float), default=1.0, help="of each pass (default: 1)")
    options = parser.parse_args()
    launcher = Launcher(None, 0, 0, WORK / "logs" / "overhead.log")
    data = launcher.data("workloads", WORK / "workloads-seed0-scale1")
    table = []
    for workload in options.workloads or ("scalars", "examples"):
        for place in [options.only] if options.only else PLACES:
            with opener(workload, place, data) as begin:
                costs = compare(begin, WORKLOADS[workload].rows, options.pairs, options.seconds)
            table.append({"workload": workload, "where": place} | costs)
    print(markdown_table(table))


if __name__ == "__main__":
    main()
