"""The statistics stages over many small datasets at once.

An attempt to make such datasets can be given up and repeated, so the stages only take notes, which
are recorded once the attempt has succeeded.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.elements.block import Block
from feedline.elements.columns import Column
from feedline.expr.primitive import Suspects
from feedline.graph.context import Context
from feedline.operators.measuring import Measuring, WithStatsAggregator
from feedline.operators.nested.planned import Segments, expanded


@dataclass
class _Note:
    stage: Measuring
    block: Block
    seconds: float
    attached: WithStatsAggregator | None = None


_notes: ContextVar[list[_Note]] = ContextVar("notes")


@contextmanager
def noting(ctx: Context) -> Iterator[None]:
    """Around one attempt."""
    notes: list[_Note] = []
    token = _notes.set(notes)
    try:
        yield
    finally:
        _notes.reset(token)
    for note in notes:
        inside = note.attached.inside(ctx) if note.attached else ctx
        note.stage.note(inside, note.block, note.seconds)


def measured(step: Any, rows: int, source: Column, **_: Any) -> Segments:
    """The form of the stages, and of `with_stats_aggregator`."""
    if (notes := _notes.get(None)) is None:
        raise Suspects(np.ones(rows, bool))
    began, earlier = time.perf_counter(), len(notes)
    segments = expanded(source)
    if isinstance(step.example, Measuring):
        notes.append(_Note(step.example, segments.members, time.perf_counter() - began))
    else:
        for note in notes[earlier:]:
            note.attached = note.attached or step.example
    return segments
