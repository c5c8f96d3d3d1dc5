"""A function of one element, which runs on whole blocks."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem, itemgetter
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense, concat_columns, size_of
from feedline.elements.tree import Tree, leaves, map_tree
from feedline.expr import limits
from feedline.expr.blockwise import BlockProgram
from feedline.expr.expression import KEY, Call, Expr, Region
from feedline.expr.kernel import repeated
from feedline.expr.outcome import Outcome
from feedline.expr.paths import Path, by_path
from feedline.expr.primitive import Effort, Primitive
from feedline.expr.printer import Printer
from feedline.expr.rowwise import RowProgram
from feedline.expr.shortcut import Shortcut
from feedline.expr.typing import element_spec, fixed_bytes, type_of
from feedline.keys import Bits
from feedline.remembering import cached_property


class Function:
    """Immutable and thread-safe. `parse` and `trace` make one."""

    def __init__(self, parameters: tuple[Tree, ...], region: Region) -> None:
        self.parameters = parameters
        """A tree of `Parameter`s for each argument."""
        self.region = region
        self.spec: Tree = map_tree(lambda leaf: element_spec(type_of(leaf)), region.outputs)
        self.is_random = KEY in region.captured
        self.can_fail = region.can_fail
        self.stand_ins: dict[Expr, Expr] = {}
        """The calls that run on blocks in place of some statements, by a rule's choice."""
        self._inputs = [expr for expr in region.captured if expr is not KEY]
        self._getters = _getters(parameters, self._inputs)
        self._inputs += [KEY] * self.is_random
        self.calls = [expr for expr in region.walk() if isinstance(expr, Call)]
        """Those of its branches and inner functions too."""
        self.effort = max((call.primitive.effort for call in self.calls), default=Effort.PLAIN)
        self._widest = max((fixed_bytes(expr.spec) for expr in region.walk()), default=0)

    def with_stand_ins(self, others: Mapping[Any, Primitive | Shortcut]) -> Function:
        """The same function, with other primitives or shortcuts in place of these statements."""
        changed = object.__new__(type(self))  # `copy` would go through the text, as pickle does
        vars(changed).update(vars(self))
        vars(changed).pop("_block_program", None)
        changed.stand_ins = dict(self.stand_ins)
        for statement, other in others.items():
            if isinstance(other, Shortcut):
                changed.stand_ins[statement] = other
            else:
                changed.stand_ins[statement] = stand_in = copy.copy(statement)
                stand_in.primitive = other
        return changed

    @property
    def parameter_specs(self) -> tuple[Tree, ...]:
        return map_tree(type_of, self.parameters)  # type: ignore[no-any-return]

    @property
    def used(self) -> tuple[Tree, ...]:
        """For each leaf of the arguments, whether the function reads it."""
        return map_tree(set(self._inputs).__contains__, self.parameters)  # type: ignore[no-any-return]

    @property
    def element(self) -> Tree:
        """The parameters of a function of one element, in the structure of that element."""
        return _element_of(self.parameters)

    @cached_property
    def passed_on(self) -> dict[Path, Path]:
        """For each leaf of its result that is a leaf of its element, where it lies there."""
        places = {id(leaf): at for at, leaf in by_path(self.element).items()}
        outputs = by_path(self.region.outputs).items()
        return {at: places[id(leaf)] for at, leaf in outputs if id(leaf) in places}

    @property
    def closure(self) -> dict[Expr, Any]:
        """The values of an outer function that it reads."""
        return {}

    @property
    def is_identity(self) -> bool:
        """Whether it returns exactly its element."""
        return not self.region.statements and _same(self.region.outputs, self.element)

    @property
    def is_always_true(self) -> bool:
        return not self.region.statements and self.region.outputs is np.True_

    def evaluate(self, arguments: tuple[Tree, ...], rows: int, keys: Bits | None = None) -> Outcome:
        """The results for a block of at least one row. A random function needs a key a row.

        Raises `BlockTooLarge` rather than return more than 2 GiB for several rows.
        """
        columns = [get(arguments) for get in self._getters]
        if self.is_random:
            assert keys is not None
            columns.append(Dense(keys))
        with np.errstate(all="ignore"):
            if rows * self._widest <= limits.STEP_BYTES or rows == 1:
                try:
                    return self._run(columns, rows)
                except limits.BlockTooLarge:
                    pass
            return self._in_pieces(columns, rows)

    def _run(self, columns: Sequence[Column], rows: int) -> Outcome:
        results, errors = self._block_program(columns, rows)
        if type(results) is not Dense and len(errors) < rows and self.region.statements:
            results = map_tree(_settled, results)
        return Outcome(results, dict(sorted(errors.items())) if errors else errors)

    def _in_pieces(self, columns: Sequence[Column], rows: int) -> Outcome:
        size = max(1, min(rows // 2, limits.STEP_BYTES // max(self._widest, 1)))
        results, errors, start, nbytes = [], {}, 0, 0
        while start < rows:
            stop = min(start + size, rows)
            try:
                piece, failed = self._run([c.slice(start, stop) for c in columns], stop - start)
            except limits.BlockTooLarge:
                if size == 1:
                    raise
                size //= 2
                continue
            errors.update({start + row: error for row, error in failed.items()})
            if len(failed) < stop - start:
                results.append(piece)
                nbytes += sum(column.nbytes for column in leaves(piece))
            if nbytes > limits.RESULT_BYTES:
                raise limits.BlockTooLarge(f"the results for {rows} elements take over 2 GiB")
            start = stop
        return Outcome(map_tree(concat_columns, *results) if results else None, errors)

    @cached_property
    def _block_program(self) -> BlockProgram:
        return BlockProgram(self.region, self._inputs, self.stand_ins)

    @cached_property
    def call(self) -> Callable[..., Tree]:
        """`call(arguments, key=None)` gives the result for one element, or raises.

        Silence NumPy's warnings around it with `np.errstate`.
        """
        if not self.is_random and all(isinstance(p, Expr) for p in self.parameters):
            flat = RowProgram(self.region, self.parameters)
            direct, spare = flat.run, flat.blanks
            if spare:
                return lambda arguments, key=None: direct([*arguments, *spare])
            return lambda arguments, key=None: direct(arguments)
        program = RowProgram(self.region, self._inputs)
        run, blanks, getters, random = program.run, program.blanks, self._getters, self.is_random

        def call(arguments: tuple[Tree, ...], key: int | None = None) -> Tree:
            values = [get(arguments) for get in getters]
            if random:
                values.append(key)
            return run(values + blanks)

        return call

    @cached_property
    def text(self) -> str:
        """Canonical lambda text, with large constants abbreviated."""
        text, constants = self._printed
        return (
            Printer(abbreviate=True).function(self.parameters, self.region) if constants else text
        )

    def to_spec(self) -> str | dict[str, Any]:
        """Lambda text, or that and the large arrays that it names."""
        text, constants = self._printed
        return {"lambda": text, "constants": dict(constants)} if constants else text

    @cached_property
    def _printed(self) -> tuple[str, dict[str, Any]]:
        printer = Printer()
        return printer.function(self.parameters, self.region), printer.constants

    def __repr__(self) -> str:
        return f"<{self.text}>"


class Enclosed(Function):
    """A function inside a function, with the values that it closes over for one element."""

    def __init__(self, inner: Function, values: tuple[Any, ...]) -> None:
        """`inner` takes the values as its last argument."""
        vars(self).update(vars(inner))
        for key in ("call", "passed_on"):
            vars(self).pop(key, None)
        self._inner, self._values = inner, values
        self._widest = max(inner._widest, sum(map(size_of, values)))

    @property
    def element(self) -> Tree:
        return _element_of(self.parameters[:-1])

    @property
    def closure(self) -> dict[Expr, Any]:
        return dict(zip(self.parameters[-1], self._values, strict=True))

    def evaluate(self, arguments: tuple[Tree, ...], rows: int, keys: Bits | None = None) -> Outcome:
        captured = tuple(repeated(value, rows) for value in self._values)
        return super().evaluate((*arguments, captured), rows, keys)

    def with_stand_ins(self, others: Mapping[Any, Primitive | Shortcut]) -> Function:
        return Enclosed(self._inner.with_stand_ins(others), self._values)

    @cached_property
    def _block_program(self) -> BlockProgram:
        return self._inner._block_program

    @cached_property
    def call(self) -> Callable[..., Tree]:
        inner, values = self._inner.call, self._values
        return lambda arguments, key=None: inner((*arguments, values), key)


@dataclass(frozen=True)
class Unbound:
    """A function inside a function, which is built once its step says what it will be given."""

    bind: Callable[[tuple[Tree, ...]], Function]


def random_calls(region: Region) -> list[Call]:
    return [expr for expr in region.walk() if isinstance(expr, Call) and expr.primitive.random]


def number_sites(region: Region) -> None:
    """Numbers the random calls in canonical order, so text and callable draw the same bits."""
    for site, call in enumerate(random_calls(region)):
        call.site = site


def _element_of(parameters: tuple[Tree, ...]) -> Tree:
    # One argument that is a tuple can only have come from a tuple of one.
    is_single = len(parameters) == 1 and type(parameters[0]) is not tuple
    return parameters[0] if is_single else parameters


def _getters(parameters: Tree, wanted: Sequence[Expr]) -> list[Callable[[Any], Any]]:
    found: dict[Expr, Callable[[Any], Any]] = {}

    def visit(tree: Tree, path: tuple[Any, ...]) -> None:
        if isinstance(tree, Expr):
            found[tree] = _getter(path)
        else:
            for key, child in tree.items() if type(tree) is dict else enumerate(tree):
                visit(child, (*path, key))

    visit(parameters, ())
    return [found[expr] for expr in wanted]


def _getter(path: tuple[Any, ...]) -> Callable[[Any], Any]:
    if len(path) == 1:
        return itemgetter(path[0])
    if len(path) == 2:
        outer, inner = path
        return lambda tree: tree[outer][inner]
    return lambda tree: reduce(getitem, path, tree)


def _same(a: Any, b: Any) -> bool:
    if type(a) is dict and type(b) is dict:
        return list(a) == list(b) and all(map(_same, a.values(), b.values()))
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(map(_same, a, b))
    return a is b


def _settled(column: Column) -> Column:
    """A column of one of the plain kinds: primitives pass each other subclasses."""
    return Dense(column.array) if isinstance(column, Dense) else column
