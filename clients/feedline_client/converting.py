"""Replaces the numeric leaves of an element with a framework's arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline_wire import Ragged, Sparse


class Converter(ABC):
    """Strings stay as they are, also in a `Sparse` or a `Ragged`."""

    @abstractmethod
    def array(self, array: NDArray[Any], path: str) -> Any: ...

    @abstractmethod
    def sparse(self, sparse: Sparse, path: str) -> Any: ...

    @abstractmethod
    def ragged(self, ragged: Ragged, path: str) -> Any: ...

    def __call__(self, value: Any, path: str = "batch") -> Any:
        if isinstance(value, dict):
            return {key: self(child, f"{path}[{key!r}]") for key, child in value.items()}
        if isinstance(value, tuple):
            return tuple([self(child, f"{path}[{index}]") for index, child in enumerate(value)])
        if not _is_numeric(value):
            return value
        if isinstance(value, Sparse):
            return self.sparse(value, path)
        if isinstance(value, Ragged):
            return self.ragged(value, path)
        return self.array(np.asarray(value), path)


def ragged_parts(ragged: Ragged, convert: Callable[[NDArray[Any]], Any]) -> Ragged:
    """A `Ragged` whose arrays are converted."""
    inner = ragged.values
    values = ragged_parts(inner, convert) if isinstance(inner, Ragged) else convert(inner)
    return Ragged(values, convert(ragged.row_splits))


def without_times(array: NDArray[Any]) -> NDArray[Any]:
    """No framework has dates or durations, so they become counts of their unit."""
    return array.view(np.int64) if array.dtype.kind in "mM" else array


def _is_numeric(leaf: Any) -> bool:
    while isinstance(leaf, Sparse | Ragged):
        leaf = leaf.values
    return isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind not in "OUS"
