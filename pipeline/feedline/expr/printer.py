"""Writes a function as canonical lambda text, which parses back to the same function.

A value that is used twice is named: `lambda x: (v0 := x + 1, v0 * v0)[-1]`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.elements.values import as_array, dtype_of
from feedline.expr.expression import Call, Choice, Expr, Lambda, Pick, Region
from feedline.expr.limits import Unsupported
from feedline.expr.typing import BOOL, describe, is_python
from feedline_wire import Ragged, Sparse
from feedline_wire.dtypes import is_bfloat16

_INLINE_ITEMS = 64
_LEVELS = (
    "lambda", "if", "or", "and", "not", "< <= > >= == != in", "|", "^", "&", "<< >>", "+ -",
    "* / // % @", "-x +x ~x", "**", "atom",
)  # fmt: skip
_BINDING = {symbol: level for level, row in enumerate(_LEVELS) for symbol in row.split()}
_ATOM = _BINDING["atom"]

Phrase = tuple[str, int]
"""Text, and how tightly it binds."""


class Printer:
    def __init__(self, abbreviate: bool = False) -> None:
        self.constants: dict[str, NDArray[Any]] = {}
        """The large arrays, which the text names."""
        self._abbreviate = abbreviate
        self._names: dict[Expr, str] = {}
        self._subtrees: dict[Any, tuple[str, Tree]] = {}
        self._variables = self._depth = 0

    def function(self, parameters: Sequence[Tree], region: Region) -> str:
        names = []
        for index, parameter in enumerate(parameters):
            stem = "xyz"[self._depth % 3] * (self._depth // 3 + 1)
            stem = "row" if type(parameter) is dict and not self._depth else stem
            names.append(stem if len(parameters) == 1 else f"{stem}{index}")
            self._name_leaves(parameter, names[-1])
        self._depth += 1
        body = self._region(region, region.outputs)[0]
        self._depth -= 1
        return f"lambda {', '.join(names)}: {body}" if names else f"lambda: {body}"

    def _name_leaves(self, tree: Tree, path: str) -> None:
        if isinstance(tree, Expr):
            self._names[tree] = path
            return
        if type(tree) is dict and tree:
            self._subtrees[tuple(tree)] = path, tree
        for key, child in tree.items() if type(tree) is dict else enumerate(tree):
            self._name_leaves(child, f"{path}[{key!r}]")

    def _region(self, region: Region, outputs: Any) -> Phrase:
        steps = []
        for statement in region.statements:
            if statement in region.named:
                text = self._text(statement)
                self._names[statement] = name = f"v{self._variables}"
                self._variables += 1
                steps.append(f"{name} := {text}")
        if not steps:
            return self._phrase(outputs)
        return f"({', '.join(steps)}, {self._text(outputs)})[-1]", _ATOM

    def _text(self, value: Any, binding: int = 0) -> str:
        return _enclosed(self._phrase(value), binding)

    def _list(self, values: Iterable[Any]) -> str:
        return ", ".join(map(self._text, values))

    def _phrase(self, value: Any) -> Phrase:
        if isinstance(value, Expr) and value in self._names:
            return self._names[value], _ATOM
        if isinstance(value, Call):
            return self._call(value)
        if isinstance(value, Choice):
            return self._choice(value)
        if isinstance(value, Pick):
            if len(value.choice.picks) == 1:
                return self._phrase(value.choice)
            return f"{self._text(value.choice, _ATOM)}[{value.index}]", _ATOM
        if isinstance(value, Lambda):
            return self.function(value.parameters, value.region), 0
        text = self._literal(value)
        return text, _BINDING["-x"] if text[0] == "-" else _ATOM

    def _call(self, call: Call) -> Phrase:
        name, args = call.primitive.name, call.args
        if name == "[]":
            return f"{self._text(args[0], _ATOM)}[{self._index(args[1])}]", _ATOM
        if name in _BINDING:
            level = _BINDING[name]
            if len(args) == 1:
                return ("not " if name == "not" else name[0]) + self._text(args[0], level), level
            left = level + (name == "**" or level == _BINDING["=="])
            return f"{self._text(args[0], left)} {name} {self._text(args[1], level + 1)}", level
        if name[0] == ".":
            name, args = self._text(args[0], _ATOM) + name, args[1:]
            if name.endswith("="):  # an attribute
                return name[:-1], _ATOM
        given = [*map(self._text, args), *(f"{k}={self._text(v)}" for k, v in call.kwargs.items())]
        return f"{name}({', '.join(given)})", _ATOM

    def _index(self, index: Any) -> str:
        if type(index) is tuple and len(index) > 1:
            return ", ".join(self._index(i) if type(i) is slice else self._text(i) for i in index)
        if type(index) is not slice:
            return self._text(index)
        bounds = [index.start, index.stop, *([] if index.step is None else [index.step])]
        return ":".join("" if bound is None else self._text(bound, 1) for bound in bounds)

    def _choice(self, choice: Choice) -> Phrase:
        single = len(choice.picks) == 1
        outputs = [side.outputs[0] if single else side.outputs for side in choice.regions]
        spec = choice.picks[0].spec if single else None
        if spec == ArraySpec(bool) or (spec == BOOL and is_python(choice.condition)):
            for word, rest, settled in (("and", 0, False), ("or", 1, True)):
                other = outputs[1 - rest]
                if isinstance(other, Expr) or choice.regions[1 - rest].statements:
                    continue
                if other == settled and isinstance(outputs[rest], Expr):
                    level = _BINDING[word]
                    first = self._text(choice.condition, level + 1)
                    second = _enclosed(self._region(choice.regions[rest], outputs[rest]), level)
                    return f"{first} {word} {second}", level
        level = _BINDING["if"]
        condition = self._text(choice.condition, level + 1)
        then, otherwise = map(self._region, choice.regions, outputs)
        return f"{_enclosed(then, level + 1)} if {condition} else {otherwise[0]}", level

    def _literal(self, value: Any) -> str:
        kind = type(value)
        if kind is tuple:
            return f"({self._list(value)}{',' * (len(value) == 1)})"
        if kind is list:
            return self._long_list(value) or f"[{self._list(value)}]"
        if kind is dict:
            return self._dict(value)
        if kind is slice:
            return f"slice({self._list((value.start, value.stop, value.step))})"
        if isinstance(value, np.ndarray | np.generic):
            return self._array(value)
        if isinstance(value, np.dtype):
            return repr(value.name)
        if isinstance(value, Sparse):
            return f"fl.Sparse({self._list((value.indices, value.values, value.dense_shape))})"
        if isinstance(value, Ragged):
            return f"fl.Ragged({self._list((value.values, value.row_splits))})"
        if kind is float and not isfinite(value):
            return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
        if kind is complex:
            return f"complex({self._list((value.real, value.imag))})"
        if value is ...:
            return "..."
        if value is None or kind in (bool, int, float, str, bytes):
            return repr(value)
        raise Unsupported(f"{describe(value)} cannot be a constant of a function")

    def _dict(self, value: dict[Any, Any]) -> str:
        items, spread = list(value.items()), []
        for keys, (path, tree) in self._subtrees.items():
            if tuple(value)[: len(keys)] == keys and any(value[k] is tree[k] for k in keys):
                items = [(k, v) for k, v in items if k not in tree or v is not tree[k]]
                if not items:
                    return path
                spread = [f"**{path}"]
                break
        else:
            if _is_long_and_plain(list(value)) and _is_long_and_plain(list(value.values())):
                return f"dict(zip({self._list((list(value), list(value.values())))}))"
        pairs = (f"{self._text(key)}: {self._text(item)}" for key, item in items)
        return f"{{{', '.join([*spread, *pairs])}}}"

    def _long_list(self, items: list[Any]) -> str | None:
        return f"{self._array(as_array(items))}.tolist()" if _is_long_and_plain(items) else None

    def _array(self, array: Any) -> str:
        dtype = dtype_of(array)
        if array.size > _INLINE_ITEMS or (not array.size and array.ndim > 1):
            if self._abbreviate:
                return f"<{ArraySpec(dtype, array.shape)!r}>"
            known = (name for name, other in self.constants.items() if _equal(array, other))
            name = next(known, f"c{len(self.constants)}")
            self.constants[name] = array
            return name
        if dtype.kind in "mM":
            return f"{self._array(array.astype(np.int64))}.astype({dtype.name!r})"
        is_plain = dtype.kind in "biu" or (dtype.kind == "f" and np.isfinite(array).all())
        items = repr(array.tolist()) if is_plain else self._text(array.tolist())
        if not array.ndim:
            named = not is_bfloat16(dtype)
            return f"np.{dtype.name}({items})" if named else f"np.array({items}, 'bfloat16')"
        implied = array.size and dtype.name in ("int64", "float64", "bool", "str", "bytes")
        return f"np.array({items})" if implied else f"np.array({items}, {dtype.name!r})"


def _enclosed(phrase: Phrase, binding: int) -> str:
    return phrase[0] if phrase[1] >= binding else f"({phrase[0]})"


def _is_long_and_plain(items: list[Any]) -> bool:
    kinds = set(map(type, items))
    if kinds == {int} and max(map(int.bit_length, items)) > 63:
        return False
    return len(items) > _INLINE_ITEMS and kinds in ({int}, {float}, {str}, {bytes})


def _equal(a: NDArray[Any], b: NDArray[Any]) -> bool:
    if a is b or (a.dtype, a.shape) != (b.dtype, b.shape):
        return a is b
    return bool((a == b).all()) if a.dtype.hasobject else a.tobytes() == b.tobytes()
