"""Replaces the numeric leaves of an element with a framework's arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from feedline_wire import Ragged, Sparse

Keys: TypeAlias = tuple[str | int, ...]
"""The way from an element to one of its leaves."""

_NUMPY, _STRING_KINDS = (np.ndarray, np.generic), "OUS"


class Converter(ABC):
    """Strings stay as they are, also in a `Sparse` or a `Ragged`."""

    @abstractmethod
    def array(self, array: NDArray[Any], path: Keys) -> Any: ...

    @abstractmethod
    def sparse(self, sparse: Sparse, path: Keys) -> Any: ...

    @abstractmethod
    def ragged(self, ragged: Ragged, path: Keys) -> Any: ...

    def convert(self, value: Any, path: Keys = ()) -> Any:
        if isinstance(value, _NUMPY):
            if value.dtype.kind in _STRING_KINDS:
                return value
            return self.array(np.asarray(value), path)
        if isinstance(value, dict):
            return {key: self.convert(child, (*path, key)) for key, child in value.items()}
        if isinstance(value, tuple):
            return tuple([self.convert(child, (*path, index)) for index, child in enumerate(value)])
        if isinstance(value, Sparse) and _holds_numbers(value):
            return self.sparse(value, path)
        if isinstance(value, Ragged) and _holds_numbers(value):
            return self.ragged(value, path)
        return value


def ragged_parts(ragged: Ragged, convert: Callable[[NDArray[Any]], Any]) -> Ragged:
    """A `Ragged` whose arrays are converted."""
    inner = ragged.values
    values = ragged_parts(inner, convert) if isinstance(inner, Ragged) else convert(inner)
    return Ragged(values, convert(ragged.row_splits))


def without_times(array: NDArray[Any]) -> NDArray[Any]:
    """No framework has dates or durations, so they become counts of their unit."""
    return array.view(np.int64) if array.dtype.kind in "mM" else array


def _holds_numbers(leaf: Sparse | Ragged) -> bool:
    values = leaf.values
    if isinstance(values, Ragged):
        return _holds_numbers(values)
    return isinstance(values, _NUMPY) and values.dtype.kind not in _STRING_KINDS
