"""Python's builtins over tuples, lists and dicts, and look-ups in them."""

import builtins
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import repeat
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense, Strings
from feedline.elements.spec import ArraySpec, common_shape
from feedline.expr.builder import Builder
from feedline.expr.expression import Call, Expr, holes
from feedline.expr.primitive import Array, Loose, Macro, Primitive, always, register
from feedline.expr.semantics import Once, View, as_key, call, items_of, operate
from feedline.expr.typing import (
    BOOL,
    PythonSpec,
    describe,
    dtype_of,
    is_leaf,
    is_python,
    is_string,
    promoted,
    shape_of,
    type_of,
)
from feedline.primitives.forms import example


def _constant(builder: Builder, values: Any, name: str) -> Any:
    if holes(values := builder.plain(values)):
        raise TypeError(f"its arguments must be constants; use {name}")
    return values


def _range(builder: Builder, *bounds: Any) -> range:
    return range(*_constant(builder, bounds, "np.arange"))


def _zip(builder: Builder, *iterables: Any, strict: bool = False) -> Once:
    return Once(lambda: list(zip(*(items_of(builder, i) for i in iterables), strict=strict)))


def _enumerate(builder: Builder, iterable: Any, start: int = 0) -> Once:
    return Once(lambda: list(enumerate(items_of(builder, iterable), operator.index(start))))


def _map(builder: Builder, fn: Any, *iterables: Any) -> Once:
    return Once(lambda: [call(builder, fn, args, {}) for args in _zip(builder, *iterables).items()])


def _sorted(builder: Builder, iterable: Any, *, reverse: bool = False) -> list[Any]:
    items = items_of(builder, iterable)
    # The items of a dict sort by their keys alone, which are constant and all differ.
    keys = (
        [item[0] for item in items]
        if isinstance(iterable, View) and all(type(i) is tuple for i in items)
        else items
    )
    keys = _constant(builder, keys, "np.sort")
    return [items[i] for i in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]


def _dict(builder: Builder, pairs: Any = (), /, **named: Any) -> dict[Any, Any]:
    if isinstance(pairs, dict):
        builder.spend_on(len(pairs))
        return {**pairs, **named}
    found = (
        pair if type(pair) is tuple else items_of(builder, pair)
        for pair in items_of(builder, pairs)
    )
    return {as_key(builder, key): value for key, value in found} | named


def _set(builder: Builder, iterable: Any = ()) -> frozenset[Any]:
    return frozenset(_constant(builder, items_of(builder, iterable), "a list"))


def _is_vector(value: Any) -> bool:
    return isinstance(value, Expr) and len(shape_of(value) or ()) == 1


def _sum(builder: Builder, iterable: Any, /, start: Any = 0) -> Any:
    if _is_vector(iterable) and not type_of(iterable).is_fixed and start == 0:
        # One by one from the left, in the items' dtype, unlike np.sum.
        dtype = promoted(iterable, start)
        totals = builder.call(
            "np.cumsum", builder.call("np.append", np.zeros(1, dtype), iterable), dtype=dtype
        )
        return builder.call("[]", totals, -1)
    items = items_of(builder, iterable)
    if len(items) > 2 and all(is_leaf(item) and is_python(item) for item in items):
        if not holes(items):
            return sum(items, start)
        if any(dtype_of(item).kind == "f" for item in items):
            raise TypeError("Python versions round a sum of floats differently; use np.sum")
    return reduce(lambda total, item: operate(builder, "+", total, item), items, start)


def _extreme(name: str, symbol: str) -> Callable[..., Any]:
    def extreme(builder: Builder, *values: Any) -> Any:
        if len(values) == 1 and _is_vector(values[0]) and not type_of(values[0]).is_fixed:
            vector = values[0]
            if dtype_of(vector).kind != "f":
                return builder.call(f"np.{name}", vector)
            # Python passes over NaN, unless it comes first.
            first = builder.call("[]", vector, 0)
            found = builder.call(f"np.nan{name}", vector)
            return builder.call("np.where", builder.call("np.isnan", first), first, found)
        items = items_of(builder, values[0]) if len(values) == 1 else values
        if not items:
            raise ValueError("it needs at least one value")

        def better(best: Any, item: Any) -> Any:
            return builder.choose(operate(builder, symbol, item, best), lambda: item, lambda: best)

        return reduce(better, items)

    return extreme


def _quantifier(name: str, symbol: str) -> Callable[..., Any]:
    def quantifier(builder: Builder, iterable: Any) -> Any:
        if _is_vector(iterable):
            return builder.call("bool", builder.call(f"np.{name}", iterable))
        fallible = builder.fallible
        truths = [builder.call("bool", item) for item in items_of(builder, iterable)]
        if builder.fallible > fallible:
            raise TypeError("it would stop early, and its items can fail; pass a list")
        return reduce(lambda a, b: builder.call(symbol, a, b), truths or [name == "all"])

    return quantifier


# Look-ups by a value of the element


def _found_spec(values: list[Any]) -> ArraySpec:
    if not values or not all(map(is_leaf, values)):
        raise TypeError("to be looked up by the element, values must be numbers, strings or arrays")
    samples = list(
        {
            (type(v), type_of(v) if not isinstance(v, int | float | str) else None): v
            for v in values
        }.values()
    )
    kind = PythonSpec if all(map(is_python, samples)) else ArraySpec
    return kind(promoted(*samples), reduce(common_shape, map(shape_of, samples)))


def _lookup_rule(table: Loose, key: Array, *default: Loose) -> ArraySpec:
    if shape_of(key) != ():
        raise TypeError(f"expected one key, found {describe(key)}; index an np.array instead")
    return _found_spec([*(table.values() if isinstance(table, dict) else table), *default])


def _specialize_lookup(found: Call) -> Primitive:
    spec = found.spec
    convert = (
        type(example(found, ()))
        if isinstance(spec, PythonSpec) or (spec.is_string and spec.shape == ())
        else partial(np.asarray, dtype=spec.storage)
    )

    def row(table: Any, key: Any, *default: Any) -> Any:
        return convert(table.get(key, *default) if default else table[key])

    def dense(table: Any, key: Dense, *default: Any) -> Column | None:
        if spec.shape != () or not (isinstance(table, dict) or key.array.dtype.kind in "iu"):
            return None
        keys = key.array.tolist()
        values = map(table.get, keys, repeat(*default)) if default else map(table.__getitem__, keys)
        return Dense(np.fromiter(values, spec.storage, len(keys)))

    def whole(table: Any, key: Column, *default: Any) -> Column | None:
        if not isinstance(key, Strings):
            return None
        encoded = key.arrow.dictionary_encode()
        distinct = dense(table, Strings(encoded.dictionary).as_dense(), *default)
        return distinct and distinct.take(encoded.indices.to_numpy())

    return replace(found.primitive, row=row, dense=dense, whole=whole)


_LOOKUP = Primitive("[]", operator.getitem, _lookup_rule, specialize=_specialize_lookup)
_GET = replace(_LOOKUP, name=".get", safe=always)


def _get(builder: Builder, table: dict[Any, Any], key: Any, default: Any = None) -> Any:
    if holes(key):
        return builder.call(_GET, table, key, default)
    return table.get(as_key(builder, key), default)


def _in_rule(item: Array, container: Loose, /) -> ArraySpec:
    if is_string(container) and type_of(item) != type_of(container):
        raise TypeError(f"cannot look for {describe(item)} in {describe(container)}")
    return BOOL


def _specialize_in(found: Call) -> Primitive:
    if type(found.args[1]) is not list:
        return found.primitive
    members = frozenset(found.args[1])
    kinds = set(map(type, members))

    def dense(item: Dense, container: list[Any]) -> Column:
        if item.array.dtype.kind == "i" and kinds == {int} and max(map(abs, members)) < 2**63:
            return Dense(np.isin(item.array, container))
        return Dense(np.fromiter(map(members.__contains__, item.array.tolist()), bool, len(item)))

    return replace(found.primitive, row=lambda item, _: item in members, dense=dense)


_IN = Primitive(
    "in",
    lambda item, container: item in container,
    _in_rule,
    safe=always,
    specialize=_specialize_in,
)


def _in(builder: Builder, item: Any, container: Any) -> Any:
    if is_string(container):
        return builder.call(_IN, item, container)
    if is_leaf(container):
        container = builder.call("np.asarray", container)
        return builder.call("bool", builder.call("np.any", builder.call("==", container, item)))
    hashed = isinstance(container, dict | frozenset)
    if (hashed or (isinstance(container, range) and type(item) is int)) and not holes(item):
        return as_key(builder, item) in container
    members = builder.plain(
        sorted(container, key=repr)
        if isinstance(container, frozenset)
        else items_of(builder, container)
    )
    if not holes((item, members)):
        return builder.plain(item) in members
    if shape_of(item) != ():
        raise TypeError(f"expected one value, found {describe(item)}; use np.isin")
    # A list compares by ==, for which NumPy rounds a Python float to the item's dtype.
    exact = hashed or dtype_of(item).kind != "f" or dtype_of(item) == np.float64
    if exact and all(type(m) in (int, float, str, bytes, bool, type(None)) for m in members):
        return builder.call(_IN, item, members)
    if hashed:
        return builder.call(
            _IN, item, [m.item() if isinstance(m, np.generic) else m for m in members]
        )
    return builder.call("any", [operate(builder, "==", item, member) for member in members])


def _index(builder: Builder, items: Any, item: Any) -> Any:
    items = _constant(builder, items, "np.argmax")
    if not holes(item):
        return items.index(item)
    return builder.call(_LOOKUP, {key: at for at, key in reversed(list(enumerate(items)))}, item)


def _view(name: str) -> None:
    def view(builder: Builder, table: dict[Any, Any]) -> View:
        pick = {"keys": lambda k: k, "values": table.get, "items": lambda k: (k, table[k])}[name]
        return View(lambda: list(map(pick, items_of(builder, table))))  # type: ignore[call-overload]

    register(view, f"dict.{name}")


_BUILTINS: dict[str, Macro] = {
    "range": _range,
    "zip": _zip,
    "enumerate": _enumerate,
    "map": _map,
    "sorted": _sorted,
    "reversed": lambda builder, items: Once(lambda: items_of(builder, items)[::-1]),
    "list": lambda builder, items=(): items_of(builder, items),
    "tuple": lambda builder, items=(): tuple(items_of(builder, items)),
    "dict": _dict,
    "set": _set,
    "frozenset": _set,
    "slice": lambda builder, *bounds: slice(*bounds),
    "sum": _sum,
    "min": _extreme("min", "<"),
    "max": _extreme("max", ">"),
    "any": _quantifier("any", "|"),
    "all": _quantifier("all", "&"),
}
for _name, _macro in _BUILTINS.items():
    register(_macro, _name, original=getattr(builtins, _name))
for _name in ("keys", "values", "items"):
    _view(_name)
register(_index, "list.index", "tuple.index")
register(_get, "dict.get")
register(_dict, "dict.copy")
register(lambda builder, table, key: builder.call(_LOOKUP, table, key), "table.[]")
register(_in, "in")
