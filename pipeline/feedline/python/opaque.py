"""A Python function as a step holds it: where it runs, what it gives, and how it travels."""

import contextlib
import functools
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np

from feedline import keys
from feedline.elements.block import Block
from feedline.elements.columns import Column, Strings, map_leaf_arrays
from feedline.elements.spec import DatasetSpec
from feedline.elements.tree import Tree, leaves, map_tree
from feedline.expr.outcome import Outcome
from feedline.python import inspection
from feedline.python.batched import job_for
from feedline.python.caller import Caller, random_state_kept
from feedline.python.declaration import undeclared
from feedline.python.job import Job, for_user
from feedline.python.naming import HOW_TO_TRAVEL, Name, name_of
from feedline.python.results import conformed
from feedline.python.shipping import parcel_of
from feedline.python.workers import CannotLoad, Parcel, on_worker
from feedline.remembering import cached_property
from feedline_wire import SpecError

_locks: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)


def _lock_for(fn: Callable[..., Any]) -> Any:
    """One lock for a function, however many steps and pipelines use it."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    try:
        return _locks.setdefault(getattr(fn, "__func__", fn), threading.RLock())
    except TypeError:  # it cannot be hashed, or weakly referred to
        return _locks.setdefault(type(fn), threading.RLock())


def _portable(column: Column) -> Column:
    """A slice of an Arrow array would be pickled with all of its parent."""
    return column.as_dense() if isinstance(column, Strings) else column


class Opaque:
    """Has the interface of a traced `Function`."""

    can_fail = True
    is_identity = False
    is_always_true = False

    def __init__(
        self,
        fn: Callable[..., Any],
        why: str,
        name: Name | None = None,
        parallel: bool = False,
        travels: bool = True,
    ) -> None:
        self._fn, self.why = fn, why
        self._name = name or name_of(fn)
        plain, self.declaration = undeclared(fn)
        self.spec: Tree = self.declaration.element_spec
        self.is_random = self.declaration.rng or not self.declaration.pure
        self._digest = inspection.code_digest(plain)
        self._changes = (
            None if name or parallel or self.declaration.pure else inspection.changed_state(plain)
        )
        self._parcel = None
        if travels and not self.declaration.thread_safe:
            self._parcel = Parcel(cloudpickle.dumps(name.load)) if name else parcel_of(fn)
        self._stays = self._parcel is None or self._changes is not None

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_job"}

    @cached_property
    def _job(self) -> Job:
        seeded = not self.declaration.thread_safe and inspection.mentions_random(self._fn)
        return job_for(self._fn, seeded)

    def keep_in_process(self) -> None:
        """For a function whose calls depend on each other, or that handles datasets."""
        self._stays = True

    @property
    def is_stateful(self) -> bool:
        """Whether its calls run one at a time, in order."""
        return self._stays and not self.declaration.thread_safe

    @property
    def place(self) -> str:
        if self.declaration.thread_safe:
            return "on threads"
        if not self._stays:
            return "on worker processes"
        cause = f", because it changes `{self._changes}`" if self._changes else ""
        return "one call at a time in this process" + (
            cause if self._parcel else ", because it cannot be pickled"
        )

    @property
    def text(self) -> str:
        fn = self._fn.func if isinstance(self._fn, functools.partial) else self._fn
        return f"<python {getattr(fn, '__name__', type(fn).__name__)}>"

    def identity(self) -> Any:
        return [self._digest, self.declaration.rng, self.declaration.batched]

    def to_spec(self) -> Any:
        if self._name is None:
            raise SpecError(
                f"{self.text} cannot be sent to a server, because {self.why}. "
                f"Write it with NumPy and fl.* alone, or {HOW_TO_TRAVEL}"
            )
        return self._name.to_spec()

    def learn(self, arguments: tuple[Tree, ...]) -> Tree:
        """The spec of its result for these arguments, or the text of its error.

        A copy on a worker is asked, so that the extra call changes nothing in this process.
        """
        columns = map_tree(_portable, Block.of([arguments]).columns)
        if self._parcel and not multiprocessing.current_process().daemon:
            try:
                return on_worker(self._parcel, "learn", (columns,), lambda: None)[0]
            except CannotLoad:
                if self._name and self._name.source:
                    raise
                self._parcel, self._stays = None, True
        with self._in_process():
            return self._job.learn(columns)

    def evaluate(
        self,
        arguments: tuple[Tree, ...],
        rows: int,
        row_keys: keys.Bits | None,
        check: Callable[[], None] = lambda: None,
        on_a_copy: bool = False,
    ) -> Outcome:
        listed = [0] * rows if row_keys is None else row_keys.tolist()
        leaves_here = on_a_copy or not self._stays
        if self._parcel and leaves_here and not multiprocessing.current_process().daemon:
            task = (map_tree(_portable, arguments), listed, self.spec)
            outcome: Outcome = on_worker(self._parcel, "evaluate", task, check)
            return outcome
        with self._in_process():
            return self._job.evaluate(arguments, listed, self.spec)

    def call(self, arguments: tuple[Tree, ...], key: int | None) -> Tree:
        """One element, in this process."""
        own = map_tree(lambda leaf: map_leaf_arrays(np.array, leaf), arguments)
        with self._in_process():
            result = conformed(self._job.call(for_user(own), key or 0), self.spec)
            return map_tree(lambda leaf: map_leaf_arrays(np.array, leaf), result)

    def starter(self, key: int) -> Callable[[], Any]:
        """A call without arguments, as for a generator function."""
        return functools.partial(Caller(self._fn, seeded=False).call_once, (), key)

    @contextlib.contextmanager
    def _in_process(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if not self.declaration.thread_safe:
                stack.enter_context(_lock_for(undeclared(self._fn)[0]))
            if self._job.is_seeded:
                stack.enter_context(_lock_for(random_state_kept))
                stack.enter_context(random_state_kept())
            yield


def holds_datasets(spec: Tree) -> bool:
    return any(isinstance(leaf, DatasetSpec) for leaf in leaves(spec))
