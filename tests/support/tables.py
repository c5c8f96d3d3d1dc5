"""Rows of tables as plain Python values."""

import numpy as np

from feedline_wire import DataError, Ragged
from tests.support.reading import slots


def plain(value):
    """NaN and NaT are None, and a failure is its message."""
    if isinstance(value, DataError):
        return str(value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Ragged | list) or getattr(value, "ndim", 0):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if value != value else value


def rows(dataset):
    return [plain(slot) for slot in slots(dataset.node)]


def column(dataset, name="a"):
    return [row[name] if isinstance(row, dict) else row for row in rows(dataset)]
