"""The operators that call a function for each element, or fold the elements with one."""

import functools

import feedline as fl
from tests.properties import leaves as leaf
from tests.properties.leaves import Misfit, across, as_element, leaves
from tests.properties.reference.slots import (
    EXAMPLES,
    FAILED,
    Slots,
    attempt,
    call,
    step,
)


class Functions(Slots):
    @step
    def map(self, now, fn, num_parallel_calls=None):
        return (call(fn, slot) for slot in self.slots(now))

    @step
    def filter(self, now, fn):
        for slot in self.slots(now):
            if (verdict := call(fn, slot)) is FAILED:
                yield FAILED
            elif verdict:
                yield slot

    @step
    def take_while(self, now, fn):
        for slot in self.slots(now):
            if not (verdict := call(fn, slot)):
                return
            yield FAILED if verdict is FAILED else slot

    def parse_example(self, features):
        return self.map(functools.partial(parsed, features))

    def parse_sequence_example(self, context_features, sequence_features):
        return self.map(lambda r: (parsed(context_features, r), parsed(sequence_features, r)))

    def restructure(self, element_spec):
        def checked(spec, value):
            if isinstance(spec, fl.ArraySpec | fl.SparseSpec) and spec.shape is not None:
                sizes = zip(spec.shape, leaf.shape_of(value), strict=True)
                if any(wanted not in (None, found) for wanted, found in sizes):
                    raise Misfit
            return value

        def rebuilt(element):
            values = iter(leaves(across(lambda _, value: value, self.spec, element)))
            return across(lambda spec: checked(spec, next(values)), element_spec)

        return type(self)(lambda now: (attempt(rebuilt, slot) for slot in self.slots(now)))

    @step
    def scan(self, now, initial_state, fn):
        state = as_element(initial_state)
        for slot in self.slots(now):
            if (result := attempt(fn, state, slot)) is not FAILED:
                state, result = result
            yield result

    @step
    def group_by_reducer(self, now, key_fn, init_fn, reduce_fn, finalize_fn):
        states = {}
        for slot in self.slots(now):
            if (key := call(key_fn, slot)) is FAILED:
                yield FAILED
                continue
            state = attempt(reduce_fn, states.setdefault(key, attempt(init_fn, key)), slot)
            if state is FAILED:
                yield FAILED
            else:
                states[key] = state
        yield from (call(finalize_fn, states[key]) for key in sorted(states))


def parsed(features, record):
    if record not in EXAMPLES:
        raise Misfit
    return {key: EXAMPLES[record][key] for key in features}
