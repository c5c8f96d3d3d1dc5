"""The `features` argument of `parse_example`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.elements.spec import ArraySpec, as_dtype, as_shape, show_shape
from feedline.elements.values import as_array, dtype_of
from feedline.graph.arguments import argument, expected
from feedline_wire import SpecError

DTYPES = ("bytes", "float32", "int64")
"""In the order of their field numbers in a Feature."""
_MOST_VALUES = 1 << 28  # no record within the size limit holds more


class Feature(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | None, ...]
    default: NDArray[Any] | None
    """Flat."""

    @property
    def size(self) -> int | None:
        """How many values each record has; None if that varies."""
        return None if None in self.shape else math.prod(d or 0 for d in self.shape)

    @property
    def is_scalar_number(self) -> bool:
        return self.size == 1 and self.dtype != "bytes"


def feature_of(name: str, given: Any) -> Feature:
    if isinstance(given, ArraySpec):
        given = {"dtype": given.dtype, "shape": given.shape}
    if not isinstance(given, Mapping) or "dtype" not in given:
        raise expected('{"dtype": ...}, and optionally "shape" and "default"', given)
    for key in given.keys() - {"dtype", "shape", "default"}:
        raise expected('the keys "dtype", "shape" and "default"', key)
    dtype = as_dtype(given["dtype"]).name
    if dtype not in DTYPES:
        raise expected(
            "the dtype int64, float32 or bytes, which are all that tf.Example has", dtype
        )
    shape = as_shape(given.get("shape")) or ()
    if None in shape and shape != (None,):
        raise expected("a fixed shape, or [None] for a variable length", list(shape))
    feature = Feature(name, dtype, shape, None)
    if math.prod(d or 1 for d in shape) > _MOST_VALUES or len(shape) > 16:
        raise expected(f"a shape of at most {_MOST_VALUES:,} values and 16 axes", list(shape))
    if given.get("default") is None:
        return feature
    if feature.size is None:
        raise SpecError("a variable-length feature takes no default: it is empty when missing")
    default = as_array(given["default"]).ravel()
    if dtype == "bytes" and default.dtype == object:
        default = np.array([v.encode() if isinstance(v, str) else v for v in default], object)
    kinds = {"bytes": "S", "float32": "iuf", "int64": "iu"}[dtype]
    if default.size and (dtype_of(default).kind not in kinds or _overflows(default, dtype)):
        raise expected(f"a default that is {dtype}", given["default"])
    if default.size != feature.size:
        raise expected(f"a default of shape {show_shape(shape)}", given["default"])
    return feature._replace(default=default.astype(ArraySpec(dtype).storage))


def _overflows(values: NDArray[Any], dtype: str) -> bool:
    if dtype == "float32":
        return bool((np.abs(values[np.isfinite(values)]) > np.finfo(np.float32).max).any())
    return dtype == "int64" and int(values.max()) >= 2**63


def features_of(given: Mapping[str, Any] | None) -> list[Feature]:
    return [feature_of(name, each) for name, each in (given or {}).items()]


def as_features(value: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(value, Mapping) or not value:
        raise expected('a dict of features, such as {"label": {"dtype": "int64"}}', value)
    plain: dict[str, dict[str, Any]] = {}
    for name, given in value.items():
        if not isinstance(name, str):
            raise expected("a string as a feature's name", name)
        try:
            feature = feature_of(name, given)
        except SpecError as error:
            raise SpecError(f"{name!r}: {error}") from None
        plain[name] = {"dtype": feature.dtype}
        if feature.shape:
            plain[name]["shape"] = list(feature.shape)
        if feature.default is not None:
            plain[name]["default"] = given["default"]
    return plain


def features_argument() -> Any:
    shape = {"type": "array", "items": {"type": ["integer", "null"]}}
    feature = {
        "type": "object",
        "properties": {"dtype": {"enum": list(DTYPES)}, "shape": shape, "default": {}},
        "required": ["dtype"],
        "additionalProperties": False,
    }
    return argument(as_features, {"type": "object", "additionalProperties": feature}, default=None)
