"""Runs one lambda in every way that a user can give it."""

import numpy as np

import feedline as fl
from feedline.elements.tree import leaves
from tests.support.expressions import as_callable


def assert_equal(found, expected):
    assert len(found) == len(expected)
    for ours, theirs in zip(leaves(tuple(found)), leaves(tuple(expected)), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=isinstance(theirs, np.ndarray))


def in_every_way(text, elements):
    """The results of a lambda, which must agree as text, traced, sent as a spec and called."""
    source, fn = fl.Dataset.from_list(elements), as_callable(text)
    traced = source.map(fn)
    assert "Opaque" not in traced.explain()
    results = list(traced)
    assert_equal(list(source.map(text)), results)
    assert_equal(list(fl.Dataset.from_spec(traced.to_spec())), results)
    if "random" not in text and "jitter" not in text:
        assert_equal([fn(*e) if type(e) is tuple else fn(e) for e in elements], results)
    return results
