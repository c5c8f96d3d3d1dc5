"""Typed values out of JSON text."""

import json
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense, column_of
from feedline.elements.spec import ArraySpec, fits
from feedline.expr.primitive import Array, register
from feedline.expr.typing import describe, is_string, type_of
from feedline.primitives.library import NOW, function
from feedline_wire import DataError, SpecError

_ACCEPTED: dict[str, set[type]] = {
    "U": {str},
    "b": {bool},
    "i": {int},
    "u": {int},
    "f": {int, float},
}


class _Documents(Dense):
    """Texts that are parsed already, so that many fields cost one parse."""

    __slots__ = ("parsed",)
    parsed: list[Any]

    def take(self, indices: Any) -> Dense:
        return _documents(self.array[indices], [self.parsed[i] for i in indices.tolist()])


def _documents(texts: Any, parsed: list[Any]) -> _Documents:
    column = _Documents(texts)
    column.parsed = parsed
    return column


def _parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{text!r:.60} is not JSON: {error}") from None


def _text_rule(text: Any) -> Any:
    if not is_string(text):
        raise SpecError(f"it takes one str or bytes, found {describe(text)}")
    return type_of(text)


def _parse_block(text: Column) -> Column:
    texts = np.fromiter(text.rows(), object, len(text))
    return _documents(texts, list(map(_parsed, texts)))


@function("text", _text_rule, whole=_parse_block)
def checked_json(text: Array) -> Any:
    """The text, if it is JSON."""
    _parsed(text)
    return text


def _at(document: Any, path: str) -> Any:
    """None where the path leads nowhere."""
    if not path:
        return document
    if isinstance(document, dict) and path in document:
        return document[path]
    key, _, rest = path.partition(".")
    if isinstance(document, list) and key.isdecimal() and int(key) < len(document):
        return _at(document[int(key)], rest)
    return _at(document[key], rest) if isinstance(document, dict) and key in document else None


def _typed(value: Any, path: str, spec: ArraySpec, rank: int = 0) -> Any:
    """An array of exactly these values. Its first `rank` axes are beyond the spec's."""
    items = np.array(value, object)
    if not items.size and items.ndim < rank + len(spec.shape or ()):
        items = items.reshape(
            *items.shape, *(n or 0 for n in (spec.shape or ())[items.ndim - rank :])
        )
    try:
        if fits(items.shape[rank:], spec.shape) and (
            set(map(type, items.flat)) <= _ACCEPTED[spec.dtype.kind]
        ):
            if spec.is_string:
                return items
            with np.errstate(over="raise"):
                return np.array(items.tolist(), spec.dtype).reshape(items.shape)
    except (OverflowError, FloatingPointError):
        pass
    raise DataError(f"the field {path!r} is {value!r:.60}, which is not {spec!r}")


def _value(document: Any, path: str, default: Any) -> Any:
    value = _at(document, path)
    if value is None and default is None:
        raise DataError(f"the field {path!r} is missing or null; give it a default")
    return default if value is None else value


def _field_rule(text: Any, path: Any, dtype: Any, shape: Any, default: Any) -> ArraySpec:
    _text_rule(text)
    spec = ArraySpec(dtype, shape)
    if not isinstance(path, str) or spec.dtype.kind not in _ACCEPTED or spec.shape is None:
        raise SpecError(
            f"a field needs a name, a shape, and str, bool or a numeric dtype; found {path!r:.60} "
            f"and {spec!r}"
        )
    if default is not None:
        try:
            _typed(default, path, spec)
        except DataError:
            raise SpecError(f"the default of {path!r}, {default!r:.60}, is not {spec!r}") from None
    return spec


def _field_block(
    text: Column, path: str, dtype: Any = "str", shape: Any = (), default: Any = None
) -> Column:
    documents = text.parsed if isinstance(text, _Documents) else map(_parsed, text.rows())
    values, spec = [_value(each, path, default) for each in documents], ArraySpec(dtype, shape)
    if spec.is_fixed:
        return Dense(_typed(values, path, spec, rank=1))
    return column_of([_typed(value, path, spec) for value in values])


@function("text", _field_rule, whole=_field_block)
def json_field(
    text: Array, path: str, dtype: Any = "str", shape: Any = (), default: Any = None
) -> Any:
    """One value of a JSON text. `path` is a key, or keys and indices with dots between them."""
    array = _typed(_value(_parsed(text), path, default), path, ArraySpec(dtype, shape))
    return array if array.ndim else array[()]


def _parse_json(builder: Any, text: Any, fields: Any) -> dict[str, Any]:
    if not isinstance(fields, dict) or not fields:
        raise SpecError(
            "fl.text.parse_json: `fields` must map names to dtypes, such as {'id': 'int64'}"
        )
    options = {k: v if isinstance(v, dict) else {"dtype": v} for k, v in fields.items()}
    text = builder.call("fl.text.checked_json", text)
    return {
        name: builder.call("fl.text.json_field", text, **{"path": name} | its)
        for name, its in options.items()
    }


def parse_json(text: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """A dict of typed values from one JSON text.

    `fields` maps each name to a dtype, or to a dict of `json_field`'s arguments.
    """
    return _parse_json(NOW, text, fields)


register(_parse_json, "fl.text.parse_json", original=parse_json)
