"""Batches of short strings. Making their Python objects is most of what a text table costs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

from feedline.elements.columns import Dense, Strings
from feedline.elements.values import frozen
from feedline.remembering import cached_property

_SHORT_BYTES, _CATEGORY_BYTES = 1 << 10, 40  # on average, with the offset
_MADE_AT_ONCE = 2048
_SAMPLED, _MOST_DISTINCT = 1024, 900  # more suggests over 4,000 values in all


class _TextBatches(Dense):
    """Its objects are made as they are read: a whole block's would overflow the processor's
    caches, and have Python map and unmap memory for them."""

    def __init__(self, strings: Strings, size: int) -> None:
        self._strings, self._size = strings, size

    def __len__(self) -> int:
        return len(self._strings) // self._size

    @property
    def nbytes(self) -> int:
        return self._strings.nbytes

    @cached_property
    def array(self) -> NDArray[Any]:
        return frozen(self._made(0, len(self)))

    def _made(self, start: int, stop: int) -> NDArray[Any]:
        strings = self._strings.slice(start * self._size, stop * self._size)
        return strings.as_dense().array.reshape(-1, self._size)

    def slice(self, start: int, stop: int) -> Dense:
        return _TextBatches(self._strings.slice(start * self._size, stop * self._size), self._size)

    def rows(self) -> Iterator[Any]:
        if "array" in vars(self):
            yield from self.array
            return
        step = _MADE_AT_ONCE // self._size or 1
        for start in range(0, len(self), step):
            yield from self._made(start, min(start + step, len(self)))

    def map_arrays(self, fn: Callable[[NDArray[Any]], NDArray[Any]]) -> Dense:
        return _TextBatches(self._strings, self._size)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dense, (self.array,)


def text_batches(strings: Strings, size: int) -> Dense:
    """The strings as batches of a size that divides their number."""
    count, arrow = len(strings), strings.arrow
    each = strings.nbytes // count
    if each > _SHORT_BYTES or count <= _MADE_AT_ONCE:
        return Dense(strings.as_dense().array.reshape(-1, size))
    may_repeat = each <= _CATEGORY_BYTES and count >= 8 * _SAMPLED
    if may_repeat and len(arrow.slice(0, _SAMPLED).unique()) <= _MOST_DISTINCT:
        encoded = arrow.dictionary_encode()  # so that equal strings share an object
        values = Strings(encoded.dictionary).as_dense().array
        return Dense(values.take(encoded.indices.to_numpy()).reshape(-1, size))
    return _TextBatches(strings, size)
