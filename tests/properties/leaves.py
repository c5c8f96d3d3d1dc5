"""What the reference does to single leaves and small lists of them, in the plainest way."""

from itertools import accumulate

import numpy as np

from feedline import Ragged, Sparse


class Misfit(ValueError):
    """The data does not suit the step."""


def across(fn, first, *others):
    """`fn` on the leaves that stand in the same place."""
    if isinstance(first, tuple):
        return tuple(across(fn, *children) for children in zip(first, *others, strict=True))
    if isinstance(first, dict):
        return {key: across(fn, first[key], *(other[key] for other in others)) for key in first}
    return fn(first, *others)


def leaves(element):
    found = []
    across(found.append, element)
    return found


def as_element(value):
    def leaf(value):
        plain = isinstance(value, int | float | list | np.ndarray)
        return np.asarray(value)[()] if plain else value

    return across(leaf, value)


def as_array(leaf):
    return np.array(leaf, object) if isinstance(leaf, str | bytes) else np.asarray(leaf)


def shape_of(leaf):
    return tuple(leaf.dense_shape.tolist()) if isinstance(leaf, Sparse) else as_array(leaf).shape


def stack(*rows):
    if isinstance(rows[0], Sparse):
        return stack_sparse(rows, [None] * len(rows[0].dense_shape))
    if isinstance(rows[0], Ragged):
        return ragged([list(row) for row in rows], rows[0].values)
    if len({shape_of(row) for row in rows}) > 1:
        raise Misfit
    return np.stack([as_array(row) for row in rows])


def ragged(rows, like):
    """A `Ragged` with a row for each list of rows of `Ragged` values such as `like`."""
    return Ragged(_with_rows([part for row in rows for part in row], like), _splits(rows))


def _with_rows(rows, like):
    if isinstance(like, Ragged):
        return Ragged(_with_rows([p for row in rows for p in row], like.values), _splits(rows))
    return Ragged(np.concatenate([like[:0], *rows]), _splits(rows))


def _splits(rows):
    return np.array([0, *accumulate(map(len, rows))], np.int64)


def stack_ragged(rows, depth):
    """Arrays as a `Ragged` in which their first `depth` dimensions vary."""
    like = np.empty((0, *rows[0].shape[depth:]), rows[0].dtype)
    for _ in range(depth - 1):
        like = Ragged(like, np.zeros(1, np.int64))
    return _with_rows(rows, like)


def padded_shape(rows, wanted):
    shapes = [shape_of(row) for row in rows]
    if any(len(shape) != len(wanted) for shape in shapes):
        raise Misfit
    longest = [max(sizes) for sizes in zip(*shapes, strict=True)]
    if any(size is not None and size < most for size, most in zip(wanted, longest, strict=True)):
        raise Misfit
    return [most if size is None else size for size, most in zip(wanted, longest, strict=True)]


def stack_sparse(rows, wanted):
    indices = [[n, *index] for n, row in enumerate(rows) for index in row.indices.tolist()]
    return Sparse(
        np.array(indices, np.int64).reshape(-1, len(wanted) + 1),
        np.concatenate([row.values for row in rows]),
        np.array([len(rows), *padded_shape(rows, wanted)], np.int64),
    )


def stack_padded(rows, wanted, fill):
    if isinstance(rows[0], Sparse):
        return stack_sparse(rows, wanted)
    batch = np.full((len(rows), *padded_shape(rows, wanted)), fill, as_array(rows[0]).dtype)
    for n, row in enumerate(map(as_array, rows)):
        for index in np.ndindex(row.shape):
            batch[n, *index] = row[index]
    return batch


def as_sparse(leaf):
    array = as_array(leaf)
    indices = np.array(list(np.ndindex(array.shape)), np.int64).reshape(array.size, array.ndim)
    return Sparse(indices, array.ravel(), np.array(array.shape, np.int64))


def slices(element):
    """The element taken apart along the first dimension of every leaf."""
    parts = across(_leaf_slices, element)
    sizes = {len(rows) for rows in leaves(parts)}
    if len(sizes) > 1:
        raise Misfit
    return [across(lambda rows, n=n: rows[n], parts) for n in range(sizes.pop())]


def _leaf_slices(leaf):
    if isinstance(leaf, Ragged):
        return list(leaf)
    if not shape_of(leaf):
        raise Misfit
    if not isinstance(leaf, Sparse):
        return list(leaf)
    masks = [leaf.indices[:, 0] == n for n in range(leaf.dense_shape[0])]
    return [Sparse(leaf.indices[m, 1:], leaf.values[m], leaf.dense_shape[1:]) for m in masks]
