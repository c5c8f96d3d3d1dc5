from typing import Any, NamedTuple

from feedline.elements.spec import ArraySpec
from feedline.expr.builder import call_key
from feedline.expr.expression import Call, Expr
from feedline.expr.function import Function
from feedline.expr.paths import by_path
from feedline.expr.rewriting import Draft, checks_of, is_rewritable, needed_for
from feedline.graph.node import Node
from feedline.operators.cost import COSTLY, cost_of, cost_of_work, typical_bytes
from feedline.operators.inserted import SharingFilter, Sieve
from feedline.operators.mapping import Filter, Map
from feedline.optimizer.setting import Setting

_COST_A_BYTE = 0.25  # of handing a value on


class _Step(NamedTuple):
    node: Map | Filter
    fn: Function


class _Value(Expr):
    """Stands for equal expressions in the functions of several steps."""

    def __init__(self, step: int, first: Expr) -> None:
        self.step, self.first, self.spec = step, first, first.spec
        self.last_read = step


def share_subexpressions(node: Node, setting: Setting) -> Node | None:
    """Computes once what several steps compute.

    Before: maps and filters in a row repeat costly work, as in
    `filter(decode(x).mean() > 9).map(decode(x))`. Within one function, repeats are shared when it
    is built.

    After: the first step hands its result on, beside the element.

    Safe: the same calls on the same values give the same bits, and a row on which they fail never
    reached the later step. Random calls are never shared.
    """
    if _traced(setting.consumer) or setting.in_last_batches:
        return None
    steps: list[_Step] = []
    while step := _traced(steps[0].node.input if steps else node):
        steps.insert(0, step)
    if sum(cost_of(step.node) >= COSTLY for step in steps) < 2:
        return None
    taken = _repeats(steps)
    return _handing_on(steps, taken) if any(taken) else None


def _traced(node: Node | None) -> _Step | None:
    if not isinstance(node, Map | Filter) or isinstance(node, Sieve):
        return None
    if not is_rewritable(fn := node.fn) or fn.stand_ins:
        return None
    return _Step(node, fn) if isinstance(node, Map) or fn.spec.shape is not None else None


def _repeats(steps: list[_Step]) -> list[dict[Expr, _Value]]:
    """For each step, the expressions that it had better take from an earlier one."""
    known: dict[Any, _Value] = {}
    element = {at: Expr() for at in by_path(steps[0].node.input.spec)}
    taken: list[dict[Expr, _Value]] = []
    for index, (step, fn) in enumerate(steps):
        values: dict[Expr, Any] = {leaf: element[at] for at, leaf in by_path(fn.element).items()}
        repeats: dict[Expr, _Value] = {}
        for call in fn.region.statements:
            if not isinstance(call, Call) or call.primitive.random:
                continue
            key = call_key(call, values), call.spec
            values[call] = value = known.setdefault(key, _Value(index, call))
            if value.step < index and _pays(call):
                repeats[call] = value
        read = needed_for((fn.region.outputs, checks_of(fn)), repeats) if repeats else ()
        taken.append({call: value for call, value in repeats.items() if call in read})
        for value in taken[-1].values():
            value.last_read = index
        if isinstance(step, Map):
            outputs = by_path(fn.region.outputs).items()
            element = {at: values.get(e, e) if isinstance(e, Expr) else e for at, e in outputs}
    return taken


def _pays(call: Call) -> bool:
    saved = cost_of_work(needed_for(call))
    return (
        type(call.spec) is ArraySpec and saved >= COSTLY + typical_bytes(call.spec) * _COST_A_BYTE
    )


def _handing_on(steps: list[_Step], taken: list[dict[Expr, _Value]]) -> Node:
    """While values are under way, an element is the pair of the usual one and a tuple of them."""
    shared = list(dict.fromkeys(value for each in taken for value in each.values()))
    node, arriving = steps[0].node.input, list[_Value]()
    for index, (step, fn) in enumerate(steps):
        leaving = [value for value in shared if value.step <= index < value.last_read]
        if not arriving and not leaving:
            node = step.copy(input=node)
            continue
        draft = Draft(node.spec)
        element, carried = draft.element if arriving else (draft.element, ())
        at_hand = dict(zip(arriving, carried, strict=True))
        made = [value for value in leaving if value.step == index]
        outputs, results, _ = draft.copied(
            fn,
            by_path(element),
            (fn.region.outputs, [value.first for value in made], _checks(fn, taken[index])),
            {call: at_hand[value] for call, value in taken[index].items()},
        )
        at_hand |= zip(made, results, strict=True)
        following = outputs if isinstance(step, Map) else element
        if leaving:
            following = following, tuple(at_hand[value] for value in leaving)
        if isinstance(step, Map):
            fn = draft.function(following)
            node = step.copy(input=node, fn=fn, spec=fn.spec)
        else:
            fn = draft.function((outputs, following))
            node = SharingFilter(
                input=node, fn=fn, name=step.name, number=step.number, site=step.site
            )
        arriving = leaving
    return node


def _checks(fn: Function, taken: dict[Expr, _Value]) -> list[Expr]:
    return [check for check in checks_of(fn) if check not in taken]
