"""Builds the expression graph. What does not depend on the element is computed at once."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.elements.columns import map_leaf_arrays, size_of
from feedline.elements.spec import ArraySpec, as_dtype, common_shape, common_spec
from feedline.elements.tree import Tree, map_tree
from feedline.elements.values import as_array, as_element, frozen
from feedline.expr import limits
from feedline.expr.expression import (
    CONTAINERS,
    Call,
    Choice,
    Expr,
    Lambda,
    Parameter,
    Pick,
    Region,
    flatten,
    holes,
    parts_of,
    substitute,
    with_parts,
)
from feedline.expr.function import Function, number_sites
from feedline.expr.limits import Unsupported
from feedline.expr.primitive import DTYPES, FUNCTIONS, Macro, Primitive, Slot
from feedline.expr.rowwise import row_function, specialized
from feedline.expr.stopping import check_room, check_wanted
from feedline.expr.typing import (
    BOOL,
    PythonSpec,
    describe,
    dtype_of,
    fixed_bytes,
    is_leaf,
    is_python,
    promoted,
    type_of,
)
from feedline_wire import FeedlineError, SpecError

_ITEMS_A_STEP = 16


@dataclass(frozen=True)
class Name:
    """A function in the table, or a namespace such as `np`."""

    name: str


class Builder:
    def __init__(self) -> None:
        self.branches = 0
        """How many branches on the element's value lie around what is being built."""
        self.fallible = 0
        """How many calls that can fail have been made."""
        self.iterated: list[Any] = []
        """The lists and dicts that were looped over, since the tracer last emptied this."""
        self.parameters: tuple[Tree, ...] = ()
        """Those of the outermost function."""
        self._region = Region()
        self._known: dict[tuple[Region, Any], Call] = {}
        self._steps = self._operations = self._constant_bytes = 0
        self._folding_seconds = 0.0

    def spend(self, steps: int = 1, nbytes: int = 0) -> None:
        """Counts work and memory against the limits, before they are spent."""
        check_wanted()
        self._steps += steps
        self._constant_bytes += nbytes
        if self._steps > limits.BUILD_STEPS:
            raise limits.past_limit("steps once its loops are unrolled", limits.BUILD_STEPS)
        if self._constant_bytes > limits.CONSTANT_BYTES:
            raise limits.past_limit(
                "bytes of computed constants", limits.CONSTANT_BYTES, "--max-constant-size"
            )
        check_room(nbytes)

    def spend_on(self, items: int) -> None:
        """Counts one pass over a container."""
        if items > limits.ITEMS:
            raise limits.past_limit("items in one value", limits.ITEMS)
        self.spend(items // _ITEMS_A_STEP)

    def plain(self, value: Any) -> Any:
        """A copy of a value with dtypes in place of their names, and lists in place of ranges."""
        if type(value) not in CONTAINERS:
            return self._plain_leaf(value)
        self.spend_on(len(flatten(value)))
        return substitute(value, self._plain_leaf)

    def _plain_leaf(self, leaf: Any) -> Any:
        if isinstance(leaf, range):
            self.spend_on(len(leaf[: limits.ITEMS + 1]))
            return list(leaf)
        return DTYPES.get(leaf.name, leaf) if isinstance(leaf, Name) else leaf

    # Calls

    def call(self, entry: str | Primitive | Macro, /, *args: Any, **kwargs: Any) -> Any:
        """The value of a call to an entry of the table."""
        found = FUNCTIONS[entry] if isinstance(entry, str) else entry
        label = entry if isinstance(entry, str) else getattr(entry, "name", "")
        try:
            if isinstance(found, Primitive):
                return self._apply(found, args, kwargs)
            return found(self, *args, **kwargs)
        except (FeedlineError, RecursionError, MemoryError):
            raise
        except Exception as error:
            raise Unsupported(f"{label.strip('.=')}: {error}".lstrip(": ")) from None

    def _apply(self, primitive: Primitive, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        positional, named = primitive.slots(len(args), *kwargs)
        given = dict(enumerate(args)) | kwargs
        args = tuple([self._coerced(given[slot.given], slot) for slot in positional])
        kwargs = {key: self._coerced(given[slot.given], slot) for key, slot in named.items()}
        call = Call(primitive, args, kwargs, spec := primitive.rule(*args, **kwargs))
        if not call.inputs:
            return self._folded(call)
        limits.check_row_bytes(fixed_bytes(spec))
        return self.emit(call)

    def _coerced(self, value: Any, slot: Slot) -> Any:
        value, role = self.plain(value), slot.role
        if role == "item" or (role == "array" and value is not None):
            return self.array(value)
        if role == "arrays":
            if is_leaf(value):
                value = self.call("list", value)
            return [self.array(item) for item in value]
        if role == "dtype":
            return value if value is None else as_dtype(value)
        if role == "constant" and holes(value):
            raise TypeError(f"`{slot.parameter}` must be a constant")
        return value

    def array(self, value: Any) -> Any:
        """The value as a scalar or an array."""
        if type(value) in (list, tuple):
            if holes(value):
                return self.call("np.array", value)
            self.spend(nbytes=sum(map(size_of, flatten(value))))
            try:
                return frozen(as_array(list(value)))
            except SpecError as error:
                raise Unsupported(str(error)) from None
        if not isinstance(type_of(value), ArraySpec):
            raise Unsupported(f"expected a number, a string or an array, found {describe(value)}")
        return value

    def _folded(self, call: Call) -> Any:
        promised = fixed_bytes(call.spec)
        read = sum(map(size_of, call.leaves))
        self.spend(read >> 13, promised)
        if self._folding_seconds > limits.FOLDING_SECONDS:
            raise limits.past_limit("seconds of work on constants", limits.FOLDING_SECONDS)
        began = time.thread_time()
        try:
            result = row_function(call, specialized(call))(*call.args, **call.kwargs)
        except (ArithmeticError, LookupError) as error:
            raise SpecError(f"{type(error).__name__}: {error}") from None
        self._folding_seconds += time.thread_time() - began
        self.spend(nbytes=max(size_of(result) - promised, 0))
        return map_leaf_arrays(frozen, result)

    def emit(self, call: Call) -> Call:
        """Adds a call to the current region, unless the same one is there."""
        self.spend(sum(map(size_of, call.leaves)) >> 14)
        key = self._region, call_key(call)
        if key in self._known and not call.primitive.random:
            return self._known[key]
        self._operations += 1
        if self._operations > limits.OPERATIONS:
            raise limits.past_limit("operations", limits.OPERATIONS, "--max-operations")
        call.can_fail = not call.primitive.safe(call)
        self.fallible += call.can_fail
        self._known[key] = call
        self._region.statements.append(call)
        return call

    # Branches

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        if self.branches >= limits.BRANCH_NESTING:
            raise limits.past_limit("nested branches", limits.BRANCH_NESTING)
        outer, self._region = self._region, region
        self.branches += 1
        try:
            yield
        finally:
            self._region = outer
            self.branches -= 1

    def choose(
        self,
        condition: Any,
        then: Callable[[], Any],
        otherwise: Callable[[], Any],
        join: Callable[[Choice, Any, Any], Any] | None = None,
    ) -> Any:
        """`then() if condition else otherwise()`."""
        condition = self.truth(condition)
        if not isinstance(condition, Expr):
            return then() if condition else otherwise()
        choice = Choice(condition, Region(), Region())
        results = []
        for region, side in zip(choice.regions, (then, otherwise), strict=True):
            with self.inside(region):
                results.append(side())
        self._region.statements.append(choice)
        return (join or self.join)(choice, *results)

    def truth(self, value: Any) -> Any:
        """`bool(value)`: a constant, or an expression of one boolean."""
        if isinstance(value, Expr) and value.spec in (BOOL, ArraySpec(bool)):
            return value
        return self.call("bool", value)

    def join(self, choice: Choice, a: Any, b: Any) -> Any:
        """The value that is `a` after one side of a choice and `b` after the other."""
        self.spend()
        if a is b:
            return a
        if is_leaf(a) and is_leaf(b):
            return self._join_leaves(choice, a, b)
        left, right = parts_of(a), parts_of(b)
        if type(a) is type(b) and left is not None and right is not None:
            if type(a) is dict and a.keys() == b.keys():
                return {key: self.join(choice, a[key], b[key]) for key in a}
            if type(a) is not dict and len(left) == len(right):
                return with_parts(a, map(self.join, [choice] * len(left), left, right))
        if isinstance(a, Name | np.dtype) and type(a) is type(b) and a == b:
            return a
        raise Unsupported(
            f"the two sides of a condition give different structures, {describe(a)} and "
            f"{describe(b)}; give both the same tuples and keys, and use np.array for lists"
        )

    def _join_leaves(self, choice: Choice, a: Any, b: Any) -> Any:
        if a is choice.condition:
            a = True if is_python(a) else np.True_
        if b is choice.condition:
            b = False if is_python(b) else np.False_
        first, second = type_of(a), type_of(b)
        if isinstance(first, ArraySpec) and isinstance(second, ArraySpec):
            kind = PythonSpec if is_python(a) and is_python(b) else ArraySpec
            spec = kind(_meeting(a, b), common_shape(first.shape, second.shape))
            with self.inside(choice.then):
                a = self.cast(a, spec)
            with self.inside(choice.otherwise):
                b = self.cast(b, spec)
        else:
            try:
                spec = common_spec(first, second)
            except SpecError as error:
                raise Unsupported(f"on the two sides of a condition {error}") from None
        if template_key(a) == template_key(b) and not isinstance(a, Expr):
            return a
        choice.then.outputs += (a,)
        choice.otherwise.outputs += (b,)
        self._region.statements.append(pick := Pick(choice, spec))
        return pick

    def cast(self, value: Any, spec: ArraySpec) -> Any:
        if (type(type_of(value)), dtype_of(value)) == (type(spec), spec.dtype):
            return value
        if isinstance(spec, PythonSpec):
            return self.call(type(spec.dtype.type(0).item()).__name__, value)
        return self.call("np.asarray", value, spec.dtype)

    # Whole functions

    def element(self, value: Any) -> Tree:
        """The element that a function's result stands for."""
        if type(value) is tuple:
            return tuple(map(self.element, value))
        if type(value) is dict:
            if not all(isinstance(key, str) for key in value):
                raise SpecError(f"a dict's keys must be str; found {list(value)!r:.80}")
            return {key: self.element(child) for key, child in value.items()}
        if type(value) is list:
            return self.array(value)
        if not is_leaf(value):
            raise Unsupported(
                f"the function gives {describe(value)}, which cannot be part of an element; "
                "give arrays, numbers, str or bytes, in tuples and dicts"
            )
        if not isinstance(value, Expr):
            return map_leaf_arrays(frozen, as_element(value))
        return self.cast(value, ArraySpec(value.spec.dtype)) if is_python(value) else value

    def isolated(self, run: Callable[[], Any]) -> Any:
        """Runs the body of a function, which must leave nothing behind."""
        return run()

    def nested(self, body: Callable[..., Any], specs: tuple[Tree, ...]) -> Lambda:
        """A function of its own, made by calling `body` with its arguments."""
        parameters, region = map_tree(Parameter, specs), Region()
        self.parameters = self.parameters or parameters
        with self.inside(region):
            result = self.isolated(lambda: body(*substitute(parameters, lambda leaf: leaf)))
            outputs = self.element(self.plain(result))
        region.seal(outputs)
        number_sites(region)
        return Lambda(parameters, region)

    def function(self, body: Callable[..., Any], specs: tuple[Tree, ...]) -> Function:
        """The outermost function."""
        self.branches = -1
        try:
            with np.errstate(all="ignore"):
                built = self.nested(body, specs)
        except RecursionError:
            raise limits.past_limit("levels of nesting", limits.NESTING) from None
        return Function(built.parameters, built.region)


def _meeting(a: Any, b: Any) -> np.dtype[Any]:
    """The dtype for both sides of a choice. A Python integer must fit it."""
    dtype = promoted(a, b)
    for value in (a, b):
        if dtype.kind in "iu" and is_python(value) and dtype_of(value).kind == "i":
            bounds = np.iinfo(dtype)
            if isinstance(value, Expr) or not bounds.min <= value <= bounds.max:
                return np.result_type(dtype, np.int64)
    return dtype


def call_key(call: Call, values: Mapping[Expr, Any] = {}) -> Any:
    """A key that is equal for calls that are written alike, with `values` for some expressions."""
    arguments = [template_key(each, values) for each in (*call.args, *call.kwargs.values())]
    return call.primitive.name, tuple(call.kwargs), *arguments


def template_key(value: Any, values: Mapping[Expr, Any] = {}) -> Any:
    if isinstance(value, Expr):
        value = values.get(value, value)
        return value if isinstance(value, Expr) else template_key(value)
    if (parts := parts_of(value)) is not None:
        keys = tuple(map(template_key, value)) if type(value) is dict else ()
        return type(value), keys, tuple([template_key(part, values) for part in parts])
    if isinstance(value, (np.ndarray, np.generic)):
        content = repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
        return value.dtype, value.shape, hashlib.sha256(content).digest()
    return type(value), repr(value) if isinstance(value, (float, complex)) else value
