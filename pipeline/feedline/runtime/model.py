"""The performance model: which stage limits a plan's rate, and what more cores would give.

Each stage's time is taken for one element of the plan's output, so a step before a batch of n
counts n times. The rate is then bounded by the cores, by each parallel stage's workers, and by each
chain of sequential steps, which one thread runs. It leaves out the GIL, so it is an upper bound.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

from feedline.graph.node import Node, Transform
from feedline.graph.workers import given_workers
from feedline.operators.calling import Calls
from feedline.python.opaque import Opaque
from feedline.runtime.cores import crowding

_CORE_FACTORS = (1, 2, 4, 8)
_WAITS_BELOW = 0.25  # of its time on a core
_BLOCKS_FOR_A_RATIO = 20  # among fewer, those that were read ahead weigh too much
_HANDING_OVER = "handing the elements over"  # the work of the last prefetch


class Diagnosis(TypedDict):
    stage: int
    step: str
    """The user's step, where the stage stands for several."""
    advice: str
    shares: list[float]
    """Each stage's part of the time that all were busy."""
    ratios: list[float | None]
    """Each stage's elements for one of the plan's."""
    predicted: list[dict[str, float]]
    """Elements a second, for the present `cores` and for more."""


class _Load(NamedTuple):
    """One stage's seconds over the measured span."""

    serial: float
    parallel: float
    cpu: float
    parallel_cpu: float
    elements: int
    blocks: int
    workers: int
    parts: dict[str, float]
    in_finished_calls: float
    """Only of these is the processor time known."""

    @property
    def busy(self) -> float:
        return self.serial + self.parallel

    @property
    def waits(self) -> bool:
        return self.cpu * crowding() < _WAITS_BELOW * self.in_finished_calls


def _load(now: dict[str, Any], before: dict[str, Any]) -> _Load:
    def gained(name: str) -> Any:
        return max(now[name] - before.get(name, 0), 0)

    earlier = before.get("part_seconds", {})
    return _Load(
        max(gained("busy_seconds") - gained("parallel_seconds"), 0),
        gained("parallel_seconds"),
        gained("cpu_seconds"),
        gained("parallel_cpu_seconds"),
        gained("elements"),
        gained("blocks"),
        max(now["workers"], 1),
        {label: total - earlier.get(label, 0) for label, total in now["part_seconds"].items()},
        gained("busy_seconds") - now["in_open_calls"] + before.get("in_open_calls", 0),
    )


def diagnose(
    nodes: Sequence[Node],
    stages: list[dict[str, Any]],
    before: list[dict[str, Any]] | None,
    cores: int,
) -> Diagnosis | None:
    loads = [_load(*pair) for pair in zip(stages, before or [{}] * len(stages), strict=True)]
    if not (busy := sum(load.busy for load in loads)):
        return None
    index = max(
        range(len(loads)), key=lambda i: loads[i].serial + loads[i].parallel / loads[i].workers
    )
    step, made = _slowest_part(nodes[index], loads[index]), loads[-1].elements
    counts = [cores * factor for factor in _CORE_FACTORS] if made else []
    return {
        "stage": index,
        "step": _HANDING_OVER if step.op == "prefetch" else step.label,
        "advice": _advice(step, loads[index], cores),
        "shares": [load.busy / busy for load in loads],
        "ratios": [
            load.elements / made if made and load.blocks >= _BLOCKS_FOR_A_RATIO else None
            for load in loads
        ],
        "predicted": [
            {"cores": count, "rate": made / _least_seconds(nodes, stages, loads, count)}
            for count in counts
        ],
    }


def _slowest_part(node: Node, load: _Load) -> Node:
    timed = {part: load.parts.get(part.label, 0.0) for part in node.parts}
    if any(timed.values()):
        timed[node.parts[-1]] += max(load.serial - (0 if load.parallel else sum(timed.values())), 0)
    return max(timed, key=timed.__getitem__)


def _least_seconds(
    nodes: Sequence[Node], stages: list[dict[str, Any]], loads: list[_Load], cores: int
) -> float:
    """How long the measured work would take on this many cores."""
    bounds = [1e-9, sum(load.cpu for load in loads) / cores]
    threads: defaultdict[int, float] = defaultdict(float)
    drawn_by = {len(stages) - 1: len(stages) - 1}
    for index in reversed(range(len(stages))):
        load, stage = loads[index], stages[index]
        thread = index if stage["queue_fill"] is not None else drawn_by[index]
        drawn_by |= dict.fromkeys(stage["inputs"], thread)
        # A step that computes is taken without the time it queued for a core or the GIL.
        threads[thread] += load.serial if load.waits else load.cpu - load.parallel_cpu
        workers = _fixed_workers(nodes[index]) or max(1 if load.waits else cores, load.workers)
        bounds.append((load.parallel if load.waits else load.parallel_cpu) / workers)
    return max(*bounds, *threads.values())


def _fixed_workers(node: Node) -> int | None:
    return min(given_workers([node]), default=None)


def _advice(step: Node, load: _Load, cores: int) -> str:
    functions = step.functions if isinstance(step, Calls) else ()
    opaque = next((fn for fn in functions if isinstance(fn, Opaque)), None)
    is_source = not isinstance(step, Transform) and not step.inputs
    if load.in_finished_calls < load.busy / 4:
        return "It is in a call that has not returned. A first call may be compiling, or loading."
    if step.op == "prefetch":
        return "The steps cost less than delivering their results. Use larger batches."
    if step.op == "from_generator":
        return "A generator runs on one thread. Yield paths or ids, and do the work in a map."
    if opaque and opaque.is_stateful:
        return (
            f"Its function runs {opaque.place}. Make it independent of earlier calls, or declare "
            "it with @fl.function(thread_safe=True)."
        )
    if (fixed := _fixed_workers(step)) and (fixed < cores or load.waits):
        return (
            f"It is held to {fixed} worker{'s' * (fixed > 1)}. Leave the number to the autotuner."
        )
    if load.waits and is_source:
        return (
            "It mostly waits for its storage. Move the data nearer, store it in fewer and larger "
            "files, or add snapshot() to keep it on a local disk."
        )
    if load.waits:
        more = "give it a larger num_parallel_calls, " * ("num_parallel_calls" in step.declared())
        return (
            f"It mostly waits, and does not compute. Speed up what it waits for, {more}"
            "or add cache() or snapshot() after it."
        )
    if opaque:
        return (
            f"Its function runs an element at a time, because {opaque.why}. Write it with NumPy "
            "and fl.* alone, or give it more cores."
        )
    if load.serial > load.parallel:
        return (
            "It runs on one thread, so more cores will not help. Give it fewer or smaller elements."
        )
    if load.workers < cores:
        return "It takes the most time, but does not fill the cores: no single step is to blame."
    return (
        f"It computes on all {cores} core{'s' * (cores > 1)}. Give it more, or add snapshot() "
        "after it if it gives the same in every epoch."
    )
