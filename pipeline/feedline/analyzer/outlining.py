"""Makes the outline of a pipeline as it was written."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedline.analyzer.outline import ENDLESS, RANDOM, STORED, Outline, Step
from feedline.expr.expression import Call, Choice, Expr, Lambda, Pick, Region
from feedline.expr.function import Function
from feedline.graph.fingerprint import digest, step_prints
from feedline.graph.node import INFINITE, Node, Transform
from feedline.graph.sites import assign_sites
from feedline.operators.calling import Calls
from feedline.operators.nested.inner import Flattening
from feedline.python.opaque import Opaque

_UFUNCS = (
    "add multiply maximum minimum fmax fmin equal not_equal logical_and logical_or logical_xor "
    "bitwise_and bitwise_or bitwise_xor gcd lcm hypot logaddexp logaddexp2"
)
_COMMUTATIVE = frozenset(
    ["+", "*", "&", "|", "^", "==", "!=", "math.hypot", *(f"np.{u}" for u in _UFUNCS.split())]
)
# Which input of a mixture comes first changes only the draws.
_UNORDERED = frozenset({"sample_from_datasets"})
_RANDOM_OPS = frozenset({"shuffle", "random", "sample_from_datasets"})
# Besides the steps that call functions, these cost more than reading their result would.
_COSTLY = frozenset(
    {"from_csv", "from_jsonl", "from_sql", "parse_example", "parse_sequence_example"}
    | {"pack", "unique"}
)
_ON_DISK = frozenset({"snapshot", "load"})


def outline_of(root: Node, seed: int) -> Outline:
    """A dataset that several steps read is in it once for each, as it is in a spec."""
    tree = assign_sites(root)
    outline, places = Outline(), _places(tree)
    nodes: dict[Node, int] = {}
    indices: dict[Node, int] = {}
    prefixes: dict[Node, _Prefix] = {}
    for step, place in places.items():
        nodes[step] = node = outline.add(step.op, f"{step.name or step.op}@{place}")
        primitives = _Primitives(outline, node)
        inputs = [(position, nodes[source]) for position, source in _datasets_of(step)]
        for key in step.declared():
            inputs += primitives.function(key, getattr(step, key), f"{place}.{key}")
        outline.connect(node, inputs)

        # A flattening step calls itself random without looking at the datasets that it makes.
        draws = primitives.draws if isinstance(step, Flattening) else step.is_random
        sources = step.inputs
        prefixes[step] = prefix = _prefix(step, [prefixes[s] for s in sources], seed, draws)
        indices[step] = len(outline.steps)
        facts = "" if step.only_tunes else prefix.digest, _objection(step, prefix)
        outline.steps.append(
            Step(node, step.number, step.site, [indices[s] for s in sources], *facts)
        )
    return outline


class _Prefix(NamedTuple):
    """A step and all that is upstream."""

    digest: str
    is_random: bool
    does_work: bool


def _prefix(step: Node, inputs: list[_Prefix], seed: int, draws: bool) -> _Prefix:
    if step.only_tunes:
        return inputs[0]
    own = [each[1:] for each in step_prints(step, without=step.inputs)]
    works = isinstance(step, Calls) or step.op in _COSTLY or any(each.does_work for each in inputs)
    return _Prefix(
        digest([own, [each.digest for each in inputs], draws and [seed, step.site]], 24),
        draws or (not step.fixes_input and any(each.is_random for each in inputs)),
        works and step.op not in _ON_DISK,
    )


def _objection(step: Node, prefix: _Prefix) -> str:
    if prefix.is_random:
        return RANDOM
    if not prefix.does_work:
        return STORED
    return ENDLESS if step.cardinality == INFINITE else ""


def _places(tree: Node) -> dict[Node, str]:
    """Each step's number, after those of the steps that take its dataset: `3.datasets[1].2`.

    Inputs come first.
    """
    chains, places = {tree: ""}, {}
    for step in reversed(list(tree.walk())):
        places[step] = place = f"{chains[step]}{step.number}"
        for position, source in _datasets_of(step, numbered=True):
            chains[source] = chains[step] if position == "input" else f"{place}.{position}."
    return dict(reversed(places.items()))


def _datasets_of(step: Node, numbered: bool = False) -> Iterator[tuple[str, Node]]:
    if isinstance(step, Transform):
        yield "input", step.input
    if len(step.inputs) > isinstance(step, Transform):
        for key in step.declared():
            found = _positions(key, getattr(step, key), step.op in _UNORDERED, numbered)
            yield from ((position, leaf) for position, leaf in found if isinstance(leaf, Node))


def _positions(
    position: str, value: Any, unordered: bool = False, numbered: bool = False
) -> Iterator[tuple[str, Any]]:
    """The leaves of an argument. The keys of a dict are names, so its values are unordered."""
    if type(value) is slice:
        for bound in ("start", "stop", "step"):
            yield f"{position}.{bound}", getattr(value, bound)
    elif type(value) in (tuple, list, dict):
        is_dict = type(value) is dict
        for index, item in enumerate(value.values() if is_dict else value):
            if type(item) in (int, float, str, bytes):  # a constant table can be long
                continue
            shown = index if numbered or not (is_dict or unordered) else "_"
            yield from _positions(f"{position}[{shown}]", item, unordered, numbered)
    else:
        yield position, value


class _Primitives:
    """Adds the primitives in one operator's functions. Parameters and constants are no nodes."""

    def __init__(self, outline: Outline, owner: int) -> None:
        self._outline, self._owner = outline, owner
        self._nodes: dict[Expr, int] = {}
        self.draws = False
        """Whether a function, or a dataset that it makes, may be random."""

    def function(self, key: str, fn: Any, place: str) -> list[tuple[str, int]]:
        """The nodes that give a function's results, as inputs of the operator."""
        if not isinstance(fn, Function | Opaque):
            return []
        self.draws |= fn.is_random
        if isinstance(fn, Opaque):
            return [(key, self._outline.add("python", f"{fn.text}@{place}", self._owner))]
        self._place, self._count = place, itertools.count(1)
        return self._results(key, fn.region)

    def _results(self, position: str, region: Region) -> list[tuple[str, int]]:
        for statement in region.statements:
            if isinstance(statement, Pick):
                self._nodes[statement] = self._nodes[statement.choice]
            elif isinstance(statement, Choice):
                self._add(statement, "if", self._choice_inputs(statement))
            elif isinstance(statement, Call):
                self._add(statement, _kind_of(statement), self._call_inputs(statement))
        return self._inputs(position, region.outputs)

    def _add(self, statement: Expr, kind: str, inputs: list[tuple[str, int]]) -> None:
        name = f"{kind}@{self._place}.{next(self._count)}"
        self._nodes[statement] = node = self._outline.add(kind, name, self._owner)
        self._outline.connect(node, inputs)

    def _choice_inputs(self, choice: Choice) -> list[tuple[str, int]]:
        sides = self._results("then", choice.then) + self._results("else", choice.otherwise)
        if len(choice.picks) == 1:
            sides = [(position.removesuffix("[0]"), node) for position, node in sides]
        return self._inputs("condition", choice.condition) + sides

    def _call_inputs(self, call: Call) -> list[tuple[str, int]]:
        kind = _kind_of(call)
        if _is_step(call):
            self.draws |= kind in _RANDOM_OPS or bool(call.kwargs.get("shuffle_files"))
            positions = ["input"] * len(call.args)
        else:
            joins_text = kind in ("+", "np.add") and call.spec.is_string
            commutes = kind in _COMMUTATIVE and not joins_text
            positions = ["_" if commutes else str(index) for index in range(len(call.args))]
        found = []
        for key, value in (*zip(positions, call.args, strict=True), *call.kwargs.items()):
            found += self._inputs(key, value, kind)
        return found

    def _inputs(self, position: str, template: Any, kind: str = "") -> list[tuple[str, int]]:
        if isinstance(template, Expr):
            return [(position, self._nodes[template])] if template in self._nodes else []
        found = []
        for place, leaf in _positions(position, template, kind in _UNORDERED):
            if isinstance(leaf, Lambda):
                found += self._results(place, leaf.region)
            elif isinstance(leaf, Expr):
                found += self._inputs(place, leaf)
        return found


def _is_step(call: Call) -> bool:
    return call.primitive.planned is not None


def _kind_of(call: Call) -> str:
    """A step inside a function is of the same kind as one outside."""
    name = call.primitive.name
    if _is_step(call):
        return name.rpartition(".")[2]
    return name.removesuffix("=") if name[0] == "." else name  # the mark of an attribute
