"""From one dtype to another, and between NumPy's numbers and Python's."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.columns import Column, Dense, Varying
from feedline.elements.spec import BYTES, TEXT, ArraySpec, as_dtype
from feedline.elements.values import as_array, frozen
from feedline.expr.builder import Builder
from feedline.expr.expression import Call, Expr, flatten, holes
from feedline.expr.primitive import (
    ATTRIBUTES,
    DTYPES,
    Array,
    DType,
    Primitive,
    always,
    register,
    suspect,
)
from feedline.expr.semantics import Once
from feedline.expr.typing import (
    BOOL,
    FLOAT,
    INT,
    describe,
    dtype_of,
    is_leaf,
    is_list,
    is_python,
    is_string,
    shape_of,
    type_of,
)
from feedline.primitives.converting import converted
from feedline.primitives.forms import example, with_values
from feedline.primitives.numbers import is_length, scalar
from feedline_wire import SpecError
from feedline_wire.dtypes import kind_of

_SCALAR_TYPES = [
    "bool",
    "bool_",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    "intp",
    "int_",
    "half",
    "single",
    "double",
]


def narrowed(column: Dense, dtype: np.dtype[Any]) -> Dense:
    """Python numbers in a dtype. Those that NumPy may refuse or round twice are suspects."""
    values = column.array
    if dtype.kind in "iu" and values.dtype != bool:
        bounds = np.iinfo(dtype)
        suspect(~((values >= bounds.min) & (values < min(bounds.max, 2**62))))
    elif values.dtype.kind == "i" and dtype.kind != "b":
        suspect((values > 2**53) | (values < -(2**53)))
    return Dense(values.astype(dtype))


def _cast(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind in "US":
        if array.dtype.hasobject:
            return (
                array
                if not array.size or type(array.flat[0]) is type(dtype.type().item())
                else as_array(array.astype(dtype))
            )
        return array.astype(dtype).astype(object)
    if array.dtype.kind == "c" and dtype.kind not in "cb":
        array = array.real
    if array.dtype.kind == "f" and dtype.kind in "iu" and dtype.name in ("uint32", "uint64"):
        # Out of range, vector and scalar instructions disagree; through int64 they do not.
        large = array >= 2.0**63
        return (
            np.where(large, array.astype(dtype), array.astype(np.int64).astype(dtype))
            if dtype.itemsize == 8
            else array.astype(np.int64).astype(dtype)
        )
    return array.astype(dtype, order="C")


def _astype_rule(x: Array, dtype: DType, *, copy: bool = True) -> ArraySpec:
    if is_python(x) or is_string(x):
        raise TypeError(f"a Python {type(example(x)).__name__} has no .astype; use np.asarray")
    return ArraySpec(dtype, shape_of(x))


def _astype(x: Any, dtype: np.dtype[Any], *, copy: bool = True) -> Any:
    return _cast(as_array(x), dtype)


def _astype_dense(x: Dense, dtype: np.dtype[Any], *, copy: bool = True) -> Column:
    return converted(x, dtype) or Dense(_cast(x.array, dtype))


def _astype_ragged(x: Varying, dtype: np.dtype[Any], *, copy: bool = True) -> Column:
    return with_values(x, _cast(x.values, dtype))


def _cast_is_safe(call: Call) -> bool:
    source, target = type_of(call.args[0]), call.spec.dtype
    if is_python(call.args[0]):
        return (
            source == BOOL
            or (target.kind in "bf" and source == FLOAT)
            or (is_length(call.args[0]) and target == np.int64)
        )
    return bool(source.dtype.kind in "biuf" and target.kind in "biufc")


def _asarray_rule(a: Array, dtype: DType = None) -> ArraySpec:
    return ArraySpec(dtype_of(a) if dtype is None else dtype, shape_of(a))


def _specialize_asarray(call: Call) -> Primitive:
    dtype = call.spec.dtype
    if not is_python(call.args[0]) or dtype.kind not in "biufc":
        return replace(
            call.primitive,
            row=lambda a, _=None: _astype(a, dtype),
            dense=lambda a, _=None: _astype_dense(a, dtype),
            ragged=lambda a, _=None: _astype_ragged(a, dtype),
        )
    return replace(
        call.primitive,
        row=lambda a, _=None: dtype.type(a),
        dense=lambda a, _=None: a if a.array.dtype == dtype else narrowed(a, dtype),
        tidy=True,
    )


_ASARRAY = Primitive(
    "np.asarray", np.asarray, _asarray_rule, safe=_cast_is_safe, specialize=_specialize_asarray
)


def _array(builder: Builder, object: Any, dtype: Any = None, *, copy: Any = None) -> Any:
    value, dtype = builder.plain((object, dtype))
    dtype = dtype if dtype is None else as_dtype(dtype)
    if is_leaf(value):
        unchanged = not (is_python(value) or is_list(value)) and (
            dtype is None or dtype == dtype_of(value)
        )
        return (
            builder.array(value)
            if unchanged
            else builder.call(_ASARRAY, value, dtype_of(value) if dtype is None else dtype)
        )
    if type(value) in (list, tuple) and holes(value):
        items = [
            item if is_leaf(item) and dtype is None else _array(builder, item, dtype)
            for item in value
        ]
        return builder.call("np.stack", items)
    if (
        dtype is not None
        and dtype.kind in "iu"
        and all(type(leaf) is int for leaf in flatten(value))
    ):
        return frozen(np.array(value, dtype))  # exact beyond int64, and refused out of range
    array = builder.array(value)
    return array if dtype is None else _array(builder, array, dtype)


def _python_number(kind: type, spec: ArraySpec) -> Primitive:
    def rule(x: Array, /) -> ArraySpec:
        if kind is not bool:
            scalar(x)
        elif set(shape_of(x) or ()) - {1, None}:
            raise SpecError(
                f"a condition needs one value, found {describe(x)}; use np.where, .any() or .all()"
            )
        if dtype_of(x).kind in "cmM":
            raise TypeError(f"cannot convert {describe(x)}")
        return spec

    def dense(x: Dense) -> Column | None:
        if x.array.ndim > 1 or x.array.dtype.hasobject:
            return None
        if kind is int and kind_of(x.array.dtype) in "uf":
            suspect(~(np.abs(x.array.astype(np.float64)) < 2**62))
        return Dense(x.array.astype(spec.dtype, copy=False))

    def safe(call: Call) -> bool:
        source = type_of(call.args[0])
        accepted = {bool: "biufUS", int: "biu", float: "biuf"}[kind]
        return source.shape == () and source.dtype.kind in accepted and source != INT

    return Primitive(kind.__name__, kind, rule, dense, safe=safe)


_BOOL, _INT, _FLOAT = map(_python_number, (bool, int, float), (BOOL, INT, FLOAT))


def _bool(builder: Builder, value: Any = False) -> Any:
    if is_list(value):
        return builder.call(">", builder.call("len", value), 0)
    if is_leaf(value):
        return value if type_of(value) == BOOL else builder.call(_BOOL, value)
    if isinstance(value, Once):
        raise TypeError("make the iterator a list first")
    return bool(value)


def _not_rule(x: Array, /) -> ArraySpec:
    return BOOL


def _not_dense(x: Dense) -> Column:
    return Dense(~x.array)


_NOT = Primitive("not", operator.not_, _not_rule, _not_dense, safe=always)


def _item(builder: Builder, value: Any) -> Any:
    if shape_of(value) != ():
        value = builder.call("np.reshape", value, ())
    if is_string(value):
        return value
    return builder.call(
        {"b": "bool", "i": "int", "u": "int", "f": "float"}[kind_of(dtype_of(value))], value
    )


def _tolist(builder: Builder, value: Any) -> Any:
    if not isinstance(value, Expr):
        builder.spend_on(value.size)
        return value.tolist()
    if shape_of(value) == ():
        return _item(builder, value)
    return [_tolist(builder, item) for item in builder.call("list", value)]


def _dtype(builder: Builder, value: Any) -> np.dtype[Any]:
    if type_of(value).is_string:
        raise TypeError("strings have no dtype of their own")
    return dtype_of(value)


def _time(name: str) -> None:
    def make(builder: Builder, *args: Any) -> Any:
        if holes(args) or str(args[0]).lower() in ("now", "today"):
            raise TypeError("it takes a constant that is no clock; cast values with .astype")
        return getattr(np, name)(*args)

    register(make, f"np.{name}")


def _limits(info: Any) -> None:
    name = info.__name__
    register(lambda builder, dtype: info(as_dtype(builder.plain(dtype))), f"np.{name}")
    for field in ("min", "max", "bits", *(("eps", "tiny") if info is np.finfo else ())):
        ATTRIBUTES[f"{name}.{field}"] = lambda builder, found, field=field: getattr(found, field)


register(
    Primitive(
        ".astype",
        _astype,
        _astype_rule,
        _astype_dense,
        _astype_ragged,
        safe=_cast_is_safe,
        fresh=True,
    ),
    "array.astype",
    "np.astype",
)
register(_array, "np.array", "np.asarray", "np.copy", "array.copy")
for _name in _SCALAR_TYPES:
    DTYPES[f"np.{_name}"] = np.dtype(getattr(np, _name))
    register(lambda b, value=0, dtype=DTYPES[f"np.{_name}"]: _array(b, value, dtype), f"np.{_name}")
DTYPES.update(bool=BOOL.dtype, int=INT.dtype, float=FLOAT.dtype, str=TEXT, bytes=BYTES)
DTYPES["complex"] = np.dtype(complex)
register(_bool, "bool", original=bool)
register(_INT, original=int)
register(_FLOAT, original=float)
register(lambda builder, value: builder.call(_NOT, builder.truth(value)), "not")
register(_item, "array.item")
register(_tolist, "array.tolist")
register(lambda builder, dtype: as_dtype(builder.plain(dtype)), "np.dtype")
ATTRIBUTES["array.dtype"] = _dtype
for _name in ("kind", "name", "itemsize"):
    ATTRIBUTES[f"dtype.{_name}"] = lambda builder, dtype, field=_name: getattr(dtype, field)
_time("datetime64")
_time("timedelta64")
register(
    lambda b, a, dtype=None: b.call("np.atleast_1d", _array(b, a, dtype)), "np.ascontiguousarray"
)
_limits(np.iinfo)
_limits(np.finfo)
