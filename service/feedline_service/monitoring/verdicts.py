"""What limits a pipeline's rate: a stage, the network, the trainer or one rank.

The trainer's wait says whether the input is to blame. If it is, the server's own wait says where:
while a trainer waits for the pipeline, the server has nothing to send either.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import Any, Literal, NamedTuple, TypeAlias

from feedline.runtime.model import Diagnosis
from feedline_service.monitoring.readers import Reader, Totals

Limit: TypeAlias = Literal["stage", "network", "receiving", "starting", "reader", "trainer"]
Seat: TypeAlias = tuple[int, int]
"""A world size and a rank."""

BOTTLENECKS = ("stage", "network", "trainer", "rank", "reader")
_BY_URGENCY: tuple[Limit, ...] = ("stage", "network", "receiving", "starting", "trainer", "reader")
_STARVED_ABOVE = 0.1  # of a trainer's time
_SLOW_BELOW, _FEWEST_BEHIND = 0.75, 3  # of the other ranks' rate; elements
_LEAST_SECONDS = 0.5


class Finding(NamedTuple):
    limit: Limit
    totals: Totals
    """The latest seconds of the rank that shows it best."""
    is_live: bool
    slow_rank: int | None = None
    others_rate: float = 0.0


def find_limit(readers: Sequence[Reader]) -> Finding | None:
    """Judges the present readers, or else the last ones. None if there is too little to go by."""
    lately = {reader: reader.lately() for reader in readers if not reader.has_successor}
    known = {r: t for r, t in lately.items() if t.reported_seconds or t.seconds > _LEAST_SECONDS}
    if not known:
        return None
    is_live = any(reader.is_live for reader in readers)
    seats = _seats(known)
    if slow := _slow_rank(seats, is_live):
        return slow
    worst = min(seats.values(), key=lambda t: (_BY_URGENCY.index(_limit(t)), -(t.waiting or 0)))
    return Finding(_limit(worst), worst, is_live)


def _seats(readers: dict[Reader, Totals]) -> dict[Seat, Totals]:
    """The latest readers, with the ranks that finished before them."""
    latest = [r for r in readers if r.is_live] or [max(readers, key=lambda r: r.last_seen)]
    taken = {(reader.world_size, reader.rank) for reader in latest}
    worlds, began = {world for world, _ in taken}, min(reader.began for reader in latest)
    recently = max(reader.last_seen for reader in latest) - _LEAST_SECONDS
    seats: defaultdict[Seat, list[Totals]] = defaultdict(list)
    for reader, totals in readers.items():
        seat = reader.world_size, reader.rank
        since = recently if seat in taken else min(began, recently)
        if reader.is_live or (reader.world_size in worlds and reader.last_seen >= since):
            seats[seat].append(totals)
    # A stream that was left open, as in a notebook, must not dilute the one that took its place.
    return {
        seat: Totals.sum(list(filter(_is_moving, parts)) or parts) for seat, parts in seats.items()
    }


def _is_moving(totals: Totals) -> bool:
    return bool(totals.rate or totals.waiting)


def _limit(totals: Totals) -> Limit:
    if (waiting := totals.waiting) is None:
        return "stage" if totals.starved > 0.5 else "reader"
    if waiting < _STARVED_ABOVE:
        return "trainer"
    if totals.silent_seconds < totals.fetching_seconds / 4:  # the bytes were there when it asked
        return "receiving" if waiting > 0.5 else "trainer"
    if totals.starved > waiting / 2:
        return "stage"
    return "starting" if totals.starting_seconds > totals.waiting_seconds / 2 else "network"


def _slow_rank(seats: dict[Seat, Totals], is_live: bool) -> Finding | None:
    for world in sorted({world for world, _ in seats}):
        ranks = {rank: totals for (size, rank), totals in seats.items() if size == world}
        if len(ranks) < 2:
            continue
        # Ranks that step together have one rate, and the one that holds them up waits the most.
        slowest = min(ranks, key=lambda rank: ranks[rank].rate)
        hungriest = max(ranks, key=lambda rank: ranks[rank].waiting or 0)
        for rank, stands_out in ((slowest, _is_behind), (hungriest, _waits_alone)):
            own, others = ranks[rank], [ranks[other] for other in ranks if other != rank]
            if own.seconds > _LEAST_SECONDS and stands_out(own, others):
                return Finding(_limit(own), own, is_live, rank, _usual_rate(others))
    return None


def _is_behind(own: Totals, others: list[Totals]) -> bool:
    usual = _usual_rate(others)
    return (
        _limit(own) not in ("stage", "receiving", "starting")
        and own.rate < _SLOW_BELOW * usual
        and (usual - own.rate) * own.seconds >= _FEWEST_BEHIND
    )


def _waits_alone(own: Totals, others: list[Totals]) -> bool:
    usual = median(totals.waiting or 0 for totals in others)
    return _limit(own) == "network" and usual < min(_STARVED_ABOVE, (own.waiting or 0) / 3)


def _usual_rate(ranks: list[Totals]) -> float:
    return median(totals.rate for totals in ranks)


def verdict(finding: Finding | None, diagnosis: Diagnosis | None) -> dict[str, Any]:
    """The finding for programs and in words. The diagnosis says which stage it would be."""
    answer: dict[str, Any] = dict.fromkeys(("bottleneck", "stage", "step", "rank", "waiting"))
    if finding is None or (finding.limit == "stage" and diagnosis is None):
        advice = "A verdict appears once it has been read for half a second."
        return answer | {"live": False, "summary": "Nothing to judge yet.", "advice": advice}
    limit, totals = finding.limit, finding.totals
    answer |= {"waiting": totals.waiting, "live": finding.is_live}
    if limit == "stage" and diagnosis:
        answer |= {"bottleneck": "stage", "stage": diagnosis["stage"], "step": diagnosis["step"]}
        return answer | _about_stage(diagnosis, totals)
    subject, evidence, advice = _WORDS[limit]
    evidence = evidence.format(waiting=totals.waiting, speed=_speed(totals))
    if (rank := finding.slow_rank) is None:
        answer["bottleneck"] = "network" if limit in ("receiving", "starting") else limit
        return answer | {"summary": f"The bottleneck is {subject}. {evidence}", "advice": advice}
    summary = (
        f"The bottleneck is one slow rank: rank {rank} takes {_rate(totals.rate)} elements a "
        f"second, and the others {_rate(finding.others_rate)}. It waits for input "
    )
    summary += (
        "for an unknown time." if totals.waiting is None else f"{totals.waiting:.0%} of the time."
    )
    advice = f"Look at the machine of rank {rank}. {_RANK_ADVICE[limit]}"
    return answer | {"bottleneck": "rank", "rank": rank, "summary": summary, "advice": advice}


def _about_stage(diagnosis: Diagnosis, totals: Totals) -> dict[str, str]:
    waiting = totals.starved if totals.waiting is None else totals.waiting
    summary = (
        f"The bottleneck is {diagnosis['step']}. Its stage takes "
        f"{diagnosis['shares'][diagnosis['stage']]:.0%} of the pipeline's working time, and "
        f"readers wait for input {waiting:.0%} of the time."
    )
    advice, predicted = diagnosis["advice"], diagnosis["predicted"]
    if len(predicted) > 1 and (gain := predicted[1]["rate"] / predicted[0]["rate"]) > 1.2:
        advice += f" With {predicted[1]['cores']} cores it could go up to {gain:.1f} times as fast."
    return {"summary": summary, "advice": advice}


def _rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"


def _speed(totals: Totals) -> str:
    size = totals.bytes / totals.elements if totals.elements else 0
    return f"{_rate(size * totals.rate / 1e6)} MB/s"


_WORDS = {
    "network": (
        "the network",
        "The pipeline has elements ready, but they arrive at {speed}, so readers wait for input "
        "{waiting:.0%} of the time.",
        "Send fewer bytes: keep pictures as uint8 and normalize them on the device, leave out "
        "unused columns, or use narrower types. Or move the server nearer, or add replicas.",
    ),
    "receiving": (
        "the network's receiving end",
        "The bytes are there when a client asks, but taking them in at {speed} fills "
        "{waiting:.0%} of its time.",
        "Send fewer and larger batches, or fewer bytes. prefetch_to_device() receives them on "
        "another thread.",
    ),
    "starting": (
        "the network's round trips at the start of each epoch",
        "Epochs are so short that readers wait for their first element {waiting:.0%} of the time.",
        "Add repeat() to the pipeline, so that one stream holds many epochs.",
    ),
    "trainer": (
        "the trainer",
        "It waits for input {waiting:.0%} of the time.",
        "The input keeps up, so a faster pipeline would gain little. Profile the training step.",
    ),
    "reader": (
        "on the reader's side",
        "The pipeline has elements ready, and the reader takes them at {speed}.",
        "Feedline's own clients report how long they wait, which tells a slow trainer from a "
        "slow network. This reader has not.",
    ),
}
_RANK_ADVICE = {
    "network": "Its link to the server is slower than the others'.",
    "trainer": "Its own steps take longer: check its device, and work that only this rank does.",
    "reader": "Either its steps or its link are slower than the others'.",
}
