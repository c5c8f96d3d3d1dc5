"""Runs a plan briefly, as fast as it goes, to see where its time is spent."""

import itertools
import time
from contextlib import closing
from typing import Any, NamedTuple

from feedline.api.plan import Plan
from feedline.runtime.cores import CORES
from feedline.runtime.model import Diagnosis, diagnose

_WARM_UP = 1 / 3  # of the time, in which blocks grow and workers start


class Profile(NamedTuple):
    seconds: float
    elements: int
    stages: list[dict[str, Any]]
    diagnosis: Diagnosis | None


class _Mark(NamedTuple):
    time: float
    elements: int
    stages: list[dict[str, Any]]


def profile(plan: Plan, seconds: float) -> Profile:
    """Of the time after a warm-up or, if nothing came after that, of all of it."""
    began, elements = time.perf_counter(), 0
    start = warm = _Mark(began, 0, plan.stats.stages())

    def check() -> None:
        if time.perf_counter() - began > seconds:
            run.close()

    for epoch in itertools.count():
        with closing(run := plan.open(lambda delivery: delivery.block.rows, epoch=epoch)):
            run.host_in_background()
            while (rows := run.next(check)) is not None:
                elements += rows
                if warm is start and (now := time.perf_counter()) - began > seconds * _WARM_UP:
                    warm = _Mark(now, elements, plan.stats.stages())
                check()
            end = _Mark(time.perf_counter(), elements, plan.stats.stages())
        if end.time - began > seconds or not elements:
            break
    if end.time - warm.time > seconds * _WARM_UP and elements > warm.elements:
        start = warm
    diagnosis = diagnose(plan.stats.nodes, end.stages, start.stages, CORES.limit)
    return Profile(end.time - start.time, elements - start.elements, end.stages, diagnosis)
