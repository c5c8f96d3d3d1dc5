"""Makes new functions from the statements of others, for the optimizer's rules."""

import copy
from collections.abc import Container, Iterable, Mapping
from typing import Any, TypeGuard

import numpy as np

from feedline.elements.spec import DatasetSpec
from feedline.elements.tree import Tree, as_arguments, map_tree
from feedline.expr.builder import Builder
from feedline.expr.expression import (
    KEY,
    Call,
    Choice,
    Expr,
    Parameter,
    Pick,
    Region,
    holes,
    substitute,
)
from feedline.expr.function import Enclosed, Function, random_calls
from feedline.expr.parser import parse_spec
from feedline.expr.paths import Path, by_path, restricted
from feedline.expr.typing import type_of
from feedline_wire import SpecError


class Rewritten(Function):
    """Its random calls keep the numbers that they had as written, which its text does not tell."""

    def __reduce__(self) -> tuple[Any, ...]:
        sites = [call.site for call in random_calls(self.region)]
        return _restored, (self.to_spec(), self.parameter_specs, sites)


def _restored(spec: Any, parameter_specs: tuple[Tree, ...], sites: list[int]) -> Function:
    parsed = parse_spec(spec, parameter_specs)
    for call, site in zip(random_calls(parsed.region), sites, strict=True):
        call.site = site
    return Rewritten(parsed.parameters, parsed.region)


def is_rewritable(fn: object) -> TypeGuard[Function]:
    """Whether it is traced, and builds no datasets: their steps are tied to its statements."""
    return isinstance(fn, Function) and not any(
        isinstance(expr.spec, DatasetSpec) or (isinstance(expr, Call) and expr.regions)
        for expr in fn.region.walk()
    )


def needed_for(outputs: Any, given: Container[Expr] = ()) -> set[Expr]:
    """The expressions in a template and all that they read, down to those that are given."""
    needed: set[Expr] = set()
    pending = holes(outputs)
    while pending:
        if (expr := pending.pop()) not in needed:
            needed.add(expr)
            if expr not in given:
                pending += expr.inputs
    return needed


def checks_of(fn: Function) -> list[Expr]:
    """The statements that run only because they may fail."""
    used = needed_for(fn.region.outputs)
    return [expr for expr in fn.region.statements if expr.can_fail and expr not in used]


def paths_among(fn: Function, exprs: Iterable[Expr]) -> set[Path]:
    """Where in the function's element those of the expressions lie that are its parameters."""
    wanted = set(exprs)
    return {path for path, leaf in by_path(fn.element).items() if leaf in wanted}


def for_narrower(fn: Function, spec: Tree) -> Function:
    """The function for elements that have lost leaves which it does not read."""
    kept = by_path(spec)
    if len(kept) == len(by_path(fn.element)):
        return fn
    return _assembled(restricted(fn.element, kept), fn.region, fn.closure)


def _assembled(element: Tree, region: Region, closure: Mapping[Expr, Any]) -> Function:
    if not closure:
        return Rewritten(as_arguments(element), region)
    inner = Rewritten((*as_arguments(element), tuple(closure)), region)
    return Enclosed(inner, tuple(closure.values()))


class Draft:
    """A function of elements of one spec, to which other functions' statements are copied."""

    def __init__(self, spec: Tree) -> None:
        self.element: Tree = map_tree(Parameter, spec)
        self._region, self._builder = Region(), Builder()
        self._closure: dict[Expr, Any] = {}

    def copied(
        self,
        fn: Function,
        element: Mapping[Path, Any],
        outputs: Any,
        given: Mapping[Expr, Expr] = {},
    ) -> Any:
        """Computes a template of `fn`'s expressions, from its element's leaves and `given` values.

        A leaf may be a constant. `SpecError` tells that this would change a type, or fail.
        """
        values: dict[Expr, Any] = {KEY: KEY, **given}
        values |= {leaf: element[at] for at, leaf in by_path(fn.element).items() if at in element}
        for outer, value in fn.closure.items():
            values[outer] = Parameter(outer.spec)
            self._closure[values[outer]] = value
        needed = needed_for(outputs, given)
        self._copy([s for s in fn.region.statements if s in needed], self._region, values)
        return _filled(outputs, values)

    def function(self, outputs: Tree) -> Function:
        self._region.seal(outputs)
        return _assembled(self.element, self._region, self._closure)

    def _copy(self, statements: list[Expr], region: Region, values: dict[Expr, Any]) -> None:
        for statement in statements:
            if statement in values:
                continue
            if isinstance(statement, Call):
                values[statement] = self._call(statement, values)
            elif isinstance(statement, Choice):
                values[statement] = self._choice(statement, values)
            else:
                assert isinstance(statement, Pick)
                values[statement] = values[statement.choice].picks[statement.index]
            if isinstance(values[statement], Expr):
                region.statements.append(values[statement])

    def _call(self, call: Call, values: Mapping[Expr, Any]) -> Any:
        args, kwargs = _filled((call.args, call.kwargs), values)
        made = copy.copy(call)
        Call.__init__(made, call.primitive, args, kwargs, call.spec)
        if all(isinstance(values[expr], Expr) for expr in call.inputs):
            return made
        # The builder computes a call on constants alone, and tells the type of any other.
        with np.errstate(all="ignore"):
            result = self._builder.call(call.primitive, *args, **kwargs)
        if type(type_of(result)) is not type(call.spec) or type_of(result) != call.spec:
            raise SpecError(f"a constant changes the type of {call.primitive.name}")
        return made if made.inputs else result

    def _choice(self, choice: Choice, values: dict[Expr, Any]) -> Choice:
        if not isinstance(condition := values[choice.condition], Expr):
            raise SpecError("a constant decides a branch")
        made = Choice(condition, Region(), Region())
        for old, new in zip(choice.regions, made.regions, strict=True):
            self._copy(old.statements, new, values)
            new.outputs = _filled(old.outputs, values)
        for pick in choice.picks:
            Pick(made, pick.spec)
        return made


def _filled(template: Any, values: Mapping[Expr, Any]) -> Any:
    return substitute(template, lambda leaf: values[leaf] if isinstance(leaf, Expr) else leaf)
