"""Rows of one shape as batches of one size, which are made only when they are looked at."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Self

from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense, Strings
from feedline.elements.picking import is_pending
from feedline.elements.values import frozen
from feedline.remembering import cached_property

_SHORT_BYTES, _CATEGORY_BYTES = 1 << 10, 40  # on average, with the offset
_MADE_AT_ONCE = 2048
_SAMPLED, _MOST_DISTINCT = 1024, 900  # more suggests over 4,000 values in all


def in_batches(column: Column, size: int) -> Dense | None:
    """Rows of one shape as batches of a size that divides their number, without a copy."""
    if isinstance(column, Strings):
        return _text_batches(column, size)
    if (rows := column.as_dense()) is None:
        return None
    return _Batches(rows, size) if is_pending(rows) else Dense(_folded(rows, size))


def _folded(column: Dense | Strings, size: int) -> NDArray[Any]:
    rows = column.as_dense().array
    return rows.reshape((len(rows) // size, size, *rows.shape[1:]))


class _Batches(Dense):
    """Whichever worker looks at them first copies their rows."""

    def __init__(self, members: Dense | Strings, size: int) -> None:
        self._members, self._size = members, size

    def __len__(self) -> int:
        return len(self._members) // self._size

    @property
    def nbytes(self) -> int:
        return self._members.nbytes

    @cached_property
    def array(self) -> NDArray[Any]:
        return _folded(self._members, self._size)

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self._between(start, stop), self._size)

    def _between(self, start: int, stop: int) -> Dense | Strings:
        return self._members.slice(start * self._size, stop * self._size)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dense, (self.array,)


class _TextBatches(_Batches):
    """Making the objects of short strings is most of what a text table costs. They are made as
    they are read: a whole block's would overflow the processor's caches, and have Python map and
    unmap memory for them."""

    @cached_property
    def array(self) -> NDArray[Any]:
        return frozen(_folded(self._members, self._size))

    def rows(self) -> Iterator[Any]:
        if "array" in vars(self):
            yield from self.array
            return
        step = _MADE_AT_ONCE // self._size or 1
        for start in range(0, len(self), step):
            yield from _folded(self._between(start, min(start + step, len(self))), self._size)

    def map_arrays(self, fn: Callable[[NDArray[Any]], NDArray[Any]]) -> Dense:
        return _TextBatches(self._members, self._size)


def _text_batches(strings: Strings, size: int) -> Dense:
    count, arrow = len(strings), strings.arrow
    each = strings.nbytes // count
    if each > _SHORT_BYTES or count <= _MADE_AT_ONCE:
        return Dense(_folded(strings, size))
    may_repeat = each <= _CATEGORY_BYTES and count >= 8 * _SAMPLED
    if may_repeat and len(arrow.slice(0, _SAMPLED).unique()) <= _MOST_DISTINCT:
        encoded = arrow.dictionary_encode()  # so that equal strings share an object
        values = Strings(encoded.dictionary).as_dense().array
        return Dense(values.take(encoded.indices.to_numpy()).reshape(-1, size))
    return _TextBatches(strings, size)
