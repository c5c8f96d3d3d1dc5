"""Medians of the runs, and their printed form."""

import dataclasses
import statistics
from collections.abc import Sequence

from benchmarks.harness.job import Run


@dataclasses.dataclass(frozen=True)
class Summary:
    """Medians over the runs. `spread` is the range of the rates as a fraction of their median."""

    examples_per_s: float
    spread: float
    first_batch_s: float
    peak_memory_mb: float

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Summary":
        rates = [run.examples_per_s for run in runs]
        return cls(
            statistics.median(rates),
            (max(rates) - min(rates)) / statistics.median(rates),
            statistics.median(run.first_batch_s for run in runs),
            statistics.median(run.peak_memory_mb for run in runs),
        )


Summaries = dict[str, Summary]  # one job's, by contestant
Row = dict[str, str]  # cells by column heading


def summarize(runs: Sequence[Run]) -> dict[str, Summaries]:
    """Summaries by job. A contestant that failed even once in a job has none for it."""
    groups: dict[str, dict[str, list[Run]]] = {}
    for run in runs:
        groups.setdefault(run.job, {}).setdefault(run.contestant, []).append(run)
    return {
        job: {
            contestant: Summary.of(group)
            for contestant, group in contestants.items()
            if not any(run.error for run in group)
        }
        for job, contestants in groups.items()
    }


def ratio(summaries: Summaries, contestant: str, *rivals: str) -> float | None:
    """The contestant's rate over that of the fastest of the rivals, if both sides ran."""
    rates = [summaries[rival].examples_per_s for rival in rivals if rival in summaries]
    if contestant not in summaries or not rates:
        return None
    return summaries[contestant].examples_per_s / max(rates)


def ratio_text(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x"


def rate_text(rate: float) -> str:
    units = ((1e9, "G"), (1e6, "M"), (1e3, "k"))
    rounded = float(f"{rate:.3g}")
    unit, suffix = next((pair for pair in units if rounded >= pair[0]), (1, ""))
    return f"{rounded / unit:g}{suffix}"


def cells(summary: Summary) -> Row:
    return {
        "examples/s": rate_text(summary.examples_per_s),
        "spread": f"{summary.spread:.0%}",
        "first batch, s": f"{summary.first_batch_s:.2f}",
        "peak MB": f"{summary.peak_memory_mb:.0f}",
    }


def markdown_table(rows: Sequence[Row]) -> str:
    """The rows, aligned, without the columns that are empty."""
    if not rows:
        return "Nothing was measured."
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    columns = [[heading, *(row[heading] for row in rows)] for heading in headings]
    widths = [max(map(len, column)) for column in columns]
    lines = [list(line) for line in zip(*columns, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
