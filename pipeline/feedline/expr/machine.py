"""Follows a function's bytecode with expressions for values. None of its code is run.

Where a branch depends on the element, both sides are followed to where they meet, and joined.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from dis import Instruction
from types import CodeType
from typing import Any, Protocol

from feedline.expr import mutation, semantics
from feedline.expr.builder import Builder
from feedline.expr.expression import Choice, Expr, parts_of
from feedline.expr.flow import flow_of
from feedline.expr.heap import UNBOUND, Cell, Changes, Heap, Unusable, refill
from feedline.expr.limits import Unsupported
from feedline.expr.semantics import Once, items_of
from feedline_wire import SpecError

_NULL = object()
_IGNORED = ("RESUME", "NOP", "PRECALL", "EXTENDED_ARG", "COPY_FREE_VARS", "NOT_TAKEN", "TO_BOOL")
_REFUSED = {
    "PUSH_EXC_INFO": "it uses try or with",
    "STORE_GLOBAL": "it sets a global variable",
    "STORE_SLICE": "it changes an array or a list by a slice",
    "STORE_ATTR": "it sets an attribute",
    "RAISE_VARARGS": "it can raise an error",
    "LOAD_ASSERTION_ERROR": "it can raise an error",
}
_UNARY = {
    "UNARY_NEGATIVE": "-x",
    "UNARY_POSITIVE": "+x",
    "UNARY_INVERT": "~x",
    "UNARY_NOT": "not",
    "LIST_TO_TUPLE": "tuple",
}


class World(Protocol):
    """What lies outside the function."""

    builder: Builder
    heap: Heap
    frames: list[Frame]

    def global_value(self, namespace: dict[str, Any], name: str) -> Any: ...
    def attribute(self, value: Any, name: str) -> Any: ...
    def imported(self, name: str) -> Any: ...
    def closure(self, definition: Definition) -> Any: ...


@dataclass(frozen=True)
class Loop:
    items: list[Any]
    sources: list[tuple[Any, list[Any]]]
    """The containers that the items came from, and what each held."""
    version: int
    position: int = 0


@dataclass
class Definition:
    """A function, before it is called."""

    code: CodeType
    namespace: dict[str, Any]
    defaults: tuple[Any, ...] = ()
    keyword_defaults: dict[str, Any] | None = None
    cells: tuple[Cell, ...] = ()


class Frame:
    def __init__(self, world: World, definition: Definition, names: dict[str, Any]) -> None:
        self.names, self.stack = names, list[Any]()
        self._world, self._builder, self._heap = world, world.builder, world.heap
        self._definition, self._flow = definition, flow_of(definition.code)
        self._place = 0
        self._keywords: tuple[str, ...] = ()
        self._yielded = self._heap.own([])

    def result(self) -> Any:
        if any(instruction.opname == "PUSH_EXC_INFO" for instruction in self._flow.instructions):
            raise Unsupported(_REFUSED["PUSH_EXC_INFO"])
        self._world.frames.append(self)
        self._run(len(self._flow.instructions))
        self._world.frames.pop()
        return self._yielded if self._definition.code.co_name == "<genexpr>" else self.stack[-1]

    def _run(self, until: int) -> None:
        while self._place != until:
            instruction = self._flow.instructions[self._place]
            self._place += 1
            self._builder.spend()
            name = instruction.opname.removeprefix("INSTRUMENTED_").replace("_BORROW", "")
            if name == "CALL_INTRINSIC_1":
                name = instruction.argrepr.removeprefix("INTRINSIC_")
            if name in _UNARY:
                self._push(self._builder.call(_UNARY[name], self.stack.pop()))
            elif "JUMP" in name:
                self._jump(name)
            elif name not in _IGNORED:
                if not hasattr(self, f"_{name.lower()}"):
                    raise Unsupported(_REFUSED.get(name, f"it uses the instruction {name}"))
                getattr(self, f"_{name.lower()}")(instruction)

    def _push(self, value: Any) -> None:
        if isinstance(value, Unusable):
            raise Unsupported(value.reason)
        self.stack.append(self._heap.own(value))

    def _pop(self, count: int) -> list[Any]:
        values = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return values

    # Branches and loops

    def _jump(self, name: str) -> None:
        here = self._place - 1
        target = self._flow.targets[here]
        if "_IF_" not in name:
            self._place = target
            return
        value = self.stack.pop()
        if "NONE" in name:
            value = (value is None) != ("NOT_NONE" in name)
        jumped = (target, [value] if "OR_POP" in name else [])
        sides = [(self._place, []), jumped] if "FALSE" in name else [jumped, (self._place, [])]
        condition = self._builder.truth(value)
        if isinstance(condition, Expr):
            self._fork(condition, sides, self._flow.meetings[here])
        else:
            self._place, kept = sides[0 if condition else 1]
            self.stack += kept

    def _fork(self, condition: Expr, sides: list[tuple[int, list[Any]]], meeting: int) -> None:
        names, stack = self.names, self.stack

        def follow(place: int, kept: list[Any]) -> tuple[dict[str, Any], list[Any]]:
            self._place, self.names, self.stack = place, dict(names), stack + kept
            try:
                self._run(meeting)
            except SpecError as error:  # it need not fail for every element
                raise Unsupported(str(error)) from None
            return self.names, self.stack

        def side(index: int) -> Callable[[], Any]:
            return lambda: self._heap.apart(lambda: follow(*sides[index]))

        self._builder.choose(condition, side(0), side(1), self._join)

    def _join(self, choice: Choice, then: Any, otherwise: Any) -> None:
        def joined(a: Any, b: Any) -> Any:
            value = self._builder.join(choice, a, b)
            self._fix_copies(value, a, b)
            return value

        def variable(a: Any, b: Any) -> Any:
            try:
                return joined(a, b)
            except Unsupported as error:
                return a if a is UNBOUND else b if b is UNBOUND else Unusable(str(error))

        (names, stack), (other_names, other_stack) = then[0], otherwise[0]
        self.stack = [joined(a, b) for a, b in zip(stack, other_stack, strict=True)]
        self.names = {k: variable(v, other_names.get(k, UNBOUND)) for k, v in names.items()}
        changes: tuple[Changes, Changes] = then[1], otherwise[1]
        for key, (container, _) in (changes[0] | changes[1]).items():
            a, b = (side.get(key, (None, container.copy()))[1] for side in changes)
            content = [variable(a[0], b[0])] if isinstance(container, Cell) else joined(a, b)
            refill(self._heap.changing(container), content)

    def _fix_copies(self, value: Any, a: Any, b: Any) -> None:
        """A joined container is a copy, so a change to it or to either source would be missed."""
        if a is not b and (parts := parts_of(value)) is not None:
            for container in (value, a, b):
                self._heap.fix(container)
            for key, part in zip(
                value if type(value) is dict else range(len(parts)), parts, strict=True
            ):
                if type(value) is not slice:
                    self._fix_copies(part, a[key], b[key])

    def _get_iter(self, _: Instruction) -> None:
        if isinstance(self.stack[-1], Loop):
            return
        source, fallible = self.stack.pop(), self._builder.fallible
        self._builder.iterated = []
        items = items_of(self._builder, source)
        if isinstance(source, Once) and self._builder.fallible > fallible:
            raise Unsupported("it loops over a generator whose items can fail")
        sources = [(found, list(parts_of(found) or ())) for found in self._builder.iterated]
        self.stack.append(Loop(items, sources, self._heap.version))

    def _for_iter(self, _: Instruction) -> None:
        loop = self.stack[-1]
        for container, held in loop.sources if loop.version != self._heap.version else ():
            now = parts_of(container) or ()
            self._builder.spend_on(len(now))
            ahead = zip(now[loop.position :], held[loop.position :], strict=False)
            if len(now) != len(held) or any(a is not b for a, b in ahead):
                raise Unsupported("it changes what it is looping over")
        if loop.position < len(loop.items):
            self.stack[-1] = replace(loop, position=loop.position + 1, version=self._heap.version)
            self.stack.append(loop.items[loop.position])
            return
        self._place = self._flow.targets[self._place - 1]
        self.stack[-1:] = [] if sys.version_info < (3, 12) else [loop, None]

    def _end_for(self, _: Instruction) -> None:
        self._pop(2 if sys.version_info < (3, 13) else 1)

    def _return_value(self, _: Instruction) -> None:
        self._place, self.names, self.stack = len(self._flow.instructions), {}, self.stack[-1:]

    def _return_const(self, instruction: Instruction) -> None:
        self._load_const(instruction)
        self._return_value(instruction)

    def _return_generator(self, _: Instruction) -> None:
        self.stack.append(None)

    def _yield_value(self, _: Instruction) -> None:
        self._heap.changing(self._yielded).append(self.stack[-1])

    # Variables and the stack

    def _load_const(self, instruction: Instruction) -> None:
        self.stack.append(instruction.argval)

    def _load_fast(self, instruction: Instruction) -> None:
        self._push(self.names.get(instruction.argval, UNBOUND))

    def _store_fast(self, instruction: Instruction) -> None:
        self.names[instruction.argval] = self.stack.pop()

    def _delete_fast(self, instruction: Instruction) -> None:
        self._load_fast(instruction)
        self.stack.pop()
        del self.names[instruction.argval]

    def _load_fast_and_clear(self, instruction: Instruction) -> None:
        self.stack.append(self.names.pop(instruction.argval, UNBOUND))

    def _load_fast_load_fast(self, instruction: Instruction) -> None:
        for name in instruction.argval:
            self._push(self.names.get(name, UNBOUND))

    def _store_fast_load_fast(self, instruction: Instruction) -> None:
        self.names[instruction.argval[0]] = self.stack.pop()
        self._push(self.names.get(instruction.argval[1], UNBOUND))

    def _store_fast_store_fast(self, instruction: Instruction) -> None:
        for name in instruction.argval:
            self.names[name] = self.stack.pop()

    def _make_cell(self, instruction: Instruction) -> None:
        name = instruction.argval
        self.names[name] = self._heap.own(Cell([self.names.get(name, UNBOUND)]))

    def _load_deref(self, instruction: Instruction) -> None:
        self._push(self.names[instruction.argval][0])

    def _store_deref(self, instruction: Instruction) -> None:
        self._heap.changing(self.names[instruction.argval])[0] = self.stack.pop()

    def _load_global(self, instruction: Instruction) -> None:
        self.stack += [_NULL] * (_count(instruction) & 1)
        self._push(self._world.global_value(self._definition.namespace, instruction.argval))

    def _load_attr(self, instruction: Instruction) -> None:
        value = self.stack.pop()
        is_method = sys.version_info >= (3, 12) and _count(instruction) & 1
        self.stack += [_NULL] * bool(is_method or instruction.opname == "LOAD_METHOD")
        self._push(self._world.attribute(value, instruction.argval))

    def _import_name(self, instruction: Instruction) -> None:
        level, names = self._pop(2)
        name = instruction.argval if names else instruction.argval.partition(".")[0]
        self._push(self._world.imported("." * level + name))

    def _import_from(self, instruction: Instruction) -> None:
        self._push(self._world.attribute(self.stack[-1], instruction.argval))

    def _push_null(self, _: Instruction) -> None:
        self.stack.append(_NULL)

    def _pop_top(self, _: Instruction) -> None:
        self.stack.pop()

    def _copy(self, instruction: Instruction) -> None:
        self.stack.append(self.stack[-_count(instruction)])

    def _swap(self, instruction: Instruction) -> None:
        stack, other = self.stack, -_count(instruction)
        stack[-1], stack[other] = stack[other], stack[-1]

    _load_small_int = _load_const
    _load_closure = _load_fast_check = _load_fast
    _load_method = _load_attr
    _pop_iter = _pop_top

    # Operators

    def _operate(self, symbol: str) -> None:
        self._push(semantics.operate(self._builder, symbol, *self._pop(2)))

    def _binary_op(self, instruction: Instruction) -> None:
        symbol = instruction.argrepr
        if symbol == "[]":
            self._binary_subscr(instruction)
        elif symbol.endswith("="):
            left, right = self._pop(2)
            self._push(
                mutation.in_place(self._builder, self._heap, symbol[:-1], left, right, self._held)
            )
        else:
            self._operate(symbol)

    def _held(self) -> list[Any]:
        """Every value that is in use, but for the variable that is about to be set."""
        following = self._flow.instructions[self._place]
        target = following.argval[0] if type(following.argval) is tuple else following.argval
        if not following.opname.startswith("STORE_FAST"):
            return [UNBOUND]
        others = [[*frame.names.values(), *frame.stack] for frame in self._world.frames[:-1]]
        return [others, self.stack, [v for name, v in self.names.items() if name != target]]

    def _compare_op(self, instruction: Instruction) -> None:
        self._operate(instruction.argval)

    def _is_op(self, instruction: Instruction) -> None:
        self._operate("is not" if instruction.arg else "is")

    def _contains_op(self, instruction: Instruction) -> None:
        self._operate("not in" if instruction.arg else "in")

    def _binary_subscr(self, _: Instruction) -> None:
        self._push(semantics.subscript(self._builder, *self._pop(2)))

    def _binary_slice(self, instruction: Instruction) -> None:
        self.stack.append(slice(*self._pop(2)))
        self._binary_subscr(instruction)

    def _store_subscr(self, _: Instruction) -> None:
        value, container, key = self._pop(3)
        mutation.change(self._builder, self._heap, container, "__setitem__", key, value)

    def _delete_subscr(self, _: Instruction) -> None:
        container, key = self._pop(2)
        mutation.change(self._builder, self._heap, container, "__delitem__", key)

    # Containers and strings

    def _build_tuple(self, instruction: Instruction) -> None:
        self._push(tuple(self._pop(_count(instruction))))

    def _build_list(self, instruction: Instruction) -> None:
        self._push(self._pop(_count(instruction)))

    def _build_set(self, instruction: Instruction) -> None:
        self._push(self._builder.call("set", self._pop(_count(instruction))))

    def _set_update(self, _: Instruction) -> None:
        self._push(
            frozenset().union(*self._pop(2))
            if isinstance(self.stack[-1], frozenset)
            else Unusable("it unpacks into a set")
        )

    def _build_slice(self, instruction: Instruction) -> None:
        self._push(slice(*self._pop(_count(instruction))))

    def _build_map(self, instruction: Instruction) -> None:
        flat = self._pop(2 * _count(instruction))
        self._push(self._builder.call("dict", list(zip(flat[::2], flat[1::2], strict=True))))

    def _build_const_key_map(self, instruction: Instruction) -> None:
        *values, keys = self._pop(_count(instruction) + 1)
        self._push(dict(zip(keys, values, strict=True)))

    def _fill(self, instruction: Instruction, method: str, count: int = 1) -> None:
        values = self._pop(count)
        mutation.change(
            self._builder, self._heap, self.stack[-_count(instruction)], method, *values
        )

    def _list_append(self, instruction: Instruction) -> None:
        self._fill(instruction, "append")

    def _list_extend(self, instruction: Instruction) -> None:
        self._fill(instruction, "extend")

    def _map_add(self, instruction: Instruction) -> None:
        self._fill(instruction, "__setitem__", 2)

    def _dict_update(self, instruction: Instruction) -> None:
        self._fill(instruction, "update")

    _dict_merge = _dict_update

    def _unpack_sequence(self, instruction: Instruction) -> None:
        self.stack += semantics.unpack(self._builder, self.stack.pop(), _count(instruction))[::-1]

    def _unpack_ex(self, instruction: Instruction) -> None:
        after, before = divmod(_count(instruction), 256)
        items = semantics.unpack(self._builder, self.stack.pop(), before + 1 + after, before)
        self.stack += items[::-1]

    def _convert_value(self, instruction: Instruction) -> None:
        conversion = _count(instruction) & 3
        if conversion > 1:
            raise Unsupported("it uses !r or !a in an f-string")
        if conversion:
            self._push(self._builder.call("str", self.stack.pop()))

    def _format_value(self, instruction: Instruction) -> None:
        form = self._pop(_count(instruction) >> 2)
        self._convert_value(instruction)
        self._push(self._builder.call("format", self.stack.pop(), *(form or [""])))

    def _format_simple(self, _: Instruction) -> None:
        self._push(self._builder.call("format", self.stack.pop(), ""))

    def _format_with_spec(self, _: Instruction) -> None:
        self._push(self._builder.call("format", *self._pop(2)))

    def _build_string(self, instruction: Instruction) -> None:
        self._push(self._builder.call("str.join", "", self._pop(_count(instruction))))

    # Functions

    def _make_function(self, instruction: Instruction) -> None:
        definition = Definition(self.stack.pop(), self._definition.namespace)
        for flag in (8, 4, 2, 1):
            if _count(instruction) & flag:
                _set_part(definition, flag, self.stack.pop())
        self._push(self._world.closure(definition))

    def _set_function_attribute(self, instruction: Instruction) -> None:
        value, closure = self._pop(2)
        _set_part(closure.definition, _count(instruction), value)
        self._push(closure)

    def _kw_names(self, instruction: Instruction) -> None:
        self._keywords = self._definition.code.co_consts[_count(instruction)]

    def _call_kw(self, instruction: Instruction) -> None:
        self._keywords = self.stack.pop()
        self._call(instruction)

    def _call(self, instruction: Instruction) -> None:
        keywords, self._keywords = self._keywords, ()
        kwargs = dict(zip(keywords, self._pop(len(keywords)), strict=True))
        values = self._pop(_count(instruction) - len(keywords) + 2)
        callee, *args = (value for value in values if value is not _NULL)
        self._push(semantics.call(self._builder, callee, args, kwargs))

    def _call_function_ex(self, instruction: Instruction) -> None:
        has_kwargs = sys.version_info >= (3, 14) or _count(instruction) & 1
        callee, args, *kwargs = (v for v in self._pop(4 if has_kwargs else 3) if v is not _NULL)
        args = items_of(self._builder, args)
        self._push(semantics.call(self._builder, callee, args, dict(*kwargs)))


def _count(instruction: Instruction) -> int:
    return instruction.arg or 0


def _set_part(definition: Definition, flag: int, value: Any) -> None:
    """Annotations, which have other flags, mean nothing here."""
    if field := {1: "defaults", 2: "keyword_defaults", 8: "cells"}.get(flag):
        setattr(definition, field, value)
