"""What a pipeline gives, the pass that it runs in, and how an operator is declared."""

from dataclasses import dataclass, replace

import numpy as np

import feedline as fl
from feedline import keys
from tests.properties.leaves import as_element

FAILED = object()
END = object()

FILES = {}
"""The slots in each file that the tests wrote, by its path."""
EXAMPLES = {}
"""The features of each tf.Example that the tests wrote, by its bytes."""


class Unusable(Exception):
    """The pipeline is of no use as a test: it takes too long, or may never give an element."""


@dataclass
class Tally:
    fuel: int = 2500
    failures: int = 0


@dataclass(frozen=True)
class Pass:
    tally: Tally
    seed: int = 0
    turn: int = keys.derive(0)

    def key(self, seed, every_pass=True):
        return keys.derive(self.seed, self.turn if every_pass else 0, 1, seed)

    def within(self, number):
        return replace(self, turn=keys.derive(self.turn, number))

    def first(self, seed=None):
        return Pass(self.tally, self.seed if seed is None else seed)


def drawn(key, position):
    return int(keys.bits(key, np.array([position]))[0])


def chance(key, position):
    return (drawn(key, position) >> 11) * 2.0**-53


def permuted(key, items):
    return [items[i] for i in keys.Permutation(key, len(items)).at(np.arange(len(items)))]


def attempt(fn, *arguments):
    if any(argument is FAILED for argument in arguments):
        return FAILED
    try:
        return as_element(fn(*arguments))
    except (IndexError, ValueError):
        return FAILED


def call(fn, element):
    return attempt(fn, *(element if isinstance(element, tuple) else [element]))


def source(slots):
    """Makes a source from a generator function of the pass and the arguments."""
    return classmethod(lambda cls, *args, **named: cls(lambda now: slots(now, *args, **named)))


def step(slots):
    """Makes a method from a generator function of the input, the pass and the arguments."""
    return lambda self, *args, **named: type(self)(lambda now: slots(self, now, *args, **named))


class Slots:
    """A pipeline. Each family of operators adds its methods in a subclass."""

    spec = cardinality = None
    """What is known before any data is read, for the few steps whose result depends on it."""

    def __init__(self, slots):
        self._slots = slots

    def slots(self, now):
        for slot in self._slots(now):
            now.tally.fuel -= 1
            now.tally.failures += slot is FAILED
            if now.tally.fuel < 0:
                raise Unusable
            yield slot

    def __iter__(self):
        for slot in self.slots(Pass(Tally())):
            if slot is FAILED:
                raise fl.DataError("an element failed")
            yield slot
