"""How operators bind their functions and call them on blocks, whether traced or opaque."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import keys
from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree, as_arguments
from feedline.expr.outcome import Outcome
from feedline.graph.context import Context
from feedline.graph.costly import RECALL
from feedline.graph.node import Node
from feedline.python.binding import Bound, bind
from feedline.python.opaque import Opaque
from feedline.python.probe import Probe, Unlearned, first_elements
from feedline_wire import SpecError

_KINDS = {"b": "one bool; compare, or reduce with .any() or .all()", "iu": "one integer"}


class Calls(Node):
    """A step with functions among its arguments, from which its facts follow."""

    @property
    def functions(self) -> list[Bound]:
        return [fn for key in self._function_fields() if (fn := getattr(self, key)) is not None]

    @classmethod
    @cache
    def _function_fields(cls) -> list[str]:
        fields = cls.declared().items()
        return [key for key, field in fields if "$defs/function" in str(field.metadata["schema"])]

    @property
    def calls_a_block(self) -> int:
        traced = (fn for fn in self.functions if not isinstance(fn, Opaque))
        return super().calls_a_block + sum(1 for fn in traced for _ in fn.region.walk())

    @property
    def is_random(self) -> bool:
        return any(fn.is_random for fn in self.functions)

    @property
    def can_fail(self) -> bool:
        return any(fn.can_fail for fn in self.functions)

    @property
    def is_stateful(self) -> bool:
        return any(isinstance(fn, Opaque) and fn.is_stateful for fn in self.functions)


def bind_to_input(fn: Any, source: Node, gives: str | None = None, parallel: bool = False) -> Bound:
    """Binds a function of one element of `source`. See `bind_for` about `gives`."""
    return bind_for(
        fn,
        as_arguments(source.spec),
        lambda: map(as_arguments, first_elements(source)),
        gives,
        parallel,
    )


def bind_for(
    fn: Any,
    parameters: tuple[Tree, ...],
    examples: Callable[[], Iterator[tuple[Tree, ...]]],
    gives: str | None = None,
    parallel: bool = False,
) -> Bound:
    """Binds a function. An opaque one learns its result's spec from `examples` of its arguments.

    `gives` asks for a scalar result: "b" for a bool, "iu" for an integer.
    """
    if gives is None:
        return bind(fn, parameters, examples, parallel=parallel)
    bound = bind(fn, parameters, examples, ArraySpec(np.bool_ if gives == "b" else np.int64))
    spec = bound.spec
    fits = isinstance(spec, ArraySpec) and spec.dtype.kind in gives and not spec.shape
    if not fits and not isinstance(spec, Unlearned):
        raise SpecError(f"the function gives {spec!r}, but must give {_KINDS[gives]}")
    return bound


def row_keys(ctx: Context, node: Node, fn: Bound, positions: Indices | None) -> keys.Bits | None:
    """The random key of each position, for one of the node's functions."""
    if not fn.is_random or positions is None:
        return None
    argument = next(i for i, key in enumerate(node.declared()) if getattr(node, key) is fn)
    return keys.bits(keys.derive(ctx.key(node), argument), positions)


def evaluate(
    ctx: Context, fn: Bound, arguments: tuple[Tree, ...], rows: int, random_keys: keys.Bits | None
) -> Outcome:
    """The function on columns of arguments."""
    with ctx.scope.running.active():
        if isinstance(fn, Opaque):
            return fn.evaluate(
                arguments, rows, random_keys, ctx.check_cancelled, isinstance(ctx, Probe)
            )
        return fn.evaluate(arguments, rows, random_keys)


def _outcome(
    ctx: Context, node: Node, fn: Bound, block: Block, positions: Indices | None
) -> Outcome:
    if block.failures and positions is not None:
        positions = positions[block.row_slots()]
    outer = RECALL.set(ctx.recall_for(node))
    try:
        with node.blamed():
            return evaluate(
                ctx, fn, as_arguments(block.columns), block.rows, row_keys(ctx, node, fn, positions)
            )
    finally:
        RECALL.reset(outer)


def applied(ctx: Context, node: Node, fn: Bound, block: Block, positions: Indices | None) -> Block:
    """Each row replaced by the function's result. `positions` has one entry a slot."""
    return block.mapped(*_outcome(ctx, node, fn, block, positions), node.label)


def scalars_of(
    ctx: Context, node: Node, fn: Bound, block: Block, positions: Indices | None
) -> tuple[Block, NDArray[Any]]:
    """The block with the function's failures in it, and the result for each row that is left."""
    if not block.rows:
        return block, np.empty(0, np.int64)
    column, errors = _outcome(ctx, node, fn, block, positions)
    block = block.without(errors, node.label)
    if not block.rows:
        return block, np.empty(0, np.int64)
    if fn.spec.shape is None:
        values = list(column.rows())
        wrong = {
            i: "the function must give a scalar" for i, value in enumerate(values) if np.ndim(value)
        }
        return block.without(wrong, node.label), np.array(
            [v for v in values if not np.ndim(v)], fn.spec.dtype
        )
    return block, column.as_dense().array
