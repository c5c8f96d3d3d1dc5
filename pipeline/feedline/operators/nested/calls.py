"""`Dataset` sources and methods inside a function: one primitive that builds a node by its op."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial, reduce
from operator import itemgetter
from typing import Any

import numpy as np

from feedline.elements.block import Block
from feedline.elements.columns import Column, Groups
from feedline.elements.spec import ArraySpec, DatasetSpec, common_spec
from feedline.elements.tree import Tree, leaves, map_tree
from feedline.expr import semantics
from feedline.expr.builder import Builder
from feedline.expr.expression import Call, Expr, Pick, holes, substitute
from feedline.expr.function import Enclosed, Function, Unbound
from feedline.expr.kernel import rows_of
from feedline.expr.limits import Unsupported, past_limit
from feedline.expr.primitive import PerRow, Primitive, register
from feedline.expr.rowwise import reader, row_function, specialized
from feedline.expr.typing import describe, element_spec, type_of
from feedline.graph.node import OPERATORS, UNKNOWN, Node, Transform, build, operator_for
from feedline.operators.folding import Reduce
from feedline.operators.nested.forms import form_for, is_sure_to_build
from feedline.operators.nested.planned import Planned, Segments
from feedline.operators.nested.reducing import only_element, taken_apart
from feedline.operators.origin import Held
from feedline.operators.splitting import row_spec
from feedline.primitives.forms import example
from feedline.remembering import cached_property
from feedline_wire import SpecError

MOST_STEPS = 200
"""In one dataset that a function makes, counting a shared input each time that it is read."""
_EXAMPLE_SIZE = 1000

Examples = Callable[[], Iterator[tuple[Tree, ...]]]
_examples: ContextVar[Examples] = ContextVar("examples")


@contextmanager
def learning_from(examples: Examples) -> Iterator[None]:
    """Lets the functions that are bound inside look at their first arguments, to type a file."""
    token = _examples.set(examples) if _examples.get(None) is None else None
    try:
        yield
    finally:
        if token:
            _examples.reset(token)


class _StandIn(Held):
    """A dataset of which only the spec is known."""

    @property
    def cardinality(self) -> int:
        return UNKNOWN

    @property
    def indexed(self) -> bool:
        return False


def _stand_in(spec: DatasetSpec) -> Node:
    return _StandIn(held=Block(None, 0), element_spec=spec.element_spec)


def _any_arguments(*args: PerRow, **kwargs: PerRow) -> None:
    """The signature of every step's primitive; the node checks its own arguments."""


class _Step:
    """One call, such as `d.batch(n)`. It makes a node for one element, or a column for many."""

    def __init__(
        self, builder: Builder, op: str, source: Sequence[Any], given: dict[str, Any]
    ) -> None:
        self._op, self._given = op, given
        self._upstream = _stand_in(type_of(source[0])) if source else None
        self._kind = Reduce if op == "reduce" else operator_for(op, self._upstream, given)
        self.functions: dict[str, Function] = {}
        """They take the values that they close over as one more argument."""
        self.example: Any = None
        self._checks_spec = False
        self._fixed = False
        for key, value in given.items():
            given[key] = self._argument(builder, key, value)
        self._spec = self._typed(builder)
        varying = {key for key, value in given.items() if holes(value)}
        self._fixed = not source and not varying
        is_random = any(fn.is_random for fn in self.functions.values())
        self._form = None if is_random else form_for(op, self.example, varying)
        name = f".{op}" if source else f"Dataset.{op}"
        entry = Primitive(name, self._node, _any_arguments, planned=self._planned, tidy=True)
        self.call = _DatasetCall(entry, tuple(source), given, DatasetSpec(self._spec))

    def _argument(self, builder: Builder, key: str, value: Any) -> Any:
        if "$defs/function" in str(self._kind.declared()[key].metadata["schema"]):
            return value if value is None else Unbound(partial(self._bind, builder, key, value))
        value = builder.plain(value)
        if key == "elements" and type(value) is list and holes(value):
            return [builder.element(element) for element in value]
        if key == "datasets":
            return _as_tuples(value)
        return builder.element(value) if key in ("value", "initial_state") else value

    def _bind(self, builder: Builder, key: str, callee: Any, specs: tuple[Tree, ...]) -> Function:
        """A fold asks again as its state's shape widens, and so does each example."""
        before = self.functions[key].parameter_specs[:-1] if key in self.functions else None
        specs = specs if before is None else common_spec(before, specs)
        if specs != before:
            inner = builder.nested(lambda *args: semantics.call(builder, callee, args, {}), specs)
            self._given[key] = inner
            self.functions[key] = Function((*inner.parameters, inner.captured), inner.region)
        return Enclosed(self.functions[key], ())

    def _typed(self, builder: Builder) -> Tree:
        """The spec that covers the dataset of every element."""
        given = dict(self._given)
        if holes(values := given.get("value", given.get("elements"))):
            specs = substitute(values, lambda leaf: element_spec(type_of(leaf)))
            if self._op == "from_list":
                return reduce(common_spec, specs)
            return specs if self._op == "from_tensors" else map_tree(row_spec, specs)
        if holes(given.get("files")):
            constants = {key: value for key, value in given.items() if not holes(value)}
            known = self._kind.spec_without_files(constants)  # type: ignore[attr-defined]
            if known is not None:
                return known
            self._checks_spec = True
            given["files"] = _on_first_element(builder, given["files"])
        specs = []
        for turn in range(2 if holes(given) else 1):
            tried = {key: substitute(v, partial(_example, key, turn)) for key, v in given.items()}
            self.example = self._build(self._upstream, tried)
            specs.append(self.example.spec)
        return reduce(common_spec, specs)

    def _build(self, upstream: Any, given: dict[str, Any]) -> Node:
        if self._kind is Reduce:
            return Reduce(input=upstream, number=upstream.number + 1, **given)
        return build(self._op, upstream, given)

    def _node(self, *source: Node, **given: Any) -> Node:
        if self._fixed:
            return self.example  # type: ignore[no-any-return]
        for key, fn in self.functions.items():
            given[key] = Enclosed(fn, given[key] if type(given[key]) is tuple else ())
        # A step's result can depend on its input's spec, which must not be one element's own.
        upstream = _typed_as(source[0], self._upstream.spec) if self._upstream else None
        node = self._build(upstream, given)
        if self._checks_spec and not _covers(self._spec, node.spec):
            raise SpecError(
                f"{given['files']} holds {node.spec!r}, but the first file held {self._spec!r}; "
                "state the columns and their types"
            )
        return _typed_as(node, self._spec)

    def _filled(self, fn: Callable[..., Any], values: Sequence[Any]) -> Any:
        return fn(*self._readers[0](values), **self._readers[1](values))

    @cached_property
    def _readers(self) -> tuple[Any, Any]:
        def read(expr: Expr) -> Any:
            return itemgetter(self.call.inputs.index(expr))

        return reader(self.call.args, read), reader(self.call.kwargs, read)

    def _planned(self, columns: Sequence[Column], rows: int) -> Column | None:
        inputs = zip(self.call.inputs, columns, strict=True)
        datasets = [column for expr, column in inputs if isinstance(expr.spec, DatasetSpec)]
        if not self._form or not all(isinstance(c, Planned | Groups) for c in datasets):
            return None
        sure = is_sure_to_build(self._op, rows, self._readers[1](columns))
        return Planned(self, columns, rows) if sure else None

    def nodes(self, columns: Sequence[Column], rows: int) -> list[Node]:
        return [self._filled(self._node, values) for values in rows_of(self.call, columns, rows)]

    def segments(self, columns: Sequence[Column], rows: int) -> Segments:
        assert self._form
        source, arguments = (read(columns) for read in self._readers)
        return self._form(
            self, rows, *source, **{k: v for k, v in arguments.items() if k != "name"}
        )


class _DatasetCall(Call):
    @cached_property
    def steps(self) -> int:
        return 1 + sum(map(_steps, holes((self.args, self.kwargs))))


def _steps(expr: Expr) -> int:
    if isinstance(expr, Pick):
        return (
            max(_steps(side.outputs[expr.index]) for side in expr.choice.regions)
            if isinstance(expr.spec, DatasetSpec)
            else 0
        )
    return expr.steps if isinstance(expr, _DatasetCall) else 0


def _as_tuples(datasets: Any) -> Any:
    if type(datasets) is dict:
        return {key: _as_tuples(child) for key, child in datasets.items()}
    return tuple(map(_as_tuples, datasets)) if type(datasets) in (list, tuple) else datasets


def _typed_as(node: Node, spec: Tree) -> Node:
    return node if node.spec == spec else node.copy(spec=spec)


def _covers(spec: Tree, other: Tree) -> bool:
    try:
        return bool(common_spec(spec, other) == spec)
    except SpecError:
        return False


def _example(key: str, turn: int, value: Any) -> Any:
    """A value to build a node with. It differs between turns, so no size is taken for fixed."""
    if not isinstance(value, Expr):
        return value
    spec = value.spec
    if isinstance(spec, DatasetSpec):
        return _stand_in(spec)
    if not isinstance(spec, ArraySpec) or spec.shape is None:
        raise Unsupported(f"`{key}` cannot be {describe(value)}")
    number = 0 if key == "index" else turn if spec.dtype == bool else _EXAMPLE_SIZE + turn
    if spec.is_string:
        one: Any = example(value, ())
    else:
        one = (
            number
            if spec.dtype.kind in "iu" and key != "initial_state"
            else np.array(number).astype(spec.dtype)[()]
        )
    if spec.shape == ():
        return one
    return np.full([2 + turn if size is None else size for size in spec.shape], one, spec.storage)


def _on_first_element(builder: Builder, files: Any) -> Any:
    """The paths that the function makes from its first element."""
    arguments = next(_examples.get(lambda: iter(()))(), None)
    known = (
        dict(zip(leaves(builder.parameters), leaves(arguments), strict=True)) if arguments else {}
    )

    def value(leaf: Any) -> Any:
        if isinstance(leaf, Expr) and leaf not in known:
            if type(leaf) is not Call or leaf.primitive.random or not arguments:
                raise Unsupported(
                    "the types in the file are not known; state them, or make the path from the "
                    "element of a flat_map or interleave"
                )
            args, kwargs = substitute((leaf.args, leaf.kwargs), value)
            known[leaf] = row_function(leaf, specialized(leaf))(*args, **kwargs)
        return known[leaf] if isinstance(leaf, Expr) else leaf

    return substitute(files, value)


def _call(op: str, builder: Builder, /, *args: Any, **kwargs: Any) -> Expr:
    kind = OPERATORS[op]
    follows = issubclass(kind, Transform)
    given, order = kind.by_name(args[follows:], kwargs), list(kind.declared())
    given = {key: given[key] for key in sorted(given, key=lambda k: k in order and order.index(k))}
    call = _Step(builder, op, args[:follows], given).call
    if call.steps > MOST_STEPS:
        raise past_limit("steps in one dataset", MOST_STEPS)
    return builder.emit(call)


def _reduce(builder: Builder, source: Expr, /, initial_state: Any, fn: Any) -> Tree:
    made = _Step(builder, "reduce", [source], {"initial_state": initial_state, "fn": fn}).call
    node_of = made.primitive.row
    entry = replace(made.primitive, row=lambda *a, **k: only_element(node_of(*a, **k)))
    call = Call(entry, made.args, made.kwargs, made.spec.element_spec)
    return taken_apart(builder, builder.emit(call))


def register_dataset_calls() -> None:
    """Makes every operator that has been imported callable inside functions."""
    register(_reduce, "dataset.reduce")
    for op, kind in OPERATORS.items():
        if op not in ("from_generator", "snapshot"):  # no fingerprint covers an element's values
            owner = "dataset" if issubclass(kind, Transform) else "Dataset"
            register(partial(_call, op), f"{owner}.{op}")
