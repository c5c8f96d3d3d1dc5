"""From what a user gave as a function to something that a step can run."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import feedline.primitives  # noqa: F401  # fills the table that the parser and tracer read
from feedline.elements.tree import Tree, leaves
from feedline.expr.function import Function, Unbound
from feedline.expr.parser import parse
from feedline.expr.tracer import Untraceable, trace
from feedline.graph.arguments import expected
from feedline.python.declaration import undeclared
from feedline.python.naming import resolve
from feedline.python.opaque import Opaque, holds_datasets
from feedline.python.probe import MOST_TRIED, Unlearned
from feedline.python.results import learned
from feedline_wire import RunError, SpecError

Bound: TypeAlias = Function | Opaque
Examples: TypeAlias = Callable[[], Iterator[tuple[Tree, ...]]]


def bind(
    fn: Any,
    parameters: tuple[Tree, ...],
    examples: Examples,
    assumed: Tree = None,
    parallel: bool = False,
) -> Bound:
    """Parses, traces or wraps a function of arguments with these specs.

    An opaque function's result has its declared spec, else the `assumed` one, else the one that
    it shows on the `examples`. With `parallel`, the user asked for several workers.
    """
    if isinstance(fn, Function | Opaque):
        return fn
    if isinstance(fn, Unbound):
        return fn.bind(parameters)
    if isinstance(fn, str):
        return parse(fn, parameters)
    if (
        isinstance(fn, dict)
        and isinstance(fn.get("lambda"), str)
        and isinstance(fn.get("constants", {}), dict)
    ):
        return parse(fn["lambda"], parameters, fn.get("constants"))
    if isinstance(fn, dict):
        name, fn = resolve(fn)
        opaque = Opaque(fn, "it is given by name", name)
    elif callable(fn):
        try:
            return _traced(fn, parameters)
        except Untraceable as reason:
            opaque = Opaque(fn, str(reason), parallel=parallel)
    else:
        raise expected(
            'a function: a callable, the text of a lambda, or {"call": "module:function"}', fn
        )
    check_arity(fn, len(parameters))
    if opaque.spec is None:
        opaque.spec = _learned(opaque, examples) if assumed is None else assumed
    if holds_datasets((parameters, opaque.spec)):
        opaque.keep_in_process()
    return opaque


def _traced(fn: Callable[..., Any], parameters: tuple[Tree, ...]) -> Function:
    plain, declaration = undeclared(fn)
    if declaration.rng or declaration.batched or declaration.element_spec is not None:
        raise Untraceable("it is declared with rng, batched or element_spec")
    if any(isinstance(leaf, Unlearned) for leaf in leaves(parameters)):
        raise Untraceable("the spec of its input is unknown")
    return trace(plain, parameters)


def check_arity(fn: Callable[..., Any], count: int) -> None:
    plain, declaration = undeclared(fn)
    try:
        signature = inspect.signature(plain)
    except (TypeError, ValueError):  # many builtins have none
        return
    by_name = declaration.rng and "rng" in signature.parameters
    try:
        signature.bind(
            *[None] * (count + (declaration.rng and not by_name)),
            **({"rng": None} if by_name else {}),
        )
    except TypeError as error:
        given = f"{count} argument{'s' * (count != 1)}" + " and rng" * declaration.rng
        raise SpecError(
            f"the function takes {signature}, but gets {given} (a tuple is unpacked): {error}"
        ) from None


def _learned(opaque: Opaque, examples: Examples) -> Tree:
    errors: list[str] = []

    def specs() -> Iterator[Tree]:
        for arguments in examples():
            if not isinstance(found := opaque.learn(arguments), str):
                yield found
                continue
            errors.append(found)
            if len(errors) == MOST_TRIED:
                return

    try:
        spec = learned(specs())
    except RunError as error:
        raise SpecError(f"while learning what the function gives: {error}") from None
    if spec is not None:
        return spec
    if len(errors) == MOST_TRIED:
        raise SpecError(
            f"the function failed on the first {MOST_TRIED} elements; if that is expected, declare "
            f"its result with @fl.function(element_spec=...). The last error: {errors[-1]}"
        )
    return Unlearned.because(
        f"{opaque.text} failed on every element, first with {errors[0]}"
        if errors
        else "its input is empty"
    )
