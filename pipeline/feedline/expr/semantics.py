"""What Python's syntax means for values that may depend on the element.

The parser and the tracer both come here, so text and callables mean the same.
"""

from __future__ import annotations

import difflib
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from feedline.elements.spec import DatasetSpec
from feedline.expr.builder import Builder, Name
from feedline.expr.expression import holes
from feedline.expr.limits import Unsupported
from feedline.expr.primitive import ATTRIBUTES, CONSTANTS, FUNCTIONS
from feedline.expr.typing import describe, is_leaf, is_list, is_python, is_string, shape_of, type_of
from feedline_wire import SpecError

NAMED_FUNCTIONS = (
    'any Python function can be named as {"call": "module:function"}, '
    "from a module that the server allows with --functions"
)
_ALIASES = {"numpy": "np", "feedline": "fl", "fl.Dataset": "Dataset"}
_NAMESPACES = ("np", "fl", "math", "Dataset")


@dataclass(frozen=True, eq=False)
class Closure:
    """A function that is written out where it is called."""

    invoke: Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    receiver: Any


class Once:
    """A generator, or the result of `zip` or the like: its items can be had once."""

    def __init__(self, make: Callable[[], list[Any]]) -> None:
        self._make: Callable[[], list[Any]] | None = make

    def items(self) -> list[Any]:
        make, self._make = self._make, None
        if make is None:
            raise Unsupported("an iterator is used twice; make it a list first")
        return make()


class View(Once):
    """The keys, values or items of a dict."""

    def items(self) -> list[Any]:
        assert self._make
        return self._make()


def nearest(word: str, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word[:100], list(known), 1)), None)


def resolve(name: str) -> Any:
    """The function, constant or namespace of this dotted name."""
    name = _ALIASES.get(name, name)
    if name in CONSTANTS:
        return CONSTANTS[name]
    root = name.partition(".")[0]
    if root in _NAMESPACES or root == name:
        if name in FUNCTIONS or name in _NAMESPACES:
            return Name(name)
        if root in _NAMESPACES and any(known.startswith(f"{name}.") for known in FUNCTIONS):
            return Name(name)
    public = (n for n in (*FUNCTIONS, *CONSTANTS) if n.partition(".")[0] in (*_NAMESPACES, n))
    close = nearest(name, public)
    hint = f" (did you mean {close}?)" if close else ""
    raise Unsupported(f"{name:.80} is not supported{hint}; {NAMED_FUNCTIONS}")


def kind_of(value: Any) -> str:
    """The prefix under which the table holds a value's methods."""
    if not is_leaf(value):
        return "dtype" if isinstance(value, np.dtype) else type(value).__name__
    spec = type_of(value)
    if isinstance(spec, DatasetSpec):
        return "dataset"
    return "str" if is_string(value) else str(spec.kind)


def attribute(builder: Builder, value: Any, name: str) -> Any:
    if isinstance(value, Name) and value.name in ("str", "bytes"):
        return Closure(lambda text, *args: call(builder, attribute(builder, text, name), args, {}))
    if isinstance(value, Name):
        return resolve(f"{value.name}.{name}")
    kind = kind_of(value)
    if (key := f"{kind}.{name}") in ATTRIBUTES:
        return builder.call(ATTRIBUTES[key], value)
    if key in FUNCTIONS:
        return Method(key, value)
    known = [k.partition(".")[2] for k in (*ATTRIBUTES, *FUNCTIONS) if k.startswith(f"{kind}.")]
    close = nearest(name, known)
    hint = f"did you mean .{close}?" if close else NAMED_FUNCTIONS
    if kind == "dict" and name in value:
        hint = f"write [{name!r}]"
    raise Unsupported(f".{name:.80} is not supported on {describe(value)}; {hint}")


def call(builder: Builder, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(callee, Closure):
        return callee.invoke(*args, **kwargs)
    if isinstance(callee, Method):
        return builder.call(callee.name, callee.receiver, *args, **kwargs)
    if isinstance(callee, Name) and callee.name in FUNCTIONS:
        return builder.call(callee.name, *args, **kwargs)
    raise Unsupported(f"{getattr(callee, 'name', None) or describe(callee)} cannot be called")


def items_of(builder: Builder, value: Any) -> list[Any]:
    """What a loop over the value sees. Its length must be known."""
    if isinstance(value, Once):
        return value.items()
    if isinstance(value, tuple | list | dict | range | str | bytes):
        builder.spend_on(len(value[: 1 << 40] if isinstance(value, range) else value))
        if isinstance(value, list | dict):
            builder.iterated.append(value)
        return list(value)
    if kind_of(value) != "array" or shape_of(value) == ():
        raise Unsupported(f"cannot loop over {describe(value)}")
    length = (shape_of(value) or (None,))[0]
    if length is None:
        raise Unsupported(
            f"cannot loop over {describe(value)}, whose length varies; use array operations"
        )
    builder.spend_on(length)
    if isinstance(value, np.ndarray):
        return list(value)
    return [builder.call("[]", value, index) for index in range(length)]


def unpack(builder: Builder, value: Any, count: int, starred: int | None = None) -> list[Any]:
    """The values for `count` targets, of which one may be starred."""
    items = items_of(builder, value)
    if starred is not None and len(items) >= count - 1:
        end = starred + len(items) - count + 1
        return [*items[:starred], items[starred:end], *items[end:]]
    if len(items) != count:
        raise SpecError(f"cannot unpack {len(items)} values into {count} names")
    return items


def as_key(builder: Builder, value: Any) -> Any:
    """A value as the key of a dict."""
    if holes(value := builder.plain(value)) or isinstance(value, np.ndarray | list | dict | slice):
        raise Unsupported(f"a dict's key must be a constant, found {describe(value)}")
    return value


def subscript(builder: Builder, value: Any, index: Any) -> Any:
    if not isinstance(value, dict | tuple | list | range):
        return builder.call("str.[]" if is_string(value) else "[]", value, index)
    if holes(index):
        return builder.call("table.[]", value, index)
    if isinstance(value, dict):
        if (key := as_key(builder, index)) in value:
            return value[key]
        close = nearest(str(key), (known for known in value if isinstance(known, str)))
        hint = f"did you mean {close!r}?" if close else f"the keys are {list(value)!r:.300}"
        raise SpecError(f"there is no key {key!r:.80}; {hint}")
    if isinstance(index, slice) and not isinstance(value, range):
        builder.spend_on(len(value))
    try:
        return value[index]
    except (IndexError, TypeError, ValueError) as error:
        raise SpecError(f"cannot take [{index!r:.80}] of {describe(value)}: {error}") from None


def operate(builder: Builder, symbol: str, left: Any, right: Any) -> Any:
    """A binary operator or a comparison."""
    if symbol in ("is", "is not"):
        if left is not None and right is not None:
            raise Unsupported("`is` can only compare with None; use ==")
        return (left is right) == (symbol == "is")
    if symbol == "not in":
        return builder.call("not", builder.call("in", left, right))
    if symbol != "in" and (is_list(left) or is_list(right)):
        raise Unsupported(f"`{symbol}` is not supported on the list from split; use np.array on it")
    if symbol == "/" and isinstance(left, PurePath) and isinstance(right, str | PurePath):
        return left / right
    if symbol == "%" and isinstance(left, str):
        return builder.call("str.%", left, right)
    if symbol == "in" or (is_leaf(left) and is_leaf(right)):
        return builder.call(symbol, left, right)
    if not any(kind_of(v) == "array" and not is_python(v) for v in (left, right)):
        return _on_containers(builder, symbol, left, right)
    if symbol == "*" and any(is_leaf(v) and shape_of(v) == () for v in (left, right)):
        raise Unsupported("a list times a NumPy scalar is ambiguous; use np.array or np.tile")
    return builder.call(symbol, left, right)


def _on_containers(builder: Builder, symbol: str, left: Any, right: Any) -> Any:
    kinds = {type(left), type(right)}
    if (symbol == "+" and kinds in ({list}, {tuple})) or (symbol == "|" and kinds == {dict}):
        builder.spend_on(len(left) + len(right))
        return left + right if symbol == "+" else left | right
    if symbol == "*" and kinds in ({list, int}, {tuple, int}):
        items, times = (right, left) if isinstance(left, int) else (left, right)
        builder.spend_on(max(len(items), 1) * abs(times))
        return items * times
    if symbol in ("==", "!=") and not holes(pair := builder.plain((left, right))):
        try:
            return bool((operator.eq if symbol == "==" else operator.ne)(*pair))
        except (TypeError, ValueError):
            pass
    raise Unsupported(f"`{symbol}` is not supported on {describe(left)} and {describe(right)}")
