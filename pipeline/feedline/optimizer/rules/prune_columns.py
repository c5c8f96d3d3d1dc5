from collections import defaultdict
from collections.abc import Iterable

from feedline.expr.function import Function
from feedline.expr.paths import Path, by_path, restricted
from feedline.expr.rewriting import (
    Draft,
    checks_of,
    for_narrower,
    is_rewritable,
    needed_for,
    paths_among,
)
from feedline.graph.node import Node
from feedline.operators.batching import Batch, Batching
from feedline.operators.cost import HEAVY, cost_of_work, typical_bytes
from feedline.operators.inserted import Numbered, Select
from feedline.operators.mapping import Filter, Filtering, Map, Predicate
from feedline.operators.mixing import Mixture
from feedline.operators.nested.flattening import OverElements
from feedline.operators.packing import ADDED, Pack
from feedline.operators.padding import PaddedBatch
from feedline.operators.passing import AssertCardinality, IgnoreErrors
from feedline.operators.selecting import Selecting
from feedline.operators.sequencing import Concatenate, Enumerate, Repeat, Zip
from feedline.operators.shuffling import Shuffle
from feedline.operators.unpadded import RaggedBatch
from feedline.optimizer.moving import TRANSPARENT
from feedline.optimizer.setting import Setting, settings_of
from feedline.sources.narrowing import Narrowable

Paths = frozenset[Path]
_PASSING = Selecting | Shuffle | Repeat | Numbered | IgnoreErrors | AssertCardinality | TRANSPARENT


def prune_columns(node: Node, setting: Setting) -> Node | None:
    """Reads, parses and computes only what is used.

    Before: a table's column, a parsed feature or a map's result that no later function reads and
    that the reader does not get. Filters, shuffles, batches, joins and `interleave` may lie
    between.

    After: the source or `parse_example` is given just the other names, and the map computes just
    the other results. Where neither is possible, a `select` drops it before rows are copied.

    Safe: every function gets the values that it got. What might have failed is left out only where
    no `ignore_errors` follows. A Python function, `cache` and `snapshot` count as reading
    everything.
    """
    if not setting.is_root:
        return None
    steps = list(node.walk())
    settings = settings_of(steps, setting)
    wanted: defaultdict[Node, set[Path]] = defaultdict(set, {node: set(by_path(node.spec))})
    narrowed: dict[Node, tuple[Node, list[Paths]]] = {}
    for step in reversed(steps):
        changed, needs = _narrowed(step, _at_least_one(step, wanted[step]), settings[step])
        narrowed[step] = changed, list(map(frozenset, needs))
        for source, paths in zip(step.inputs, needs, strict=True):
            wanted[source].update(paths)
    made: dict[Node, Node] = {}
    for step in steps:
        changed, needed = narrowed[step]
        inputs = [
            _selected(made[source], paths, step, settings[source])
            for source, paths in zip(step.inputs, needed, strict=True)
        ]
        made[step] = _over(changed, inputs)
    return None if made[node] is node else made[node]


def _at_least_one(step: Node, wanted: set[Path]) -> Paths:
    """Rows are counted by their columns, so the smallest stays if none is wanted."""
    specs = by_path(step.spec)
    return frozenset(wanted or sorted(specs, key=lambda at: typical_bytes(specs[at]))[:1])


def _narrowed(step: Node, kept: Paths, setting: Setting) -> tuple[Node, list[Iterable[Path]]]:
    """The step making as little beyond `kept` as it can, and what it needs of each input."""
    is_whole = len(kept) == len(by_path(step.spec))
    everything: list[Iterable[Path]] = [by_path(source.spec) for source in step.inputs]
    if isinstance(step, Narrowable) and type(step.spec) is dict:
        tops = {at[0] for at in kept}
        names = [name for name in step.spec if name in tops]
        may = setting.may_spare_failures or not step.can_fail
        return step.narrowed(names) if may and len(names) < len(step.spec) else step, everything
    if isinstance(step, Map | OverElements) and isinstance(step.fn, Function):
        if not is_whole and not setting.in_last_batches:
            step = _with_fewer_results(step, kept, setting)
        assert isinstance(step.fn, Function)
        return step, [_read_by(step.fn)]
    if isinstance(step, Select):
        return step if is_whole else step.replace(kept=kept), [kept]
    if is_whole:
        return step, everything
    if isinstance(step, Pack) and step.adds_segments and not any(at[0] in ADDED for at in kept):
        return step.replace(adds_segments=False), everything
    if isinstance(step, Predicate) and isinstance(step.fn, Function):
        return step, [kept | _read_by(step.fn)]
    if isinstance(step, _PASSING):
        return step, [kept]
    if isinstance(step, Enumerate):
        return step, [[at[1:] for at in kept if at[0] == 1]]
    if _batches_by_leaf(step):
        specs = by_path(step.inputs[0].spec)
        unsure = [at for at, spec in specs.items() if not spec.is_fixed]
        return step, [kept if setting.may_spare_failures else kept.union(unsure)]
    if setting.in_last_batches:
        return step, everything
    if isinstance(step, Zip):
        sides = by_path(step.datasets)
        return step, [[at[len(s) :] for at in kept if at[: len(s)] == s] for s in sides]
    if isinstance(step, Concatenate | Mixture):
        joined = step.datasets if isinstance(step, Mixture) else step.inputs
        return step, [kept] * len(joined) + everything[len(joined) :]
    return step, everything


def _read_by(fn: Function) -> set[Path]:
    return paths_among(fn, fn.region.captured)


def _batches_by_leaf(step: Node) -> bool:
    if isinstance(step, PaddedBatch):
        return step.padded_shapes is None and step.padding_values is None
    return isinstance(step, Batch | RaggedBatch)


def _with_fewer_results(
    step: Map | OverElements, kept: Paths, setting: Setting
) -> Map | OverElements:
    if isinstance(step, OverElements):
        return step.copy(kept=kept, spec=restricted(step.spec, kept))
    if not is_rewritable(fn := step.fn) or fn.stand_ins:
        return step
    outputs, checks = by_path(fn.region.outputs), checks_of(fn)
    needed = needed_for(([outputs[at] for at in kept], checks))
    for at in outputs.keys() - kept:
        own = needed_for(outputs[at], needed) - needed
        is_spared = setting.may_spare_failures and cost_of_work(own) >= HEAVY
        if not is_spared and any(expr.can_fail for expr in own):
            kept |= {at}
    if len(kept) == len(outputs):
        return step
    draft = Draft(step.input.spec)
    results = restricted(fn.region.outputs, kept)
    results, _ = draft.copied(fn, by_path(draft.element), (results, checks))
    fewer = draft.function(results)
    return step.copy(fn=fewer, spec=fewer.spec)


def _over(step: Node, inputs: list[Node]) -> Node:
    """The step over narrower inputs."""
    if all(new is old for new, old in zip(inputs, step.inputs, strict=True)):
        return step
    following = iter(inputs)
    changed = step.map_inputs(lambda _: next(following))
    if all(new.spec == old.spec for new, old in zip(inputs, step.inputs, strict=True)):
        return changed
    if isinstance(changed, Map | OverElements | Predicate) and isinstance(changed.fn, Function):
        changed = changed.copy(fn=for_narrower(changed.fn, inputs[0].spec))
    if isinstance(changed, Map | OverElements):
        return changed
    if isinstance(changed, Predicate | _PASSING):
        return changed.copy(spec=inputs[0].spec)
    return changed.replace()


def _selected(source: Node, needed: Paths, consumer: Node, setting: Setting) -> Node:
    """The input without what its consumer would copy for nothing, or could not join."""
    if not needed or len(needed) >= len(by_path(source.spec)) or setting.in_last_batches:
        return source
    copies = isinstance(consumer, Shuffle | Batching | Concatenate | Mixture) or (
        isinstance(consumer, Filter) and not isinstance(source, Narrowable | Filtering)
    )
    return Select(input=source, kept=needed, number=source.number) if copies else source
