"""Splitting regular rows with a kernel, at several times Arrow's speed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.elements.columns import Dense
from feedline.loading import lazy
from feedline.sources.csv.header import Layout
from feedline.sources.records import Records, as_bytes, binary_array, output_rows, pooled
from feedline.sources.tables.targets import Target, narrowed

kernel = lazy("feedline.sources.kernels.fields")


def split_quickly(
    records: Records, layout: Layout, fields: Mapping[str, int], targets: Mapping[str, Target]
) -> dict[str, Any] | None:
    """The cells of these fields, or None if a row is not regular.

    A field among `targets` that holds only plain numbers that fit comes as a finished `Dense`;
    any other as an Arrow binary array.
    """
    dialect, width, size = layout.dialect, len(layout.names), records.size
    # Rows of the wrong width must not claim more memory than they could fill.
    if dialect.padded or dialect.delimiter == b"." or width * size > len(records.data):
        return None
    kinds, places = np.full(width, kernel.OTHER), np.zeros(width, np.int64)
    totals = {kernel.INTEGER: 0, kernel.REAL: 0}
    for name, field in fields.items():
        target = targets.get(name)
        if target and target.dtype.kind in "iuf" and target.found != "bool":
            kinds[field] = kind = kernel.REAL if target.dtype.kind == "f" else kernel.INTEGER
            places[field] = totals[kind]
            totals[kind] += 1
    integers = output_rows(totals[kernel.INTEGER], size, np.int64)
    reals = output_rows(totals[kernel.REAL], size, np.float64)
    data, ends = as_bytes(records.data), pooled(width * size + 64, np.int32)
    quote = dialect.quote[0] if dialect.quotes_in(records.data) else kernel.NO_QUOTE
    rows = data, records.starts, records.stops, dialect.delimiter[0], quote
    if not kernel.parse_rows(*rows, kinds, places, integers, reals, ends):
        return None

    def cells(name: str, field: int) -> Any:
        if kinds[field] != kernel.OTHER:
            values = (reals if kinds[field] == kernel.REAL else integers)[places[field], :size]
            values, overflow = narrowed(values, targets[name].dtype)
            if targets[name].default is not None and kinds[field] == kernel.REAL:
                values = targets[name].filled(values, np.isnan(values))[0]
            if not overflow.any():
                return Dense(values)
        place = records.starts, ends, width, field
        text, offsets = pooled(kernel.field_bytes(*place) + 8, np.uint8), pooled(size + 1, np.int64)
        kernel.copy_field(data, *place, quote, text, offsets)
        return binary_array(text[: offsets[-1]], offsets)

    return {name: cells(name, field) for name, field in fields.items()}
