"""The node: one frozen step of a pipeline, which describes itself and knows how to run."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline.elements.tree import Tree
from feedline.elements.values import Nested
from feedline.graph.arguments import argument, derived, expected, text
from feedline_wire import AccessError, SpecError

if TYPE_CHECKING:
    from feedline.graph.context import Context

INFINITE = -1
UNKNOWN = -2

OPERATORS: dict[str, type[Node]] = {}
"""The node class of every `op` that a spec can name."""


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
class _Frozen:
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)


class Node(_Frozen, Nested):
    """A subclass is a frozen dataclass: `class Take(Transform, op="take")`.

    It declares its arguments as fields (see `arguments`), and its JSON form, schema, fingerprint
    and printing follow from them. It holds no running state. The first line of its docstring
    describes it in the schema.
    """

    op: ClassVar[str]

    name: str | None = text(default=None, changes_result=False)
    step: int = derived(1)
    """Its number in the pipeline as the user wrote it, from 1."""
    site: int = derived(0)
    """Tells apart the random steps of a pipeline. The planner sets it before any rewrite."""

    def __init_subclass__(cls, op: str | None = None, internal: bool = False) -> None:
        super().__init_subclass__()
        if op:
            cls.op = op
            if not internal:
                OPERATORS[op] = cls

    def __post_init__(self) -> None:
        about = ""
        try:
            for key, declared in self.declared().items():
                value, about = getattr(self, key), f"`{key}`: "
                if value is not None or declared.default is not None:
                    self.settle(**{key: declared.metadata["convert"](value)})
            about = ""
            self.settle(spec=self.prepare())
        except (SpecError, AccessError) as error:
            raise type(error)(f"{self.label}: {about}{error}") from error.__cause__

    def settle(self, **fields: Any) -> None:
        """Sets fields, while the node is being built and at no other time."""
        self.__dict__.update(fields)

    # What a subclass owes

    def prepare(self) -> Tree:
        """Checks the arguments against the inputs, binds functions, and gives the element spec.

        It runs again on a rewritten copy, so it must accept the fields that it settled.
        """
        raise NotImplementedError

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        """The output from `state` on: None, or the state of a cursor that this node gave.

        Each block is marked `at` the state that makes it again, or is `unmarked`. Where blocks
        are cut must never show in a result. Inputs are read through `ctx.open`.
        """
        raise NotImplementedError

    def read(self, ctx: Context, indices: Indices) -> Block:
        """The slots at these indices, which are in range. Only for a node that is `indexed`."""
        raise NotImplementedError

    # Facts. Each defaults to the answer that promises least.

    @property
    def cardinality(self) -> int:
        return UNKNOWN

    @property
    def indexed(self) -> bool:
        """Whether `read` works. The cardinality is then known."""
        return False

    @property
    def is_random(self) -> bool:
        """Whether the step itself asks for `ctx.key`."""
        return False

    def data_identity(self) -> Any:
        """JSON-ready facts about the files it reads, the same wherever those files are copied."""
        return None

    # Derived from the fields

    @classmethod
    @cache
    def declared(cls) -> dict[str, Field[Any]]:
        """The arguments that users give, in the order of the fluent method's parameters."""
        fields = [field for field in dataclasses.fields(cls) if field.metadata]
        return {
            field.name: field for field in sorted(fields, key=lambda field: field.name == "name")
        }

    @classmethod
    def by_name(cls, positional: Sequence[Any]) -> dict[str, Any]:
        """Positional arguments under their names."""
        names = [key for key in cls.declared() if key != "name"]
        if len(positional) > len(names):
            raise SpecError(
                f"{cls.op} takes at most {len(names)} arguments, found {len(positional)}"
            )
        return dict(zip(names, positional, strict=False))

    def arguments(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        values = {
            key: (getattr(self, key), field.default) for key, field in self.declared().items()
        }
        return {
            key: v
            for key, (v, default) in values.items()
            if type(v) is not type(default) or v != default
        }

    @property
    def label(self) -> str:
        """How messages name this step."""
        return f"step {self.step} ({self.op}{'' if self.name is None else f' {self.name!r}'})"

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The nodes that this one reads directly."""
        found: list[Node] = []

        def collect(node: Node) -> Node:
            found.append(node)
            return node

        self.map_inputs(collect)
        return tuple(found)

    def map_inputs(self, fn: Callable[[Node], Node]) -> Self:
        """This node over other inputs; itself if `fn` changes none."""
        changes = {}
        for key in self._input_fields():
            old = getattr(self, key)
            if (new := _map_nodes(fn, old)) is not old:
                changes[key] = new
        return self.replace(**changes) if changes else self

    @classmethod
    @cache
    def _input_fields(cls) -> list[str]:
        named = [
            key
            for key, f in cls.declared().items()
            if "#/$defs/dataset" in str(f.metadata["schema"])
        ]
        return ["input", *named] if issubclass(cls, Transform) else named

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def walk(self) -> Iterator[Node]:
        """This node and everything upstream, each once, inputs first."""
        seen: set[Node] = set()
        stack: list[tuple[Node, bool]] = [(self, False)]
        while stack:
            node, expanded = stack.pop()
            if expanded:
                yield node
            elif node not in seen:
                seen.add(node)
                stack += [(node, True), *((child, False) for child in reversed(node.inputs))]

    def __repr__(self) -> str:
        return f"<{self.label}: {self.spec!r}>"


class Transform(Node):
    """A step that follows another."""

    input: Node

    def prepare(self) -> Tree:
        return self.input.spec


def _map_nodes(fn: Callable[[Node], Node], value: Any) -> Any:
    if isinstance(value, Node):
        return fn(value)
    old = list(value.values() if isinstance(value, dict) else value)
    new = [_map_nodes(fn, child) for child in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    return dict(zip(value, new, strict=True)) if isinstance(value, dict) else type(value)(new)


def as_node(value: Any) -> Node:
    """The node of a `Dataset`."""
    node = getattr(value, "node", value)
    if not isinstance(node, Node):
        raise expected('a dataset (in JSON, {"steps": [...]})', value)
    return node


def one_dataset(**options: Any) -> Any:
    """Declares an argument that is an input."""
    return argument(as_node, {"$ref": "#/$defs/dataset"}, **options)


def suggestion(word: str, known: Sequence[str]) -> str:
    """The end of a message about an unknown name."""
    close = difflib.get_close_matches(word, known, 1)
    return f"did you mean {close[0]!r}?" if close else f"use one of: {', '.join(known)}"


def build(op: Any, upstream: Node | None, arguments: Mapping[str, Any]) -> Node:
    """The node that `op` names, after `upstream`. Python, JSON and lambdas all come this way."""
    step = 1 if upstream is None else upstream.step + 1
    kind = OPERATORS.get(op) if isinstance(op, str) else None
    if kind is None:
        raise SpecError(
            f"step {step}: unknown op {op!r:.80}; {suggestion(str(op), sorted(OPERATORS))}"
        )
    label, declared = f"step {step} ({op})", kind.declared()
    if issubclass(kind, Transform) == (upstream is None):
        raise SpecError(
            f"{label}: a pipeline starts with a source, such as from_csv or range"
            if upstream is None
            else f"{label}: a source must be the first step; join datasets with zip or concatenate"
        )
    for key in sorted(arguments.keys() - declared.keys(), key=str):
        raise SpecError(
            f"{label}: unknown argument {key!r:.80}; {suggestion(str(key), list(declared))}"
        )
    for key, field in declared.items():
        if field.default is MISSING and key not in arguments:
            raise SpecError(f"{label}: the argument `{key}` is missing")
    link: dict[str, Any] = {} if upstream is None else {"input": upstream}
    return kind(step=step, **link, **arguments)
