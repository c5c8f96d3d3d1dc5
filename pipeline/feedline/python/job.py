"""Calls a Python function on the rows of a block, in whichever process this is."""

import errno
import inspect
import random
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from feedline import keys
from feedline.elements.block import elements_of
from feedline.elements.columns import (
    Column,
    Dense,
    Groups,
    Objects,
    column_of,
    concat_columns,
    map_leaf_arrays,
)
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree, leaves, map_tree
from feedline.elements.values import Nested, as_element, spec_of
from feedline.expr.outcome import Outcome
from feedline.primitives.random import drawing
from feedline.python.declaration import undeclared
from feedline.python.inspection import generators
from feedline.python.results import Allocate, Gatherer, conformed, loosened
from feedline_wire import DataError, RunError, SpecError

_TRIES = 3
# These say something about a path that the data named, not about the machine.
_DATA_ERRNOS = (None, errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EINVAL, errno.ENAMETOOLONG)


def is_outage(error: BaseException) -> bool:
    """Whether the machine failed rather than the element, so that another try may succeed."""
    if isinstance(error, MemoryError | ConnectionError | TimeoutError | RunError):
        return True
    return isinstance(error, OSError) and error.errno not in _DATA_ERRNOS


def described(error: BaseException) -> str:
    """The error, and the traceback from the user's function on."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = str(Path(__file__).parents[1])
    shown = [frame for frame in frames if not frame.filename.startswith(ours)]
    summary = str(error) if isinstance(error, SpecError) else f"{type(error).__name__}: {error}"
    if not shown:
        return summary
    lines = "".join(traceback.format_list(shown)).rstrip()
    return f"{summary}\nTraceback (most recent call last):\n{lines}"


class Job:
    """A function, ready to be called. With `seeded`, ordinary random code draws by element."""

    def __init__(self, fn: Callable[..., Any], seeded: bool) -> None:
        self._fn, self.declaration = undeclared(fn)
        self.is_seeded = seeded
        self._generators = generators(self._fn) if seeded else []
        self._rng_by_name = self.declaration.rng and "rng" in inspect.signature(self._fn).parameters

    def call(self, arguments: Sequence[Tree], key: int, rng: Any = None) -> Any:
        """The raw result. An element's failure is a `DataError`, the machine's a `RunError`."""
        attempt = 0
        while True:
            attempt += 1
            try:
                return self.call_once(arguments, key, rng)
            except (Exception, SystemExit) as error:
                if not is_outage(error):
                    raise DataError(described(error)) from None
                if attempt == _TRIES:
                    raise RunError(
                        f"the function failed {_TRIES} times with {described(error)}"
                    ) from None
            time.sleep(0.05 * attempt)

    def call_once(self, arguments: Sequence[Tree], key: int, rng: Any = None) -> Any:
        if self.is_seeded:
            _seed(self._generators, key)
        with drawing(key):
            if not self.declaration.rng:
                return self._fn(*arguments)
            rng = np.random.default_rng(keys.derive(key, 1)) if rng is None else rng()
            return self._fn(*arguments, rng=rng) if self._rng_by_name else self._fn(*arguments, rng)

    def learn(self, arguments: tuple[Tree, ...]) -> Tree:
        """The spec of the results, from a block of one row. Gives the error's text if it fails."""
        try:
            if self.declaration.batched:
                result = self._call_batched(arguments, [0])
                return loosened(spec_of(as_element(_row(result, 0))))
            return loosened(spec_of(as_element(self.call(next(_rows(arguments, 1)), 0))))
        except (DataError, SpecError) as error:
            return str(error)

    def evaluate(
        self,
        arguments: tuple[Tree, ...],
        row_keys: list[int],
        spec: Tree,
        allocate: Allocate = np.empty,
    ) -> Outcome:
        if self.declaration.batched:
            return self._evaluate_batched(arguments, row_keys, spec)
        gatherers = map_tree(lambda _: Gatherer(len(row_keys), allocate), spec)
        errors = {}
        for row, (values, key) in enumerate(
            zip(_rows(arguments, len(row_keys)), row_keys, strict=True)
        ):
            try:
                map_tree(Gatherer.add, gatherers, conformed(self.call(values, key), spec))
            except (DataError, SpecError) as error:
                errors[row] = str(error)
        return Outcome(
            map_tree(Gatherer.column, gatherers) if len(errors) < len(row_keys) else None, errors
        )

    def _call_batched(self, arguments: tuple[Tree, ...], row_keys: list[int]) -> Any:
        def rngs() -> list[np.random.Generator]:
            return [np.random.default_rng(keys.derive(key, 1)) for key in row_keys]

        return self.call(map_tree(_whole, arguments), row_keys[0], rngs)

    def _evaluate_batched(
        self, arguments: tuple[Tree, ...], row_keys: list[int], spec: Tree
    ) -> Outcome:
        rows = len(row_keys)
        try:
            result = self._call_batched(arguments, row_keys)
            return Outcome(batch_as_columns(result, rows, spec), {})
        except (DataError, SpecError) as error:
            if rows == 1:
                return Outcome(None, {0: str(error)})
        # Halving finds the rows that are to blame, so that block sizes do not show.
        columns, errors = [], {}
        for start, stop in ((0, rows // 2), (rows // 2, rows)):
            half = map_tree(lambda column: column.slice(start, stop), arguments)  # noqa: B023
            outcome = self._evaluate_batched(half, row_keys[start:stop], spec)
            errors.update({start + row: error for row, error in outcome.errors.items()})
            if len(outcome.errors) < stop - start:
                columns.append(outcome.columns)
        return Outcome(map_tree(concat_columns, *columns) if columns else None, errors)


def _rows(arguments: tuple[Tree, ...], rows: int) -> Iterator[tuple[Tree, ...]]:
    """Each row's arguments, in memory that the function may change."""
    own = map_tree(lambda column: column.map_arrays(np.array), arguments)
    found = elements_of(own, rows)
    return (
        map(for_user, found) if any(isinstance(c, Objects | Groups) for c in leaves(own)) else found
    )


def for_user(element: Tree) -> Tree:
    """The element with each nested node as a `Dataset`."""
    return map_tree(
        lambda leaf: Nested.as_dataset(leaf) if isinstance(leaf, Nested) else leaf, element
    )


def _whole(column: Column) -> Any:
    dense = column.as_dense()
    return (
        np.array(dense.array)
        if dense
        else [for_user(row) for row in column.map_arrays(np.array).rows()]
    )


def _row(result: Any, row: int) -> Any:
    try:
        return map_tree(lambda batch: batch[row], result)
    except (TypeError, IndexError, KeyError):
        raise SpecError(
            "a batched function must return an array or a list with an entry for each row"
        ) from None


def batch_as_columns(result: Any, rows: int, spec: Tree) -> Tree:
    def column(leaf_spec: Any, batch: Any) -> Column:
        if len(batch) != rows:
            raise SpecError(f"a batched function got {rows} rows, but returned {len(batch)}")
        if (
            isinstance(batch, np.ndarray)
            and isinstance(leaf_spec, ArraySpec)
            and not batch.dtype.hasobject
        ):
            shape = None if leaf_spec.shape is None else (rows, *leaf_spec.shape)
            return Dense(np.array(conformed(batch, leaf_spec.with_shape(shape)), order="C"))
        return column_of([map_leaf_arrays(np.array, conformed(item, leaf_spec)) for item in batch])

    first = _row(result, 0)
    conformed(first, spec)
    return map_tree(column, spec, result)


def _seed(held: list[Any], key: int) -> None:
    random.seed(key)
    np.random.seed(divmod(key, 1 << 32))
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.manual_seed(key)
    for index, generator in enumerate(held):
        own = keys.derive(key, 2, index)
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        else:
            generator.seed(own if isinstance(generator, random.Random) else divmod(own, 1 << 32))


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Gives the program its own global random state back after seeded calls."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch is not None:
            torch.set_rng_state(states[2])
