"""Time ten naive pipelines under default settings, over the best that an expert gets by hand.

The expert's version (definitions/naive.py) has its steps in the best order. A short run of each
point of a grid over its workers, prefetch and max_block_rows finds its two best settings. These
then take turns with the naive version, which is timed after --settle seconds. Figures are medians,
and the ratio is to the faster setting. The automatic cache is off, as it would hide the work.
"""

import os
from itertools import product
from typing import NamedTuple

from benchmarks.definitions.naive import CASES, Case
from benchmarks.harness.contest import positive
from benchmarks.harness.launch import note
from benchmarks.harness.results import Row, markdown_table, rate_text, ratio_text
from benchmarks.in_process import command_line, median_rate, timed
from feedline import Dataset

_FINALISTS = 2


class Settings(NamedTuple):
    workers: int
    prefetch: int
    max_block_rows: int | None


def grid_for(case: Case) -> list[Settings]:
    cores = os.cpu_count() or 1
    workers = case.workers or sorted({1, cores, 2 * cores})
    block_rows = (1, None) if case.workers else (case.batch_size, None)
    return [Settings(*point) for point in product(workers, (2, 32), block_rows)]


def expert(case: Case, settings: Settings) -> Dataset:
    dataset = case.expert(settings.workers).repeat().prefetch(settings.prefetch)
    return dataset.with_options(auto_cache=False, max_block_rows=settings.max_block_rows)


def compare(name: str, runs: int, settle: float, seconds: float, trial: float) -> Row:
    case = CASES[name]
    naive = case.naive().repeat().with_options(auto_cache=False)
    timed(naive, trial, trial)  # loads libraries, and brings the files into memory
    rates = {each: timed(expert(case, each), trial, trial).batches_per_s for each in grid_for(case)}
    finalists = sorted(rates, key=rates.__getitem__)[-_FINALISTS:]
    rounds = [
        [
            timed(naive, settle, seconds),
            *(timed(expert(case, f), trial, seconds) for f in finalists),
        ]
        for _ in range(runs)
    ]
    if len({watch.first_layout for watches in rounds for watch in watches}) > 1:
        raise SystemExit(f"{name}: the two versions give different batches")
    defaults, *by_hand = map(median_rate, zip(*rounds, strict=True))
    best, settings = max(zip(by_hand, finalists, strict=True), key=lambda pair: pair[0])
    note(f"{name}: {ratio_text(defaults / best)}")
    return {
        "pipeline": name,
        "defaults / best": ratio_text(defaults / best),
        "defaults, examples/s": rate_text(defaults * case.batch_size),
        "best, examples/s": rate_text(best * case.batch_size),
        "workers, prefetch, block rows": ", ".join(map(str, settings)),
    }


def main() -> None:
    parser = command_line("benchmarks.naive", __doc__, CASES)
    add, span = parser.add_argument, positive(float)
    add("--settle", type=span, default=3.0, help="the defaults' warm-up (default: %(default)s)")
    add("--trial", type=span, default=0.4, help="for each point of the grid (default: %(default)s)")
    given = parser.parse_args()
    times = given.settle, given.seconds, given.trial
    print(markdown_table([compare(name, given.runs, *times) for name in given.cases or CASES]))


if __name__ == "__main__":
    main()
