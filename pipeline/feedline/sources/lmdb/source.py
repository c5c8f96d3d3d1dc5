"""`from_lmdb`: the keys and values of LMDB databases, in the order of the keys."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from feedline.elements.block import Block, Cursor, concat_blocks
from feedline.elements.columns import Column, Dense, Strings
from feedline.elements.origins import Origins
from feedline.elements.segments import Indices, offsets_of
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.graph.arguments import Workers, count_or_auto, derived, text
from feedline.graph.context import Context
from feedline.graph.pace import BLOCK_BYTES, CHUNK_BYTES
from feedline.graph.scope import current_scope
from feedline.graph.tasks import Task, TaskSource
from feedline.sources.lmdb import pages
from feedline.sources.reader import ListedSource
from feedline.sources.records import NO_INDICES, objects, slices, spans_as_binary
from feedline.sources.seekable import read_sorted
from feedline.sources.storage.listing import pin_key
from feedline.sources.storage.patterns import Selection
from feedline.sources.storage.stored import StoredFile
from feedline.sources.storage.streams import Damaged
from feedline_wire import FeedlineError, RunError, SpecError


class _Piece(NamedTuple):
    file: int
    entries: pages.Entries
    ordinals: Indices
    cursor: Cursor | None = None


class FromLmdb(TaskSource, ListedSource, op="from_lmdb"):
    """The entries of LMDB databases, as (key, value) in bytes."""

    database: str | None = text(default=None)
    num_parallel_reads: Workers = count_or_auto()
    trees: list[pages.Tree] = derived()
    leaves: dict[int, Indices] = derived()
    """By file, once it has been read: the numbers of its leaf pages."""
    firsts: dict[int, Indices] = derived()
    """By file, once it has been read by index: the first entry of each leaf."""

    selection = Selection(wanted=r"(?!lock\.mdb$|.*-lock$).*", noun="LMDB file")

    @classmethod
    def spec_without_files(cls, arguments: Mapping[str, Any]) -> Tree:
        return ArraySpec(bytes), ArraySpec(bytes)

    def prepare(self) -> Tree:
        spec = super().prepare()

        def find(file: int) -> list[int]:
            with self._opened(file, SpecError) as stored:
                tree = pages.find_tree(stored, self.database)
                return [*tree._replace(root=min(tree.root, stored.size))]

        found = current_scope().pin(
            pin_key("trees", self.files, self.database),
            lambda: self.listing.map(find, range(len(self.listing))),
        )
        self.settle(trees=[pages.Tree(*tree) for tree in found], leaves={}, firsts={})
        return spec

    @property
    def cardinality(self) -> int:
        return sum(tree.entries for tree in self.trees)

    @property
    def indexed(self) -> bool:
        return True

    @property
    def can_fail(self) -> bool:
        return False

    @contextmanager
    def _opened(self, file: int, fault: type[FeedlineError] = RunError) -> Iterator[StoredFile]:
        with StoredFile(self.listing, file) as stored:
            try:
                yield stored
            except Damaged as error:
                raise fault(f"{stored.path} cannot be read: {error}") from None

    def _leaves(self, file: int, stored: StoredFile) -> Indices:
        if file not in self.leaves:
            self.leaves[file] = pages.leaves(stored, self.trees[file])
        return self.leaves[file]

    def tasks(self, ctx: Context, state: Any) -> Iterator[Task]:
        return (partial(self._block, piece) for piece in self._pieces(ctx, state))

    def _pieces(self, ctx: Context, state: Any) -> Iterator[_Piece]:
        """The state is a file, a leaf in it, and that leaf's first entry."""
        first, leaf, ordinal = state or (0, 0, 0)
        pace = ctx.pace(self)
        limit, step = pace.limit, 1 if pace.rows == 1 else 64
        for file in range(first, len(self.trees)):
            tree = self.trees[file]
            with self._opened(file) as stored:
                leaves = self._leaves(file, stored)
                while leaf < len(leaves):
                    entries = pages.entries_on(stored, tree, leaves[leaf : leaf + step])
                    ends = np.cumsum(entries.value_stops - entries.value_starts) // BLOCK_BYTES
                    pace.record(entries.size, len(entries.data))
                    edges = {
                        *range(0, entries.size, limit),
                        *np.flatnonzero(np.diff(ends)).tolist(),
                    }
                    for start, stop in pairwise([*sorted(edges), entries.size]):
                        ordinals = np.arange(ordinal + start, ordinal + stop)
                        cursor = Cursor((file, leaf, ordinal), start)
                        yield _Piece(file, entries.take(slice(start, stop)), ordinals, cursor)
                    leaf, ordinal = leaf + step, ordinal + entries.size
                    step = min(step * 8, CHUNK_BYTES // tree.page_size)
                _check_count(ordinal, tree)
            leaf = ordinal = 0

    def read(self, ctx: Context, indices: Indices) -> Block:
        offsets = offsets_of(np.array([tree.entries for tree in self.trees]))

        def read(wanted: Indices) -> Block:
            found = (self._found(ctx, *share) for share in _shares(offsets, wanted))
            return concat_blocks([self._block(piece) for pieces in found for piece in pieces])

        return read_sorted(indices, read)

    def _found(self, ctx: Context, file: int, ordinals: Indices) -> Iterator[_Piece]:
        tree = self.trees[file]
        with self._opened(file) as stored:
            leaves = self._leaves(file, stored)
            if file not in self.firsts:
                counts = [NO_INDICES]
                for some in pages.in_steps(leaves, tree.page_size):
                    ctx.check_cancelled()
                    counts.append(pages.counts_on(stored, tree, some))
                _check_count(sum(int(some.sum()) for some in counts), tree)
                self.firsts[file] = offsets_of(np.concatenate(counts))
            firsts = self.firsts[file]
            owners = np.searchsorted(firsts, ordinals, "right") - 1
            for some in pages.in_steps(np.unique(owners), tree.page_size):
                span = slice(*np.searchsorted(owners, [some[0], some[-1] + 1]))
                starts = offsets_of(firsts[some + 1] - firsts[some])
                rows = starts[np.searchsorted(some, owners[span])] + ordinals[span]
                rows -= firsts[owners[span]]
                entries = pages.entries_on(stored, tree, leaves[some], rows)
                yield _Piece(file, entries, ordinals[span])

    def _block(self, piece: _Piece) -> Block:
        entries = piece.entries
        keys = Strings(spans_as_binary(entries.data, entries.key_starts, entries.key_stops))
        origins = Origins.of(self.listing.paths, "entry", piece.file, piece.ordinals + 1)
        return Block((keys, self._values(piece)), entries.size, {}, origins, piece.cursor)

    def _values(self, piece: _Piece) -> Column:
        entries = piece.entries
        starts, stops, apart = entries.value_starts, entries.value_stops, entries.overflows
        if not apart.any():
            return Strings(spans_as_binary(entries.data, starts, stops))
        values = np.empty(entries.size, object)
        values[~apart] = objects(slices(entries.data, starts[~apart], stops[~apart])).array
        rows = np.flatnonzero(apart)[np.argsort(starts[apart])]
        with self._opened(piece.file) as stored:
            if (starts[rows][1:] < stops[rows][:-1]).any():
                raise Damaged("it is corrupt")
            values[rows] = objects(stored.read_each(starts[rows], stops[rows])).array
        return Dense(values)


def _shares(offsets: Indices, indices: Indices) -> Iterator[tuple[int, Indices]]:
    """Each run between two offsets that holds some of the sorted indices, and those from 0."""
    runs = np.searchsorted(offsets, indices, "right") - 1
    edges = [0, *(np.flatnonzero(np.diff(runs)) + 1).tolist(), len(indices)]
    for start, stop in pairwise(edges):
        yield int(runs[start]), indices[start:stop] - offsets[runs[start]]


def _check_count(found: int, tree: pages.Tree) -> None:
    if found != tree.entries:
        raise Damaged(f"it is corrupt: it has {found:,} entries in place of {tree.entries:,}")
