"""A pipeline as the analyzer takes it: its outline, what it is called, and what was measured."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from feedline.analyzer.outline import Outline
from feedline.graph.node import Node


class Times(NamedTuple):
    stage_of: dict[int, int]
    """For an operator's node in the outline, the stage that does its work."""
    seconds: list[float]
    """For each stage, how long it has been busy."""

    def spent_in(self, nodes: Iterable[int]) -> float:
        """The time of the stages of these operators, each once."""
        stages = {self.stage_of[node] for node in nodes if node in self.stage_of}
        return sum((self.seconds[stage] for stage in stages), 0.0)


class Subject(NamedTuple):
    title: str
    outline: Outline
    times: Times | None = None


def times_of(
    outline: Outline, stages: Sequence[Node], figures: Sequence[dict[str, Any]]
) -> Times | None:
    """From the steps of the plan that runs, and their figures. None if it has not run."""
    written = {(step.number, step.site): step.node for step in outline.steps}
    times = Times({}, [0.0] * len(stages))
    counted_as: dict[Node, int] = {}
    for index, (stage, measured) in enumerate(zip(stages, figures, strict=True)):
        keys = [(part.number, part.site) for part in stage.parts]
        # A rule may spread one step over several stages; they then count as the first.
        own = [times.stage_of.setdefault(written[key], index) for key in keys if key in written]
        # A stage that a rule added counts for the one before it, unless it only hands over.
        counted_as[stage] = max(own or map(counted_as.__getitem__, stage.inputs), default=index)
        if own or not stage.only_tunes:
            times.seconds[counted_as[stage]] += measured["busy_seconds"]
    return times if any(times.seconds) else None
