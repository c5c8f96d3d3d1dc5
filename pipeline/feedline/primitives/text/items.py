"""Functions of each item of a scalar or an array, run on all items of a block at once."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense, Strings, Varying
from feedline.elements.spec import TEXT, ArraySpec
from feedline.expr.typing import describe, dtype_of, shape_of
from feedline.loading import lazy
from feedline.primitives.library import Public, function
from feedline_wire import DataError, SpecError

pa = lazy("pyarrow")


def as_arrow(items: Any, binary: bool = False) -> Any:
    if not isinstance(items, np.ndarray):
        return items
    return pa.array(items, pa.large_binary() if binary else pa.large_string())


def as_numpy(items: Any) -> Any:
    if isinstance(items, np.ndarray):
        return items
    return items.to_numpy(zero_copy_only=False, writable=True)


def forms_of(compute: Public) -> tuple[Public, Callable[..., Column | None]]:
    """The row and block forms of a function from flat items to as many, in NumPy or Arrow."""

    def shaped(array: Any, *args: Any, **kwargs: Any) -> Any:
        return as_numpy(compute(array.reshape(-1), *args, **kwargs)).reshape(array.shape)

    @wraps(compute)
    def row(value: Any, *args: Any, **kwargs: Any) -> Any:
        array = np.asarray(value, object if isinstance(value, str | bytes) else None)
        try:
            result = shaped(array, *args, **kwargs)
        except ValueError as error:  # Arrow's and Unicode's errors are among them
            raise DataError(f"fl.text.{compute.__name__}: {error}") from None
        return result if result.ndim else result[()]

    def whole(column: Column, *args: Any, **kwargs: Any) -> Column | None:
        if isinstance(column, Dense):
            return Dense(shaped(column.array, *args, **kwargs))
        if isinstance(column, Varying):
            return Varying(shaped(column.values, *args, **kwargs), column.shapes, column.offsets)
        if not isinstance(column, Strings):
            return None
        result = compute(column.arrow, *args, **kwargs)
        is_text = not isinstance(result, np.ndarray) and result.type == pa.large_string()
        return Strings(result) if is_text else Dense(as_numpy(result))

    return row, whole


def itemwise(rule: Public) -> Callable[[Public], Public]:
    def declare(compute: Public) -> Public:
        row, whole = forms_of(compute)
        return function("text", rule, whole=whole)(row)

    return declare


def text_spec(text: Any, dtype: Any = TEXT) -> ArraySpec:
    """The spec of one result for each item of `text`, which is checked."""
    if dtype_of(text) != TEXT:
        advice = "; call fl.text.decode first" * (dtype_of(text).kind == "S")
        raise SpecError(f"it takes str, found {describe(text)}{advice}")
    return ArraySpec(dtype, shape_of(text))


def one_text(text: Any) -> None:
    if text_spec(text).shape != ():
        raise SpecError(f"it takes one str, found {describe(text)}; apply it before `batch`")


def key_spec(value: Any) -> ArraySpec:
    """The spec of one index for each item of a category, which is checked."""
    if dtype_of(value).kind not in "USiub":
        gaps = (
            "; an integer column with gaps is read as floats, unless its source is given a value "
            "for them, as in defaults={'id': -1}"
        ) * (dtype_of(value).kind == "f")
        raise SpecError(f"it takes str, bytes or integers, found {describe(value)}{gaps}")
    return ArraySpec(np.int64, shape_of(value))


def constant_text(**values: Any) -> None:
    for name, value in values.items():
        if not isinstance(value, str):
            raise SpecError(f"`{name}` must be a str, found {value!r:.60}")
