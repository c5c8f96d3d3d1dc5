"""Tables in files that state how many rows they hold, and so are indexed.

A cursor is a position in the whole dataset. A file that cannot be read to its end has one more
slot after its sound rows, which is a failure.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from feedline import keys
from feedline.elements.block import Block, concat_blocks
from feedline.elements.origins import Origins
from feedline.elements.segments import Indices, offsets_of
from feedline.elements.tree import Tree
from feedline.expr.outcome import Outcome
from feedline.graph.arguments import Workers, count_or_auto, derived, flag, integer
from feedline.graph.context import Context
from feedline.graph.tasks import Task, TaskSource
from feedline.remembering import cached_property
from feedline.sources.ahead import ahead
from feedline.sources.reader import ListedSource
from feedline.sources.storage.streams import Damaged
from feedline.sources.tables.kinds import STRUCT, Kind, merged
from feedline.sources.tables.sampling import by_contents
from feedline.sources.tables.scratch import Scratch
from feedline.sources.tables.targets import Table, absent_name
from feedline_wire import SpecError

T = TypeVar("T")
Share = tuple[int, Callable[[], Block]]
"""The first row that some work makes, and that work."""
_MOST_ROWS = 1 << 40  # of a file, as `Origins` counts them


class Contents(NamedTuple):
    kind: Kind
    rows: int
    damage: str | None = None
    """Why nothing can be read after these rows."""


def runs_of(starts: Indices, places: Indices) -> Iterator[tuple[int, Indices]]:
    """Rising places by the run that they lie in, given where each run starts."""
    runs = np.searchsorted(starts, places, "right") - 1
    edges = [0, *(np.flatnonzero(np.diff(runs)) + 1).tolist(), len(places)]
    return ((int(runs[start]), places[start:stop]) for start, stop in pairwise(edges))


def _at(position: int, work: Callable[[], Block]) -> Block:
    return work().at(position)


class CountedTable(Table, TaskSource, ListedSource):
    shuffle_files: bool = flag(default=False)
    seed: int | None = integer(default=None)
    num_parallel_reads: Workers = count_or_auto()
    scratch: Scratch = derived()

    # What a format owes

    def inspect(self, file: int) -> Contents:
        """What a file holds. `Damaged` fails the whole file."""
        raise NotImplementedError

    def layout(self, file: int) -> Any:
        """Where the rows of a file lie."""
        raise NotImplementedError

    def shares(self, file: int, layout: Any, start: int) -> Iterator[Share]:
        """Work that makes the file's rows from `start` on. It runs on several threads."""
        raise NotImplementedError

    def gather(self, file: int, rows: Indices) -> Block:
        """These rows of a file, which rise."""
        raise NotImplementedError

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave for this key and these columns. Narrowed copies share the scratch."""
        return self.scratch.once((key, self._wanted), make)

    # The reader

    def prepare(self) -> Tree:
        ListedSource.prepare(self)
        self.settle(scratch=Scratch(self.listing.scope.state))
        return self.row.spec()

    def survey(self) -> dict[str, Any]:
        def inspect(file: int) -> Contents:
            try:
                if not 0 <= (contents := self.inspect(file)).rows < _MOST_ROWS:
                    raise Damaged(f"the file claims to hold {contents.rows:,} rows")
            except Damaged as error:  # beside readable files, this one fails when its turn comes
                return Contents(Kind(), 0, str(error))
            return contents

        paths, files = self.listing.paths, by_contents(self.listing)
        found = dict(zip(files, self.listing.map(inspect, files), strict=True))
        kind = merged(contents.kind for contents in found.values())
        if kind.type != STRUCT:
            raise SpecError(f"{paths[0]}: {found[0].damage or 'the files hold no table'}")
        wanted = list(filter(self.wants, kind.parts))
        for file, (own, rows, _) in found.items():
            if rows and (problem := absent_name(own.parts, wanted, self.defaults or {})):
                raise SpecError(f"{paths[file]}: {problem}")
        return {
            "kind": replace(kind, gaps=False).to_json(),
            "rows": [found[file].rows for file in range(len(paths))],
            "damage": [found[file].damage for file in range(len(paths))],
        }

    @cached_property
    def _ends(self) -> list[tuple[int, str | None]]:
        findings = self.surveyed()
        return list(zip(findings["rows"], findings["damage"], strict=True))

    @cached_property
    def _slots(self) -> Indices:
        return np.array([rows + bool(damage) for rows, damage in self._ends], np.int64)

    @property
    def cardinality(self) -> int:
        return int(self._slots.sum())

    @property
    def indexed(self) -> bool:
        return True

    @property
    def is_random(self) -> bool:
        return self.shuffle_files

    def state_at(self, position: int) -> int:
        return position

    def _order(self, ctx: Context) -> tuple[Indices, Indices]:
        """The files in this pass's order, and where each starts."""
        order = np.arange(len(self.listing))
        if self.shuffle_files:
            order = keys.Permutation(ctx.key(self, self.seed), len(order)).at(order)
        return order, offsets_of(self._slots[order])

    def tasks(self, ctx: Context, state: Any) -> Iterator[Task]:
        return self.tasks_on(ctx, state, self.layout)

    def tasks_on(self, ctx: Context, state: Any, layout_of: Callable[[int], Any]) -> Iterator[Task]:
        """For the rows that these layouts lead to. A file may have None."""
        position, (order, starts) = state or 0, self._order(ctx)
        files = list(zip(order.tolist(), starts.tolist(), strict=False))
        unread = (file for file, start in files if max(position - start, 0) < self._ends[file][0])
        layouts = ahead(layout_of, unread, self.listing.is_remote)
        for file, start in files:
            (rows, damage), skip = self._ends[file], max(position - start, 0)
            if skip < rows and (layout := next(layouts)) is not None:
                for row, work in self.shares(file, layout, skip):
                    yield partial(_at, start + row, work)
            if damage and skip <= rows:
                failure = partial(self.failed, file, np.array([rows]), damage)
                yield partial(_at, start + rows, failure)

    def read(self, ctx: Context, indices: Indices) -> Block:
        if not len(indices):
            return Block(None, 0)
        order, starts = self._order(ctx)
        distinct, places = np.unique(indices, return_inverse=True)
        blocks = []
        for place, positions in runs_of(starts, distinct):
            ctx.check_cancelled()
            file, rows = int(order[place]), positions - starts[place]
            sound, damage = self._ends[file]
            if rows[0] < sound:
                blocks.append(self.gather(file, rows[rows < sound]))
            if damage and rows[-1] == sound:
                blocks.append(self.failed(file, rows[-1:], damage))
        return concat_blocks(blocks).take(places)

    def block(self, file: int, rows: Indices, outcome: Outcome) -> Block:
        origins = Origins.of(self.listing.paths, "row", file, rows + 1)
        return Block(None, len(rows), {}, origins).mapped(*outcome, self.label)

    def failed(self, file: int, rows: Indices, cause: str) -> Block:
        errors: Mapping[int, str] = dict.fromkeys(range(len(rows)), cause)
        return self.block(file, rows, Outcome(None, errors))
