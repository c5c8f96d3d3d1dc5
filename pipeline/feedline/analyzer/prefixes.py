"""The runs of steps, from the sources on, that different pipelines have in common."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

from feedline.analyzer.outline import ENDLESS, RANDOM, Outline, Step
from feedline.analyzer.subjects import Subject

Holders: TypeAlias = dict[int, Step]
"""By the index of each pipeline that has a prefix, the prefix's last step there."""


def shared_prefixes(subjects: Sequence[Subject]) -> list[Holders]:
    """The longest prefix of each group of pipelines, and the longest that suits a snapshot."""
    holders: defaultdict[str, Holders] = defaultdict(dict)
    for index, subject in enumerate(subjects):
        for step in subject.outline.steps:
            if step.prefix:
                holders[step.prefix].setdefault(index, step)
    shared = {prefix: found for prefix, found in holders.items() if len(found) > 1}
    covered: set[str] = set()
    for found in shared.values():
        index, last = next(iter(found.items()))
        steps = subjects[index].outline.steps
        for source in last.inputs:
            while not steps[source].prefix:
                (source,) = steps[source].inputs
            before = steps[source]
            is_last_chance = not before.no_snapshot and last.no_snapshot in (RANDOM, ENDLESS)
            if len(shared[before.prefix]) == len(found) and not is_last_chance:
                covered.add(before.prefix)
    return [found for prefix, found in shared.items() if prefix not in covered]


def seconds_of(subjects: Sequence[Subject], found: Holders) -> float | None:
    spent = [
        times.spent_in(_upstream(subjects[index].outline, last))
        for index, last in found.items()
        if (times := subjects[index].times)
    ]
    return sum(spent) if spent else None


def described(subjects: Sequence[Subject], found: Holders, most_shown: int) -> dict[str, Any]:
    index, last = next(iter(found.items()))
    outline = subjects[index].outline
    return {
        "steps": [outline.kinds[node] for node in _upstream(outline, last)],
        "pipelines": len(found),
        "seconds": seconds_of(subjects, found),
        "worth_a_snapshot": not last.no_snapshot,
        "why_not": last.no_snapshot or None,
        "occurrences": [
            {"pipeline": subjects[i].title, "after": subjects[i].outline.names[step.node]}
            for i, step in list(found.items())[:most_shown]
        ],
    }


def _upstream(outline: Outline, last: Step) -> list[int]:
    """The nodes of a step and of all steps before it, inputs first."""
    steps = [last]
    for step in steps:
        steps += [outline.steps[source] for source in step.inputs]
    return sorted(step.node for step in steps)
