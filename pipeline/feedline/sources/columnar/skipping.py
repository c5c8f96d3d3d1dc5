"""A Parquet source less the row groups and partitions that the filters after it would drop."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.tree import Tree
from feedline.expr.function import Function
from feedline.graph.arguments import Workers, derived
from feedline.graph.context import Context
from feedline.graph.node import Node
from feedline.graph.tasks import Task, TaskSource
from feedline.loading import lazy
from feedline.operators.mapping import Fused
from feedline.remembering import cached_property
from feedline.sources.columnar.layout import Extremes, Layout
from feedline.sources.columnar.source import FromParquet
from feedline.sources.columnar.verdicts import Range, Ranges, rejected
from feedline.sources.storage.stored import StoredFile
from feedline.sources.tables import arrow
from feedline.sources.tables.targets import EXACT, Target

pa = lazy("pyarrow")

# For each kind of stored value, those that it becomes with its order kept.
_ORDERED_AS = {"b": "biuf", "i": "iuf", "u": "iuf", "f": "f", "M": "M", "U": "U", "S": "S"}


class SkipRowGroups(Fused, TaskSource, op="skip_row_groups", internal=True):
    """Its states are the source's own, but the slots after one are not, hence another `op`."""

    source: FromParquet = derived()
    filters: tuple[Function, ...] = derived()

    def prepare(self) -> Tree:
        return self.source.spec

    @property
    def parts(self) -> tuple[Node, ...]:
        return (self.source,)

    @cached_property
    def _kept(self) -> dict[int, NDArray[np.bool_]]:
        """For the files met so far, which groups are read."""
        return {}

    @property
    def num_parallel_reads(self) -> Workers:
        return self.source.num_parallel_reads

    def tasks(self, ctx: Context, state: Any) -> Iterator[Task]:
        return self.source.tasks_on(ctx, state, self._layout)

    def _layout(self, file: int) -> Layout | None:
        if file in self._kept and not self._kept[file].any():
            return None
        layout = self.source.layout(file)
        if file not in self._kept:
            with StoredFile(self.source.listing, file) as stored:
                found = rejected(
                    self.filters, cache(lambda n: self._ranges(file, stored, layout, n))
                )
            self._kept[file] = np.broadcast_to(~found, len(layout.rows))
        layout.keep(self._kept[file])
        return layout

    def _ranges(self, file: int, stored: StoredFile, layout: Layout, name: str) -> Ranges | None:
        target = self.source.row.parts[name]
        if name not in layout.schema.names:  # a partition, or a column that only other files have
            value, fails = _as_given(pa.repeat(self.source.partitions[file].get(name), 1), target)
            return Ranges([Range(value, value, np.True_)], fails)
        extremes = layout.extremes(stored, name)
        return None if extremes is None else _ranges_within(extremes, target)


def _ranges_within(extremes: Extremes, target: Target) -> Ranges | None:
    stored, dtype = extremes.low.type, target.dtype
    own = np.dtype(arrow.kind_of(extremes.low, target.name).type)
    if dtype.kind not in _ORDERED_AS.get(own.kind, ""):
        return None
    (low, low_fails), (high, high_fails) = (_as_given(each, target) for each in extremes[:2])
    unknown = ~extremes.are_stated | low_fails | high_fails | ~(low <= high)
    if dtype.kind == "f" and own != dtype:  # values between these could fail where they do not
        unknown |= np.maximum(np.abs(low), np.abs(high), dtype=np.float64) >= EXACT
    gap, gap_fails = _as_given(pa.nulls(1, stored), target)
    parts = [Range(low, high, extremes.has_values), Range(gap, gap, extremes.has_gaps)]
    if own.kind == "f":  # statistics leave NaN out
        nan, _ = _as_given(pa.array([np.nan], stored), target)
        parts.append(Range(nan, nan, extremes.has_values))
    return Ranges(parts, unknown & extremes.has_values | gap_fails & extremes.has_gaps)


def _as_given(array: Any, target: Target) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Stored values as the filters would get them, and which would fail their rows instead."""
    column, misfits = arrow.leaf_column(array, target)
    return column.as_dense().array, np.isin(np.arange(len(array)), list(misfits))
