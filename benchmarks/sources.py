"""Time each source beside its library's bare read and, where it has the source, beside tf.data.

Feedline runs with default options, and ends in a batch. `bare` decodes the same files and hands
nothing on. `values` is the library's way to what Feedline's batches hold: writable arrays, and
a `str` or `bytes` for each item. Every contestant may use all the cores;
`taskset -c 0` gives each one.
"""

import tempfile
from pathlib import Path

import feedline as fl
from benchmarks.definitions import databases, records, saved, tables
from benchmarks.definitions.source_case import Case
from benchmarks.harness.contest import Contest, command_line, one_of, positive
from benchmarks.harness.job import Batches, Contestant, Job
from benchmarks.harness.launch import WORK, note
from benchmarks.harness.results import Row, Summaries, rate_text, ratio, ratio_text

CASES: dict[str, Case] = {
    **tables.CASES,
    **databases.CASES,
    **records.CASES,
    **saved.CASES,
}
PROGRAMS = {
    "feedline": "benchmarks.sources:feedline_batches",
    "bare": "benchmarks.sources:bare_batches",
    "values": "benchmarks.sources:value_batches",
    "tfdata": "benchmarks.peers.tfdata_sources:batches",
}


def feedline_batches(case: str, data: str, batch_size: int) -> Batches:
    rows: fl.Dataset = CASES[case].dataset(Path(data))
    yield from rows.repeat().batch(batch_size)


def bare_batches(case: str, data: str, batch_size: int) -> Batches:
    """One tick for each batch's worth of rows that the library has read."""
    rows = 0
    while True:
        for count in CASES[case].bare(Path(data)):
            ticks, rows = divmod(rows + count, batch_size)
            yield from range(ticks)


def value_batches(case: str, data: str, batch_size: int) -> Batches:
    yield from CASES[case].values(Path(data), batch_size)


def data_for(case: str, scale: float) -> Path:
    folder = WORK / "sources" / f"{case}-{scale:g}"
    if not folder.exists():
        note(f"Writing data to {folder}")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "data")  # so that an interrupted write is never used
            draft.mkdir()
            CASES[case].write(draft, scale)
            draft.replace(folder)
    return folder


def tabulate(medians: dict[str, Summaries]) -> list[Row]:
    def rate(summaries: Summaries, name: str) -> str:
        found = summaries.get(name)
        return f"{rate_text(found.examples_per_s)} ({found.spread:.0%})" if found else ""

    return [
        {"source": case}
        | {f"{name}/s (spread)": rate(found, name) for name in PROGRAMS}
        | {f"vs {name}": ratio_text(ratio(found, "feedline", name)) for name in [*PROGRAMS][1:]}
        | {"peak MB": f"{found['feedline'].peak_memory_mb:.0f}" if "feedline" in found else ""}
        for case, found in medians.items()
    ]


def main() -> None:
    parser = command_line("benchmarks.sources", __doc__, PROGRAMS, warm_up=1.0, seconds=2.0)
    add = parser.add_argument
    add("cases", nargs="*", type=one_of(CASES), metavar="CASE", help=f"of: {', '.join(CASES)}")
    add("--scale", type=positive(float), default=1.0, help="makes the files this much larger")
    options = parser.parse_args()

    contest = Contest(options)
    for name in options.cases or CASES:
        case, data = CASES[name], str(data_for(name, options.scale))
        arguments = {"case": name, "data": data, "batch_size": case.batch_size}
        job = Job(name, case.batch_size, arguments)
        names = [contestant for contestant in PROGRAMS if contestant != "tfdata" or case.in_tfdata]
        with case.serve(Path(data)):
            contest.hold([Contestant(n, PROGRAMS[n], [job]) for n in names], lambda *_: None)
    contest.report(tabulate)


if __name__ == "__main__":
    main()
