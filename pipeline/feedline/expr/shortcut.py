"""One step in the place of a run of statements, by a rule's choice."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from feedline.expr.expression import Expr, Region, holes
from feedline.expr.outcome import Outcome


class Shortcut(Expr):
    """Stands in for the last statement of `covered`, and does the work of them all."""

    def __init__(self, covered: Region, step: Callable[[Sequence[Any], int], Outcome]) -> None:
        self.covered, self.inputs, self.step = covered, covered.captured, step


def runs_of(
    region: Region, may_end: Callable[[Expr], bool], may_join: Callable[[Expr], bool]
) -> Iterator[Region]:
    """The longest runs of neighbouring statements of which others read only the last.

    Nothing moves, so a row that would fail in two statements still fails in the first.
    """
    statements, end = region.statements, len(region.statements)
    last_read = {e: at for at, statement in enumerate(statements) for e in statement.inputs}
    last_read |= dict.fromkeys(holes(region.outputs), end)
    while end:
        start = end - 1
        if may_end(statements[start]) and may_join(statements[start]):
            while start and may_join(before := statements[start - 1]):
                if last_read.get(before, end) >= end:
                    break
                start -= 1
            yield _as_region(statements[start:end])
        end = start


def _as_region(statements: list[Expr]) -> Region:
    """Not sealed, which would change the statements themselves."""
    run = Region()
    run.statements, run.outputs, run.named = statements, statements[-1], set(statements)
    read = (expr for statement in statements for expr in statement.inputs)
    run.captured = tuple(dict.fromkeys(expr for expr in read if expr not in run.named))
    return run
