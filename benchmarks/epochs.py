"""Time whole epochs of the `images` workload from a cold start, to show what caching gains.

Each round is a fresh process, which first runs a few batches without any cache. One epoch shows
what the automatic cache costs where it cannot help.

  feedline           default options, and a `for` loop for each epoch
  feedline-repeat    default options, and `repeat(epochs)` in the pipeline
  feedline-uncached  the loops, with auto_cache=False
  tfdata             tuned as in `python -m benchmarks`: it decodes only each crop
  tfdata-loops       the same, with a `for` loop for each epoch in place of `repeat`
  tfdata-cache       a `cache()` placed by hand between decoding and cropping
"""

from benchmarks.definitions.workloads import WORKLOADS, picture_count
from benchmarks.harness.contest import Contest, command_line, positive
from benchmarks.harness.job import Contestant, Job
from benchmarks.harness.launch import WORK
from benchmarks.harness.results import Row, Summaries, cells, ratio, ratio_text

OURS, THEIRS = "benchmarks.feedline_programs:epochs", "benchmarks.peers.tfdata:epochs"
ENTRIES = {
    "feedline": (OURS, {}),
    "feedline-repeat": (OURS, {"repeat": True}),
    "feedline-uncached": (OURS, {"cache": False}),
    "tfdata": (THEIRS, {}),
    "tfdata-loops": (THEIRS, {"repeat": False}),
    "tfdata-cache": (THEIRS, {"cache": True}),
}
PEERS = [name for name, (program, _) in ENTRIES.items() if program == THEIRS]
AT_ONCE = 1e-9  # seconds; a program gives two results to warm up, and a third when it is done


def tabulate(medians: dict[str, Summaries]) -> list[Row]:
    return [
        {"job": job, "contestant": name}
        | {heading: cell for heading, cell in cells(summary).items() if "first" not in heading}
        | {f"vs {r}": ratio_text(ratio(summaries, name, r)) for r in PEERS}
        for job, summaries in medians.items()
        for name, summary in summaries.items()
    ]


def main() -> None:
    parser = command_line("benchmarks.epochs", __doc__, ENTRIES, AT_ONCE, AT_ONCE)
    parser.add_argument(
        "epochs", nargs="*", type=positive(int), default=[5, 1], help="default: 5 1"
    )
    options = parser.parse_args()
    if (options.warm_up, options.seconds) != (AT_ONCE, AT_ONCE):
        parser.error("whole epochs are timed, so --seconds and --warm-up do not apply")

    contest = Contest(options)
    data = contest.launcher.data("workloads", WORK / "workloads-seed0-scale1")
    pictures = picture_count(data)
    for count in options.epochs:
        job = Job(f"images x{count}", count * pictures, {"data": data, "count": count})
        contestants = [Contestant(name, at, [job], its) for name, (at, its) in ENTRIES.items()]
        contest.hold(contestants, lambda run, _: WORKLOADS["images"].misfit(run))
    contest.report(tabulate)


if __name__ == "__main__":
    main()
