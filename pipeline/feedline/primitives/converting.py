"""A cast to floats that is put off, so that the arithmetic after it can do both in one pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Dense
from feedline.elements.picking import is_pending
from feedline.loading import is_loaded, lazy
from feedline.primitives.forms import aligned
from feedline.remembering import cached_property

kernels = lazy("feedline.primitives.image.kernels")

# In values. The kernel is twice as fast, but only a long job repays the loading of numba.
_LARGE_BLOCK, _LONG_JOB = 1 << 18, 1 << 29


class Converted(Dense):
    _divided = 0
    """How many pixels this process has divided in large blocks."""

    def __init__(self, source: Dense, dtype: np.dtype[Any]) -> None:
        self._source, self.dtype = source, dtype

    def __len__(self) -> int:
        return len(self._source)

    @cached_property
    def array(self) -> NDArray[Any]:
        return self._source.array.astype(self.dtype, order="C")

    def combined(self, ufunc: np.ufunc, loop: Any, constant: Any) -> Dense:
        """NumPy converts a few values at a time, as it needs them."""
        if ufunc is np.divide and np.ndim(constant) == 0 and self._suits_kernel():
            return Dense(self._by_kernel(constant))
        arrays = aligned([self._source, constant])
        return Dense(ufunc(*arrays, signature=loop, casting="unsafe", order="C"))

    def _suits_kernel(self) -> bool:
        rows, size = _stored(self._source), self._source.nbytes
        if self.dtype != np.float32 or rows.dtype != np.uint8 or size < _LARGE_BLOCK:
            return False
        Converted._divided += size
        return is_loaded("numba") or Converted._divided > _LONG_JOB

    def _by_kernel(self, divisor: Any) -> NDArray[Any]:
        source = self._source
        if is_pending(source) and len(source.sources) == 1:
            rows, chosen = source.sources[0], np.ascontiguousarray(source.within, np.int64)
        else:
            rows, chosen = np.ascontiguousarray(source.array), np.arange(len(self))
        result = np.empty((len(self), *rows.shape[1:]), self.dtype)
        flat_rows, flat_result = (each.reshape(len(each), -1) for each in (rows, result))
        kernels.divide(flat_rows, chosen, np.full(1, divisor, self.dtype), flat_result)
        return result


def converted(column: Dense, dtype: np.dtype[Any]) -> Converted | None:
    """None unless the rows are arrays of integers, and are to become floats."""
    rows = _stored(column)
    is_worth_it = rows.dtype.kind in "biu" and dtype.kind == "f" and rows.ndim > 1
    return Converted(column, dtype) if is_worth_it else None


def _stored(column: Dense) -> NDArray[Any]:
    """An array with rows like the column's. Rows that were only picked are not copied for it."""
    return column.sources[0] if is_pending(column) else column.array
