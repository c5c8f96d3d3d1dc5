"""Runs a plan briefly, as fast as it goes, to see where its time is spent."""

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


def profile(plan: Plan, seconds: float) -> Profile:
    """Of the run after its warm-up or, if too little came after that, of all of it."""
    began = time.perf_counter()
    warm: tuple[float, list[dict[str, Any]]] | None = None

    def check() -> None:
        if time.perf_counter() - began > seconds:
            run.close()

    with closing(run := plan.open(lambda delivery: True)):
        run.host_in_background()
        while run.next(check):
            if warm is None and (now := time.perf_counter()) - began > seconds * _WARM_UP:
                warm = now, run.counters()
            check()
        ended, stages = time.perf_counter(), run.counters()
    elements, before = stages[-1]["elements"], None
    if warm and ended - warm[0] > seconds * _WARM_UP and elements > warm[1][-1]["elements"]:
        began, before = warm
        elements -= before[-1]["elements"]
    diagnosis = diagnose(plan.stats.nodes, stages, before, CORES.limit)
    return Profile(ended - began, elements, stages, diagnosis)
