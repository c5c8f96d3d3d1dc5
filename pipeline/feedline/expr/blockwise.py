"""Runs a region on a block. A row that fails leaves the block there and then."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from feedline.elements.columns import Column, Dense
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import leaves, map_tree
from feedline.expr.expression import Call, Choice, Expr, Region
from feedline.expr.kernel import Kernel, merged, on, repeated
from feedline.expr.outcome import Outcome
from feedline.expr.rowwise import reader
from feedline.expr.shortcut import Shortcut
from feedline.expr.stopping import CHECK_SECONDS, check_holding

Step: TypeAlias = Callable[[Sequence[Any], int], Outcome]

_SPECULATED_UP_TO = 8  # statements; fewer cost less than parting the rows and joining them again


class BlockProgram:
    """Takes a column for each of `inputs`."""

    def __init__(
        self, region: Region, inputs: Sequence[Expr], stand_ins: Mapping[Expr, Expr] = {}
    ) -> None:
        shortcuts = (stand_ins.get(statement) for statement in region.statements)
        covered = {
            e for s in shortcuts if isinstance(s, Shortcut) for e in s.covered.statements[:-1]
        }
        running = {e: stand_ins.get(e, e) for e in region.statements if e not in covered}
        slots = {expr: slot for slot, expr in enumerate([*inputs, *running])}
        outputs = leaves(region.outputs)
        last_use = {expr: user for user in running.values() for expr in user.inputs}
        kept = {output for output in outputs if isinstance(output, Expr)}
        self._steps = [
            (
                _step(statement),
                [slots[expr] for expr in statement.inputs],
                [slots[e] for e in statement.inputs if last_use[e] is statement and e not in kept],
            )
            for statement in running.values()
        ]
        self._constants = [output for output in outputs if not isinstance(output, Expr)]

        def hole(output: Any) -> Expr:
            if not isinstance(output, Expr):
                slots[output := Expr()] = len(slots)
            return output  # type: ignore[no-any-return]

        self._outputs = reader(map_tree(hole, region.outputs), lambda e: itemgetter(slots[e]))

    def __call__(self, columns: Sequence[Column], rows: int) -> Outcome:
        values: list[Any] = list(columns)
        errors: dict[int, BaseException | str] = {}
        alive, due = None, perf_counter() + CHECK_SECONDS
        for step, inputs, done_with in self._steps:
            result, failed = step([values[slot] for slot in inputs], rows)
            for slot in done_with:
                values[slot] = None
            if failed:
                alive = np.arange(rows) if alive is None else alive
                errors.update(zip(alive[list(failed)].tolist(), failed.values(), strict=True))
                kept = np.delete(np.arange(rows), list(failed))
                alive, rows = alive[kept], len(kept)
                if not rows:
                    return Outcome(None, errors)
                values = [v and map_tree(lambda c, k=kept: c.take(k), v) for v in values]
            values.append(result)
            if perf_counter() > due:
                check_holding(values)
                due = perf_counter() + CHECK_SECONDS
        for constant in self._constants:
            values.append(repeated(constant, rows))
        return Outcome(self._outputs(values), errors)


def _step(statement: Expr) -> Step:
    if isinstance(statement, Call):
        return Kernel(statement)
    if isinstance(statement, Shortcut):
        return statement.step
    if isinstance(statement, Choice):
        return _Branches(statement)
    index = statement.index  # type: ignore[attr-defined]
    return lambda values, rows: Outcome(values[0][index], {})


class _Branches:
    def __init__(self, choice: Choice) -> None:
        self._sides = [
            (BlockProgram(side, side.captured), [choice.inputs.index(e) for e in side.captured])
            for side in choice.regions
        ]
        inside = [expr for side in choice.regions for expr in side.walk()]
        self._speculate = (
            not choice.can_fail
            and len(inside) <= _SPECULATED_UP_TO
            and all(_is_number(expr) for expr in [*inside, *choice.picks])
        )

    def __call__(self, columns: Sequence[Column], rows: int) -> Outcome:
        taken = columns[0].as_dense().array  # type: ignore[union-attr]
        count = np.count_nonzero(taken)
        sides = [(run, [columns[slot] for slot in slots]) for run, slots in self._sides]
        if count in (0, rows):
            run, captured = sides[0 if count else 1]
            return run(captured, rows)
        if self._speculate:
            then, otherwise = (run(captured, rows).columns for run, captured in sides)
            if all(isinstance(column, Dense) for column in (*then, *otherwise)):
                chosen = map_tree(lambda a, b: np.where(taken, a.array, b.array), then, otherwise)
                return Outcome(map_tree(Dense, chosen), {})
        parts = zip((np.flatnonzero(taken), np.flatnonzero(~taken)), sides, strict=True)
        return merged([on(chosen, *side) for chosen, side in parts], rows)


def _is_number(expr: Expr) -> bool:
    spec = expr.spec
    return spec is None or (isinstance(spec, ArraySpec) and spec.shape == () and not spec.is_string)
