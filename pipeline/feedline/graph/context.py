"""What a running node may ask for. The runtime adds threads, budgets and counters to this."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from feedline import keys
from feedline.elements.block import Block, Cursor
from feedline.elements.segments import Indices
from feedline.expr.stopping import check_room, check_wanted
from feedline.graph.arguments import Workers
from feedline.graph.costly import Recall
from feedline.graph.node import Node
from feedline.graph.pace import MOST_ROWS, Pace
from feedline.graph.scope import Scope
from feedline.stats.recorder import Recorder
from feedline_wire import DataError

T = TypeVar("T")


Endings = tuple[tuple[int, int], ...]
"""The inputs of a mixture that have run out, each with the draw that found it empty."""


class Era(NamedTuple):
    """The weights that a resumed mixture had for its draws before `until`."""

    until: int
    weights: tuple[float, ...]
    gone: tuple[int, ...]
    """The inputs that have since been removed or replaced."""
    endings: Endings = ()
    """Of those that are gone, and so cannot be asked again."""


class Holding:
    """Memory that an operator keeps between blocks. Use it in a `with` statement."""

    def resize(self, nbytes: int) -> None:
        """States the amount now kept. Past the budget, a `RunError` names the step."""
        check_room(nbytes)

    def keep_for(self, owner: object) -> None:
        """The memory outlives the run, and counts until `owner` is gone."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)


class Context:
    """Runs nodes on the calling thread alone."""

    recorder: Recorder | None = None
    """Where statistics stages record. A look at a pipeline while it is built records nothing."""

    def __init__(
        self,
        scope: Scope,
        seed: int = 0,
        epoch: int = 0,
        max_block_rows: int | None = None,
        eras: tuple[Era, ...] = (),
    ) -> None:
        self.scope = scope
        self.eras = eras
        """For the mixture that the pipeline starts with."""
        self.endings: dict[int, int] = {}
        """That mixture notes its `Endings` here."""
        self._seed = seed
        self._pass = keys.derive(epoch)
        self._nesting = 0
        self._max_block_rows = max_block_rows
        self._paces: dict[Any, Pace] = {}
        self._watchers: tuple[Callable[[Node], None], ...] = ()

    def open(self, node: Node, cursor: Sequence[Any] | None = None) -> Iterator[Block]:
        """A node's output from a cursor on. Every block has a cursor and at least one slot."""
        self._show(node)
        state, skip = cursor or Cursor()
        following = Cursor(state)
        # A function may build nodes wherever it is called, and they must be confined too.
        confined = self.scope.running.call
        blocks = iter(confined(node.run, self, state))
        while (block := confined(next, blocks, None)) is not None:
            self.check_cancelled()
            if block.cursor is None:
                block = block.at(*following)
            size = len(block)
            following = cursor_of(block).after(size)
            if skip < size:
                yield block.slice(skip, size)
            skip = max(skip - size, 0)

    def read(self, node: Node, indices: Indices) -> Block:
        """The slots of an indexed node at these indices."""
        self.check_cancelled()
        self._show(node)
        if not is_stack_deep():
            return self.scope.running.call(node.read, self, indices)
        return self.on_new_stack(partial(self.scope.running.call, node.read, self), indices)

    def on_new_stack(self, work: Callable[[T], Block], task: T) -> Block:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(work, task).result()

    def watched(self, watcher: Callable[[Node], None]) -> Self:
        """The context that tells `watcher` of each node that it opens or reads, nested or not."""
        return self._with(_watchers=(*self._watchers, watcher))

    def _show(self, node: Node) -> None:
        for watcher in self._watchers:
            watcher(node)

    def parallel(
        self, node: Node, work: Callable[[T], Block], tasks: Iterable[T], workers: Workers = "auto"
    ) -> Iterator[Block]:
        """`work` on each task, perhaps on several threads at once, with the results in order.

        One thread at a time draws from `tasks`. An exception from either comes out at its place.
        """
        return map(work, tasks)

    def prefetch(self, node: Node, blocks: Iterator[Block], elements: Workers) -> Iterator[Block]:
        """The same blocks, perhaps made ahead of their use."""
        return blocks

    def in_pool(self, name: str, size: int) -> Self:
        """The context whose `parallel` work runs on the private pool of this name."""
        return self

    def as_part(self, whole: Node, part: Node, work: Callable[[], T]) -> T:
        """Does the work of one of a fused node's steps, so that statistics can name that step."""
        return work()

    def elsewhere(self) -> AbstractContextManager[None]:
        """Around a wait for work that needs none of this machine's cores."""
        return nullcontext()

    def check_cancelled(self) -> None:
        """Raises if the reader has left. For long loops that pass no block on."""
        check_wanted()

    def dropped(self, node: Node, errors: Sequence[DataError]) -> None:
        """Reports failures that the node passed over."""

    def cached(self, node: Node, hits: int, misses: int) -> None:
        """Reports how many of the node's results were found in a cache, and how many were not."""

    def drew(self, mixture: Node, counts: Sequence[int]) -> None:
        """Reports how many elements a mixture took from each of its inputs."""

    def recall_for(self, node: Node) -> Recall | None:
        """How the node's function reaches the automatic cache, if there is one."""
        return None

    def hold(self, node: Node) -> Holding:
        return Holding()

    def pace(self, node: Node) -> Pace:
        """How many rows the node should put in a block. It lasts over repetitions."""
        place = self._place(node)
        if place not in self._paces:
            self._paces[place] = self.new_pace(node)
        return self._paces[place]

    def with_blocks_of(self, rows: int) -> Self:
        """The context in which blocks have at most this many rows."""
        return self._with(_max_block_rows=min(self._max_block_rows or rows, rows, MOST_ROWS))

    def new_pace(self, node: Node) -> Pace:
        return Pace(self._max_block_rows, node.calls_a_block)

    def _place(self, node: Node) -> Any:
        """What a node's records are kept under. Nested nodes come and go, so they share them."""
        return (node.op, node.number, node.site, bool(self._nesting))

    def key(self, node: Node, seed: int | None = None, *, every_pass: bool = True) -> int:
        """The key of a random step. Steps that give the same `seed` get the same key.

        With `every_pass` it changes with the epoch and with each repetition.
        """
        own = (0, node.site, self._nesting) if seed is None else (1, seed)
        return keys.derive(self._seed, self._pass if every_pass else 0, *own)

    def repetition(self, index: int) -> Self:
        """The context for one of several passes over an input."""
        return self._with(_pass=keys.derive(self._pass, index))

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def pass_key(self) -> int:
        """Tells this epoch and repetition from every other."""
        return self._pass

    def in_pass(self, pass_key: int) -> Self:
        """The context for work that was noted in another pass."""
        return self._with(_pass=pass_key)

    def first_pass(self, seed: int | None = None) -> Self:
        """The context for an input that must be the same in every epoch and repetition."""
        return self._with(_pass=keys.derive(0), _seed=self._seed if seed is None else seed)

    def recording(self, recorder: Recorder) -> Self:
        return self._with(recorder=recorder)

    def without_eras(self) -> Self:
        return self._with(eras=(), endings={})

    def nested(self, node: Node, position: int) -> Self:
        """The context for the dataset that `node` got from its input's slot at `position`."""
        nesting = keys.derive(self._nesting, node.site, position)
        return self.without_eras()._with(_pass=keys.derive(self._pass, position), _nesting=nesting)

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        changed.__dict__.update(changes)
        return changed


def is_stack_deep() -> bool:
    """Whether the steps further upstream need a thread of their own, not to overflow this one."""
    try:
        return bool(sys._getframe(sys.getrecursionlimit() // 3))
    except ValueError:
        return False


def cursor_of(block: Block) -> Cursor:
    """The cursor of a block that came from `Context.open`."""
    assert block.cursor is not None
    return block.cursor
