"""The types of expressions and constants."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.elements.spec import ArraySpec, Shape, show_shape
from feedline.elements.values import Nested, spec_of
from feedline.expr.expression import Call, Expr
from feedline.expr.limits import Unsupported
from feedline_wire import Ragged, Sparse, SpecError


class PythonSpec(ArraySpec):
    """A Python number, such as `len(x)`. Like a literal, it takes the dtype of what it meets."""


BOOL, INT, FLOAT = PythonSpec(bool), PythonSpec(np.int64), PythonSpec(np.float64)
_PYTHON = {bool: BOOL, int: INT, float: FLOAT, complex: PythonSpec(np.complex128)}
_LEAVES = (Expr, np.ndarray, np.generic, int, float, complex, str, bytes, Sparse, Ragged, Nested)


def is_leaf(value: Any) -> bool:
    return isinstance(value, _LEAVES)


def type_of(value: Any) -> Any:
    """The spec of an expression or of a constant leaf."""
    if isinstance(value, Expr):
        return value.spec
    if not is_leaf(value):
        raise Unsupported(f"expected a number, a string or an array, found {describe(value)}")
    return _PYTHON.get(type(value)) or spec_of(value)


def shape_of(value: Any) -> Shape:
    return type_of(value).shape  # type: ignore[no-any-return]


def dtype_of(value: Any) -> np.dtype[Any]:
    return type_of(value).dtype  # type: ignore[no-any-return]


def is_python(value: Any) -> bool:
    return isinstance(type_of(value), PythonSpec)


def is_string(value: Any) -> bool:
    """Whether it is one `str` or `bytes`."""
    spec = type_of(value) if is_leaf(value) else None
    return isinstance(spec, ArraySpec) and spec.is_string and spec.shape == ()


def is_list(value: Any) -> bool:
    """Whether it is the result of `split`, or a slice of one: a list that is held as an array."""
    while isinstance(value, Call) and value.primitive.name == "[]" and type(value.args[1]) is slice:
        value = value.args[0]
    return isinstance(value, Call) and value.primitive.name in (".split", ".rsplit", ".splitlines")


def element_spec(spec: Any) -> Any:
    """The spec of a value once it is part of an element."""
    return ArraySpec(spec.dtype) if isinstance(spec, PythonSpec) else spec


def describe(value: Any) -> str:
    if is_leaf(value):
        return repr(type_of(value))
    return "None" if value is None else f"a {type(value).__name__.lower()}"


def fixed_bytes(spec: Any) -> int:
    """The size of a leaf of this spec, or 0 if that is not known.

    An empty axis counts as one, because a sum over it has the size of the others.
    """
    if not isinstance(spec, ArraySpec) or not spec.is_fixed:
        return 0
    size = spec.storage.itemsize
    for length in spec.shape or ():
        size *= length or 1
    return size


def promoted(*values: Any) -> np.dtype[Any]:
    """The dtype in which these values meet, by NumPy's rules."""
    specs = [type_of(value) for value in values]
    if any(spec.is_string for spec in specs):
        if len({spec.dtype for spec in specs}) > 1:
            raise Unsupported(f"{' and '.join(map(repr, specs))} have no common dtype")
        return specs[0].dtype  # type: ignore[no-any-return]
    return np.result_type(
        *(s.dtype.type(0).item() if isinstance(s, PythonSpec) else s.dtype for s in specs)
    )


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """The shape that these broadcast to, for every row on which they do."""
    if len(set(shapes)) == 1:
        return shapes[0]
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    dims: list[int | None] = []
    for axis in range(-max(map(len, known), default=0), 0):
        sizes = {shape[axis] for shape in known if len(shape) >= -axis} - {1}
        if len(sizes - {None}) > 1:
            raise SpecError(f"the shapes {' and '.join(map(show_shape, known))} do not broadcast")
        dims.append(next(iter(sizes - {None} or sizes or {1})))
    return tuple(dims)
