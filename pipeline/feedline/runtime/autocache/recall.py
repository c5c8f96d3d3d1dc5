"""Costly work on a block: the results that are found, those that are made and kept, the rest."""

from collections.abc import Callable, Iterator, Sequence
from time import thread_time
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
from feedline.runtime.autocache.usage import usage_of

_BUNDLE_BYTES = 1 << 24
_APART_FROM = 1 << 14  # bytes; larger results are handed on where they lie


def recalled(
    report: Callable[[int, int], None],
    work: CostlyWork,
    columns: Sequence[Column],
    rows: int,
    run: object,
) -> Outcome:
    """The outcome that `work` would give. `report` is told the hits and the misses.

    `run` stands for one pass of one reader.
    """
    recall = _Recall(work, columns, rows)
    outcome = recall.outcome(run)
    report(recall.hits, rows - recall.hits)
    return outcome


class _Recall:
    def __init__(self, work: CostlyWork, columns: Sequence[Column], rows: int) -> None:
        self._work, self._columns, self._rows = work, columns, rows
        self._usage = usage_of(work.function, work.source)
        self._working = 0.0
        """This thread's time in the work itself."""
        self.hits = 0

    def outcome(self, run: object) -> Outcome:
        usage, work, began = self._usage, self._work, thread_time()
        try:
            keys = keys_of(self._columns) if usage.looks_up(run, self._rows) else None
        except NoKey:
            keys = None
        if keys is None:  # whole results show when cheap work has become costly
            return self._made(work.lean if usage.is_costly else work.whole, np.arange(self._rows))

        found, spared = STORE.find(work.function, keys)
        is_hit = np.fromiter(map(bool, found), bool, self._rows)
        missed, parts = np.flatnonzero(~is_hit), []
        self.hits = self._rows - len(missed)
        if self.hits:
            results = map_tree(_joined, *(entry[1] for entry in found if entry))
            parts.append((np.flatnonzero(is_hit), Outcome(results, {})))
            pace.spare(spared)
        if not len(missed):
            return parts[0][1]
        usage.note_misses([keys[row] for row in missed.tolist()] if self.hits else keys)
        parts += (kept := list(self._made_and_kept(keys, missed)))
        if len(rest := missed[sum(len(chosen) for chosen, _ in kept) :]):
            parts.append((rest, self._made(work.lean, rest)))
        outcome = merged(parts, self._rows)
        usage.note_waste(max(thread_time() - began - self._working - spared, 0), bool(kept))
        return outcome

    def _made(self, step: Step, chosen: Indices) -> Outcome:
        first, stop, rows = int(chosen[0]), int(chosen[-1]) + 1, len(chosen)
        columns = [
            c.slice(first, stop) if stop - first == rows else c.take(chosen) for c in self._columns
        ]
        began, cpu_began = self._work.clock(), thread_time()
        outcome = step(columns, rows)
        self._working += thread_time() - cpu_began
        self._usage.note_busy(seconds := self._work.clock() - began)
        if step is self._work.whole and (made := rows - len(outcome.errors)):
            given = sum(column.nbytes for column in columns)
            self._usage.note_work(made, seconds, cost_of(outcome.columns, made), given)
        return outcome

    def _made_and_kept(self, keys: list[bytes], missed: Indices) -> Iterator[Part]:
        """The outcomes for as many of the first missed rows as may be kept, a bundle at a time.

        They are the store's copies, so that the next bundle is made in the memory of this one.
        """
        usage, function = self._usage, self._work.function
        while len(missed):
            size = usage.bytes_a_row  # unknown until the first row has been made, alone
            count = min(max(int(_BUNDLE_BYTES / size), 1), len(missed)) if size else 1
            if not (count := min(count, int(usage.allowance(int(count * size)) / (size or 1)))):
                return
            chosen, missed = missed[:count], missed[count:]
            results, errors = self._made(self._work.whole, chosen)
            if good := [keys[row] for row in np.delete(chosen, list(errors)).tolist()]:
                results = kept_copy(results)
                if (bundle := STORE.add(function, good, results, usage.seconds_a_row)) is not None:
                    usage.note_kept(bundle, cost_of(results, len(good)))
            yield chosen, Outcome(results, errors)


def _joined(*leaves: Any) -> Column:
    return Objects(list(leaves)) if size_of(leaves[0]) >= _APART_FROM else column_of(leaves)
