"""Costly work on a block: the results that are found, those that are made and kept, the rest."""

from collections.abc import Callable, Sequence
from time import perf_counter, thread_time
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Objects, column_of, size_of
from feedline.elements.segments import Indices
from feedline.elements.tree import map_tree
from feedline.expr.blockwise import Step
from feedline.expr.kernel import Part, merged
from feedline.expr.outcome import Outcome
from feedline.graph import pace
from feedline.graph.costly import CostlyWork
from feedline.runtime.autocache.copies import kept_copy
from feedline.runtime.autocache.keys import NoKey, keys_of
from feedline.runtime.autocache.store import STORE, cost_of
from feedline.runtime.autocache.usage import Usage, usage_of

_BUNDLE_BYTES = 1 << 24
_APART_FROM = 1 << 14  # bytes; larger results are handed on where they lie


def recalled(
    report: Callable[[int, int], None], work: CostlyWork, columns: Sequence[Column], rows: int
) -> Outcome:
    """The outcome that `work` would give. `report` is told the hits and the misses."""
    usage, began = usage_of(work.function, work.source), thread_time()
    try:
        keys = keys_of(columns) if usage.looks_up(rows) else None
    except NoKey:
        keys = None
    if keys is None:
        outcome = _made(work, work.lean if usage.is_costly else work.whole, usage, columns, rows)
        report(0, rows)
        return outcome

    found, spared = STORE.find(work.function, keys)
    is_hit = np.fromiter(map(bool, found), bool, rows)
    missed, parts = np.flatnonzero(~is_hit), []
    hits = rows - len(missed)
    if hits:
        results = map_tree(_joined, *(entry[1] for entry in found if entry))
        parts.append((np.flatnonzero(is_hit), Outcome(results, {})))
        pace.spare(spared)
    if len(missed):
        usage.note_misses([keys[row] for row in missed.tolist()] if hits else keys)
        lost = thread_time() - began - spared
        kept = _made_and_kept(work, usage, columns, keys, missed)
        if not kept and lost > 0:
            usage.note_waste(lost)
        parts += kept
        if len(rest := missed[sum(len(chosen) for chosen, _ in kept) :]):
            parts.append((rest, _made(work, work.lean, usage, _rows(columns, rest), len(rest))))
    report(hits, len(missed))
    return merged(parts, rows)


def _joined(*leaves: Any) -> Column:
    return Objects(list(leaves)) if size_of(leaves[0]) >= _APART_FROM else column_of(leaves)


def _rows(columns: Sequence[Column], chosen: Indices) -> list[Column]:
    first, stop = int(chosen[0]), int(chosen[-1]) + 1
    return [
        c.slice(first, stop) if stop - first == len(chosen) else c.take(chosen) for c in columns
    ]


def _made(
    work: CostlyWork, step: Step, usage: Usage, columns: Sequence[Column], rows: int
) -> Outcome:
    began = perf_counter()
    outcome = step(columns, rows)
    usage.note_rest(seconds := perf_counter() - began)
    if step is work.whole and (made := rows - len(outcome.errors)):
        given = sum(column.nbytes for column in columns)
        usage.note_work(made, seconds, cost_of(outcome.columns, made), given)
    return outcome


def _made_and_kept(
    work: CostlyWork, usage: Usage, columns: Sequence[Column], keys: list[bytes], missed: Indices
) -> list[Part]:
    """The outcomes for as many of the first missed rows as may be kept, a bundle at a time."""
    parts: list[Part] = []
    while len(missed):
        size = usage.bytes_a_row or _BUNDLE_BYTES  # the first row is made alone, to learn it
        count = min(max(int(_BUNDLE_BYTES / size), 1), len(missed))
        allowed = usage.allowance(int(count * usage.bytes_a_row))
        if not (count := min(count, int(allowed / (usage.bytes_a_row or 1)))):
            break
        chosen, missed = missed[:count], missed[count:]
        made = _made(work, work.whole, usage, _rows(columns, chosen), count)
        good = np.delete(chosen, list(made.errors)).tolist()
        parts.append((chosen, _kept(work, usage, [keys[row] for row in good], made)))
    return parts


def _kept(work: CostlyWork, usage: Usage, keys: list[bytes], made: Outcome) -> Outcome:
    """The same outcome from the store's copy, so that the next bundle reuses this one's memory."""
    if not keys:
        return made
    copy = kept_copy(made.columns)
    if (bundle := STORE.add(work.function, keys, copy, usage.seconds_a_row)) is not None:
        usage.note_kept(bundle, cost_of(copy, len(keys)))
    return Outcome(copy, made.errors)
