"""Run whole input pipelines on Feedline and its peers, and print the ratios.

Every source repeats without end, and files are in 8 shards. Feedline's side is written per
element with default options. A run whose first or last batch has other dtypes or shapes than the
workload defines is a failure.

  feedline, feedline-async            `for` and `async for`, in process
  feedline-http, feedline-websocket   a client of `feedline serve` in another process
  tfdata         tuned by hand: batches before parsing, no autotuner, a pipeline for each core
  tfdata-plain   the steps element by element, with AUTOTUNE and prefetch
  tfservice      the tuned pipeline on the tf.data service, in another process
  torch          PyTorch's DataLoader, where that is competitive
  grain, spdl, ray   Grain, SPDL and Ray Data, likewise; give Ray a --warm-up of 4 s
  datasets       Hugging Face `datasets`, streaming, tuned to keep tokens in Arrow and NumPy
  datasets-plain the same with batched maps over lists, as it is usually written
  limit          bare NumPy, Arrow, JPEG or socket calls on all cores, with no framework
"""

import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.definitions.workloads import PICTURES, TOKENIZER, WORKLOADS
from benchmarks.harness.contest import Contest, command_line, one_of, positive
from benchmarks.harness.job import Contestant, Job
from benchmarks.harness.launch import CHECKOUT, WORK
from benchmarks.harness.results import Row, Summaries, cells, ratio, ratio_text


class Entry(NamedTuple):
    program: str
    workloads: Collection[str]
    rivals: tuple[str, ...] = ()
    options: dict[str, Any] | None = None


LOCAL = WORKLOADS.keys() - {"bulk"}
LOCAL_RIVALS, SERVED_RIVALS = ("tfdata", "datasets", "limit"), ("tfservice", "limit")
RIVALS = ("tfdata", "tfservice", "datasets", "limit")
SERVED = "feedline_programs:served"
ENTRIES = {
    "feedline": Entry("feedline_programs:in_process", LOCAL, LOCAL_RIVALS),
    "feedline-async": Entry("feedline_programs:in_process_async", LOCAL, LOCAL_RIVALS),
    "tfdata": Entry("peers.tfdata:tuned", LOCAL - {"tokens"}),
    "feedline-http": Entry(SERVED, WORKLOADS, SERVED_RIVALS, {"transport": "http"}),
    "feedline-websocket": Entry(SERVED, WORKLOADS, SERVED_RIVALS, {"transport": "websocket"}),
    "tfservice": Entry("peers.tfdata:served", WORKLOADS.keys() - {"tokens"}),
    "tfdata-plain": Entry("peers.tfdata:plain", LOCAL - {"tokens", "photos-reduced"}),
    "datasets": Entry("peers.huggingface:tuned", ("tokens",)),
    "datasets-plain": Entry("peers.huggingface:plain", ("tokens",)),
    "torch": Entry("peers.pytorch:tuned", ("csv", "arrays", *PICTURES)),
    "grain": Entry("peers.grain_loader:tuned", LOCAL - {"csv", "sparse", "tokens"}),
    "spdl": Entry("peers.spdl_loader:tuned", PICTURES),
    "ray": Entry("peers.ray_data:tuned", ("scalars", "csv", "arrays", *PICTURES)),
    "limit": Entry(
        "peers.limit:on_all_cores", WORKLOADS.keys() - {"examples", "sequences", "tokens"}
    ),
}


def tabulate(medians: dict[str, Summaries]) -> list[Row]:
    def against(summaries: Summaries, name: str, rival: str) -> str:
        return ratio_text(ratio(summaries, name, rival)) if rival in ENTRIES[name].rivals else ""

    return [
        {"workload": workload, "contestant": name}
        | cells(summary)
        | {f"vs {r}": against(summaries, name, r) for r in RIVALS}
        for workload, summaries in medians.items()
        for name, summary in summaries.items()
    ]


def main() -> None:
    steps = "".join(f"  {name:<16}{workload.steps}\n" for name, workload in WORKLOADS.items())
    parser = command_line("benchmarks", f"{__doc__}\n{steps}", ENTRIES, warm_up=1.0, seconds=4.0)
    add = parser.add_argument
    add("workloads", nargs="*", type=one_of(WORKLOADS), metavar="WORKLOAD", help="default: all")
    add("--seed", type=int, default=0, help="of the data (default: 0)")
    add("--scale", type=positive(float), default=1.0, help="multiplies the data's row counts")
    add("--data", type=Path, help="a folder of the data; written if it is missing or empty")
    options = parser.parse_args()

    contest = Contest(options)
    folder = options.data or WORK / f"workloads-seed{options.seed}-scale{options.scale:g}"
    data = contest.launcher.data("workloads", folder, options.seed, options.scale)
    for workload in options.workloads or WORKLOADS:
        if workload == "tokens" and not Path(data, TOKENIZER).exists():
            # The one download. It comes first, as contestants are cut off from the network.
            fetch = ("-m", "benchmarks.peers.huggingface", data)
            subprocess.run([contest.launcher.peer_python, *fetch], cwd=CHECKOUT, check=True)
        job = Job(workload, WORKLOADS[workload].rows, {"workload": workload, "data": data})
        contestants = [
            Contestant(name, f"benchmarks.{entry.program}", [job], entry.options or {})
            for name, entry in ENTRIES.items()
            if workload in entry.workloads
        ]
        contest.hold(contestants, lambda run, _: WORKLOADS[run.job].misfit(run))
    contest.report(tabulate)


if __name__ == "__main__":
    main()
