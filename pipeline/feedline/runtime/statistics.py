"""What each stage of a plan has done: in one run, and in all of its runs together."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from feedline.graph.node import Node
from feedline.graph.printing import describe
from feedline.operators.mixing import Mixture
from feedline.remembering import cached_property
from feedline.runtime.cores import CORES, Account
from feedline.runtime.meters import Meter, Tally, unbooked
from feedline.runtime.model import Diagnosis, diagnose
from feedline.runtime.tuning import Tuner

Figures: TypeAlias = dict[str, Any]

_logger = logging.getLogger("feedline")

DROPPED_KEPT = 5
_COUNTS = ("elements", "blocks", "bytes", "failures", "dropped", "cache_hits", "cache_misses")
_NO_QUEUE: Figures = {"workers": 1, "queue_blocks": None, "queue_fill": None, "queued_bytes": 0}


def _key(node: Node) -> tuple[str, int, int]:
    return node.op, node.number, node.site


class PlanStats:
    """Safe to read from any thread. Counts and times never fall."""

    def __init__(self, root: Node) -> None:
        self.nodes = list(root.walk())
        self.account = Account()
        self.sending = Meter(self.account)
        """For the work on each reader's share of a shared run. It counts for the last stage."""
        self.tuners: dict[Any, Tuner] = {}
        """The latest of each stage."""
        self._lock = threading.RLock()
        self._open: set[RunStats] = set()
        self._ended: list[Figures] = [{} for _ in self.nodes]
        self._shown: list[Figures] = [{} for _ in self.nodes]

    def stages(self) -> list[Figures]:
        """The figures of each stage, inputs first."""
        with self._lock:
            running = unbooked()
            totals = [dict(ended) for ended in self._ended]
            for run in list(self._open):
                for total, meter in zip(totals, run.meters, strict=True):
                    _add(total, _figures(meter, running))
            _add(totals[-1], _times(self.sending, running) | {"blocked_seconds": 0.0})
            totals = [_figures(Meter(), {}) | total for total in totals]
            # A call that returns while the figures are read can be counted twice, once.
            for total, shown in zip(totals, self._shown, strict=True):
                total |= {
                    k: max(v, total[k])
                    for k, v in shown.items()
                    if k.endswith("_seconds") and isinstance(v, float)
                }
            self._shown = totals
            return self.described(totals, lambda index: [run.meters[index] for run in self._open])

    def diagnosis(self, before: list[Figures] | None = None) -> Diagnosis | None:
        """What has limited the rate since an earlier `stages()`; None if nothing has run."""
        return diagnose(self.nodes, self.stages(), before, CORES.limit)

    def begin_run(self, run: RunStats) -> None:
        with self._lock:
            if not run.has_ended:  # its first worker can start after it was closed
                self._open.add(run)
                CORES.runs.add(run)

    def end_run(self, run: RunStats) -> None:
        with self._lock:
            run.has_ended = True
            CORES.runs.discard(run)
            if run in self._open:
                self._open.remove(run)
                run.warn_of_losses()
                running = unbooked()
                for ended, meter in zip(self._ended, run.meters, strict=True):
                    _add(ended, _figures(meter, running) | {"in_open_calls": 0.0})
                    if (gauges := _gauges([meter])) is not _NO_QUEUE:
                        ended |= gauges | {"queue_fill": 0.0, "queued_bytes": 0}

    def place_of(self, node: Node) -> tuple[int, bool]:
        """The stage that a running node works for, and whether it gives that stage's output.

        A run may have copies of the plan's nodes, their parts, or helpers of its own.
        """
        if (index := self._index.get(node)) is not None:
            return index, True
        last = _key(node.parts[-1])
        if (index := self._index.get(last)) is not None:
            return index, _key(self.nodes[index].parts[-1]) == last
        return self._index.get(node.number, len(self.nodes) - 1), False

    @cached_property
    def _index(self) -> dict[Any, int]:
        index: dict[Any, int] = {node: i for i, node in enumerate(self.nodes)}
        for i, node in enumerate(self.nodes):
            for part in node.parts:
                index[_key(part)] = index[part.number] = i
        return index

    @cached_property
    def _facts(self) -> list[Figures]:
        return [
            {
                "id": index,
                "inputs": [self._index[source] for source in node.inputs],
                "op": node.op,
                "step": " + ".join(part.label for part in node.parts),
                "text": describe(node),
                "numbers": [part.number for part in node.parts],
            }
            for index, node in enumerate(self.nodes)
        ]

    def described(
        self, totals: list[Figures], meters: Callable[[int], list[Meter]]
    ) -> list[Figures]:
        stages = []
        for index, (facts, total) in enumerate(zip(self._facts, totals, strict=True)):
            gauges = _gauges(meters(index))
            stages.append(facts | _NO_QUEUE | total | ({} if gauges is _NO_QUEUE else gauges))
            drawn: dict[int, int] = stages[-1].pop("drawn")
            if isinstance(node := self.nodes[index], Mixture):
                given = [drawn.get(place, 0) for place in range(len(node.datasets))]
                stages[-1]["drawn"] = given
                stages[-1]["shares"] = [count / max(sum(given), 1) for count in given]
        return stages


class RunStats:
    def __init__(self, plan: PlanStats) -> None:
        self.plan, self.has_ended = plan, False
        self.meters = [Meter(plan.account) for _ in plan.nodes]

    def stages(self) -> list[Figures]:
        running = unbooked()
        totals = [_figures(meter, running) for meter in self.meters]
        return self.plan.described(totals, lambda index: [self.meters[index]])

    def warn_of_losses(self) -> None:
        """When most elements fail, the pipeline is at fault rather than the data."""
        for node, meter in zip(self.plan.nodes, self.meters, strict=True):
            if node.op == "ignore_errors" and meter.dropped > meter.elements:
                counts = meter.dropped, meter.dropped + meter.elements
                message = "%s dropped %d of %d elements; the latest cause: %s"
                _logger.warning(message, node.label, *counts, meter.latest_dropped[-1])


def _figures(meter: Meter, running: dict[Tally, float]) -> Figures:
    counts = {name: getattr(meter, name) for name in _COUNTS}
    lists = {"latest_dropped": list(meter.latest_dropped), "drawn": dict(meter.drawn)}
    return counts | _times(meter, running) | lists


def _times(meter: Meter, running: dict[Tally, float]) -> Figures:
    def seconds(tally: Tally) -> float:
        return tally.seconds + running.get(tally, 0.0)

    serial, parallel = meter.serial, meter.parallel
    return {
        "busy_seconds": seconds(serial) + seconds(parallel),
        "in_open_calls": running.get(serial, 0.0) + running.get(parallel, 0.0),
        "parallel_seconds": seconds(parallel),
        "cpu_seconds": serial.cpu_seconds + parallel.cpu_seconds,
        "parallel_cpu_seconds": parallel.cpu_seconds,
        "starved_seconds": serial.starved_seconds + parallel.starved_seconds,
        "blocked_seconds": seconds(meter.blocked),
        "part_seconds": dict(meter.parts),
    }


def _add(total: Figures, figures: Figures) -> None:
    for name, value in figures.items():
        if name not in total:
            total[name] = value
        elif isinstance(value, dict):
            total[name] = dict(total[name])
            _add(total[name], value)
        elif isinstance(value, list):
            total[name] = (total[name] + value)[-DROPPED_KEPT:]
        else:
            total[name] += value


def _gauges(meters: Iterable[Meter]) -> Figures:
    each: list[Figures] = []
    for meter in meters:
        each += [queue.gauges for queue in list(meter.queues)] or filter(None, [meter.last_gauges])
    if not each:
        return _NO_QUEUE
    return {
        "workers": sum(gauges["workers"] for gauges in each),
        "queue_blocks": max(gauges["queue_blocks"] or 0 for gauges in each) or None,
        "queue_fill": sum(gauges["queue_fill"] for gauges in each) / len(each),
        "queued_bytes": sum(gauges["queued_bytes"] for gauges in each),
    }
