from collections.abc import Iterator
from typing import Any, NamedTuple

from feedline.expr.expression import KEY, holes
from feedline.expr.function import Function
from feedline.expr.paths import Path, by_path
from feedline.expr.rewriting import Draft, checks_of, is_rewritable, needed_for, paths_among
from feedline.graph.node import Node, Transform
from feedline.operators.cost import COSTLY, HEAVY, cost_of, cost_of_work
from feedline.operators.inserted import Select, Sieve
from feedline.operators.mapping import Filter, Map
from feedline.optimizer.moving import ahead_of, passable_before
from feedline.optimizer.setting import Setting

_MOST_REPEATED = 0.25  # of the work that the filter may save
_MOST_FILTERS_PASSED = 4  # or a long run of filters would take quadratic time


class _Passed(NamedTuple):
    step: Transform
    read: set[Path]
    """The leaves of its elements that the filter depends on."""


def push_filters(node: Node, setting: Setting) -> Node | None:
    """Filters before costly maps.

    Before: `map(f).filter(p)`, where `f` is costly and `p` reads only what `f` passes on or
    computes cheaply. A cheap filter after a costly one is treated alike.

    After: `filter(p).map(f)`, with that cheap part of `f` copied into `p`. If `p` can fail it also
    stays, and the early copy, a `sieve`, drops only the rows that it rejects.

    Safe: rows carry their positions, so `f` draws as before. `p` may not read a random result. If
    `f` can fail, no `ignore_errors` may follow. Both functions must be traced.
    """
    if not isinstance(node, Filter) or not isinstance(fn := node.fn, Function):
        return None
    if node.is_sieved or setting.in_last_batches or not is_rewritable(fn) or fn.spec.shape is None:
        return None
    if not (passed := _worth_passing(node, fn, setting)):
        return None
    early, steps = _composed(fn, passed), [each.step for each in passed]
    if not early.can_fail or isinstance(node, Sieve):
        return ahead_of(steps, node.copy(fn=early))
    if early.is_random:
        return None
    sieve = Sieve(input=steps[-1].input, fn=early, number=node.number, site=node.site)
    return node.copy(input=ahead_of(steps, sieve), is_sieved=True)


def _worth_passing(node: Filter, fn: Function, setting: Setting) -> list[_Passed]:
    """The steps up to the earliest that makes the move pay."""
    passed: list[_Passed] = []
    best, saved, repeated, can_fail, is_cheap = 0, 0.0, 0.0, False, cost_of(node) < COSTLY
    for each, cost in _traced_back(node, fn):
        step = each.step
        can_fail = can_fail or step.can_fail
        if can_fail and not setting.may_spare_failures:
            break
        passed.append(each)
        repeated += cost
        # Two costly filters would pass each other for ever.
        gain = cost_of(step) - cost if is_cheap or not isinstance(step, Filter) else 0
        saved += gain
        pays = gain >= COSTLY and repeated <= saved * _MOST_REPEATED
        skips_row_groups = step.input.op == "from_parquet" and isinstance(step, Map | Select)
        if (pays or (skips_row_groups and repeated < COSTLY)) and (saved >= HEAVY or not can_fail):
            best = len(passed)
    return passed[:best]


def _traced_back(node: Filter, fn: Function) -> Iterator[tuple[_Passed, float]]:
    """Each step that the filter can pass, with the cost of what it must copy from it."""
    wanted, filters = paths_among(fn, fn.region.captured), 0
    for step in passable_before(node, filters=True):
        read, cost = wanted, 0.0
        if isinstance(step, Filter):
            if fn.is_random or (filters := filters + 1) > _MOST_FILTERS_PASSED:
                return
        elif not isinstance(step, Map):
            if not (step.only_tunes or isinstance(step, Select)):
                return
        elif not isinstance(mapper := step.fn, Function):
            return
        elif wanted <= mapper.passed_on.keys():
            wanted = {mapper.passed_on[at] for at in wanted}
        else:
            results = _results(mapper, wanted)
            needed, are_constant = needed_for(results), len(holes(results)) < len(results)
            if KEY in needed or are_constant or not is_rewritable(mapper):
                return
            wanted, cost = paths_among(mapper, needed), cost_of_work(needed)
        yield _Passed(step, read), cost


def _results(mapper: Function, paths: set[Path]) -> dict[Path, Any]:
    return {at: leaf for at, leaf in by_path(mapper.region.outputs).items() if at in paths}


def _composed(fn: Function, passed: list[_Passed]) -> Function:
    draft = Draft(passed[-1].step.input.spec)
    element = by_path(draft.element)
    for step, read in reversed(passed):
        if not isinstance(step, Map) or not isinstance(mapper := step.fn, Function):
            continue
        if read <= mapper.passed_on.keys():
            element = {at: element[mapper.passed_on[at]] for at in read}
        else:
            element = draft.copied(mapper, element, _results(mapper, read))
    verdict, _ = draft.copied(fn, element, (fn.region.outputs, checks_of(fn)))
    return draft.function(verdict)
