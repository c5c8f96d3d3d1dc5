"""Steps that carry a state from one element to the next."""

import contextlib
from collections.abc import Callable, Iterator
from itertools import islice, repeat
from typing import Any

import numpy as np

from feedline.elements.block import Block
from feedline.elements.columns import size_of
from feedline.elements.segments import Indices
from feedline.elements.spec import ArraySpec, common_spec
from feedline.elements.tree import Tree, as_arguments, leaves
from feedline.elements.values import as_element, spec_of
from feedline.expr.kernel import NOT_A_ROWS_FAULT
from feedline.graph.arguments import argument, function
from feedline.graph.codec import decode, encode
from feedline.graph.context import Context
from feedline.graph.node import INFINITE, Node, Transform
from feedline.operators.calling import Calls, applied, bind_for, bind_to_input, row_keys, scalars_of
from feedline.operators.origin import own_element
from feedline.operators.rowwise import run_in_pieces
from feedline.python.binding import Bound
from feedline.python.opaque import Opaque, holds_datasets
from feedline.python.probe import Unlearned, first_elements
from feedline_wire import SpecError

_LARGEST_MARKED_STATE = 1 << 12  # bytes; a larger one is rebuilt by replay
_STATE_OVERHEAD = 200
_SETTLING_ROUNDS = 8


def bind_fold(
    fn: Any,
    state_spec: Tree,
    source: Node,
    example: Callable[[], Tree],
    state_of: Callable[[Tree], Tree],
) -> tuple[Bound, Tree]:
    """Binds `fn(state, element)`, loosening the state's shapes until they cover every step."""
    for _ in range(_SETTLING_ROUNDS):
        bound = bind_for(
            fn, (state_spec, source.spec), lambda: ((example(), e) for e in first_elements(source))
        )
        if isinstance(bound, Opaque):
            bound.keep_in_process()
        if isinstance(bound.spec, Unlearned):
            return bound, state_spec
        try:
            wider = common_spec(state_spec, state_of(bound.spec))
        except SpecError as error:
            raise SpecError(
                f"the state must keep its form from step to step, but {error}"
            ) from None
        if wider == state_spec or isinstance(bound, Opaque) or bound is fn:
            return bound, wider
        state_spec = wider
    raise SpecError(f"the state's shape does not settle: {state_spec!r}")


def _keys_of(ctx: Context, node: Node, fn: Bound, block: Block, positions: Indices | None) -> Any:
    found = row_keys(ctx, node, fn, None if positions is None else positions[block.row_slots()])
    return repeat(None) if found is None else found.tolist()


def _as_failure(error: Exception) -> Exception:
    if isinstance(error, NOT_A_ROWS_FAULT):
        raise error
    return error


class Scan(Calls, Transform, op="scan"):
    """Maps each element with a state. An element that fails leaves the state as it was."""

    initial_state: Tree = argument(own_element, {})
    fn: Bound = function()

    def prepare(self) -> Tree:
        def state_of(result: Tree) -> Tree:
            if type(result) is not tuple or len(result) != 2:
                raise SpecError(f"the function must give (state, output), not {result!r}")
            return result[0]

        fn, _ = bind_fold(
            self.fn, spec_of(self.initial_state), self.input, lambda: self.initial_state, state_of
        )
        self.settle(fn=fn)
        return fn.spec if isinstance(fn.spec, Unlearned) else fn.spec[1]

    @property
    def cardinality(self) -> int:
        return self.input.cardinality

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        place, carried = (
            (state[0], as_element(decode(state[1]))) if state else (None, self.initial_state)
        )

        def advance(ctx: Context, block: Block, positions: Indices | None) -> Block:
            nonlocal carried
            outputs, errors, call, now = [], {}, self.fn.call, carried
            rows = zip(
                block.frozen().elements(),
                _keys_of(ctx, self, self.fn, block, positions),
                strict=False,
            )
            with np.errstate(all="ignore"), self.blamed():
                for row, (element, key) in enumerate(rows):
                    try:
                        now, output = call((now, element), key)
                        outputs.append(output)
                    except Exception as error:
                        errors[row] = _as_failure(error)
            carried = now
            return block.mapped(
                Block.of(outputs).frozen().columns
                if _has_objects(self.spec)
                else Block.of(outputs).columns,
                errors,
                self.label,
            )

        before = carried
        for block in run_in_pieces(self, ctx, place, advance, workers=1):
            small = _state_size(before) <= _LARGEST_MARKED_STATE and not holds_datasets(
                spec_of(before)
            )
            yield (
                block.at((block.state, encode(before, binary=True))) if small else block.unmarked()
            )
            before = carried


def _has_objects(spec: Tree) -> bool:
    """Whether outputs may be held as they are, and so may still be part of the state."""
    return not all(isinstance(leaf, ArraySpec) and leaf.is_fixed for leaf in leaves(spec))


def _state_size(state: Tree) -> int:
    return sum(map(size_of, leaves(state)))


class Reduce(Calls, Transform, op="reduce", internal=True):
    """One element: the state after all of the input."""

    initial_state: Tree = argument(own_element, {})
    fn: Bound = function()

    def prepare(self) -> Tree:
        if self.input.cardinality == INFINITE:
            raise SpecError("its input never ends; take() a part of it first")
        fn, spec = bind_fold(
            self.fn,
            spec_of(self.initial_state),
            self.input,
            lambda: self.initial_state,
            lambda s: s,
        )
        self.settle(fn=fn)
        return spec

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        carried = self.initial_state

        def advance(ctx: Context, block: Block, positions: Indices | None) -> Block:
            nonlocal carried
            call, now = self.fn.call, carried
            rows = zip(
                block.elements(), _keys_of(ctx, self, self.fn, block, positions), strict=False
            )
            with np.errstate(all="ignore"), self.blamed():
                for row, (element, key) in enumerate(rows):
                    try:
                        now = call((now, element), key)
                    except Exception as error:
                        return block.without({row: _as_failure(error)}, self.label)
            carried = now
            return block

        for block in run_in_pieces(self, ctx, None, advance, workers=1):
            for error in block.failures.values():
                yield Block.failed(error)
                return
        yield Block.of([carried]).frozen()


class GroupByReducer(Calls, Transform, op="group_by_reducer"):
    """Folds the elements of each integer key into a state, and gives the results by rising key."""

    key_fn: Bound = function()
    init_fn: Bound = function()
    reduce_fn: Bound = function()
    finalize_fn: Bound = function()

    def prepare(self) -> Tree:
        if self.input.cardinality == INFINITE:
            raise SpecError(
                "its input never ends, so it could give nothing; take() a part of it first"
            )
        self.settle(key_fn=bind_to_input(self.key_fn, self.input, gives="iu"))
        key = self.key_fn.spec.with_shape(())
        some_key = key.dtype.type(0)
        self.settle(init_fn=bind_for(self.init_fn, (key,), lambda: iter([(some_key,)])))

        def example() -> Tree:
            return self.init_fn.call((some_key,), 0)

        reduce_fn, state = bind_fold(
            self.reduce_fn, self.init_fn.spec, self.input, example, lambda s: s
        )

        def states() -> Iterator[tuple[Tree, ...]]:
            for element in first_elements(self.input):
                with contextlib.suppress(Exception):  # another element may show the result
                    yield as_arguments(reduce_fn.call((example(), element), 0))

        self.settle(
            reduce_fn=reduce_fn, finalize_fn=bind_for(self.finalize_fn, as_arguments(state), states)
        )
        return self.finalize_fn.spec

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        """Its states are in no cursor, so it resumes by replay."""
        states: dict[int, Tree] = {}

        def advance(ctx: Context, block: Block, positions: Indices | None) -> Block:
            block, groups = scalars_of(ctx, self, self.key_fn, block, positions)
            errors = self._fold(ctx, states, block, groups, positions)
            return block.without(errors, self.label)

        with ctx.hold(self) as holding:
            for block in run_in_pieces(self, ctx, None, advance, workers=1):
                yield Block(None, 0, dict(enumerate(block.failures.values())))
                recent = [_state_size(s) for s in islice(reversed(states.values()), 8)] + [
                    _state_size(s) for s in islice(states.values(), 8)
                ]
                holding.resize(len(states) * (_STATE_OVERHEAD + max(recent, default=0)))
            order, pace = sorted(states), ctx.pace(self)
            for start in range(0, len(order), pace.limit):
                block = Block.of(
                    [states[key] for key in order[start : start + pace.limit]]
                ).frozen()
                yield applied(
                    ctx, self, self.finalize_fn, block, np.arange(start, start + block.rows)
                )

    def _fold(
        self,
        ctx: Context,
        states: dict[int, Tree],
        block: Block,
        groups: Any,
        positions: Indices | None,
    ) -> dict[int, Exception]:
        errors, call, as_key = {}, self.reduce_fn.call, groups.dtype.type
        first_keys = _keys_of(ctx, self, self.init_fn, block, positions)
        step_keys = _keys_of(ctx, self, self.reduce_fn, block, positions)
        rows = zip(groups.tolist(), block.elements(), first_keys, step_keys, strict=False)
        with np.errstate(all="ignore"), self.blamed():
            for row, (group, element, first_key, key) in enumerate(rows):
                try:
                    if group not in states:
                        states[group] = self.init_fn.call((as_key(group),), first_key)
                    states[group] = call((states[group], element), key)
                except Exception as error:
                    errors[row] = _as_failure(error)
        return errors
