"""Runs one call on a block: by a block form, in groups of one shape, or row by row."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from feedline.elements.columns import (
    Column,
    Dense,
    Objects,
    Strings,
    Varying,
    column_of,
    concat_columns,
    size_of,
)
from feedline.elements.segments import Indices
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree, map_tree
from feedline.elements.values import frozen
from feedline.expr import limits
from feedline.expr.expression import Call, Expr, holes
from feedline.expr.outcome import Outcome
from feedline.expr.primitive import Form, Suspects
from feedline.expr.rowwise import Reader, invoker, row_function, site_keys, specialized
from feedline.expr.stopping import check_wanted
from feedline.expr.typing import PythonSpec, fixed_bytes
from feedline_wire import AccessError, RunError

NOT_A_ROWS_FAULT = (MemoryError, OSError, RunError, AccessError)
_SMALL_ROW_BYTES = 1 << 14
_ROWS_A_GROUP = 4
_ALL_DENSE = frozenset([Dense]).issuperset

Part: TypeAlias = tuple[Indices, Outcome]


class Kernel:
    def __init__(self, call: Call) -> None:
        primitive = specialized(call)
        self._call, self._planned = call, primitive.planned
        self._row = invoker(row_function(call, primitive), call, self._read)
        given = primitive.signature.bind(*call.args, **call.kwargs).arguments
        varying = {primitive.role(key) for key, value in given.items() if holes(value)}
        self._whole, self._dense, self._ragged = (
            None if form is None or "loose" in varying else self._bound(form)
            for form in (primitive.whole, primitive.dense, primitive.ragged)
        )
        # Where sizes come from values, the forms reserve memory themselves.
        sized_by_shapes = primitive.grows and not call.spec.is_fixed and not primitive.random
        self._sized = sized_by_shapes and "per row" not in varying
        self._is_plain = self._dense is not None and not self._sized
        self._rule = invoker(primitive.rule, call, self._read)

    def _read(self, expr: Expr) -> Reader:
        return itemgetter(self._call.inputs.index(expr))

    def _bound(self, form: Form) -> Reader:
        def keyed(row_keys: Dense, *args: Any, **kwargs: Any) -> Column | None:
            return form(site_keys(row_keys.array, self._call.site), *args, **kwargs)

        return invoker(keyed if self._call.primitive.random else form, self._call, self._read)

    def __call__(self, columns: Sequence[Column], rows: int) -> Outcome:
        try:
            result = self._whole(columns) if self._whole else None
            if self._planned:
                result = self._planned(columns, rows)
            if result is None and self._is_plain and _ALL_DENSE(map(type, columns)):
                result = self._dense(columns)  # type: ignore[misc]
            elif result is None and (self._dense or self._ragged):
                columns = [c if isinstance(c, Dense) else _as_arrays(c) for c in columns]
                result = self._by_form(columns, rows)
            if result is not None:
                return Outcome(result, {})
        except Suspects as suspects:
            doubtful, sound = np.flatnonzero(suspects.rows), np.flatnonzero(~suspects.rows)
            return merged([on(doubtful, self._by_rows, columns), on(sound, self, columns)], rows)
        except NOT_A_ROWS_FAULT:
            raise
        except Exception:
            # Each row then gives its own error, or its result.
            return self._by_rows(columns, rows)
        groups = _groups(columns, rows) if self._dense else []
        if not groups:
            return self._by_rows(columns, rows)
        return merged(_within_limit(groups, lambda g: on(g, self._uniform, columns)), rows)

    def _by_form(self, columns: Sequence[Column], rows: int) -> Any:
        form = self._dense
        for column in columns:
            if isinstance(column, Varying):
                form = self._ragged
            elif not isinstance(column, Dense):
                return None
        if self._sized and form is self._dense:
            size = fixed_bytes(
                self._rule(next(rows_of(self._call, [c.slice(0, 1) for c in columns], 1)))
            )
            limits.check_row_bytes(size)
            if rows > 1 and rows * size > limits.STEP_BYTES:
                raise limits.BlockTooLarge
        return form(columns) if form else None

    def _uniform(self, columns: Sequence[Column], rows: int) -> Outcome:
        return self([column.as_dense() or column for column in columns], rows)

    def _by_rows(self, columns: Sequence[Column], rows: int) -> Outcome:
        row, spec = self._row, self._call.spec
        measured = (rows > 1 and not fixed_bytes(spec)) or getattr(spec, "is_string", False)
        results, errors, nbytes = [], {}, 0
        for index, values in enumerate(rows_of(self._call, columns, rows)):
            if not index & 15:
                check_wanted()
            try:
                results.append(row(values))
            except NOT_A_ROWS_FAULT:
                raise
            except Exception as error:
                errors[index] = error.with_traceback(None)
                continue
            if measured and (nbytes := nbytes + size_of(results[-1])) > limits.STEP_BYTES and index:
                raise limits.BlockTooLarge
        if self._call.primitive.apart and any(size_of(r) >= _SMALL_ROW_BYTES for r in results):
            return Outcome(Objects(results), errors)
        return Outcome(_column(results, spec) if results else None, errors)


def rows_of(call: Call, columns: Sequence[Column], rows: int) -> Iterator[tuple[Any, ...]]:
    """The values of a call's inputs for each row, as row functions take them."""
    return zip(*map(_leaves, call.inputs, columns), strict=True) if columns else repeat((), rows)


def _leaves(expr: Expr, column: Column) -> Any:
    if isinstance(expr.spec, PythonSpec) and isinstance(column, Dense):
        return column.array.tolist()
    return column.rows()


def _column(results: list[Any], spec: Any) -> Column:
    if isinstance(spec, PythonSpec):
        try:
            return Dense(np.array(results, spec.dtype))
        except OverflowError:  # Python's integers are exact beyond 64 bits
            return Objects(results)
    return column_of(results) if isinstance(spec, ArraySpec) else Objects(results)


def repeated(constant: Any, rows: int) -> Column:
    """A read-only column with one leaf in every row."""
    if isinstance(constant, str | bytes):
        constant = np.array(constant, object)
    elif type(constant) is int and constant.bit_length() > 63:
        return Objects([constant] * rows)
    elif not isinstance(constant, np.ndarray | np.generic | int | float | complex):
        return Objects([constant] * rows).frozen()
    return Dense(frozen(np.broadcast_to(constant, (rows, *np.shape(constant)))))


def _as_arrays(column: Column) -> Column:
    """The column as `Dense` or `Varying`, unless that would mean copying large rows."""
    if isinstance(column, Strings | Varying):
        return column.as_dense() or column
    if isinstance(column, Objects) and column.nbytes < _SMALL_ROW_BYTES * len(column):
        return column.as_dense() or column.as_varying() or column
    return column


def _groups(columns: Sequence[Column], rows: int) -> list[Indices]:
    """The rows by their shapes, or nothing if the groups would be too small to pay."""
    shapes = [column.shapes for column in columns if isinstance(column, Varying)]
    if not shapes or not all(isinstance(column, Dense | Varying) for column in columns):
        return []
    table = np.concatenate(shapes, axis=1)
    order = np.lexsort(table.T)
    edges = np.flatnonzero(np.diff(table[order], axis=0).any(axis=1)) + 1
    return np.split(order, edges) if len(edges) * _ROWS_A_GROUP < rows else []


def _within_limit(groups: Sequence[Indices], run: Callable[[Indices], Part]) -> list[Part]:
    parts, nbytes = [], 0
    for group in groups:
        parts.append(run(group))
        result = parts[-1][1].columns
        if (nbytes := nbytes + (result.nbytes if result else 0)) > limits.STEP_BYTES:
            raise limits.BlockTooLarge
    return parts


def on(
    chosen: Indices, run: Callable[[Sequence[Column], int], Outcome], columns: Sequence[Column]
) -> Part:
    """The outcome for some of the rows."""
    if not len(chosen):
        return chosen, Outcome(None, {})
    return chosen, run([column.take(chosen) for column in columns], len(chosen))


def merged(parts: Sequence[Part], rows: int) -> Outcome:
    """The outcome for all rows, from those for parts that cover them."""
    errors: dict[int, BaseException | str] = {}
    trees: list[Tree] = []
    places = []
    for chosen, (columns, failed) in parts:
        if failed:
            errors.update(zip(chosen[list(failed)].tolist(), failed.values(), strict=True))
            chosen = np.delete(chosen, list(failed))
        if len(chosen):
            trees.append(columns)
            places.append(chosen)
    if len(trees) < 2:
        return Outcome(trees[0] if trees else None, errors)
    place = np.concatenate(places)
    order = np.full(rows, -1)
    order[place] = np.arange(len(place))
    if errors:
        order = order[order >= 0]
    return Outcome(map_tree(lambda *pieces: concat_columns(*pieces).take(order), *trees), errors)
