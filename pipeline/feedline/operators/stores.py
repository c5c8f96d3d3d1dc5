"""Numbered places for one leaf of many rows, written and read many at a time."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense, Objects, Strings, Varying, map_leaf_arrays
from feedline.elements.picking import Picked, in_one_array
from feedline.elements.segments import Indices, gather_runs, runs_as_binary
from feedline.elements.spec import ArraySpec, LeafSpec
from feedline.loading import lazy

pa = lazy("pyarrow")

_SMALL_ROW = 1 << 12  # bytes; such rows would cost more as Python objects than to copy
_MOST_SPARE = 1 << 24  # values; up to this, a log gets much spare room, to be compacted less often


class Store(Protocol):
    def put(self, places: Indices, column: Column) -> None: ...

    def take(self, places: Indices) -> Column: ...


def store_for(spec: LeafSpec, example: Column) -> Store:
    """A store for columns of this spec, of which one is given."""
    is_small = example.nbytes <= _SMALL_ROW * len(example)
    if not isinstance(spec, ArraySpec):
        return _Objects()
    if isinstance(example, Strings) and is_small:
        return _Strings(example.arrow.type)
    if spec.is_fixed:
        return _Borrowed(rows.sources[0]) if (rows := in_one_array(example)) else _Fixed()
    return _Varying() if spec.shape and not spec.is_string and is_small else _Objects()


class Places:
    """An array by place, which grows: a buffer may be far larger than its input."""

    def __init__(self) -> None:
        self.array: NDArray[Any] = np.empty(0, np.int64)

    def reach(self, places: Indices, values: NDArray[Any]) -> None:
        """Makes room at these places for rows like these. A new place holds zeros."""
        if (needed := int(places.max(initial=-1)) + 1) > len(self.array):
            # The spare half takes no memory until it is written.
            larger = np.zeros((max(needed, 2 * len(self.array)), *values.shape[1:]), values.dtype)
            if len(self.array):
                larger[: len(self.array)] = self.array
            self.array = larger

    def put(self, places: Indices, values: NDArray[Any]) -> None:
        self.reach(places, values)
        _rows_as_items(self.array)[places] = _rows_as_items(values)

    def take(self, places: Indices) -> NDArray[Any]:
        return self.array.take(places, axis=0)


def _rows_as_items(array: NDArray[Any]) -> NDArray[Any]:
    """A view with one opaque item a row, which NumPy copies several times faster by index."""
    if array.ndim == 1 or array.dtype.hasobject or not array.size:
        return array
    flat = np.ascontiguousarray(array).reshape(len(array), -1)
    return flat.view(np.dtype((np.void, flat.shape[1] * flat.itemsize)))[:, 0]


class _Fixed:
    def __init__(self) -> None:
        self._rows = Places()

    def put(self, places: Indices, column: Column) -> None:
        dense = column.as_dense()
        assert dense is not None
        self._rows.put(places, dense.array)

    def take(self, places: Indices) -> Column:
        return Dense(self._rows.take(places))


class _Borrowed:
    """Row numbers in an array that is in memory anyway. Rows from elsewhere end that."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array, self._numbers = array, Places()
        self._own: _Fixed | None = None

    def put(self, places: Indices, column: Column) -> None:
        if self._own is None:
            if (rows := in_one_array(column)) and rows.sources[0].base is self._array.base:
                self._numbers.put(places, rows.within + 1)
                return
            own, held = _Fixed(), np.flatnonzero(self._numbers.array)
            own.put(held, self.take(held))
            self._own, self._array = own, self._array[:0].copy()
        self._own.put(places, column)

    def take(self, places: Indices) -> Column:
        if self._own:
            return self._own.take(places)
        return Picked(
            [self._array], np.zeros(len(places), np.int64), self._numbers.take(places) - 1
        )


class _Objects:
    def __init__(self) -> None:
        self._rows = Places()

    def put(self, places: Indices, column: Column) -> None:
        rows = (map_leaf_arrays(np.array, row) for row in column.rows())  # a view keeps its block
        self._rows.put(places, np.fromiter(rows, object, len(column)))

    def take(self, places: Indices) -> Column:
        return Objects(self._rows.take(places).tolist())


class _Log:
    """Runs of values, appended end to end. When it is full, those without a place are dropped."""

    def __init__(self) -> None:
        self._run_at = Places()
        # Run 0 is empty, and stands in every place that was never written.
        self.values: NDArray[Any] = np.empty(0)
        self._offsets, self._runs = np.zeros(2, np.int64), 1

    @property
    def offsets(self) -> Indices:
        return self._offsets[: self._runs + 1]

    def runs_at(self, places: Indices) -> Indices:
        return self._run_at.take(places)

    def put(self, places: Indices, values: NDArray[Any], offsets: Indices) -> None:
        if self.offsets[-1] + len(values) >= len(self.values) or self._runs + len(places) >= len(
            self._offsets
        ):
            self._compact(values, len(places))
        end, runs = self.offsets[-1], self._runs
        self.values[end : end + len(values)] = values
        self._offsets[runs + 1 : runs + len(offsets)] = offsets[1:] + end
        self._run_at.put(places, np.arange(runs, runs + len(places)))
        self._runs += len(places)

    def _compact(self, coming: NDArray[Any], rows: int) -> None:
        places = np.flatnonzero(self._run_at.array)
        values, offsets = gather_runs(self.values, self.offsets, self.runs_at(places))
        needed = len(values) + len(coming) + 1
        spare = max(needed // 2, min(3 * needed, _MOST_SPARE))
        # Arrays of ever other sizes would leave holes in the heap.
        if not spare // 2 <= len(self.values) - needed <= 2 * spare:
            self.values = np.empty(needed + spare, coming.dtype)
        self.values[: len(values)] = values
        self._runs = len(places) + 1
        self._offsets = np.zeros(5 * (self._runs + rows), np.int64)
        self._offsets[1 : self._runs + 1] = offsets
        self._run_at.array[places] = np.arange(1, self._runs)


class _Varying:
    def __init__(self) -> None:
        self._log, self._shapes = _Log(), Places()

    def put(self, places: Indices, column: Column) -> None:
        flat = column.as_varying()
        assert flat is not None
        self._log.put(places, flat.values, flat.offsets)
        self._shapes.put(places, flat.shapes)

    def take(self, places: Indices) -> Column:
        values, offsets = gather_runs(
            self._log.values, self._log.offsets, self._log.runs_at(places)
        )
        return Varying(values, self._shapes.take(places), offsets)


class _Strings:
    def __init__(self, arrow_type: Any) -> None:
        self._log, self._type = _Log(), arrow_type

    def put(self, places: Indices, column: Column) -> None:
        arrow = column.arrow if isinstance(column, Strings) else pa.array(column.rows(), self._type)
        _, ends, data = arrow.buffers()
        offsets = np.frombuffer(ends, np.int64, len(arrow) + 1, arrow.offset * 8)
        values = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
        self._log.put(places, values, offsets - offsets[0])

    def take(self, places: Indices) -> Column:
        runs = runs_as_binary(self._log.values, self._log.offsets)
        return Strings(runs.take(self._log.runs_at(places)).view(self._type))
