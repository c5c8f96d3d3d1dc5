"""`Sparse` and `Ragged`: their fields, and making them."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from feedline.elements.spec import ArraySpec, RaggedSpec, SparseSpec
from feedline.elements.values import as_element
from feedline.expr.primitive import ATTRIBUTES, Array, PerRow, Primitive, always, register
from feedline.expr.typing import dtype_of, shape_of, type_of
from feedline.primitives.forms import sizes_of
from feedline_wire import Ragged, Sparse


def _field(kind: str, name: str, spec: Callable[[Any], Any]) -> None:
    def rule(leaf: PerRow, /) -> Any:
        return spec(type_of(leaf))

    entry = Primitive(f".{name}=", attrgetter(name), rule, safe=always, tidy=True)
    ATTRIBUTES[f"{kind}.{name}"] = entry


def _rank(spec: SparseSpec) -> int | None:
    return None if spec.shape is None else len(spec.shape)


def _ragged_values(spec: RaggedSpec) -> Any:
    if spec.shape is None:
        raise TypeError("the rank of the Ragged is unknown")
    inner = spec.shape[2:]
    return (RaggedSpec if None in inner else ArraySpec)(spec.dtype, (None, *inner))


def _splits(spec: RaggedSpec) -> ArraySpec:
    rows = (spec.shape or (None,))[0]
    return ArraySpec(np.int64, [None if rows is None else rows + 1])


def _to_dense_rule(sparse: PerRow, /, fill: Array = 0) -> ArraySpec:
    return ArraySpec(dtype_of(sparse), shape_of(sparse))


def _sparse_rule(indices: Array, values: Array, dense_shape: Array) -> SparseSpec:
    return SparseSpec(dtype_of(values), sizes_of(dense_shape))


def _ragged_rule(values: PerRow, row_splits: Array) -> RaggedSpec:
    if type(values) is list:
        raise TypeError("give the values as an np.array")
    inner, splits = shape_of(values), (shape_of(row_splits) or (None,))[0]
    if not inner or (isinstance(type_of(values), ArraySpec) and None in inner[1:]):
        raise TypeError("the values must be a Ragged, or an array in which only the length varies")
    return RaggedSpec(dtype_of(values), (None if splits is None else splits - 1, None, *inner[1:]))


def _checked(kind: type) -> Callable[..., Any]:
    return lambda *fields: as_element(kind(*fields))


_field("sparse", "indices", lambda spec: ArraySpec(np.int64, [None, _rank(spec)]))
_field("sparse", "values", lambda spec: ArraySpec(spec.dtype, [None]))
_field("sparse", "dense_shape", lambda spec: ArraySpec(np.int64, [_rank(spec)]))
_field("ragged", "values", _ragged_values)
_field("ragged", "row_splits", _splits)
register(Primitive(".to_dense", Sparse.to_dense, _to_dense_rule, grows=True), "sparse.to_dense")
register(Primitive("fl.Sparse", _checked(Sparse), _sparse_rule), original=Sparse)
register(Primitive("fl.Ragged", _checked(Ragged), _ragged_rule), original=Ragged)
