"""A pipeline's statistics, as `/stats` gives them and the metrics are made from."""

import time
from typing import Any

from feedline.api.plan import Plan
from feedline_service.monitoring.readers import share
from feedline_service.monitoring.verdicts import verdict
from feedline_service.monitoring.watches import Readings, Sample

Figures = dict[str, Any]


def summary(description: Figures, readings: Readings) -> Figures:
    """One pipeline in a list of all."""
    plan, earlier, finding = readings.plan, readings.earlier, readings.finding
    is_stage = finding is not None and finding.limit == "stage"
    diagnosis = plan.stats.diagnosis(earlier.stages) if plan and earlier and is_stage else None
    live = readings.live_readers
    return {
        "id": description["id"],
        "name": description["name"],
        "verdict": verdict(finding, diagnosis),
        "live_readers": len(live),
        "rate": sum(reader["rate"] for reader in live),
        "byte_rate": sum(reader["byte_rate"] for reader in live),
        "elements": sum(totals.elements for totals in readings.ranks.values()),
        "bytes": sum(totals.bytes for totals in readings.ranks.values()),
    }


def details(plan: Plan, readings: Readings) -> Figures:
    """The rest of what is known of one pipeline."""
    now = Sample(time.monotonic(), plan.stats.stages())
    is_running = readings.plan is plan and readings.live_readers
    earlier = readings.earlier if readings.earlier and is_running else now
    return {
        "stages": [
            stage | _lately(stage, before, now.time - earlier.time)
            for stage, before in zip(now.stages, earlier.stages, strict=True)
        ],
        "readers": readings.readers,
        "errors": readings.errors,
        "aggregators": plan.aggregators.summary(),
    }


def _lately(stage: Figures, before: Figures, seconds: float) -> Figures:
    def rate(name: str) -> float:
        return share(stage[name] - before[name], seconds)

    return {"rate": rate("elements"), "byte_rate": rate("bytes"), "load": rate("busy_seconds")}
