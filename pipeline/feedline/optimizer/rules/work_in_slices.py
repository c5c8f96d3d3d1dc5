from collections.abc import Sequence
from time import perf_counter

from feedline.elements.columns import Column, concat_columns
from feedline.expr import limits
from feedline.expr.blockwise import BlockProgram
from feedline.expr.expression import Call, Expr
from feedline.expr.function import Function
from feedline.expr.outcome import Outcome
from feedline.expr.primitive import Effort
from feedline.expr.shortcut import Shortcut, runs_of
from feedline.graph.node import Node
from feedline.graph.pace import Pace
from feedline.operators.mapping import Map
from feedline.optimizer.setting import Setting


def work_in_slices(node: Node, setting: Setting) -> Node | None:
    """Takes a few pictures or sounds at a time from their files to their final size.

    Before: a map decodes a whole batch, and then crops or resizes all of it.

    After: it does both for a few elements at a time, so their memory is used again while it is
    still in the processor's cache.

    Safe: the calls and their order are the same for each element, whose result never depends on
    its block.
    """
    if not isinstance(node, Map) or not isinstance(fn := node.fn, Function):
        return None
    if fn.effort < Effort.DECODING:
        return None
    shortcuts = {
        run.outputs: Shortcut(run, _InSlices(BlockProgram(run, run.captured, fn.stand_ins)))
        for run in runs_of(fn.region, _is_apart, lambda _: True)
        if any(map(_decodes, run.statements[:-1]))
        and not isinstance(getattr(fn.stand_ins.get(run.outputs), "step", None), _InSlices)
    }
    return node.copy(fn=fn.with_stand_ins(shortcuts)) if shortcuts else None


def _decodes(statement: Expr) -> bool:
    return isinstance(statement, Call) and statement.primitive.effort is Effort.DECODING


def _is_apart(statement: Expr) -> bool:
    """Whether large results stay in arrays of their own, so that joining slices copies nothing."""
    return isinstance(statement, Call) and statement.primitive.apart


class _InSlices:
    def __init__(self, program: BlockProgram) -> None:
        self._program, self._pace = program, Pace()

    def __call__(self, columns: Sequence[Column], rows: int) -> Outcome:
        results, errors, start, nbytes = [], {}, 0, 0
        while start < rows:
            size, began = min(self._pace.rows, rows - start), perf_counter()
            try:
                made, failed = self._program([c.slice(start, start + size) for c in columns], size)
            except limits.BlockTooLarge:
                self._pace.rows = 1
                raise
            self._pace.record(size, 0, perf_counter() - began)
            errors.update({start + row: error for row, error in failed.items()})
            if len(failed) < size:
                results.append(made)
                if (nbytes := nbytes + made.nbytes) > limits.STEP_BYTES and start:
                    raise limits.BlockTooLarge
            start += size
        return Outcome(concat_columns(*results) if results else None, errors)
