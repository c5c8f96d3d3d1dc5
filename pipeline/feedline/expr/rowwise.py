"""Runs a region on one element, as closures over a list of values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from feedline import keys
from feedline.elements.spec import ArraySpec
from feedline.elements.values import as_array
from feedline.expr import limits
from feedline.expr.expression import (
    KEY,
    Call,
    Choice,
    Expr,
    Lambda,
    Pick,
    Region,
    holes,
    parts_of,
    with_parts,
)
from feedline.expr.primitive import Primitive
from feedline.expr.stopping import NOTABLE_BYTES, check_room
from feedline.expr.typing import fixed_bytes

Reader: TypeAlias = Callable[[Any], Any]

_CALLS_A_CHECK = 4


def specialized(call: Call) -> Primitive:
    primitive = call.primitive
    return primitive.specialize(call) if primitive.specialize else primitive


def row_function(call: Call, primitive: Primitive) -> Callable[..., Any]:
    """The primitive for one element, held to the size limit and to the call's spec."""
    row, spec = primitive.row, call.spec
    if primitive.grows and not spec.is_fixed:
        row = _sized(row, primitive)
    if primitive.random:
        row = _keyed(row, call.site)
    if primitive.tidy or type(spec) is not ArraySpec:
        return row
    storage, is_string = spec.storage, spec.is_string

    def tidied(*args: Any, **kwargs: Any) -> Any:
        result = row(*args, **kwargs)
        array = as_array(result) if is_string else np.asarray(result)
        if array.dtype != storage:
            raise TypeError(f"{primitive.name} gave {array.dtype} where {spec!r} is expected")
        return array if array.ndim else array[()]

    return tidied


def _sized(row: Callable[..., Any], primitive: Primitive) -> Callable[..., Any]:
    def sized(*args: Any, **kwargs: Any) -> Any:
        limits.check_row_bytes(fixed_bytes(primitive.rule(*args[primitive.random :], **kwargs)))
        return row(*args, **kwargs)

    return sized


def _keyed(row: Callable[..., Any], site: int) -> Callable[..., Any]:
    return lambda key, *args, **kwargs: row(site_keys(key, site), *args, **kwargs)


def site_keys(row_keys: Any, site: int) -> keys.Bits:
    """The keys of one random call, from those of the rows."""
    return keys.bits(row_keys, np.array([site + 1]))


def reader(template: Any, read: Callable[[Expr], Reader]) -> Reader:
    """A closure that fills a template from a list of values."""
    if isinstance(template, Expr):
        return read(template)
    if isinstance(template, Lambda):
        return reader(template.captured, read)
    if not holes(template):
        return lambda _: template
    parts = [reader(part, read) for part in parts_of(template) or ()]
    if type(template) is tuple and len(parts) == 2:
        first, second = parts
        return lambda values: (first(values), second(values))
    if type(template) is list:
        return lambda values: [part(values) for part in parts]
    if type(template) is dict:
        items = list(zip(template, parts, strict=True))
        return lambda values: {key: part(values) for key, part in items}
    return lambda values: with_parts(template, [part(values) for part in parts])


def invoker(fn: Callable[..., Any], call: Call, read: Callable[[Expr], Reader]) -> Reader:
    """A closure that calls `fn` with the call's arguments, filled from a list of values."""
    args = (KEY, *call.args) if call.primitive.random else call.args
    if call.kwargs or not 1 <= len(args) <= 2:
        positional, named = reader(list(args), read), reader(call.kwargs, read)
        return lambda values: fn(*positional(values), **named(values))
    first = reader(args[0], read)
    if len(args) == 1:
        return lambda values: fn(first(values))
    if not holes(constant := args[1]):
        return lambda values: fn(first(values), constant)
    second = reader(args[1], read)
    return lambda values: fn(first(values), second(values))


def _watched(read: Reader) -> Reader:
    def watched(values: Any) -> Any:
        result = read(values)
        check_room(_CALLS_A_CHECK * getattr(result, "nbytes", 0))
        return result

    return watched


class RowProgram:
    """`run` takes a list with the inputs' values, followed by `blanks`."""

    def __init__(self, region: Region, inputs: Sequence[Expr]) -> None:
        self._slots = {expr: slot for slot, expr in enumerate(inputs)}
        self._calls = 0
        self.run = self._region(region)
        self.blanks = [None] * (len(self._slots) - len(inputs))

    def _region(self, region: Region) -> Reader:
        steps = []
        for statement in region.statements:
            if statement in region.named:
                step = self._read(statement)
                steps.append((self._slots.setdefault(statement, len(self._slots)), step))
        outputs = reader(region.outputs, self._read)
        if not steps:
            return outputs

        def run(values: list[Any]) -> Any:
            for slot, step in steps:
                values[slot] = step(values)
            return outputs(values)

        return run

    def _read(self, expr: Expr) -> Reader:
        if expr in self._slots:
            return itemgetter(self._slots[expr])
        if isinstance(expr, Call):
            self._calls += 1
            may_be_large = not 0 < fixed_bytes(expr.spec) <= NOTABLE_BYTES
            is_watched = may_be_large and not self._calls % _CALLS_A_CHECK
            read = invoker(row_function(expr, specialized(expr)), expr, self._read)
            return _watched(read) if is_watched else read
        if isinstance(expr, Pick):
            outputs, index = self._read(expr.choice), expr.index
            return lambda values: outputs(values)[index]
        assert isinstance(expr, Choice)
        test, then, otherwise = self._read(expr.condition), *map(self._region, expr.regions)
        return lambda values: then(values) if test(values) else otherwise(values)
