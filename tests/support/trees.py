"""Elements as plain lists and dicts that compare by structure, dtype, shape and value."""

import base64
from itertools import islice

import numpy as np

import feedline as fl


def tree(value):
    """The wire's tree of an element, with the values inline."""
    if isinstance(value, str | bytes):
        return _strings([], [value])
    if isinstance(value, np.ndarray | np.generic):
        items = value.ravel().tolist()
        if value.dtype == object:
            return _strings(list(value.shape), items)
        items = [item + 0.0 for item in items] if value.dtype.kind == "f" else items  # no -0.0
        return ["array", value.dtype.name, list(value.shape), items]
    if isinstance(value, fl.Sparse):
        return ["sparse", tree(value.indices), tree(value.values), tree(value.dense_shape)]
    if isinstance(value, fl.Ragged):
        return ["ragged", tree(value.values), tree(value.row_splits)]
    if isinstance(value, tuple):
        return ["tuple", [tree(child) for child in value]]
    if isinstance(value, dict):
        return ["dict", {key: tree(child) for key, child in value.items()}]
    assert hasattr(value, "flat_map"), f"a leaf of type {type(value).__name__}"
    members, error = read(value)
    return ["dataset", [tree(member) for member in members], error is not None]


def _strings(shape, items):
    if all(type(item) is str for item in items):  # an empty object array has no kind
        return ["text", shape, items]
    assert all(type(item) is bytes for item in items), "strings must be all str or all bytes"
    return ["bytes", shape, [base64.b64encode(item).decode() for item in items]]


def read(elements, limit=None):
    """The first elements, and the error that ended them or None."""
    found = []
    try:
        for element in islice(elements, limit):
            found.append(element)
    except fl.FeedlineError as error:
        return found, error
    return found, None


def arrays_of(value):
    """Every array in an element."""
    if isinstance(value, np.ndarray):
        return [value]
    if isinstance(value, fl.Sparse | fl.Ragged):
        value = tuple(getattr(value, field) for field in value.__slots__)
    children = value.values() if isinstance(value, dict) else value
    if isinstance(value, dict | tuple):
        return [array for child in children for array in arrays_of(child)]
    return []
