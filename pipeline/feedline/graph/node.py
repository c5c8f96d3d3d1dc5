"""The node: one frozen step of a pipeline, which describes itself and knows how to run."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, Field, dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline.elements.tree import Tree, leaves
from feedline.elements.values import Nested
from feedline.expr.stopping import check_wanted
from feedline.graph.arguments import argument, as_text, derived, expected, text
from feedline_wire import AccessError, RunError, SpecError

if TYPE_CHECKING:
    from feedline.graph.context import Context

INFINITE = -1
UNKNOWN = -2
MOST_STEPS = 256
"""In one chain. Each step costs a few frames of Python's stack."""

_LAST = {
    "drop_remainder": 1,
    "max_wait": 2,
    "batches_together": 3,
    "name": 4,
}  # wherever a base class declared them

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
    number: int = derived(1)
    """Its place in the pipeline as the user wrote it, from 1."""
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
        except RecursionError:
            raise SpecError(
                f"{self.label}: {about}a value is nested too deeply, or contains itself"
            ) from None
        except MemoryError:
            raise RunError(
                f"{self.label}: {about}there is not enough memory to build it; "
                "give less data in memory, or read it from files"
            ) from None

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

    def state_at(self, position: int) -> Any:
        """The state that runs it from this slot on; None if it must pass over those before."""
        return None

    # Facts. Each defaults to the answer that promises least.

    @property
    def cardinality(self) -> int:
        return UNKNOWN

    @property
    def indexed(self) -> bool:
        """Whether `read` works. The cardinality is then known."""
        return False

    @property
    def least_read(self) -> int:
        """How many slots a `read` should ask for, where each call waits for a network."""
        return max((node.least_read for node in self.inputs), default=1)

    @property
    def calls_a_block(self) -> int:
        """About how many calls the step makes for a block, however few its rows."""
        return len(leaves(self.spec))

    @property
    def is_random(self) -> bool:
        """Whether the step itself asks for `ctx.key`."""
        return False

    @property
    def can_fail(self) -> bool:
        """Whether the step itself can turn an element into a failure."""
        return True

    @property
    def is_stateful(self) -> bool:
        """Whether it calls Python code that must see its elements in order."""
        return False

    @property
    def keeps_slots(self) -> bool:
        """Whether a failure in its input leaves every other element at the index it would have."""
        return False

    @property
    def does_nothing(self) -> bool:
        """Whether, with these arguments, it passes on every element and failure as it is."""
        return False

    only_tunes: ClassVar[bool] = False
    """It passes on its input as it is, so checkpoints hold with or without it."""
    only_reorders: ClassVar[bool] = False
    fixes_input: ClassVar[bool] = False
    """Its input runs the same in every epoch, and wherever the step stands in a pipeline."""

    parts_inputs: ClassVar[bool] = False
    """Each input keeps its random draws when another input is changed or added."""

    @property
    def reads_files(self) -> bool:
        """Whether it is a source that reads files or a database."""
        return not self.inputs and type(self).data_identity is not Node.data_identity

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
            field.name: field
            for field in sorted(fields, key=lambda field: _LAST.get(field.name, 0))
        }

    @classmethod
    def by_name(cls, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a call, all under their names."""
        names = [key for key in cls.declared() if key != "name"]
        if len(positional) > len(names):
            raise SpecError(
                f"{cls.op} takes at most {len(names)} arguments, found {len(positional)}"
            )
        given = dict(zip(names, positional, strict=False))
        for key in given.keys() & named.keys():
            raise SpecError(f"{cls.op} is given `{key}` twice")
        return {**given, **named}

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
        name = f" {self.name!r}" if isinstance(self.name, str) else ""
        return f"step {self.number} ({self.op}{name})"

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Names this step in a `RunError` from work that is its own."""
        try:
            yield
        except RunError as error:
            raise RunError(f"{self.label}: {error}") from error.__cause__

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The nodes that this one reads directly."""
        if self._input_fields() == ["input"]:
            return (vars(self)["input"],)
        found: list[Node] = []

        def collect(node: Node) -> Node:
            found.append(node)
            return node

        self.map_inputs(collect)
        return tuple(found)

    def map_inputs(self, fn: Callable[[Node], Node], main: bool = True) -> Self:
        """This node over other inputs of the same specs; itself if `fn` changes none.

        Without `main`, the step that it follows is left alone.
        """
        changes = {}
        for key in self._input_fields():
            old = getattr(self, key)
            if (main or key != "input") and (new := _map_nodes(fn, old)) is not old:
                changes[key] = new
        return self.copy(**changes) if changes else self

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
        """This node with other arguments, checked and prepared again."""
        return dataclasses.replace(self, **changes)

    def copy(self, **changes: Any) -> Self:
        """This node with changes that leave its spec, and all else that it prepared, as it is."""
        changed = object.__new__(type(self))
        changed.__dict__.update(self.__dict__, **changes)
        return changed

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

    def with_indexes(self, ctx: Context) -> Node:
        """The same slots, from sources that may pass over their files to get random access.

        They do so when the result's facts are first asked for.
        """
        made: dict[Node, Node] = {}
        for node in self.walk():
            made[node] = node.indexing(ctx, made.__getitem__)
        return made[self]

    def indexing(self, ctx: Context, inputs: Callable[[Node], Node]) -> Node:
        """One step of `with_indexes`. Its inputs may now know their cardinality."""
        return self.map_inputs(inputs)

    @property
    def reads_as_it_runs(self) -> bool:
        """Whether `read` gives exactly the slots that `run` gives, failures included."""
        if not self.indexed:
            return False
        failing: set[Node] = set()
        for node in self.walk():
            after_failure = not failing.isdisjoint(node.inputs)
            for part in node.parts:
                if after_failure and not part.keeps_slots:
                    return False
                after_failure = after_failure or part.can_fail
            if after_failure:
                failing.add(node)
        return True

    @property
    def parts(self) -> tuple[Node, ...]:
        """The user's steps that this node stands for: several, if it is fused."""
        return (self,)

    @property
    def state_form(self) -> list[Any]:
        """Equal for two steps over equal inputs only if each can run from the other's states."""
        return [self.op, *([part.op, part.number] for part in self.parts)]

    def __repr__(self) -> str:
        return f"<{self.label}: {self.spec!r}>"


class Transform(Node):
    """A step that follows another."""

    input: Node

    def prepare(self) -> Tree:
        return self.input.spec


class SlotForSlot(Transform):
    """A step that gives one slot for each of its input's, and fails none unless it says so."""

    @property
    def cardinality(self) -> int:
        return self.input.cardinality

    @property
    def indexed(self) -> bool:
        return self.input.indexed

    @property
    def keeps_slots(self) -> bool:
        return True

    @property
    def can_fail(self) -> bool:
        return False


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


def datasets(*, keyed: bool = False) -> Any:
    """Declares an argument that is a list of inputs or, if `keyed`, any tree of them."""

    def convert(value: Any, top: bool = True) -> Any:
        if isinstance(value, list | tuple) and value and (top or keyed):
            return tuple(convert(child, False) for child in value)
        if isinstance(value, dict) and value and keyed:
            return {as_text(key): convert(child, False) for key, child in value.items()}
        if top:
            raise expected(f"a list {'or a dict ' * keyed}of one or more datasets", value)
        return as_node(value)

    one = {"$ref": "#/$defs/dataset"}
    listed = {"type": "array", "items": one, "minItems": 1}
    return argument(
        convert, {"anyOf": [{"type": ["array", "object"]}, listed]} if keyed else listed
    )


def suggestion(word: str, known: Sequence[str]) -> str:
    """The end of a message about an unknown name."""
    close = difflib.get_close_matches(word, known, 1)
    return f"did you mean {close[0]!r}?" if close else f"use one of: {', '.join(known)}"


def operator_for(op: Any, upstream: Node | None, arguments: Mapping[str, Any]) -> type[Node]:
    """The class that `op` names, once it is sure that it can stand here with these arguments."""
    step = _step_after(upstream)
    kind = OPERATORS.get(op) if isinstance(op, str) else None
    if kind is None:
        advice = suggestion(str(op), sorted(OPERATORS))
        raise SpecError(f"step {step}: unknown op {op!r:.80}; {advice}")
    label, declared = f"step {step} ({op})", kind.declared()
    if step > MOST_STEPS:
        raise SpecError(f"{label}: a pipeline has at most {MOST_STEPS} steps; merge some maps")
    if issubclass(kind, Transform) == (upstream is None):
        raise SpecError(
            f"{label}: a pipeline starts with a source, such as from_csv or range"
            if upstream is None
            else f"{label}: a source must be the first step; join datasets with zip or concatenate"
        )
    for key in sorted(arguments.keys() - declared.keys(), key=str):
        advice = suggestion(str(key), list(declared))
        raise SpecError(f"{label}: unknown argument {key!r:.80}; {advice}")
    for key, field in declared.items():
        if field.default is MISSING and key not in arguments:
            raise SpecError(f"{label}: the argument `{key}` is missing")
    return kind


def build(op: Any, upstream: Node | None, arguments: Mapping[str, Any]) -> Node:
    """The node that `op` names, after `upstream`. Python, JSON and lambdas all come this way."""
    check_wanted()
    link: dict[str, Any] = {} if upstream is None else {"input": upstream}
    return operator_for(op, upstream, arguments)(number=_step_after(upstream), **link, **arguments)


def _step_after(upstream: Node | None) -> int:
    return 1 if upstream is None else upstream.number + 1
