"""Times forms of one pipeline in this process, in turns."""

import argparse
import statistics
import time
from collections.abc import Collection, Sequence

from benchmarks.harness.contest import one_of, positive
from benchmarks.harness.timing import Stopwatch
from feedline import Dataset


def command_line(module: str, about: str | None, cases: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python -m {module}", description=about, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", type=one_of(cases), metavar="CASE", help=f"of: {', '.join(cases)}")
    add("--runs", type=positive(int), default=3, help="rounds (default: %(default)s)")
    add("--seconds", type=positive(float), default=1.0, help="timed (default: %(default)s)")
    return parser


def timed(dataset: Dataset, warm_up: float, seconds: float, step: float = 0.0) -> Stopwatch:
    """Reads an endless dataset, with a plan of its own, so that no earlier run has tuned it."""
    watch = Stopwatch(warm_up, seconds)
    with dataset.with_options().iterate() as batches:
        while watch.wants_more_after(next(batches)):
            if step:
                time.sleep(step)
    return watch


def median_rate(watches: Sequence[Stopwatch]) -> float:
    return statistics.median(watch.batches_per_s for watch in watches)
