"""Choosing and joining rows between steps. Large rows are not copied until they are looked at, so
however many steps rearrange them, they are copied once: into the batch."""

from __future__ import annotations

from itertools import accumulate, compress, pairwise
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense, concat_columns
from feedline.elements.segments import Indices
from feedline.remembering import cached_property

_LARGE_ROW = 1 << 11  # bytes
_MOST_KEPT_ALIVE = 16  # rows for each one that is wanted


class Picked(Dense):
    """Row `i` is `sources[which[i]][within[i]]`."""

    def __init__(self, sources: list[NDArray[Any]], which: Indices, within: Indices) -> None:
        self.sources, self.which, self.within = sources, which, within

    def __len__(self) -> int:
        return len(self.which)

    @property
    def nbytes(self) -> int:
        return len(self) * self.sources[0][:1].nbytes

    @cached_property
    def array(self) -> NDArray[Any]:
        model = self.sources[0]
        array = np.empty((len(self), *model.shape[1:]), model.dtype)
        edges = [0, *(np.flatnonzero(self.which[1:] != self.which[:-1]) + 1).tolist(), len(self)]
        for start, stop in pairwise(edges if len(self) else ()):
            # In any other mode, `take` would write to a buffer first.
            self.sources[self.which[start]].take(
                self.within[start:stop], 0, array[start:stop], "clip"
            )
        return array

    def slice(self, start: int, stop: int) -> Dense:
        if "array" in vars(self):
            return super().slice(start, stop)
        return Picked(self.sources, self.which[start:stop], self.within[start:stop])

    def __reduce__(self) -> tuple[Any, ...]:
        return Dense, (self.array,)


def is_pending(column: Column) -> TypeGuard[Picked]:
    return type(column) is Picked and "array" not in vars(column)


def _has_large_rows(column: Column) -> TypeGuard[Dense]:
    if not isinstance(column, Dense) or (array := column.array).ndim == 1:
        return False
    return array[:1].nbytes >= _LARGE_ROW and array.flags.c_contiguous and not array.dtype.hasobject


def _as_picked(column: Column) -> Picked | None:
    if is_pending(column):
        return column
    if _has_large_rows(column):
        return Picked([column.array], np.zeros(len(column), np.int64), np.arange(len(column)))
    return None


def in_one_array(column: Column) -> Picked | None:
    """Large rows by their numbers in the one read-only array that they are all views of, if any."""
    if (picked := _as_picked(column)) is None:
        return None
    model = picked.sources[0]
    owner, size = model.base, model[:1].nbytes
    if not isinstance(owner, np.ndarray) or owner.dtype != model.dtype or not size:
        return None
    if not owner.flags.c_contiguous or owner.nbytes % size:
        return None
    if any(source.base is not owner or source.flags.writeable for source in picked.sources):
        return None
    starts = np.array([source.ctypes.data for source in picked.sources]) - owner.ctypes.data
    if (starts % size).any():
        return None
    rows = owner.view(np.ndarray).reshape(-1, *model.shape[1:])
    rows.flags.writeable = False
    numbers = (starts // size)[picked.which] + picked.within
    return Picked([rows], np.zeros(len(picked), np.int64), numbers)


def _lean(sources: list[NDArray[Any]], which: Indices, within: Indices) -> Dense:
    """The rows, copied now if they are few among those that they would keep alive."""
    if len(sources) > 1 and len(which):
        used = np.bincount(which) > 0
        sources, which = list(compress(sources, used)), (np.cumsum(used) - 1)[which]
    picked = Picked(sources, which, within)
    if len(sources) > 1 and (whole := in_one_array(picked)):
        return whole  # one call copies them all
    # A read-only source is kept by someone else anyway.
    alive = sum(len(source) for source in sources if source.flags.writeable)
    return Dense(picked.array) if alive > _MOST_KEPT_ALIVE * len(which) else picked


def pick(column: Column, indices: Indices) -> Column:
    """As `column.take`."""
    if is_pending(column):
        return _lean(column.sources, column.which[indices], column.within[indices])
    if _has_large_rows(column):
        return _lean([column.array], np.zeros(len(indices), np.int64), indices)
    return column.take(indices)


def strided(column: Column, indices: Indices) -> Column:
    """As `pick`, for two or more indices that rise evenly. Large rows that lie in an array stay
    there, and a server sends them from there."""
    if is_pending(column) or not _has_large_rows(column):
        return pick(column, indices)
    return Dense(column.array[indices[0] : indices[-1] + 1 : indices[1] - indices[0]])


def join(*columns: Column) -> Column:
    """As `concat_columns`."""
    scalars = [each.array for each in columns if type(each) is Dense and each.array.ndim == 1]
    if len(scalars) == len(columns) > 1:
        return Dense(np.concatenate(scalars))
    parts = [part for column in columns if (part := _as_picked(column)) is not None]
    if len(parts) < len(columns) or len({part.sources[0].shape[1:] for part in parts}) > 1:
        return concat_columns(*columns)
    firsts = accumulate((len(part.sources) for part in parts), initial=0)
    which = np.concatenate([part.which + first for part, first in zip(parts, firsts, strict=False)])
    sources = [source for part in parts for source in part.sources]
    return _lean(sources, which, np.concatenate([part.within for part in parts]))
