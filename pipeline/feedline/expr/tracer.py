"""Turns a Python callable into the same form as lambda text, if it is pure on inspection.

The callable is never called. Its bytecode is read, and whatever it names must be a constant, an
entry of the table, or another such callable. Captured values are read once, now.
"""

from __future__ import annotations

import builtins
import dataclasses
import inspect
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from feedline.elements.tree import Tree
from feedline.elements.values import Nested, as_element, frozen
from feedline.expr import limits, mutation, semantics
from feedline.expr.builder import Builder, Name
from feedline.expr.function import Function
from feedline.expr.heap import UNBOUND, Cell, Heap, Unusable
from feedline.expr.limits import Unsupported
from feedline.expr.machine import Definition, Frame
from feedline.expr.parser import parse_spec, wrong_arity
from feedline.expr.primitive import OBJECTS
from feedline.expr.semantics import Closure, Once
from feedline_wire import FeedlineError, SpecError

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_LIBRARIES = ("numpy", "feedline", "math")
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Untraceable(FeedlineError):
    """The callable must run as it is, element by element. The message says why."""


def trace(fn: Callable[..., Any], parameters: tuple[Tree, ...]) -> Function:
    """The function that a callable means for arguments of these specs."""
    tracer = _Tracer()
    try:
        traced = tracer.builder.function(partial(tracer.call, tracer.adopt(fn)), parameters)
    except (Unsupported, RecursionError) as error:
        raise Untraceable(str(error).replace(f"; {semantics.NAMED_FUNCTIONS}", "")) from None
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        if isinstance(error, SpecError):
            raise
        raise Untraceable(f"{type(error).__name__}: {error}") from None
    try:
        # Reading it back holds it to the limits on text, so whatever is traced can also travel.
        return parse_spec(traced.to_spec(), parameters)
    except SpecError as error:
        raise Untraceable(str(error)) from None


@dataclass(frozen=True, eq=False)
class _Defined(Closure):
    definition: Definition


@dataclass(frozen=True, eq=False)
class _Record:
    """A module, a named tuple or a frozen dataclass, of which attributes can be read."""

    original: Any


class _TracingBuilder(Builder):
    def __init__(self, heap: Heap) -> None:
        super().__init__()
        self._heap = heap

    def isolated(self, run: Callable[[], Any]) -> Any:
        result, changes = self._heap.apart(run)
        if changes:
            raise Unsupported("a function inside it changes a value that is not its own")
        return result


class _Tracer:
    def __init__(self) -> None:
        self.heap = Heap()
        self.builder: Builder = _TracingBuilder(self.heap)
        self.frames: list[Frame] = []
        self._adopted: dict[int, tuple[Any, Any]] = {}

    def call(self, callee: Any, *args: Any) -> Any:
        return semantics.call(self.builder, callee, args, {})

    def global_value(self, namespace: dict[str, Any], name: str) -> Any:
        for scope in (namespace, vars(builtins)):
            if name in scope:
                return self.adopt(scope[name], name)
        raise Unsupported(f"the name {name} is not defined")

    def imported(self, name: str) -> Any:
        if name.partition(".")[0] not in _LIBRARIES or name not in sys.modules:
            raise Unsupported(f"it imports {name}")
        return _Record(sys.modules[name])

    def attribute(self, value: Any, name: str) -> Any:
        if name in mutation.METHODS.get(type(value), ()):
            return Closure(partial(mutation.change, self.builder, self.heap, value, name))
        if not isinstance(value, _Record):
            return semantics.attribute(self.builder, value, name)
        owner = value.original
        if isinstance(owner, tuple) and name in owner._fields:  # type: ignore[attr-defined]
            return self.adopt(getattr(owner, name), name)
        label = f"{getattr(owner, '__name__', type(owner).__name__)}.{name}"
        found = inspect.getattr_static(owner, name, UNBOUND)
        if found is UNBOUND:
            raise Unsupported(f"it uses {label}, which is not known to be pure")
        is_method = isinstance(found, FunctionType) and name not in getattr(owner, "__dict__", ())
        return self.adopt(MethodType(found, owner) if is_method else found, label)

    def adopt(self, value: Any, name: str = "") -> Any:
        """The value that stands for a Python object."""
        if type(value) in _PLAIN or isinstance(value, np.dtype | PurePath):
            return value
        if value is Nested.as_dataset:
            return Name("Dataset")
        if id(value) in OBJECTS:
            return Name(OBJECTS[id(value)][0])
        if id(value) not in self._adopted:
            self._adopted[id(value)] = value, self._converted(value, name)
        return self._adopted[id(value)][1]

    def _converted(self, value: Any, name: str) -> Any:
        kind = type(value)
        if kind in (tuple, list, set, frozenset, dict):
            self.builder.spend_on(len(value))
            items = [self.adopt(item, name) for item in value]
            if kind is dict:
                values = [self.adopt(item, name) for item in value.values()]
                return self.heap.fix(dict(zip(items, values, strict=True)))
            return self.heap.fix((frozenset if kind is set else kind)(items))
        if kind is slice:
            return slice(*self.adopt((value.start, value.stop, value.step), name))
        if kind is np.ndarray or isinstance(value, np.generic):
            return self._constant_array(value, name)
        if callable(value) and (closure := self._callable(value, name)):
            return closure
        is_frozen = dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen  # type: ignore[attr-defined]
        if (
            isinstance(value, ModuleType)
            or is_frozen
            or (isinstance(value, tuple) and hasattr(value, "_fields"))
        ):
            return _Record(value)
        label = name or getattr(value, "__name__", f"a {type(value).__name__}")
        raise Unsupported(f"it uses {label}, which is not known to be pure")

    def _constant_array(self, value: Any, name: str) -> Any:
        self.builder.spend(nbytes=value.nbytes)
        try:
            leaf = as_element(value.copy())
        except SpecError as error:
            raise Unsupported(f"it uses {name}: {error}") from None
        return frozen(leaf) if isinstance(leaf, np.ndarray) else leaf

    def _callable(self, value: Any, name: str) -> Any:
        kind = type(value)
        if kind is FunctionType and str(value.__module__).partition(".")[0] not in _LIBRARIES:
            return self._function(value)
        if kind is partial:
            parts = self.adopt((value.func, value.args, value.keywords), name)
            return self._partial(*parts)
        if kind is MethodType and value.__self__ is Nested.as_dataset:
            return semantics.resolve(f"Dataset.{value.__name__}")
        if kind is MethodType:
            return self._partial(*self.adopt((value.__func__, (value.__self__,), {}), name))
        if kind is BuiltinMethodType and type(value.__self__) in (dict, str, bytes, np.ndarray):
            return self.attribute(self.adopt(value.__self__, name), value.__name__)
        if getattr(value, "__objclass__", None) in (str, bytes):
            return self.attribute(Name("str"), value.__name__)
        if kind is operator.itemgetter:
            keys = self.adopt(value.__reduce__()[1], name)
            return Closure(lambda item: self._picked(item, keys))
        return None

    def _picked(self, item: Any, keys: tuple[Any, ...]) -> Any:
        picked = tuple(semantics.subscript(self.builder, item, key) for key in keys)
        return picked if len(keys) > 1 else picked[0]

    def _partial(self, callee: Any, first: tuple[Any, ...], named: dict[str, Any]) -> Closure:
        return Closure(
            lambda *args, **kwargs: semantics.call(
                self.builder, callee, (*first, *args), named | kwargs
            )
        )

    def _function(self, fn: FunctionType) -> Closure:
        closure = self.closure(definition := Definition(fn.__code__, fn.__globals__))
        self._adopted[id(fn)] = fn, closure  # it may capture itself
        definition.defaults = tuple(map(self._captured, fn.__defaults__ or ()))
        definition.keyword_defaults = {
            k: self._captured(v, k) for k, v in (fn.__kwdefaults__ or {}).items()
        }
        cells = zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True)
        definition.cells = tuple(
            self.heap.fix(Cell([self._captured(_contents(cell), name)])) for name, cell in cells
        )
        return closure

    def _captured(self, value: Any, name: str = "") -> Any:
        """What cannot be traced matters only if it is read."""
        try:
            return self.adopt(value, name)
        except Unsupported as error:
            return Unusable(str(error))

    def closure(self, definition: Definition) -> Closure:
        def invoke(*args: Any, **kwargs: Any) -> Any:
            if len(self.frames) >= limits.BRANCH_NESTING:
                raise limits.past_limit("nested calls", limits.BRANCH_NESTING)
            code = definition.code
            self.heap.own_all(args)
            names = _bind(definition, args, kwargs)
            names.update(zip(code.co_freevars, definition.cells, strict=True))
            if code.co_name == "<genexpr>":
                return Once(lambda: Frame(self, definition, names).result())
            if code.co_flags & _RESUMABLE:
                raise Unsupported(f"{code.co_name} is a generator or a coroutine")
            return Frame(self, definition, names).result()

        return _Defined(invoke, definition)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        raise Unsupported(UNBOUND.reason) from None


def _bind(definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    code = definition.code
    if code.co_varnames[:1] == (".0",):  # a comprehension, which is given its loop
        return {".0": args[0]}
    cells = tuple(CellType() for _ in code.co_freevars)
    stand_in = FunctionType(code, {}, None, definition.defaults, cells)
    stand_in.__kwdefaults__ = definition.keyword_defaults
    signature = inspect.signature(stand_in)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError:
        raise wrong_arity(list(signature.parameters), len(args) + len(kwargs)) from None
    bound.apply_defaults()
    return dict(bound.arguments)
