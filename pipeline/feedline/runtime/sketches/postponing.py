"""Splits a plan into a sketch, which only orders and groups the rows, and the work on them.

The sketch is cheap to run in full, and any of its elements can be finished alone, or elsewhere.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import TypeAlias

from feedline.elements.block import Block
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import leaves, map_tree, rebuild
from feedline.expr.typing import fixed_bytes
from feedline.graph.arguments import Workers
from feedline.graph.context import Context
from feedline.graph.node import Node, Transform
from feedline.graph.workers import given_workers
from feedline.operators.batching import Batch, Batching, MapAndBatch
from feedline.operators.cost import is_costly
from feedline.operators.mixing import Mixture
from feedline.operators.origin import InMemory
from feedline.operators.passing import Prefetch
from feedline.operators.rowwise import RowWise
from feedline.operators.selecting import Shard, Skip, Take
from feedline.operators.sequencing import Concatenate, Repeat, Zip
from feedline.operators.shuffling import Shuffle
from feedline.python.opaque import holds_datasets
from feedline.runtime.places.evening import Even
from feedline.runtime.sketches.stand_ins import (
    Addresses,
    Boxed,
    Finish,
    Mapping,
    Reading,
    Stacking,
    Unboxing,
    Unmapped,
    Unstacked,
    Zipping,
    as_it_is,
)
from feedline.sources.image_folder import FromImageFolder
from feedline.sources.list_files import ListFiles

_SMALL_ROW = 256  # bytes
_STORES = ("cache", "materialize", "snapshot")


Indexed: TypeAlias = Callable[[Node], Node | None]
"""Gives the same slots with random access, if there can be any."""


def indexed_in(ctx: Context) -> Indexed:
    def indexed(node: Node) -> Node | None:
        return source if (source := node.with_indexes(ctx)).reads_as_it_runs else None

    return indexed


class Failures(Enum):
    """What may become of a failure in the work that is postponed."""

    NONE = auto()
    """Only work that cannot fail is postponed."""
    SAME_SLOT = auto()
    """It takes the slot that it would have had, and moves no other."""
    ENDS_STREAM = auto()
    """The elements before it are the same. Those after it are as if it had not failed."""


@dataclass(frozen=True)
class Postponed:
    sketch: Node
    finish: Finish = as_it_is
    steps: tuple[Node, ...] = ()
    """The plan's steps whose work `finish` does."""
    hides_shift: bool = False
    """Whether a failure in them would have moved later elements to other slots."""

    def finisher(self, ctx: Context) -> Callable[[Block], Block]:
        """`finish`, confined as a step's own work is."""
        return partial(ctx.scope.running.call, self.finish, ctx)

    @property
    def can_fail(self) -> bool:
        return any(step.can_fail for step in self.steps)

    @property
    def is_costly(self) -> bool:
        return any(map(is_costly, self.steps))

    @property
    def main_step(self) -> Node:
        """The step under whose name the work is timed."""
        return max(reversed(self.steps), key=is_costly)

    @property
    def workers(self) -> Workers:
        """The fewest that the user gave to any of the steps."""
        return min(counts) if (counts := given_workers(self.steps)) else "auto"


def labels_of(steps: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(part.label for step in steps for part in step.parts))


@dataclass(frozen=True)
class Postponer:
    failures: Failures
    indexed: Indexed

    def __call__(self, node: Node) -> Postponed:
        found = None if holds_datasets(node.spec) else self._postponed(node)
        if found is None or not found.steps:
            return Postponed(node)
        if found.can_fail and self.failures is Failures.NONE:
            return Postponed(node)
        if found.hides_shift and self.failures is Failures.SAME_SLOT:
            return Postponed(node)
        return found

    def _postponed(self, node: Node) -> Postponed | None:
        match node:
            case MapAndBatch():
                mapper = node.mapper.copy(input=node.input)
                return self._batches(node.batcher, self(mapper), node)
            case Batching():
                return self._batches(node, self(node.input), node)
            case RowWise() if not node.is_stateful and not holds_datasets(node.input.spec):
                before = self(node.input)
                sketch = Unmapped.of(node, input=before.sketch)
                steps = (*before.steps, node)
                return Postponed(sketch, Mapping(node, before.finish), steps, before.hides_shift)
            case Shuffle(buffer_size=None):
                source = self.indexed(node.input)
                return _by_address(node, node.copy(input=source)) if source else None
            case FromImageFolder():
                return _by_address(node, node)
            case InMemory() | ListFiles() if _has_strings(node):  # so that a shuffle can follow
                return _by_address(node, node)
            case Shuffle() | Repeat() | Take() | Skip() | Shard() | Prefetch() | Even():
                before = self(node.input)
                return _moved(node, before) if _can_move(node, before) else None
            case Zip():
                return _zipped(node, [self(side) for side in node.inputs])
            case Mixture() | Concatenate():
                branches = node.datasets if isinstance(node, Mixture) else node.inputs
                return _mixed(node, [self(branch) for branch in branches])
        return None

    def _batches(self, batcher: Batching, rows: Postponed, step: Node) -> Postponed | None:
        if not rows.steps:
            return None
        sketch = Unstacked.of(
            batcher,
            input=rows.sketch,
            batch_size=batcher.batch_size,
            drop_remainder=batcher.drop_remainder,
        )
        plain = all(type(leaf) is ArraySpec for leaf in leaves(batcher.input.spec))
        finish = Stacking(batcher, rows.finish, isinstance(batcher, Batch) and plain)
        # What one row cannot show, such as its length being too great to pad, shifts batches too.
        shifts = rows.can_fail or (batcher.can_fail and not isinstance(batcher, Batch))
        earlier = rows.steps[:-1] if isinstance(step, MapAndBatch) else rows.steps
        return Postponed(sketch, finish, (*earlier, step), shifts)


def _by_address(node: Node, source: Node) -> Postponed | None:
    upstream = list(source.walk())
    if any(step.is_stateful for step in upstream):
        return None
    stored = (source for step in upstream if step.op in _STORES for source in step.inputs)
    kept = {step for source in stored for step in source.walk()}
    steps = tuple(step for step in upstream if step not in kept)
    return Postponed(Addresses.of(node, size=source.cardinality), Reading(source), steps)


def _can_move(node: Transform, before: Postponed) -> bool:
    """Whether the step does to the sketch what it does to the finished elements."""
    if isinstance(node, Shuffle):
        # Its buffer must not come to hold far larger rows than it did.
        sizes = [fixed_bytes(leaf) for leaf in leaves(before.sketch.spec)]
        is_small = all(sizes) and sum(sizes) <= _SMALL_ROW and not _has_strings(before.sketch)
        return is_small and not before.hides_shift
    if isinstance(node, Repeat):  # this decides the form of its cursors
        return before.sketch.reads_as_it_runs == node.input.reads_as_it_runs
    return not isinstance(node, Even) or isinstance(before.finish, Stacking)


def _has_strings(node: Node) -> bool:
    return any(leaf.is_string for leaf in leaves(node.spec))


def _moved(node: Transform, before: Postponed) -> Postponed:
    sketch = node.copy(input=before.sketch, spec=before.sketch.spec)
    return replace(before, sketch=sketch, hides_shift=_hides_shift(node, [before]))


def _hides_shift(node: Node, inputs: Sequence[Postponed]) -> bool:
    return any(each.hides_shift or (each.can_fail and not node.keeps_slots) for each in inputs)


def _joined(node: Node, sketch: Node, finish: Finish, inputs: Sequence[Postponed]) -> Postponed:
    steps = tuple(step for each in inputs for step in each.steps)
    return Postponed(sketch, finish, steps, _hides_shift(node, inputs))


def _zipped(node: Zip, sides: Sequence[Postponed]) -> Postponed:
    sketches = rebuild(node.datasets, (side.sketch for side in sides))
    sketch = node.copy(datasets=sketches, spec=map_tree(lambda side: side.spec, sketches))
    finish = Zipping(rebuild(node.datasets, (side.finish for side in sides)))
    return _joined(node, sketch, finish, sides)


def _mixed(node: Mixture | Concatenate, branches: Sequence[Postponed]) -> Postponed | None:
    # A box for each row is slow beside cheap work.
    if not any(branch.is_costly for branch in branches):
        return None
    boxed = [
        Boxed(input=branch.sketch, branch=index, number=node.number)
        for index, branch in enumerate(branches)
    ]
    if isinstance(node, Mixture):
        sketch: Node = node.copy(datasets=tuple(boxed), spec=boxed[0].spec)
    else:
        sketch = node.copy(input=boxed[0], dataset=boxed[1], spec=boxed[0].spec)
    return _joined(node, sketch, Unboxing([branch.finish for branch in branches]), branches)
