"""Runs a function on blocks and compares it with plain Python, one element at a time."""

import math
import warnings

import numpy as np

import feedline as fl
from feedline.elements.block import Block, elements_of
from feedline.elements.spec import fits
from feedline.elements.tree import leaves, map_tree, same_structure
from feedline.elements.values import as_element, spec_of

FAILS = object()


def as_callable(text):
    """The lambda as Python runs it. As in a REPL, it has no source file."""
    return eval(text, {"np": np, "math": math, "fl": fl, "Dataset": fl.Dataset})


def plainly(fn, rows):
    """What Python gives for each tuple of arguments, or FAILS."""
    results = []
    for arguments in rows:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            try:
                results.append(as_element(fn(*map_tree(_copied, arguments))))
            except Exception:
                results.append(FAILS)
    return results


def _copied(leaf):
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def by_blocks(function, rows, size=None, columns=None):
    """What `evaluate` gives, block by block. Row `i` has the key `i`."""
    columns = Block.of(rows).columns if columns is None else columns
    results, size = [], size or len(rows)
    for start in range(0, len(rows), size):
        stop = min(start + size, len(rows))
        block = map_tree(lambda column, a=start, b=stop: column.slice(a, b), columns)
        made, errors = function.evaluate(block, stop - start, np.arange(start, stop, dtype="u8"))
        good = elements_of(made, stop - start - len(errors))
        results += [FAILS if row in errors else next(good) for row in range(stop - start)]
    return results


def by_calls(function, rows):
    results = []
    for key, arguments in enumerate(rows):
        with np.errstate(all="ignore"):
            try:
                results.append(function.call(arguments, key))
            except Exception:
                results.append(FAILS)
    return results


def assert_same(found, expected, spec=None, promoted=False, close=False):
    """The same failures, structure, types and bits. With `promoted`, dtypes may be wider."""
    assert len(found) == len(expected)
    for row, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        where = f"row {row}: {ours!r} against {theirs!r}"
        assert (ours is FAILS) == (theirs is FAILS), where
        if ours is FAILS:
            continue
        assert same_structure(ours, theirs), where
        map_tree(lambda a, b, at=where: _assert_same_leaf(a, b, at, promoted, close), ours, theirs)
        for stated, true in zip(leaves(spec), leaves(spec_of(ours)), strict=True) if spec else ():
            assert fits(true.shape, stated.shape), f"{where} is no {stated}"
            assert true.dtype == stated.dtype or stated.is_string, f"{where} is no {stated}"


def _assert_same_leaf(ours, theirs, where, promoted, close):
    if isinstance(theirs, fl.Sparse | fl.Ragged):
        for field in theirs.__slots__:
            _assert_same_leaf(getattr(ours, field), getattr(theirs, field), where, promoted, close)
    elif isinstance(theirs, str | bytes):
        assert type(ours) is type(theirs) and ours == theirs, where
    else:
        theirs = theirs.astype(ours.dtype) if promoted else theirs
        assert isinstance(ours, np.ndarray) == isinstance(theirs, np.ndarray), where
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        if close and ours.dtype.kind == "f":
            assert np.allclose(ours, theirs, 4 * np.finfo(ours.dtype).eps, 0, True), where
        else:
            assert np.array_equal(ours, theirs, equal_nan=ours.dtype.kind in "fc"), where
