"""Arguments as JSON, and back. What JSON lacks is tagged: `$tuple`, `$bytes`, `$array`..."""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.spec import DatasetSpec, Typed, as_dtype, as_shape, spec_to_json
from feedline.elements.values import as_array, dtype_of, frozen
from feedline.graph.arguments import as_list, expected
from feedline.graph.node import Node, Transform
from feedline_wire import FeedlineError, Ragged, Sparse, SpecError

SPEC_VERSION = 1
_LISTED_UP_TO = 1024  # values; a larger array travels as its bytes
_HASHED_ABOVE = 1 << 20  # bytes; hashing lets other threads run, and packing does not
_PLAIN_DTYPES = tuple(map(np.dtype, (np.int64, np.float64, np.bool_)))


def encode_steps(node: Node, binary: bool = False) -> list[dict[str, Any]]:
    """The chain that ends at this node. With `binary`, bytes stay bytes, for msgpack."""
    chain = [node]
    while isinstance(chain[-1], Transform):
        chain.append(chain[-1].input)
    steps = []
    for step in reversed(chain):
        try:
            steps.append(
                {"op": step.op} | {k: encode(v, binary) for k, v in step.arguments().items()}
            )
        except SpecError as error:
            raise SpecError(f"{step.label}: {error}") from None
    return steps


def encode(value: Any, binary: bool = False, special: Callable[[Any], Any] | None = None) -> Any:
    """The JSON form of an argument. `special` replaces the form of datasets and functions.

    With `special` the form is for a fingerprint, so a digest stands for large data.
    """

    def raw(data: bytes) -> bytes | str:
        if special and len(data) > _HASHED_ABOVE:
            return hashlib.sha256(data).hexdigest()
        return data if binary else base64.b64encode(data).decode()

    def form(value: Any) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        if isinstance(value, np.ndarray | np.generic):
            return array_form(np.asarray(value), isinstance(value, np.generic))
        if isinstance(value, float) and not math.isfinite(value):
            return array_form(np.asarray(value), True)
        if isinstance(value, str | int | float):
            return value
        if isinstance(value, bytes):
            return {"$bytes": raw(value)}
        if isinstance(value, list):
            return [form(item) for item in value]
        if isinstance(value, tuple):
            return {"$tuple": [form(item) for item in value]}
        if isinstance(value, dict):
            items = {key: form(item) for key, item in value.items()}
            return {"$dict": items} if _looks_tagged(items) else items
        return object_form(value)

    def array_form(array: NDArray[Any], scalar: bool) -> Any:
        dtype = dtype_of(array).name
        if array.dtype.hasobject:
            return {"$array": form(array.tolist()), "dtype": dtype, "shape": list(array.shape)}
        if (
            0 < array.size <= _LISTED_UP_TO
            and array.dtype.kind in "biuf"
            and np.isfinite(array).all()
        ):
            plain = scalar and array.dtype in _PLAIN_DTYPES
            return array.item() if plain else {"$array": array.tolist(), "dtype": dtype}
        data = _bytes_of(array.astype(array.dtype.newbyteorder("<"), copy=False))
        return {"$array": {"$bytes": raw(data)}, "dtype": dtype, "shape": list(array.shape)}

    def object_form(value: Any) -> Any:
        if isinstance(value, Sparse):
            return {"$sparse": form([value.indices, value.values, value.dense_shape])}
        if isinstance(value, Ragged):
            return {"$ragged": form([value.values, value.row_splits])}
        if isinstance(value, Typed | DatasetSpec):
            return spec_to_json(value)
        if isinstance(value, PurePath):
            return str(value)
        if special and (isinstance(value, Node) or hasattr(value, "to_spec")):
            return form(special(value))
        if isinstance(value, Node):
            return {"steps": encode_steps(value, binary)}
        if hasattr(value, "to_spec"):
            return form(value.to_spec())
        raise SpecError(f"a value of type {type(value).__name__} cannot be written in a spec")

    return form(value)


def _looks_tagged(items: dict[str, Any]) -> bool:
    return items.keys() == {"steps"} or any(str(key).startswith("$") for key in items)


def decode(value: Any, dataset: Callable[[Any], Any] | None = None) -> Any:
    """The argument that a JSON value stands for. `dataset` builds one from its steps."""
    if isinstance(value, list):
        return [decode(item, dataset) if isinstance(item, list | dict) else item for item in value]
    if not isinstance(value, dict):
        return value
    if not _looks_tagged(value):
        return {key: decode(item, dataset) for key, item in value.items()}
    if "steps" in value and len(value) == 1:
        steps = value["steps"]
        is_dataset = isinstance(steps, list) and all(isinstance(step, dict) for step in steps)
        return dataset(steps) if dataset and is_dataset else {"steps": decode(steps, dataset)}
    try:
        return _untag(value, dataset)
    except FeedlineError:
        raise
    except (TypeError, ValueError, OverflowError, AttributeError) as error:
        raise SpecError(f"cannot read {value!r:.80}: {error}") from None


def _untag(value: dict[str, Any], dataset: Callable[[Any], Any] | None) -> Any:
    if "$array" in value and value.keys() <= {"$array", "dtype", "shape"}:
        return _array(decode(value["$array"]), value.get("dtype"), as_shape(value.get("shape")))
    (tag, content), *others = value.items()
    match None if others else tag:
        case "$tuple":
            return tuple(decode(as_list(content), dataset))
        case "$dict":
            return {key: decode(item, dataset) for key, item in content.items()}
        case "$bytes":
            return (
                content if isinstance(content, bytes) else base64.b64decode(content, validate=True)
            )
        case "$sparse":
            return Sparse(*decode(as_list(content)))
        case "$ragged":
            return Ragged(*decode(as_list(content)))
    raise expected("one tag: $tuple, $bytes, $array (with dtype), $sparse, $ragged or $dict", value)


def _bytes_of(array: NDArray[Any]) -> bytes:
    """An array that came from a spec gives its bytes back, as a copy would stall other threads."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    is_whole = isinstance(owner, bytes) and len(owner) == array.nbytes and array.flags.c_contiguous
    return bytes(owner) if is_whole else array.tobytes()


def _array(content: Any, dtype_name: Any, shape: Any) -> NDArray[Any]:
    dtype = None if dtype_name is None else as_dtype(dtype_name)
    if dtype is None:
        array = as_array(content)
    elif dtype.kind in "US":
        array = as_array(np.array(content, object))
        if array.size and dtype_of(array) != dtype:
            raise expected(f"items of type {dtype.name}", content)
    elif isinstance(content, bytes):
        array = frozen(np.frombuffer(content, dtype.newbyteorder("<")))
    else:
        with np.errstate(over="ignore"):
            array = np.array(content, dtype)
        given = np.array(content, object)
        if dtype.kind in "biu" and (array != given).any():
            raise SpecError(f"{content!r:.80} does not fit {dtype.name}")
    return array if shape is None else array.reshape(shape)
