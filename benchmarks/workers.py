"""Time an opaque Python function on Feedline's workers and on PyTorch's DataLoader.

The function holds the GIL for 1 ms of CPU: a fixed number of loops, calibrated once for all the
contestants. It returns 16 bytes (small) or 600 kB, in batches of 32. feedline-N is
`map(fn, num_parallel_calls=N).batch(32)`, and torch-2 is a DataLoader with two workers.
"""

from benchmarks.definitions.burn import BATCH_SIZE, RESULT_LENGTHS, loops_per_millisecond
from benchmarks.definitions.workloads import Workload
from benchmarks.harness.contest import Contest, command_line, one_of
from benchmarks.harness.job import Contestant, Job, Run
from benchmarks.harness.launch import note
from benchmarks.harness.results import Row, Summaries, cells, ratio, ratio_text

FEEDLINE = "benchmarks.feedline_programs:opaque"
PROGRAMS = {
    "feedline-1": (FEEDLINE, 1),
    "feedline-2": (FEEDLINE, 2),
    "feedline-auto": (FEEDLINE, "auto"),
    "torch-2": ("benchmarks.peers.pytorch:opaque", 2),
}
RIVALS = ("feedline-1", "torch-2")


def misfit(run: Run, _: list[Run]) -> str | None:
    layout = f"float32[{BATCH_SIZE},{RESULT_LENGTHS[run.job]}]"
    return Workload(BATCH_SIZE, layout, "map; batch").misfit(run)


def tabulate(medians: dict[str, Summaries]) -> list[Row]:
    return [
        {"results": size, "contestant": name}
        | cells(summary)
        | {f"vs {rival}": ratio_text(ratio(summaries, name, rival)) for rival in RIVALS}
        for size, summaries in medians.items()
        for name, summary in summaries.items()
    ]


def main() -> None:
    parser = command_line("benchmarks.workers", __doc__, PROGRAMS, warm_up=2.0, seconds=4.0)
    sizes = one_of(RESULT_LENGTHS)
    parser.add_argument("sizes", nargs="*", type=sizes, metavar="SIZE", help="small or 600kB")
    options = parser.parse_args()

    contest = Contest(options)
    loops = loops_per_millisecond()
    note(f"1 ms is {loops} loops")
    for size in options.sizes or RESULT_LENGTHS:
        job = Job(size, BATCH_SIZE, {"loops": loops, "length": RESULT_LENGTHS[size]})
        contestants = [
            Contestant(name, program, [job], {"workers": workers})
            for name, (program, workers) in PROGRAMS.items()
        ]
        contest.hold(contestants, misfit)
    contest.report(tabulate)


if __name__ == "__main__":
    main()
