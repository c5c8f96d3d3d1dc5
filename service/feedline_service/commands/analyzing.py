"""`feedline analyze`: the graph analyzer's report, as text."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from feedline_wire import FeedlineError

if TYPE_CHECKING:
    import feedline as fl

Targets = Annotated[
    list[str] | None,
    typer.Argument(
        help="Spec files, or registered names or ids. Default: all that are registered."
    ),
]
Size = Annotated[int, typer.Option("--size", "-n", help="The nodes in a subgraph.")]
By = Annotated[
    str, typer.Option(help="The order: count, or time. For time, spec files are run briefly.")
]
Names = Annotated[bool, typer.Option("--names", help="Show where patterns occur, by node names.")]
Limit = Annotated[int, typer.Option(help="How many patterns, and how many prefixes, to list.")]
Occurrences = Annotated[int, typer.Option(help="How many places to show for each.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]

_RUN_SECONDS = 2.0
_ROW = "{:>9}  {:>9}  {:>9}  {}"
_INDENT = " " * len(_ROW.format("", "", "", "  "))


def of_files(
    paths: list[str], build: Callable[[str], "fl.Dataset"], asked: dict[str, Any]
) -> dict[str, Any]:
    from feedline.analyzer.report import Question, analyze
    from feedline.api.profiling import profile
    from feedline_service.pipelines.analysis import subject_of

    question, subjects = Question(**asked), []
    for path in dict.fromkeys(paths):
        try:
            dataset = build(path)
            if question.by == "time":
                profile(dataset.plan, _RUN_SECONDS)
        except FeedlineError as error:
            raise type(error)(f"{path}: {error}") from None
        subjects.append(subject_of(path, dataset))
    return analyze(subjects, question)


def report_text(report: dict[str, Any]) -> str:
    return "\n".join([*_patterns(report), *_prefixes(report), *_skipped(report)])


def _patterns(report: dict[str, Any]) -> Iterator[str]:
    yield (
        f"Pipelines: {report['pipelines']:,} ({report['measured_pipelines']:,} measured). "
        f"Nodes: {report['nodes']:,}. Subgraphs of size {report['size']}: {report['subgraphs']:,}. "
        f"Patterns: {report['distinct_patterns']:,}."
    )
    if patterns := report["patterns"]:
        yield "\n" + _ROW.format("COUNT", "PIPELINES", "SECONDS", "PATTERN")
    for pattern in patterns:
        counts = f"{pattern['count']:,}", f"{pattern['pipelines']:,}"
        yield _ROW.format(*counts, _seconds(pattern), pattern["signature"])
        if "occurrences" in pattern:
            found = [f"{each['pipeline']}: {each['text']}" for each in pattern["occurrences"]]
            yield from _listed(found, pattern["count"], _INDENT)
    yield from _listed([], report["distinct_patterns"] - len(patterns), "")


def _prefixes(report: dict[str, Any]) -> Iterator[str]:
    if prefixes := report["prefixes"]:
        yield "\n" + _ROW.format("SNAPSHOT", "PIPELINES", "SECONDS", "SHARED PREFIX")
    for prefix in prefixes:
        verdict = "yes" if prefix["worth_a_snapshot"] else "no"
        steps = ", ".join(prefix["steps"]) + (f" ({why})" if (why := prefix["why_not"]) else "")
        yield _ROW.format(verdict, f"{prefix['pipelines']:,}", _seconds(prefix), steps)
        found = [f"{each['pipeline']}: up to {each['after']}" for each in prefix["occurrences"]]
        yield from _listed(found, prefix["pipelines"], _INDENT)
    yield from _listed([], report["shared_prefixes"] - len(prefixes), "")


def _skipped(report: dict[str, Any]) -> Iterator[str]:
    return (f"Skipped {each['pipeline']}: {each['error']}" for each in report.get("skipped", ()))


def _listed(lines: list[str], total: int, indent: str) -> list[str]:
    more = [f"... and {total - len(lines):,} more"] * (total > len(lines))
    return [indent + line.replace("\n", "\\n") for line in lines + more]


def _seconds(entry: dict[str, Any]) -> str:
    return "-" if entry["seconds"] is None else f"{entry['seconds']:,.3f}"
