"""Calls a function that is declared `batched` once for a whole block."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline import keys
from feedline.elements.columns import Column, Dense, column_of, concat_columns, map_leaf_arrays
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree, map_tree
from feedline.expr.outcome import Outcome
from feedline.python.declaration import undeclared
from feedline.python.job import Job, for_user
from feedline.python.results import Allocate, conformed
from feedline_wire import DataError, SpecError


def job_for(fn: Callable[..., Any], seeded: bool) -> Job:
    """The job that calls this function as it is declared."""
    return (BatchedJob if undeclared(fn)[1].batched else Job)(fn, seeded)


class BatchedJob(Job):
    def _first_result(self, arguments: tuple[Tree, ...]) -> Any:
        return _row(self._call_batched(arguments, [0]), 0)

    def _call_batched(self, arguments: tuple[Tree, ...], row_keys: list[int]) -> Any:
        def rngs() -> list[np.random.Generator]:
            return [np.random.default_rng(keys.derive(key, 1)) for key in row_keys]

        return self.call(map_tree(_whole, arguments), row_keys[0], rngs)

    def evaluate(
        self,
        arguments: tuple[Tree, ...],
        row_keys: list[int],
        spec: Tree,
        allocate: Allocate = np.empty,
    ) -> Outcome:
        rows = len(row_keys)
        try:
            result = self._call_batched(arguments, row_keys)
            return Outcome(_as_columns(result, rows, spec), {})
        except (DataError, SpecError) as error:
            if rows == 1:
                return Outcome(None, {0: str(error)})
        # Halving finds the rows that are to blame, so that block sizes do not show.
        columns, errors = [], {}
        for start, stop in ((0, rows // 2), (rows // 2, rows)):
            half = map_tree(lambda column: column.slice(start, stop), arguments)  # noqa: B023
            outcome = self.evaluate(half, row_keys[start:stop], spec)
            errors.update({start + row: error for row, error in outcome.errors.items()})
            if len(outcome.errors) < stop - start:
                columns.append(outcome.columns)
        return Outcome(map_tree(concat_columns, *columns) if columns else None, errors)


def _whole(column: Column) -> Any:
    dense = column.as_dense()
    return (
        np.array(dense.array)
        if dense
        else [for_user(row) for row in column.map_arrays(np.array).rows()]
    )


def _row(result: Any, row: int) -> Any:
    try:
        return map_tree(lambda batch: batch[row], result)
    except (TypeError, IndexError, KeyError):
        raise SpecError(
            "a batched function must return an array or a list with an entry for each row"
        ) from None


def _as_columns(result: Any, rows: int, spec: Tree) -> Tree:
    def column(leaf_spec: Any, batch: Any) -> Column:
        if len(batch) != rows:
            raise SpecError(f"a batched function got {rows} rows, but returned {len(batch)}")
        if (
            isinstance(batch, np.ndarray)
            and isinstance(leaf_spec, ArraySpec)
            and not batch.dtype.hasobject
        ):
            shape = None if leaf_spec.shape is None else (rows, *leaf_spec.shape)
            return Dense(np.array(conformed(batch, leaf_spec.with_shape(shape)), order="C"))
        return column_of([map_leaf_arrays(np.array, conformed(item, leaf_spec)) for item in batch])

    first = _row(result, 0)
    conformed(first, spec)
    return map_tree(column, spec, result)
