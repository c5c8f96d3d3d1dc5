"""Hands the costly steps of a plan to workers on other machines.

A worker builds the same plan from the same spec, so a task holds no code: it names a step and
brings a block. Where the step's input has random access, the block holds only indices, and the
worker does the reading.
"""

from __future__ import annotations

import io
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from feedline.elements.block import Block
from feedline.elements.columns import Strings
from feedline.elements.segments import Indices
from feedline.elements.tree import Tree
from feedline.expr.limits import BlockTooLarge
from feedline.graph import pace
from feedline.graph.arguments import derived
from feedline.graph.context import Context
from feedline.graph.node import Node
from feedline.graph.scope import Scope
from feedline.loading import lazy
from feedline.operators.batching import MapAndBatch
from feedline.operators.cost import is_costly
from feedline.operators.mapping import Filtering
from feedline.operators.rowwise import RowWise
from feedline.python.opaque import holds_datasets
from feedline.remembering import cached_property
from feedline.runtime.places.evening import Rounds, evened
from feedline.runtime.sketches.postponing import Failures, Postponed, Postponer, labels_of
from feedline.runtime.sketches.stand_ins import StandIn, finished
from feedline.sources.reader import ListedSource
from feedline_wire import FeedlineError

pa = lazy("pyarrow")

_LONGER_TASKS = 5  # than on a thread, as each costs this process about a millisecond


class Packet(NamedTuple):
    """A task or its result. Arrays travel beside the rest, so that a transport need not copy."""

    data: bytes
    arrays: list[NDArray[np.uint8]]


Send: TypeAlias = Callable[[Packet, Callable[[], None]], Packet]
"""Gets a worker's `Offloading.answer`. While it waits it calls its second argument now and then."""


class _Task(NamedTuple):
    step: int
    seed: int
    pass_key: int
    block: Block
    positions: Indices | None


class _Remote(StandIn):
    original: RowWise | Filtering = derived()
    before: Postponed = derived()
    index: int = derived()
    ask: Callable[[Context, _Task], tuple[Block, float]] = derived()

    def prepare(self) -> Tree:
        return self.original.spec

    def apply(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        began = time.perf_counter()
        result, seconds = self.ask(ctx, _Task(self.index, ctx.seed, ctx.pass_key, block, positions))
        # Waiting for a free worker says nothing of how large a block should be.
        seconds /= _LONGER_TASKS
        pace.discount(time.perf_counter() - began - seconds)
        for step in self.before.steps:
            ctx.pace(step).record(len(block), result.nbytes, seconds)
        return result

    def apply_here(self, ctx: Context, block: Block, positions: Indices | None) -> Block:
        block = finished(self.before.finisher(ctx), block)
        return self.original.apply(ctx, block, positions) if block.rows else block


class _RemoteMap(_Remote, RowWise, op="remote_map", internal=True):
    pass


class _RemoteFilter(_Remote, Filtering, op="remote_filter", internal=True):
    pass


def _can_leave(step: Node) -> bool:
    return (
        isinstance(step, RowWise | Filtering)
        and is_costly(step)
        and not step.is_stateful
        and not holds_datasets((step.spec, step.input.spec))
    )


def _if_indexed(node: Node) -> Node | None:
    """An index that takes a pass over the files to make is the server's alone."""
    return node if node.reads_as_it_runs else None


@dataclass(frozen=True)
class Offloading:
    """Both ends of the exchange, for one plan."""

    root: Node
    scope: Scope

    def offloaded(self, evened_root: Node, send: Send) -> Node:
        """The same slots and cursors, with the costly steps done through `send`."""
        return _rewritten(evened_root, [], partial(self._ask, send))

    def _ask(self, send: Send, ctx: Context, task: _Task) -> tuple[Block, float]:
        packet = self._packed(task)
        with ctx.elsewhere():
            reply = send(packet, ctx.check_cancelled)
        outcome, seconds = self._unpacked(reply)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome, seconds

    def answer(self, packet: Packet) -> Packet:
        """On a worker, does a task."""
        task: _Task = self._unpacked(packet)
        ctx, step = Context(self.scope, task.seed).in_pass(task.pass_key), self._steps[task.step]
        began = time.perf_counter()
        outcome: Block | Exception
        try:
            outcome = self.scope.running.call(step.apply_here, ctx, task.block, task.positions)
        except (FeedlineError, BlockTooLarge) as error:
            outcome = error
        return self._packed((outcome, time.perf_counter() - began))

    @property
    def labels(self) -> list[str]:
        """Of the steps that workers do."""
        return labels_of(step for each in self._steps for step in (*each.before.steps, each))

    @cached_property
    def _steps(self) -> list[_Remote]:
        steps: list[_Remote] = []
        _rewritten(evened(self.root, Rounds(1, 0, ())), steps, None)
        return steps

    @cached_property
    def _file_lists(self) -> list[Any]:
        """Rows refer to them for their origins. Both ends have them, so they do not travel."""
        return [node.listing.paths for node in self.root.walk() if isinstance(node, ListedSource)]

    def _packed(self, value: Any) -> Packet:
        data, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        pickler = _Pickler(data, 5, buffer_callback=buffers.append)
        pickler.known = {id(paths): index for index, paths in enumerate(self._file_lists)}
        pickler.dump(value)
        return Packet(data.getvalue(), [np.frombuffer(each.raw(), np.uint8) for each in buffers])

    def _unpacked(self, packet: Packet) -> Any:
        # Copies, or a shuffle buffer would hold on to the transport's memory.
        unpickler = _Unpickler(io.BytesIO(packet.data), buffers=map(np.array, packet.arrays))
        unpickler.known = self._file_lists
        return unpickler.load()


def _rewritten(node: Node, made: list[_Remote], ask: Any) -> Node:
    step = node.mapper if isinstance(node, MapAndBatch) else node
    if not isinstance(node, RowWise | Filtering | MapAndBatch) or not _can_leave(step):
        return node.map_inputs(lambda source: _rewritten(source, made, ask))
    before = Postponer(Failures.SAME_SLOT, _if_indexed)(node.input)
    source = _rewritten(before.sketch, made, ask)
    kind = _RemoteMap if isinstance(step, RowWise) else _RemoteFilter
    made.append(
        kind.of(step, input=source, workers=node.workers, before=before, index=len(made), ask=ask)
    )
    return node.copy(input=source, mapper=made[-1]) if isinstance(node, MapAndBatch) else made[-1]


class _Pickler(pickle.Pickler):
    known: dict[int, int]

    def persistent_id(self, value: Any) -> int | None:
        return self.known.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Strings):  # a slice would bring all of its parent
            return Strings, (pa.concat_arrays([value.arrow]),)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    known: list[Any]

    def persistent_load(self, index: int) -> Any:
        return self.known[index]
