"""A pipeline as data, from which both the product's and the reference's form are built."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

import feedline as fl
from feedline import keys
from tests.properties.reference import Plain
from tests.properties.reference.slots import FAILED, Pass, Tally

MOST_READ = 36
"""Slots; a longer or endless pipeline is compared this far."""


class Text(str):
    """The text of a lambda."""

    def callable(self, dataset=fl.Dataset):
        return eval(self, {"np": np, "fl": fl, "Dataset": dataset})


@dataclass(frozen=True)
class Outcome:
    slots: list
    clean: bool
    """No step met a failure."""

    @property
    def elements(self):
        """What a reader gets before the first error."""
        return self.slots[: next((i for i, s in enumerate(self.slots) if s is FAILED), None)]

    @property
    def fails(self):
        return len(self.elements) < len(self.slots)


@dataclass(frozen=True, eq=False)
class Recipe:
    op: str
    input: "Recipe | None"
    arguments: dict

    @staticmethod
    def source(op, **arguments):
        return Recipe(op, None, arguments)

    def then(self, op, **arguments):
        return Recipe(op, self, arguments)

    def _applied(self, start, build, function):
        def converted(value):
            if isinstance(value, list | dict) and any(isinstance(v, Recipe) for v in _items(value)):
                built = map(build, _items(value))
                return list(built) if type(value) is list else dict(zip(value, built, strict=True))
            if isinstance(value, Recipe):
                return build(value)
            return function(self, value) if isinstance(value, Text) else value

        arguments = {key: converted(value) for key, value in self.arguments.items()}
        return getattr(build(self.input) if self.input else start, self.op)(**arguments)

    @cached_property
    def dataset(self):
        """The product's form, with its functions as text."""
        return self._applied(fl.Dataset, lambda recipe: recipe.dataset, lambda _, text: str(text))

    def dataset_with(self, function):
        """The product's form, with `function(step, text)` for each function."""
        return self._applied(fl.Dataset, lambda recipe: recipe.dataset_with(function), function)

    @property
    def spec(self):
        return self.dataset.element_spec

    @cached_property
    def plain(self):
        plain = self._applied(Plain, lambda step: step.plain, lambda _, text: text.callable(Plain))
        plain.spec, plain.cardinality = self.spec, self.dataset.cardinality()
        return plain

    def outcome(self, seed=0, epoch=0):
        tally = Tally()
        slots = list(islice(self.plain.slots(Pass(tally, seed, keys.derive(epoch))), MOST_READ))
        return Outcome(slots, not tally.failures)

    def walk(self):
        yield self
        given = [self.input, *self.arguments.values()]
        for other in (item for value in given for item in _items(value)):
            if isinstance(other, Recipe):
                yield from other.walk()

    def __repr__(self):
        arguments = ", ".join(f"{key}={value!r}" for key, value in self.arguments.items())
        return f"{self.input or 'Dataset'}.{self.op}({arguments})"


def _items(value):
    return value.values() if isinstance(value, dict) else value if type(value) is list else [value]
