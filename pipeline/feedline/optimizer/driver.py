"""Applies the rules until none fires, and checks what each one did."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from feedline.graph.fingerprint import digest
from feedline.graph.node import Node, Transform, suggestion
from feedline.graph.options import Options
from feedline.operators.cost import HEAVY, cost_of
from feedline.operators.holding import Cache
from feedline.operators.inserted import Numbered, Select
from feedline.operators.nested.inner import Flattening
from feedline.operators.passing import AssertNext
from feedline.optimizer.rules.cache_costly_results import cache_costly_results
from feedline.optimizer.rules.decode_only_crops import decode_only_crops
from feedline.optimizer.rules.eliminate_noops import eliminate_noops
from feedline.optimizer.rules.fold_constants import fold_constants
from feedline.optimizer.rules.fuse_filters import fuse_filters
from feedline.optimizer.rules.fuse_map_and_batch import fuse_map_and_batch
from feedline.optimizer.rules.fuse_map_and_filter import fuse_map_and_filter
from feedline.optimizer.rules.fuse_maps import fuse_maps
from feedline.optimizer.rules.fuse_shuffle_and_repeat import fuse_shuffle_and_repeat
from feedline.optimizer.rules.inject_prefetch import inject_prefetch
from feedline.optimizer.rules.parallelize import parallelize
from feedline.optimizer.rules.parallelize_batches import parallelize_batches
from feedline.optimizer.rules.prune_columns import prune_columns
from feedline.optimizer.rules.push_filter_into_parquet import push_filter_into_parquet
from feedline.optimizer.rules.push_filters import push_filters
from feedline.optimizer.rules.push_selections import push_selections
from feedline.optimizer.rules.record_latencies import is_recorder, record_latencies
from feedline.optimizer.rules.share_subexpressions import share_subexpressions
from feedline.optimizer.rules.shuffle_after_shrinking import shuffle_after_shrinking
from feedline.optimizer.rules.shuffle_before_maps import shuffle_before_maps
from feedline.optimizer.rules.work_in_slices import work_in_slices
from feedline.optimizer.setting import Setting, settings_of
from feedline_wire import SpecError

Rule: TypeAlias = Callable[[Node, Setting], Node | None]
Phases: TypeAlias = Sequence[Sequence[Rule]]

_WORTH_PLANNING = 4096  # elements of a nested dataset with cheap steps
_MOST_ROUNDS = 1024


def optimize_nested(node: Node, setting: Setting) -> Node | None:
    """Applies the rules inside nested datasets.

    Before: `flat_map`, `interleave` or `group_by_window`.

    After: each dataset that its function gives is optimized before it runs, if it is long or has a
    costly step. Short ones are made together, many in one block.

    Safe: the rules know what follows in the outer pipeline.
    """
    if not isinstance(node, Flattening) or node.planner:
        return None
    options = replace(setting.options, max_block_rows=None, seed=0)
    # Pipelines that shuffle what a cache gives share it with those that do not.
    is_shuffled = setting.is_shuffled_later or setting.is_cached_later
    inside = Setting(options, True, None, setting.may_spare_failures, is_shuffled)
    return node.copy(planner=_NestedPlanner(inside))


# The rules of a phase run until none fires. Those that leave out work make room for each other.
_TIDYING: Phases = ((eliminate_noops,),)
_MOVING: Sequence[Rule] = (
    eliminate_noops,
    fold_constants,
    prune_columns,
    shuffle_before_maps,
    push_filters,
    push_selections,
    shuffle_after_shrinking,
)
# Sharing ties steps together, so it waits for the moves. It may then allow more of them.
_LEAVING_OUT: Phases = (
    _MOVING,
    (push_filter_into_parquet,),
    (share_subexpressions, *_MOVING),
    (optimize_nested,),
)
# Functions get stand-ins only once they are final. Workers are settled before fusion, which joins
# only steps that agree on them, and a batch takes in its map when that map is whole.
_SPEEDING_UP: Phases = (
    (decode_only_crops,),
    (cache_costly_results,),
    (work_in_slices,),
    (fuse_shuffle_and_repeat,),
    (parallelize,),
    (fuse_maps,),
    (fuse_map_and_filter, fuse_filters),
    (fuse_map_and_batch,),
    (parallelize_batches,),
    (record_latencies,),
    (inject_prefetch,),
)
RULES = {rule.__name__: rule for phase in (*_LEAVING_OUT, *_SPEEDING_UP) for rule in phase}
RULE_NAMES = [*RULES, "push_rank_share"]
"""The last is applied to a run, which knows its ranks."""


class Optimized(NamedTuple):
    root: Node
    rewrites: list[str]
    """The names of the rules that fired."""


def optimize(root: Node, options: Options) -> Optimized:
    for name in set(options.disabled_rules).difference(RULE_NAMES):
        advice = suggestion(name, RULE_NAMES)
        raise SpecError(f"the option `disabled_rules`: unknown rule {name!r:.80}; {advice}")
    if options.optimize:
        return _optimized(root, Setting(options))
    plan = _Plan(root, Setting(options))
    plan.go_through([[record_latencies]])
    return Optimized(plan.root, list(plan.fired))


@dataclass(frozen=True)
class _NestedPlanner:
    setting: Setting

    def __call__(self, root: Node) -> Node:
        steps = list(root.walk())
        is_long = not 0 <= steps[0].cardinality < _WORTH_PLANNING
        if len(steps) > 1 and (
            is_long or steps[0].reads_files or any(cost_of(s) >= HEAVY for s in steps)
        ):
            return _optimized(root, self.setting).root
        return root


def _optimized(root: Node, last: Setting) -> Optimized:
    plan = _Plan(root, last)
    plan.go_through(_TIDYING)
    as_written = set(plan.steps)
    plan.go_through(_LEAVING_OUT)
    plan.apply(_cache_keeper(as_written))
    plan.go_through(_SPEEDING_UP)
    return Optimized(plan.root, [name for name in RULES if name in plan.fired])


class _Plan:
    """A plan while it is rewritten."""

    def __init__(self, root: Node, last: Setting) -> None:
        self._last, self.fired = last, set[str]()
        self._become(root)

    def _become(self, root: Node) -> None:
        self.root, self.steps = root, list(root.walk())
        self._settings = settings_of(self.steps, self._last)

    def go_through(self, phases: Phases) -> None:
        disabled = self._last.options.disabled_rules
        for phase in phases:
            self._settle([rule for rule in phase if rule.__name__ not in disabled])

    def _settle(self, rules: Sequence[Rule]) -> None:
        quiet = 0
        for turn in range(_MOST_ROUNDS * len(rules) + 1):
            if quiet == len(rules):
                return
            rule, quiet = rules[turn % len(rules)], quiet + 1
            if self.apply(rule):
                self.fired.add(rule.__name__)
                quiet = 0
        raise AssertionError(f"the rules {[rule.__name__ for rule in rules]} do not settle")

    def apply(self, rule: Rule) -> bool:
        """One pass from the sources on. Tells whether it changed anything."""
        changed: dict[Node, Node] = {}
        for node in self.steps:
            rebuilt = node.map_inputs(lambda old: changed.get(old, old)) if changed else node
            result = rule(rebuilt, self._settings[node]) or rebuilt
            if result is not rebuilt and result.spec != node.spec:
                raise AssertionError(f"the rule {rule.__name__} turned {node!r} into {result!r}")
            if result is not node:
                changed[node] = result
        if changed:
            self._become(changed[self.root])
        return bool(changed)


def _cache_keeper(unchanged: set[Node]) -> Rule:
    """Pipelines share a cache's contents, so one over a rewritten input needs its own."""

    def keep_apart(node: Node, setting: Setting) -> Node | None:
        if not isinstance(node, Cache) or node in unchanged:
            return None
        steps = [
            [*step.state_form, repr(step.spec), vars(step).get("jumps")]
            for step in node.input.walk()
        ]
        return node.copy(variant=digest(steps))

    return keep_apart


def check_assertions(root: Node) -> None:
    """Holds each `assert_next` against the plan that will run."""
    consumer = {node.input: node for node in root.walk() if isinstance(node, Transform)}
    for node in consumer.values():
        if isinstance(node, AssertNext):
            following: list[Node] = [node]
            while following[-1] in consumer:
                following.append(consumer[following[-1]])
            node.check([step for step in following[1:] if not _is_bookkeeping(step)])


def _is_bookkeeping(step: Node) -> bool:
    return isinstance(step, Numbered | Select) or is_recorder(step)
