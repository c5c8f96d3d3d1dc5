"""The course of every benchmark command: its common options, its rounds and its report."""

import argparse
import dataclasses
import json
import os
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from benchmarks.harness.job import Check, Contestant, Run
from benchmarks.harness.launch import WORK, Launcher, note
from benchmarks.harness.results import Row, Summaries, markdown_table, rate_text, summarize

METHOD = """
Contestants take turns, round after round, each in a fresh process that has only loopback
(where `unshare` works). After the first batch comes the warm-up, then the timed span, from one
batch to another; the consumer shares the cores and does not read the batches. Figures are
medians, and the spread is (fastest - slowest) / median. The first batch's time includes building
the pipeline and starting servers and workers, but not importing the library. Memory is the peak
PSS of the process tree, sampled each second. A failed run gives no figure and exit status 1.
Needs a POSIX system; use a quiet machine.
"""


def one_of(names: Collection[str]) -> Callable[[str], str]:
    """Like `choices`, which before Python 3.12 refuses an empty list of positionals."""

    def checked(name: str) -> str:
        if name not in names:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return name

    return checked


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError(f"{text} is not above zero")
        return kind(text)

    return number


def command_line(
    module: str, about: str | None, contestants: Collection[str], warm_up: float, seconds: float
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python -m {module}",
        description=f"{about}{METHOD}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, span = parser.add_argument, positive(float)
    add(
        "--peers",
        nargs="+",
        type=one_of(contestants),
        default=list(contestants),
        metavar="NAME",
        help=f"run only these contestants, of: {', '.join(contestants)}",
    )
    add("--runs", type=positive(int), default=3, help="rounds (default: %(default)s)")
    add("--seconds", type=span, default=seconds, help="the timed span (default: %(default)s)")
    add("--warm-up", type=span, default=warm_up, help="in seconds (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="also write every run and the medians here")
    add(
        "--peer-python",
        type=Path,
        default=os.environ.get("BENCHMARK_PEER_PYTHON"),
        help="a Python that has benchmarks/peers/requirements.txt (default: BENCHMARK_PEER_PYTHON,"
        " else an environment that is made under benchmarks/.work)",
    )
    return parser


class Contest:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        log = WORK / "logs" / f"{os.getpid()}.log"
        self.launcher = Launcher(options.peer_python, options.warm_up, options.seconds, log)
        self.runs: list[Run] = []

    def hold(self, contestants: Sequence[Contestant], check: Check) -> None:
        """Run the rounds. Taking turns spreads the machine's drift over all the contestants."""
        chosen = [contestant for contestant in contestants if contestant.name in self.options.peers]
        for number in range(1, self.options.runs + 1):
            for contestant in chosen:
                for run in self.launcher.runs(contestant):
                    earlier = [one for one in self.runs if one.job == run.job and not one.error]
                    error = run.error or check(run, earlier) or ""
                    self.runs.append(dataclasses.replace(run, error=error))
                    outcome = "failed" if error else f"{rate_text(run.examples_per_s)}/s"
                    note(f"round {number}: {run.job}, {run.contestant}: {outcome}")

    def report(self, tabulate: Callable[[dict[str, Summaries]], list[Row]]) -> None:
        """Print the table and the failures, and exit."""
        medians = summarize(self.runs)
        table = tabulate(medians)
        print(markdown_table(table))
        if self.options.json:
            record = {"table": table, "medians": medians, "runs": self.runs}
            self.options.json.write_text(json.dumps(record, indent=1, default=dataclasses.asdict))
        failures = {(run.job, run.contestant): run.error for run in self.runs if run.error}
        for (job, contestant), error in failures.items():
            print(f"FAILED {job}, {contestant}: {error}")
        if failures:
            sys.exit(f"The contestants' output is in {self.launcher.log}")
        self.launcher.log.unlink(missing_ok=True)
