"""From serialized tf.Example records to a column for each feature."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense, Objects, Strings, Varying
from feedline.elements.segments import Indices, offsets_of
from feedline.loading import lazy
from feedline.sources.examples.features import DTYPES, Feature
from feedline.sources.records import (
    LARGE_BYTES,
    NO_INDICES,
    are_large,
    as_bytes,
    binary_array,
    buffers_of,
    objects,
    output_rows,
    pooled,
    slices,
    spans_as_binary,
)
from feedline_wire import Ragged

kernels = lazy("feedline.sources.kernels.example")

_NOT_AN_EXAMPLE = "the record is not a valid tf.Example"


def _kind(feature: Feature) -> int:
    return DTYPES.index(feature.dtype) + 1


def _as_floats(bits: Indices) -> NDArray[np.float32]:
    return bits.astype(np.uint32).view(np.float32)


class ExampleParser:
    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = features
        names = [feature.name.encode(errors="surrogatepass") for feature in features]
        self._keys = np.frombuffer(b"".join(names), np.uint8)
        self._table = table = np.zeros((len(features), kernels.TABLE_COLUMNS), np.int64)
        table[:, kernels.KEY_SIZE] = [len(name) for name in names]
        table[:, kernels.KEY_START] = offsets_of(table[:, kernels.KEY_SIZE])[:-1]
        table[:, kernels.KIND] = [_kind(feature) for feature in features]
        table[:, kernels.IS_SCALAR] = [feature.is_scalar_number for feature in features]
        groups = [f.dtype if f.is_scalar_number else "list" for f in features]
        self._totals = Counter[str]()
        self._outputs: list[tuple[str, int]] = []
        """Which of the kernel's outputs has each feature, and where."""
        for row, group in zip(table, groups, strict=True):
            self._outputs.append((group, self._totals[group]))
            row[kernels.PLACE] = self._totals[group]
            self._totals[group] += 1
        # The floats' rows follow the integers'.
        table[np.array(groups) == "float32", kernels.PLACE] += self._totals["int64"]
        self._slots = np.full(16 << len(features).bit_length(), -1, np.int32)
        kernels.fill_slots(self._keys, table, self._slots)

    def parse(self, records: Any) -> tuple[dict[str, Column], dict[int, str]]:
        """A row for every record of an Arrow array, and the errors of those whose row is void."""
        data, offsets = buffers_of(records)
        count, totals = len(records), self._totals
        features = len(self._features)
        numbers = output_rows(totals["int64"] + totals["float32"], count, np.int64)
        spans = np.empty((totals["list"], count, 2), np.int64)
        surplus, malformed = np.zeros((features, count), np.int32), np.empty(count, bool)
        space = (
            np.zeros((features + 1, kernels.FOUND_COLUMNS), np.int64),
            np.zeros(features, np.int64),
        )
        wanted = self._keys, self._table, self._slots
        kernels.scan(data, offsets, *wanted, numbers, spans, surplus, malformed, *space)

        errors = dict.fromkeys(np.flatnonzero(malformed).tolist(), _NOT_AN_EXAMPLE)
        integers, floats = numbers[: totals["int64"], :count], numbers[totals["int64"] :, :count]
        scalars = {"int64": integers, "float32": _as_floats(floats)}
        irregular = np.bitwise_or.reduce(surplus, axis=1).tolist()
        columns: dict[str, Column] = {}
        for row, (feature, (group, place)) in enumerate(
            zip(self._features, self._outputs, strict=True)
        ):
            if group == "list":
                columns[feature.name] = read_column(feature, data, spans[place], errors)
                continue
            values = scalars[group][place]
            if irregular[row]:
                counts = surplus[row].astype(np.int64) + 1
                _note_errors(feature, counts, errors)
                if feature.default is not None:
                    values[counts == kernels.MISSING] = feature.default[0]
            shaped = values.reshape(count, *[1] * len(feature.shape)) if feature.shape else values
            columns[feature.name] = Dense(shaped)
        return columns, errors


def read_column(feature: Feature, data: Any, spans: Indices, errors: dict[int, str]) -> Column:
    """A row for each Feature at these spans. Bad ones get void rows."""
    kind, size = _kind(feature), feature.size
    counts = np.empty(len(spans), np.int64)
    kernels.read_lists(data, spans, kind, np.zeros(len(spans) + 1, np.int64), NO_INDICES, counts)
    lengths = np.maximum(counts, 0) if size is None else np.where(counts == size, size, 0)
    offsets = offsets_of(lengths)
    total = int(offsets[-1])
    raw = pooled(
        {"bytes": 2 * total, "float32": -(-total // 2)}.get(feature.dtype, total), np.int64
    )
    kernels.read_lists(data, spans, kind, offsets, raw, counts)
    _note_errors(feature, counts, errors)

    values: NDArray[Any] = raw
    if feature.dtype == "float32":
        values = raw.view(np.float32)[:total]
    elif feature.dtype == "bytes" and are_large(starts := raw[::2], stops := raw[1::2]):
        values = objects([span.tobytes() for span in slices(data, starts, stops)]).array
    elif feature.dtype == "bytes" and len(raw):
        strings = Strings(spans_as_binary(data, raw[::2], raw[1::2]))
        if feature.shape == () and len(strings) == len(spans):
            return strings
        values = strings.as_dense().array
    elif feature.dtype == "bytes":
        values = np.empty(0, object)
    if size is None:
        return Varying(values, lengths[:, None], offsets)
    shape = [dimension or 0 for dimension in feature.shape]
    present = counts == size
    if len(values) == size * len(spans):
        return Dense(values.reshape(len(spans), *shape))
    if feature.default is None:
        return (
            Varying(values, np.outer(lengths > 0, shape), offsets)
            if shape
            else _gapped(values, present)
        )
    filled = np.tile(feature.default, (len(spans), 1))
    filled[lengths > 0] = values.reshape(-1, size)
    return Dense(filled.reshape(len(spans), *shape))


def _gapped(values: NDArray[Any], present: NDArray[np.bool_]) -> Dense:
    filled = np.full(len(present), b"" if values.dtype == object else 0, values.dtype)
    filled[present] = values
    return Dense(filled)


def rows_of(feature: Feature, column: Column, rows: Indices) -> Column:
    """Some rows of a feature's column, none of them void."""
    taken = column.take(rows)
    # A fixed shape was held as a varying one, so that void rows took no room.
    if feature.size is not None and isinstance(taken, Varying):
        return Dense(taken.values.reshape(len(rows), *(size or 0 for size in feature.shape)))
    return taken


def grouped(feature: Feature, column: Any, shapes: Indices, offsets: Indices) -> Column:
    """A row of each of these shapes, from the rows between two offsets."""
    if feature.size is None:
        pieces = (column.slice(start, stop) for start, stop in pairwise(offsets.tolist()))
        return Objects([Ragged(piece.values, piece.offsets) for piece in pieces])
    array = column.as_dense().array
    if len(shapes) and (shapes == shapes[0]).all():
        return Dense(array.reshape(len(shapes), *shapes[0], *feature.shape))
    inner = np.tile(np.array(feature.shape, np.int64), (len(shapes), 1))
    return Varying(array.reshape(-1), np.hstack([shapes, inner]))


def records_of(column: Column) -> Any:
    """A column of bytes as an Arrow array."""
    if isinstance(column, Strings):
        return column.arrow
    items = list(column.rows())
    offsets = offsets_of(np.fromiter(map(len, items), np.int64, len(items)))
    if offsets[-1] <= LARGE_BYTES * len(items):
        return binary_array(b"".join(items), offsets)
    return binary_array(
        np.concatenate([*map(as_bytes, items)], out=pooled(offsets[-1], "u1")), offsets
    )


def _note_errors(feature: Feature, counts: Indices, errors: dict[int, str]) -> None:
    bad = counts < 0 if feature.size is None else counts != feature.size
    if feature.size is None or feature.default is not None:
        bad &= counts != kernels.MISSING
    for record in np.flatnonzero(bad).tolist():
        count = int(counts[record])
        if count == kernels.MISSING:
            cause = "is missing; give it a `default`, or the shape [None]"
        elif count == kernels.MALFORMED:
            cause = "is malformed"
        elif count < 0:
            found = DTYPES[kernels.OTHER_KIND - count - 1]
            cause = f"holds {found}, but its `dtype` is {feature.dtype}"
        else:
            cause = (
                f"has {count} values, but its `shape` takes {feature.size}; [None] takes any number"
            )
        errors.setdefault(record, f"the feature {feature.name!r} {cause}")
