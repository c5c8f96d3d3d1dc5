"""Element specs: what is known of each leaf before any data is read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from feedline.elements.tree import Tree, map_tree, same_structure
from feedline_wire import SpecError
from feedline_wire.dtypes import is_numeric, numpy_dtype

Shape: TypeAlias = tuple[int | None, ...] | None
"""None stands for an unknown dimension, or for the whole shape if even the rank is unknown."""

TEXT: np.dtype[Any] = np.dtype(str)
BYTES: np.dtype[Any] = np.dtype(bytes)


def as_dtype(value: Any) -> np.dtype[Any]:
    """A dtype that elements can have. `str` and `bytes` stand for strings of any length."""
    try:
        dtype = numpy_dtype(value)
    except (TypeError, ValueError, SyntaxError):
        dtype = np.dtype(object)
    if dtype.kind in "UTS":
        return BYTES if dtype.kind == "S" else TEXT
    if value is None or not is_numeric(dtype):
        raise SpecError(
            f"{value!r} is not a dtype; use one such as float32, int64, bool, str or bytes"
        )
    return dtype.newbyteorder("=")


def as_shape(value: Any) -> Shape:
    """A shape from a user's list, in which None and -1 are unknown dimensions."""
    if value is None:
        return None
    dims = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(dims, list | tuple) or not all(
        d is None or (isinstance(d, int | np.integer) and not isinstance(d, bool) and d >= -1)
        for d in dims
    ):
        raise SpecError(
            f"{value!r} is not a shape; give a list of sizes, with -1 or None for unknown"
        )
    return tuple(None if d is None or d == -1 else int(d) for d in dims)


def show_shape(shape: Shape) -> str:
    return "[...]" if shape is None else f"[{', '.join(map(str, shape))}]"


@dataclass(frozen=True, repr=False, init=False)
class Typed:
    """A leaf that has a dtype and a shape."""

    kind: ClassVar[str]
    dtype: np.dtype[Any]
    shape: Shape

    def __init__(self, dtype: Any, shape: Any = ()) -> None:
        object.__setattr__(self, "dtype", as_dtype(dtype))
        object.__setattr__(self, "shape", as_shape(shape))

    @property
    def is_string(self) -> bool:
        return self.dtype.kind in "US"

    @property
    def is_fixed(self) -> bool:
        """Whether every dimension is known."""
        return self.shape is not None and None not in self.shape

    @property
    def storage(self) -> np.dtype[Any]:
        """The dtype of the arrays that hold such values: strings are Python objects."""
        return np.dtype(object) if self.is_string else self.dtype

    def with_shape(self, shape: Shape) -> Self:
        return replace(self, shape=shape)

    def __repr__(self) -> str:
        text = self.dtype.name + ("" if self.shape == () else show_shape(self.shape))
        return text if self.kind == "array" else f"{self.kind}({text})"


class ArraySpec(Typed):
    """A NumPy array or scalar, a `str`, `bytes`, or an object array of either."""

    kind = "array"


class RaggedRowSpec(ArraySpec):
    """An array that was a row of a `Ragged`. As in tf.data, batching makes a `Ragged` again."""

    def with_shape(self, shape: Shape) -> Any:
        return ArraySpec(self.dtype, shape)


class SparseSpec(Typed):
    """A `Sparse`; the shape is its dense shape."""

    kind = "sparse"


class RaggedSpec(Typed):
    """A `Ragged`, nested down to its last unknown dimension; the first is the number of rows."""

    kind = "ragged"


@dataclass(frozen=True, repr=False)
class DatasetSpec:
    """A dataset that is itself a value."""

    element_spec: Tree

    def __repr__(self) -> str:
        return f"dataset({self.element_spec!r})"


LeafSpec: TypeAlias = Typed | DatasetSpec
_KINDS = {kind.kind: kind for kind in (ArraySpec, SparseSpec, RaggedSpec)}


def common_shape(a: Shape, b: Shape) -> Shape:
    """The most specific shape that covers both."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def fits(shape: Shape, bound: Shape) -> bool:
    """Whether every array of `shape` also has the shape `bound`."""
    return common_shape(shape, bound) == bound


def common_spec(a: Tree, b: Tree) -> Tree:
    """The most specific spec that covers both. Only shapes may differ."""

    def common(x: LeafSpec, y: LeafSpec) -> LeafSpec:
        if isinstance(x, DatasetSpec) and isinstance(y, DatasetSpec):
            return DatasetSpec(common_spec(x.element_spec, y.element_spec))
        if isinstance(x, Typed) and isinstance(y, Typed) and (x.kind, x.dtype) == (y.kind, y.dtype):
            return x.with_shape(common_shape(x.shape, y.shape))
        raise SpecError(f"the types differ: {a!r} and {b!r}; cast them to one type")

    if a == b:
        return a
    if not same_structure(a, b):
        raise SpecError(
            f"the structures differ: {a!r} and {b!r}; give them the same tuples and keys"
        )
    return map_tree(common, a, b)


def spec_to_json(spec: Tree) -> Any:
    if isinstance(spec, tuple):
        return {"$tuple": [spec_to_json(child) for child in spec]}
    if isinstance(spec, dict):
        return {key: spec_to_json(child) for key, child in spec.items()}
    if isinstance(spec, DatasetSpec):
        return {"kind": "dataset", "element_spec": spec_to_json(spec.element_spec)}
    leaf = {"dtype": spec.dtype.name, "shape": None if spec.shape is None else list(spec.shape)}
    return leaf if spec.kind == "array" else {"kind": spec.kind, **leaf}


def as_spec(value: Any) -> Tree:
    """An element spec from spec objects or from their JSON form."""
    if isinstance(value, Typed | DatasetSpec):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(as_spec, value))
    if not isinstance(value, dict):
        raise SpecError(
            f"{value!r} is not an element spec; a leaf is fl.ArraySpec('float32', [3]), "
            'or {"dtype": "float32", "shape": [3]} in JSON'
        )
    if value.keys() == {"$tuple"}:
        return as_spec(value["$tuple"])
    if value.get("kind") == "dataset":
        return DatasetSpec(as_spec(value.get("element_spec")))
    if isinstance(value.get("dtype"), str):
        kind = _KINDS.get(str(value.get("kind", "array")))
        if kind is None or value.keys() - {"kind", "dtype", "shape"}:
            raise SpecError(
                f"a leaf's spec takes dtype, shape and kind ({', '.join(_KINDS)}); found {value!r}"
            )
        return kind(value["dtype"], value.get("shape", ()))
    return {key: as_spec(child) for key, child in value.items()}
