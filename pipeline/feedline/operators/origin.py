"""Sources that read no file: numbers, and values held in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from feedline import keys
from feedline.elements.block import Block
from feedline.elements.columns import Column, Dense, Groups, column_of, map_leaf_arrays
from feedline.elements.segments import Indices
from feedline.elements.spec import BYTES, TEXT, ArraySpec, common_spec
from feedline.elements.tree import Tree, leaves, map_tree, same_structure
from feedline.elements.values import as_element, is_empty_strings, spec_of
from feedline.graph.arguments import INT64_MAX, argument, derived, expected, integer
from feedline.graph.context import Context
from feedline.graph.node import INFINITE, Node
from feedline.operators.splitting import row_spec, split_rows
from feedline_wire import SpecError


def by_position(
    node: Node, ctx: Context, state: int | None, make: Callable[[int, int], Block]
) -> Iterator[Block]:
    """The output of a node that can make the slots between any two positions."""
    position, pace = state or 0, ctx.pace(node)
    end = INT64_MAX if node.cardinality == INFINITE else node.cardinality
    while position < end:
        stop = min(position + pace.rows, end)
        yield pace.measure(stop - position, partial(make, position, stop)).at(position)
        position = stop


class Infallible(Node):
    """A source whose every element is there, and whose state is a position."""

    def state_at(self, position: int) -> int:
        return position

    @property
    def can_fail(self) -> bool:
        return False


class Range(Infallible, op="range"):
    """The int64 numbers from `start` up to, but not including, `stop`."""

    start: int = integer(default=0)
    stop: int = integer()
    step: int = integer(default=1)

    @classmethod
    def by_name(cls, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        if len(positional) == 1 and "stop" not in named:
            return {"stop": positional[0], **named}
        return super().by_name(positional, named)

    def prepare(self) -> Tree:
        if self.step == 0:
            raise SpecError("`step` must not be 0")
        if self.cardinality > INT64_MAX:
            raise SpecError("a range holds at most 2**63 - 1 numbers")
        return ArraySpec(np.int64)

    @property
    def cardinality(self) -> int:
        return max(0, -((self.start - self.stop) // self.step))

    @property
    def indexed(self) -> bool:
        return True

    def read(self, ctx: Context, indices: Indices) -> Block:
        plain = self.step == 1 and self.start == 0
        return Block(
            Dense(indices.copy() if plain else indices * self.step + self.start), len(indices)
        )

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        def make(first: int, last: int) -> Block:
            if self.step != 1:  # `arange` counts in floats, which large steps would round
                return self.read(ctx, np.arange(first, last))
            return Block(Dense(np.arange(self.start + first, self.start + last)), last - first)

        return by_position(self, ctx, state, make)


class Random(Infallible, op="random"):
    """Endless random int64 numbers from 0 to 2**32 - 1."""

    seed: int | None = integer(default=None)

    def prepare(self) -> Tree:
        return ArraySpec(np.int64)

    @property
    def cardinality(self) -> int:
        return INFINITE

    @property
    def is_random(self) -> bool:
        return True

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        key = ctx.key(self, self.seed)

        def make(first: int, last: int) -> Block:
            drawn = keys.bits(key, np.arange(first, last)) >> np.uint64(32)
            return Block(Dense(drawn.view(np.int64)), last - first)

        return by_position(self, ctx, state, make)


class InMemory(Infallible):
    """A step whose elements are all in one read-only block."""

    held: Block = derived()

    @property
    def cardinality(self) -> int:
        return len(self.held)

    @property
    def indexed(self) -> bool:
        return True

    @property
    def nbytes(self) -> int:
        return self.held.nbytes

    def read(self, ctx: Context, indices: Indices) -> Block:
        first, last = int(indices[0]), int(indices[-1])
        if last - first + 1 == len(indices) and (np.diff(indices) == 1).all():
            return self.held.slice(first, last + 1)
        return self.held.take(indices)

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        return by_position(self, ctx, state, self.held.slice)


def own_element(value: Any) -> Tree:
    """The element, safe from later changes by the user. A read-only array is not copied."""

    def own(array: Any) -> Any:
        if array.flags.writeable:
            array = array.copy()
            array.flags.writeable = False
        return array

    return map_tree(lambda leaf: map_leaf_arrays(own, leaf), as_element(value))


def _with_leaves(element: Tree) -> Tree:
    if not leaves(element):
        raise expected("at least one array, number or string", element)
    return element


class FromTensors(InMemory, op="from_tensors"):
    """One element: the value itself."""

    value: Tree = argument(own_element, {})

    def prepare(self) -> Tree:
        self.settle(held=Block.of([self.value]).frozen())
        return spec_of(self.value)


class FromTensorSlices(InMemory, op="from_tensor_slices"):
    """The rows of the value: its slices along the first dimension of every leaf."""

    value: Tree = argument(lambda value: _with_leaves(own_element(value)), {})

    def prepare(self) -> Tree:
        spec = map_tree(row_spec, spec_of(self.value))

        def rows_of(leaf: Any) -> Column:
            return split_rows(column_of([leaf]))[0]

        columns = map_tree(rows_of, self.value)
        sizes = sorted({len(column) for column in leaves(columns)})
        if len(sizes) > 1:
            raise SpecError(f"every leaf needs the same first dimension; found {sizes}")
        self.settle(held=Block(columns, sizes[0]).frozen())
        return spec


def _as_elements(value: Any) -> list[Tree]:
    if not isinstance(value, list) or not value:
        raise expected("a list of one or more elements", value)
    elements, untyped = [], []
    for index, item in enumerate(value):
        try:
            elements.append(own_element(item))
        except SpecError as error:
            raise SpecError(f"element {index}: {error}") from None
        if isinstance(item, list | tuple | dict) and any(
            type(x) is list and not x for x in leaves(item)
        ):
            untyped.append(index)
    if untyped:
        _type_empty_lists(value, elements, untyped)
    return elements


def _type_empty_lists(given: list[Any], elements: list[Tree], untyped: list[int]) -> None:
    """An empty list has no dtype of its own, so it takes that of the other elements."""
    alike = [element for element in elements if same_structure(element, elements[0])]
    typed = map_tree(lambda *xs: next((x for x in xs if getattr(x, "size", 1)), xs[0]), *alike)

    def retyped(original: Any, leaf: Any, model: Any) -> Any:
        is_empty = type(original) is list and not original
        return np.empty(0, getattr(model, "dtype", object)) if is_empty else leaf

    for index in untyped:
        if same_structure(given[index], typed):
            elements[index] = map_tree(retyped, given[index], elements[index], typed)


class FromList(InMemory, op="from_list"):
    """The given elements, which share one structure and dtypes but may differ in shape."""

    elements: list[Tree] = argument(_as_elements, {"type": "array", "minItems": 1})

    def prepare(self) -> Tree:
        first = self.elements[0]
        for index, element in enumerate(self.elements):
            if not same_structure(first, element):
                raise SpecError(
                    f"element {index} is {spec_of(element)!r}, but element 0 is "
                    f"{spec_of(first)!r}; "
                    "give them the same tuples and keys"
                )
        spec = map_tree(_common_leaf_spec, *self.elements)
        self.settle(held=Block.of(self.elements).frozen())
        return spec


def _common_leaf_spec(*rows: Any) -> Any:
    def kind(row: Any) -> Any:
        if isinstance(row, np.ndarray):
            return (
                row.dtype,
                row.shape,
                type(row.flat[0]) if row.dtype.hasobject and row.size else None,
            )
        return type(row) if isinstance(row, str | bytes | np.number | np.bool_) else id(row)

    examples = list({kind(row): row for row in rows}.values())
    specs = [spec_of(row) for row in examples]
    if any(getattr(spec, "dtype", TEXT) == BYTES for spec in specs):
        specs = [
            replace(spec, dtype=BYTES) if is_empty_strings(row) else spec
            for spec, row in zip(specs, examples, strict=True)
        ]
    return reduce(common_spec, specs)


class Held(InMemory, op="from_list", internal=True):
    """The elements of a window or group."""

    element_spec: Tree = derived()

    def prepare(self) -> Tree:
        return self.element_spec


Groups.as_node = lambda columns, rows, spec: Held(
    held=Block(columns, rows).frozen(), element_spec=spec
)
