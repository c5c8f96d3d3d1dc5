"""The graph analyzer over a server's pipelines. It reads their stored outlines, and builds none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import feedline as fl
from feedline.analyzer.outline import Outline
from feedline.analyzer.outlining import outline_of
from feedline.analyzer.report import Question, analyze
from feedline.analyzer.subjects import Subject, times_of
from feedline.expr.stopping import check_wanted
from feedline_wire import FeedlineError

if TYPE_CHECKING:
    from feedline_service.pipelines.registry import Registry


def subject_of(title: str, dataset: fl.Dataset, outline: Outline | None = None) -> Subject:
    """A pipeline that is built, with the times of its runs so far."""
    outline = outline or outline_of(dataset.node, dataset.plan.options.seed)
    stats = dataset.plan.stats
    return Subject(title, outline, times_of(outline, stats.nodes, stats.stages()))


def analyze_registered(
    registry: Registry, keys: Sequence[str], question: Question
) -> dict[str, Any]:
    """Of the pipelines with these names or ids; without any, of all."""
    titles = {registry.catalog.resolve(key): key for key in keys}
    built, subjects, skipped = registry.built(), [], []
    for id, name, packed in registry.catalog.outlines():
        check_wanted()
        if titles and id not in titles:
            continue
        title = titles.get(id) or name or id
        try:
            outline = (packed and Outline.unpacked(packed)) or _stored_again(registry, id)
        except FeedlineError as error:
            skipped.append({"pipeline": title, "error": str(error)})
            continue
        pipeline = built.get(id)
        subjects.append(
            subject_of(title, pipeline.dataset, outline) if pipeline else Subject(title, outline)
        )
    return analyze(subjects, question) | {"skipped": skipped}


def _stored_again(registry: Registry, id: str) -> Outline:
    """For a pipeline that another release registered."""
    outline = subject_of(id, registry.find(id).dataset).outline
    registry.catalog.set_outline(id, outline.packed())
    return outline
