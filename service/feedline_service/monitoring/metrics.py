"""The Prometheus metrics. Each scrape makes them anew, so a deleted pipeline leaves no series."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from itertools import islice
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest

from feedline.runtime.budget import BUDGET
from feedline_service.commands.terminal import printable
from feedline_service.monitoring.statistics import Figures, summary
from feedline_service.monitoring.verdicts import BOTTLENECKS
from feedline_service.monitoring.watches import Readings, rank_label

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MOST_STAGES, MOST_AGGREGATED = 256, 128  # of one pipeline, and of each kind in its aggregators

# A name that ends in _total is a counter, and the others are gauges.
_SERVER = {
    "build_info": "The release, in a label.",
    "pipelines": "Registered pipelines.",
    "open_streams": "Connections that are being sent a stream.",
    "memory_budget_bytes": "What all runs together may hold.",
    "memory_used_bytes": "What is held by steps, queued between them, or cached.",
}
_PIPELINE = {
    "readers": "Readers in the middle of a pass.",
    "streams_total": "Streams begun, without reconnects.",
    "stream_reconnects_total": "Streams taken up again after a lost connection.",
    "stream_failures_total": "Streams that ended in an error.",
    "bottleneck": "1 for what limits the rate now.",
}
_RANK = {
    "reader_elements_total": "Elements sent.",
    "reader_bytes_total": "Bytes sent.",
    "reader_reported_seconds_total": "The trainers' time that their clients have accounted for.",
    "reader_waiting_seconds_total": "The part of that time in which they waited for input.",
    "reader_position": "The position in the epoch of the rank's last reader that is still reading.",
}
_STAGE = {
    "stage_elements_total": "Elements made.",
    "stage_bytes_total": "Bytes made.",
    "stage_failures_total": "Failed elements passed on.",
    "stage_dropped_total": "Failed elements dropped.",
    "stage_busy_seconds_total": "Time at its own work, summed over workers.",
    "stage_cpu_seconds_total": "The part of that time spent on a core.",
    "stage_starved_seconds_total": "Time spent waiting for its inputs.",
    "stage_blocked_seconds_total": "Time spent waiting for its consumer.",
    "stage_cache_hits_total": "Elements found in its cache.",
    "stage_cache_misses_total": "Elements that its cache did not have.",
    "stage_workers": "Its workers.",
    "stage_queued_bytes": "What its queue holds.",
    "stage_queue_fill_ratio": "How full its queue is.",
}
_SUMMARY = "aggregator_values"
_OTHER = {
    "stage_bottleneck": "1 for the stage that limits the rate now.",
    "stage_mixture_share_ratio": "An input's share of a mixture's elements.",
    _SUMMARY: "What an aggregator's histogram has recorded.",
    "aggregator_events_total": "An aggregator's counter.",
    "aggregator_scalar": "An aggregator's scalar.",
}
HELP = _SERVER | _PIPELINE | _RANK | _STAGE | _OTHER


def exposition(
    descriptions: Sequence[Figures], readings: Mapping[str, Readings], open_streams: int
) -> bytes:
    scrape = _Scrape()
    scrape.add_server(len(descriptions), open_streams)
    for description in descriptions:
        if description["id"] in readings:
            scrape.add_pipeline(description, readings[description["id"]])
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return generate_latest(scrape) + generate_latest(registry)


@cache
def release() -> str:
    return version("feedline")


class _Scrape:
    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}

    def collect(self) -> Iterator[Metric]:
        return iter(self._families.values())

    def _add(self, name: str, value: float, labels: Mapping[str, Any], suffix: str = "") -> None:
        if name not in self._families:
            stem = name.removesuffix("_total")
            kind = "summary" if name == _SUMMARY else "gauge" if stem == name else "counter"
            self._families[name] = Metric(f"feedline_{stem}", HELP[name], kind)
        texts = {label: printable(str(text)) for label, text in labels.items()}
        self._families[name].add_sample(f"feedline_{name}{suffix}", texts, value)

    def add_server(self, pipelines: int, open_streams: int) -> None:
        self._add("build_info", 1, {"version": release()})
        self._add("pipelines", pipelines, {})
        self._add("open_streams", open_streams, {})
        self._add("memory_budget_bytes", BUDGET.limit, {})
        for use in ("held", "queued", "cached"):
            self._add("memory_used_bytes", getattr(BUDGET, use), {"use": use})

    def add_pipeline(self, description: Figures, readings: Readings) -> None:
        labels = {"pipeline": description["name"] or description["id"], "id": description["id"]}
        verdict = summary(description, readings)["verdict"]
        verdict = verdict if verdict["live"] else defaultdict(lambda: None)
        self._add("readers", len(readings.live_readers), labels)
        self._add("streams_total", readings.events["streams"], labels)
        self._add("stream_reconnects_total", readings.events["reconnects"], labels)
        self._add("stream_failures_total", readings.events["failures"], labels)
        for kind in BOTTLENECKS:
            self._add("bottleneck", verdict["bottleneck"] == kind, labels | {"kind": kind})
        self._add_ranks(readings, labels)
        if plan := readings.plan:
            for stage in plan.stats.stages()[:MOST_STAGES]:
                self._add_stage(stage, stage["id"] == verdict["stage"], labels)
            self._add_aggregators(plan.aggregators.summary(), labels)

    def _add_ranks(self, readings: Readings, labels: Figures) -> None:
        for rank, totals in readings.ranks.items():
            for name in ("elements", "bytes", "reported_seconds", "waiting_seconds"):
                self._add(f"reader_{name}_total", getattr(totals, name), labels | {"rank": rank})
        positions = {rank_label(each["rank"]): each["position"] for each in readings.live_readers}
        for rank, position in positions.items():
            self._add("reader_position", position, labels | {"rank": rank})

    def _add_stage(self, stage: Figures, is_bottleneck: bool, labels: Figures) -> None:
        labels = labels | {"stage": stage["id"], "step": f"{stage['step']:.120}"}
        for name in _STAGE:
            key = name.removeprefix("stage_").removesuffix("_total").removesuffix("_ratio")
            if stage[key] is not None:
                self._add(name, stage[key], labels)
        self._add("stage_bottleneck", is_bottleneck, labels)
        for index, share in enumerate(stage.get("shares", ())[:MOST_STAGES]):
            self._add("stage_mixture_share_ratio", share, labels | {"input": index})

    def _add_aggregators(self, aggregators: Figures, labels: Figures) -> None:
        def first(kind: str) -> Iterator[tuple[Figures, Any]]:
            entries = (
                (labels | {"aggregator": aggregator, "tag": tag}, value)
                for aggregator, recorded in aggregators.items()
                for tag, value in recorded[kind].items()
            )
            return islice(entries, MOST_AGGREGATED)

        for tagged, histogram in first("histograms"):
            self._add(_SUMMARY, histogram["count"], tagged, "_count")
            self._add(_SUMMARY, histogram["sum"], tagged, "_sum")
            for percent in (50, 90, 99):
                self._add(_SUMMARY, histogram[f"p{percent}"], tagged | {"quantile": percent / 100})
        for tagged, count in first("counters"):
            self._add("aggregator_events_total", count, tagged)
        for tagged, value in first("scalars"):
            self._add("aggregator_scalar", value, tagged)
