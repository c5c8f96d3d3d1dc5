"""The analysis of some pipelines, ready for JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from feedline.analyzer import prefixes
from feedline.analyzer.shapes import as_text
from feedline.analyzer.subgraphs import Graph, Patterns, collate
from feedline.analyzer.subjects import Subject
from feedline.elements.segments import Indices, offsets_of
from feedline_wire import SpecError, TooLargeError

MOST_SIZE = 12
MOST_LISTED = 100_000
"""Patterns and their occurrences, in one report."""


@dataclass(frozen=True)
class Question:
    size: int = 3
    by: Literal["count", "time"] = "count"
    names: bool = False
    """Whether to list a pattern's occurrences, with the names of their nodes."""
    limit: int = 20
    """How many patterns, and how many prefixes, to list."""
    occurrences: int = 10
    """How many to list for each."""

    def __post_init__(self) -> None:
        for key, least in (("size", 1), ("limit", 0), ("occurrences", 0)):
            if (value := getattr(self, key)) < least:
                raise SpecError(f"`{key}` must be at least {least}, found {value}")
        if self.by not in ("count", "time"):
            raise SpecError(f"`by` is 'count' or 'time', found {self.by!r:.80}")
        if self.size > MOST_SIZE:
            raise TooLargeError(f"`size` is at most {MOST_SIZE} nodes, found {self.size}")


def analyze(subjects: Sequence[Subject], question: Question) -> dict[str, Any]:
    graph = Graph([subject.outline for subject in subjects])
    found = collate(graph, question.size)
    shared = prefixes.shared_prefixes(subjects)

    def worth(holders: prefixes.Holders) -> tuple[bool, float, int]:
        seconds = prefixes.seconds_of(subjects, holders) if question.by == "time" else None
        return not next(iter(holders.values())).no_snapshot, seconds or 0, len(holders)

    return {
        "size": question.size,
        "pipelines": len(subjects),
        "measured_pipelines": sum(subject.times is not None for subject in subjects),
        "nodes": graph.size,
        "subgraphs": len(found.members),
        "distinct_patterns": len(found.first),
        "patterns": _patterns(subjects, graph, found, question),
        "shared_prefixes": len(shared),
        "prefixes": [
            prefixes.described(subjects, holders, question.occurrences)
            for holders in sorted(shared, key=worth, reverse=True)[: question.limit]
        ],
    }


def _patterns(
    subjects: Sequence[Subject], graph: Graph, found: Patterns, question: Question
) -> list[dict[str, Any]]:
    counts = np.bincount(found.pattern)
    pipeline = graph.starts.searchsorted(found.members[:, 0], "right") - 1
    stages, stage_seconds = _stages(subjects, graph)
    seconds = _sum_once(found.pattern, stages[found.members], stage_seconds, len(counts))
    spread = _sum_once(found.pattern, pipeline[:, None], np.ones(len(subjects)), len(counts))
    keys = (-counts, -seconds) if question.by == "time" else (-counts,)
    chosen = np.lexsort(keys)[: question.limit]
    most = min(question.occurrences, MOST_LISTED) * question.names
    if len(chosen) + np.minimum(counts[chosen], most).sum() > MOST_LISTED:
        raise TooLargeError(
            f"a report lists at most {MOST_LISTED:,} patterns and occurrences; "
            "lower `limit` or `occurrences`"
        )

    def occurrence(row: int) -> dict[str, Any]:
        subject = subjects[pipeline[row]]
        nodes = (found.members[row] - graph.starts[pipeline[row]]).tolist()
        names = [subject.outline.names[node] for node in nodes]
        owners = (subject.outline.owners[node] for node in nodes)
        return {
            "pipeline": subject.title,
            "text": as_text(names, found.edges[found.wiring[row]]),
            "nodes": names,
            "seconds": subject.times and subject.times.spent_in(owners),
        }

    if question.names:
        busy = stage_seconds[stages[found.members]].max(axis=1) * (question.by == "time")
        rows, starts = np.lexsort((found.members[:, 0], -busy, found.pattern)), offsets_of(counts)
    listed = []
    for index in chosen.tolist():
        first = found.first[index]
        kinds = [graph.kind_names[kind] for kind in graph.kinds[found.members[first]]]
        entry = {
            "signature": as_text(kinds, found.edges[found.wiring[first]]),
            "count": int(counts[index]),
            "pipelines": int(spread[index]),
            "seconds": float(seconds[index]) or None,
        }
        if question.names:
            entry["occurrences"] = [
                *map(occurrence, rows[starts[index] : starts[index + 1]][:most])
            ]
        listed.append(entry)
    return listed


def _stages(subjects: Sequence[Subject], graph: Graph) -> tuple[Indices, NDArray[np.float64]]:
    """Each node's stage among those of all pipelines, and their seconds. Stage 0 has none."""
    stages, seconds = np.zeros(graph.size, np.int64), [0.0]
    for subject, start in zip(subjects, graph.starts.tolist(), strict=False):
        if times := subject.times:
            own = {node: len(seconds) + stage for node, stage in times.stage_of.items()}
            owners = subject.outline.owners
            stages[start : start + len(owners)] = [own.get(owner, 0) for owner in owners]
            seconds += times.seconds
    return stages, np.array(seconds)


def _sum_once(
    pattern: Indices, items: Indices, weights: NDArray[np.float64], patterns: int
) -> NDArray[Any]:
    """For each pattern, the weight of the items in its rows. Subgraphs overlap, so each once."""
    keys = (pattern[:, None] * len(weights) + items)[weights[items] > 0]
    owner, item = np.divmod(np.unique(keys), max(len(weights), 1))
    return np.bincount(owner, weights[item], patterns)
