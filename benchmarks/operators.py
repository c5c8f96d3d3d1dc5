"""Time each of Feedline's operators beside tf.data's, and print the ratios, worst first.

Small elements are int64 scalars, or vectors of about 8 values; large ones are about 32 kB (16 kB
for parse_example). Each case is written once, in definitions/operator_cases.py, and ends in a
batch, so that no Python iterator is what is timed. One process runs all of a contestant's cases.
tf.data runs twice, without its autotuner (tfdata) and with it and parallel maps and interleaves
(tfdata-autotune); the ratio is to the faster. The libraries' first batches must agree: in their
values or, where the order is random, in their dtypes and shapes.
"""

from benchmarks.definitions.operator_cases import CASES, SIZES
from benchmarks.harness.contest import Contest, command_line, one_of
from benchmarks.harness.job import Contestant, Job, Run
from benchmarks.harness.launch import WORK
from benchmarks.harness.results import Row, Summaries, rate_text, ratio, ratio_text

TFDATA = "benchmarks.peers.tfdata_operators:operator"
# tf.data goes first, so that its batches are the ones to agree with.
PROGRAMS = {
    "tfdata": (TFDATA, {"autotune": False}),
    "feedline": ("benchmarks.feedline_programs:operator", {}),
    "tfdata-autotune": (TFDATA, {"autotune": True}),
}
RIVALS = ("tfdata", "tfdata-autotune")


def job_for(case: str, size: str, data: str) -> Job:
    rows = SIZES[size].count if CASES[case].whole_pass else SIZES[size].batch_size
    return Job(f"{case} {size}", rows, {"case": case, "size": size, "data": data})


def disagreement(run: Run, earlier: list[Run]) -> str | None:
    agree_on = CASES[run.job.split()[0]].agree_on
    if not earlier or agree_on == "nothing":
        return None
    model = earlier[0]
    if run.first_layout != model.first_layout:
        return f"gives {run.first_layout}, but {model.contestant} gave {model.first_layout}"
    if agree_on == "values" and run.first_checksum != model.first_checksum:
        return f"gives other values than {model.contestant} gave"
    return None


def tabulate(medians: dict[str, Summaries]) -> list[Row]:
    def rate(summaries: Summaries, name: str) -> str:
        found = summaries.get(name)
        return f"{rate_text(found.examples_per_s)} ({found.spread:.0%})" if found else ""

    ratios = {job: ratio(summaries, "feedline", *RIVALS) for job, summaries in medians.items()}
    return [
        dict(zip(("operator", "elements"), job.split(), strict=True))
        | {"ratio": ratio_text(ratios[job])}
        | {f"{name}/s (spread)": rate(medians[job], name) for name in ("feedline", *RIVALS)}
        for job in sorted(medians, key=lambda job: ratios[job] or 0)
    ]


def main() -> None:
    parser = command_line("benchmarks.operators", __doc__, PROGRAMS, warm_up=0.1, seconds=0.3)
    add = parser.add_argument
    add("cases", nargs="*", type=one_of(CASES), metavar="OP", help=f"of: {', '.join(CASES)}")
    add("--size", choices=SIZES, help="only elements of this size")
    options = parser.parse_args()

    contest = Contest(options)
    data = contest.launcher.data("operators", WORK / "operators")
    jobs = [
        job_for(case, size, data)
        for case in options.cases or CASES
        for size in CASES[case].sizes
        if options.size in (None, size)
    ]
    contestants = [Contestant(name, path, jobs, how) for name, (path, how) in PROGRAMS.items()]
    contest.hold(contestants, disagreement)
    contest.report(tabulate)


if __name__ == "__main__":
    main()
