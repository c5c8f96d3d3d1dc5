"""The expression graph: typed operations in regions, of which a branch runs only one.

Arguments and results are *templates*: constants and `Expr`s inside tuples, lists, dicts and slices.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.expr import limits

if TYPE_CHECKING:
    from feedline.expr.primitive import Primitive

_INLINE_DEPTH = 12
CONTAINERS = frozenset({tuple, list, dict, slice})


class Expr:
    """One leaf that depends on the element."""

    spec: Any = None
    inputs: tuple[Expr, ...] = ()
    can_fail = False
    regions: Sequence[Region] = ()
    """Those nested in it."""


class Parameter(Expr):
    """A leaf of the function's arguments, or the row's random key."""

    def __init__(self, spec: Any) -> None:
        self.spec = spec


KEY = Parameter(ArraySpec("uint64"))


class Call(Expr):
    site = 0
    """Tells apart the random calls of a function."""
    spare: Expr | None = None
    """An input that was made for this call alone, so that its memory can be reused."""

    def __init__(
        self, primitive: Primitive, args: tuple[Any, ...], kwargs: dict[str, Any], spec: Any
    ) -> None:
        self.primitive, self.args, self.kwargs, self.spec = primitive, args, kwargs, spec
        self.leaves = flatten((*args, *kwargs.values()))
        self.operands = _expressions_among(self.leaves)
        """Its arguments' expressions, as often as they occur."""
        self.inputs = _unique([*self.operands, KEY] if primitive.random else self.operands)
        self.regions = [arg.region for arg in kwargs.values() if isinstance(arg, Lambda)]


class Choice(Expr):
    """Runs one of two regions, whose outputs are tuples of the same types."""

    def __init__(self, condition: Expr, then: Region, otherwise: Region) -> None:
        self.condition, self.then, self.otherwise = condition, then, otherwise
        self.regions = then, otherwise
        self.picks: list[Pick] = []

    def seal(self, live: set[Expr]) -> None:
        self.picks = [pick for pick in self.picks if pick in live]
        for region in self.regions:
            region.seal(tuple(region.outputs[pick.index] for pick in self.picks))
        for index, pick in enumerate(self.picks):
            pick.index = index
        self.inputs = _unique([self.condition, *self.then.captured, *self.otherwise.captured])
        self.can_fail = self.then.can_fail or self.otherwise.can_fail


class Pick(Expr):
    """One output of a choice."""

    def __init__(self, choice: Choice, spec: Any) -> None:
        self.inputs, self.spec, self.index = (choice,), spec, len(choice.picks)
        self.choice = choice
        choice.picks.append(self)


class Region:
    """Statements that all run, and the outputs made from them."""

    def __init__(self) -> None:
        self.statements: list[Expr] = []
        self.outputs: Any = ()
        self.captured: tuple[Expr, ...] = ()
        """What it reads from outside."""
        self.named: set[Expr] = set()
        """The statements that cannot be written inside their one user."""
        self.can_fail = False

    def seal(self, outputs: Any) -> None:
        """Drops what is neither used nor able to fail, and puts the rest in a canonical order."""
        self.outputs, results = outputs, holes(outputs)
        live, only_fail = set(results), []
        for statement in reversed(self.statements):
            if isinstance(statement, Choice):
                statement.seal(live)
            if statement not in live and statement.can_fail:
                only_fail.append(statement)
            if statement in live or statement.can_fail:
                live.update(statement.inputs)
        own = set(self.statements)
        order = list(_inputs_first([*reversed(only_fail), *results], own))
        self.statements = [expr for expr in order if expr in own]
        self.captured = tuple(expr for expr in order if expr not in own)
        self.can_fail = any(statement.can_fail for statement in self.statements)
        self._count_uses(results)

    def _count_uses(self, results: list[Expr]) -> None:
        read = list(results)
        for statement in self.statements:
            read += statement.operands if isinstance(statement, Call) else statement.inputs[:1]
            for region in statement.regions:
                read += region.captured * 2
        uses, self.named = Counter(read), set()
        depth: dict[Expr, int] = {}
        for statement in self.statements:
            deepest = 1 + max([0] + [depth[expr] for expr in statement.inputs if expr in depth])
            if uses[statement] != 1 or deepest >= _INLINE_DEPTH:
                self.named.add(statement)
            else:
                depth[statement] = deepest
            if isinstance(statement, Call):
                fresh = (e for e in statement.inputs if isinstance(e, Call) and e.primitive.fresh)
                statement.spare = next((e for e in fresh if e in depth), None)

    def walk(self) -> Iterator[Expr]:
        """Every statement, those of nested regions too."""
        for statement in self.statements:
            for region in statement.regions:
                yield from region.walk()
            yield statement


class Lambda:
    """A function inside a function. It may read the outer one's values."""

    def __init__(self, parameters: tuple[Tree, ...], region: Region) -> None:
        self.parameters, self.region = parameters, region
        own = {KEY, *holes(parameters)}
        self.captured = tuple(expr for expr in region.captured if expr not in own)


def _unique(exprs: Iterable[Expr]) -> tuple[Expr, ...]:
    return tuple(dict.fromkeys(exprs))


def _inputs_first(roots: Sequence[Expr], own: set[Expr]) -> Iterator[Expr]:
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        expr, expanded = stack.pop()
        if expanded:
            yield expr
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            if expr in own:
                stack += [(child, False) for child in reversed(expr.inputs)]


def parts_of(template: Any) -> Sequence[Any] | None:
    """What a container holds, or None for a leaf."""
    kind = type(template)
    if kind is tuple or kind is list:
        return template  # type: ignore[no-any-return]
    if kind is dict:
        return list(template.values())
    if kind is slice:
        return template.start, template.stop, template.step
    return None


def with_parts(template: Any, parts: Iterable[Any]) -> Any:
    """A container like `template` around other parts."""
    kind = type(template)
    if kind is dict:
        return dict(zip(template, parts, strict=True))
    return slice(*parts) if kind is slice else kind(parts)


def flatten(template: Any) -> list[Any]:
    """The leaves in order. Containers that share parts can be vast, so they are counted."""
    found, stack, visited = [], [template], 0
    while stack:
        if (parts := parts_of(value := stack.pop())) is None:
            found.append(value)
        elif (visited := visited + len(parts)) > limits.ITEMS + 16:
            raise limits.past_limit("items in one value", limits.ITEMS)
        elif CONTAINERS.isdisjoint(map(type, parts)):
            found += parts
        else:
            stack += reversed(parts)
    return found


def holes(template: Any) -> list[Expr]:
    """The expressions in a template, in order, as often as they occur."""
    return _expressions_among(flatten(template))


def _expressions_among(leaves: list[Any]) -> list[Expr]:
    found: list[Expr] = []
    for leaf in leaves:
        if isinstance(leaf, Expr):
            found.append(leaf)
        elif isinstance(leaf, Lambda):
            found += leaf.captured
    return found


def substitute(template: Any, fn: Callable[[Any], Any]) -> Any:
    """A copy of the template with `fn` applied to each leaf."""
    parts = parts_of(template)
    if parts is None:
        return fn(template)
    return with_parts(template, [substitute(part, fn) for part in parts])
