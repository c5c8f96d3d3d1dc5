"""Random access to files of records, where they are not compressed."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

import numpy as np

from feedline.elements.block import Block, Cursor
from feedline.elements.segments import Indices, offsets_of
from feedline.elements.tree import Tree
from feedline.graph.arguments import derived
from feedline.graph.context import Context
from feedline.graph.fingerprint import digest, step_prints
from feedline.graph.node import UNKNOWN, Node
from feedline.graph.pace import CHUNK_BYTES
from feedline.remembering import cached_property
from feedline.sources.reader import Chunk, FileSource
from feedline.sources.records import Records, are_large
from feedline.sources.storage.index_files import RecordIndex, load_index, store_index
from feedline.sources.storage.stored import can_scatter, read_across
from feedline.sources.storage.streams import FileStream

_INDEX_FORMAT = 1
_builders: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_builders_guard = threading.Lock()


def read_sorted(indices: Indices, read: Callable[[Indices], Block]) -> Block:
    """The slots at any indices, from a function that takes them sorted and distinct."""
    if (indices[1:] > indices[:-1]).all():
        return read(indices)
    distinct, places = np.unique(indices, return_inverse=True)
    return read(distinct).take(places)


class SeekableSource(FileSource):
    """A format whose layout is None, and that can tell where any record lies."""

    reads_large: ClassVar[bool] = False
    """Whether it has `read_large`."""

    @property
    def counts(self) -> Sequence[int] | None:
        """How many slots each file has; None without random access."""
        raise NotImplementedError

    def locate(self, files: Indices, ordinals: Indices) -> Records:
        """Some records without `data`: the starts and stops are in each one's file."""
        raise NotImplementedError

    @property
    def cardinality(self) -> int:
        return UNKNOWN if self.counts is None else sum(self.counts)

    @property
    def indexed(self) -> bool:
        return self.counts is not None

    def read(self, ctx: Context, indices: Indices) -> Block:
        order = self.file_order(ctx)
        offsets = offsets_of(np.array(self.counts, np.int64)[order])

        def read(wanted: Indices) -> Block:
            places = np.searchsorted(offsets, wanted, "right") - 1
            files = order[places]
            found = self.locate(files, wanted - offsets[places])
            found = self._placed(found, files, 1)
            is_direct = self.reads_large and can_scatter(self.listing) and not found.errors
            if is_direct and are_large(found.starts, found.stops):
                return self._block(Chunk(found, None, Cursor(), files)).unmarked()
            data, starts = read_across(self.listing, files, found.starts, found.stops)
            records = found._replace(
                data=data, starts=starts, stops=starts + found.stops - found.starts
            )
            return self._block(Chunk(records, None, Cursor())).unmarked()

        return read_sorted(indices, read)


class ScannedSource(SeekableSource):
    """A format whose records are found by one pass over the files.

    Only the copy that `with_indexes` gives has random access and a cardinality, so neither depends
    on whether an index happens to exist.
    """

    found: list[RecordIndex | None] = derived()
    """Holds the index once it is known. Copies share it."""
    asker: Context | None = derived()

    def prepare(self) -> Tree:
        self.settle(found=[])
        return super().prepare()

    def indexing(self, ctx: Context, inputs: Callable[[Node], Node]) -> Self:
        return self.copy(asker=ctx)

    @property
    def _index(self) -> RecordIndex | None:
        if self.asker is None:
            return None
        if not self.found:
            self.found.append(self._find_index(self.asker))
        return self.found[0]

    @property
    def counts(self) -> Sequence[int] | None:
        return None if self._index is None else self._index.counts

    @property
    def can_fail(self) -> bool:
        return self._index is None or not self._index.is_sound

    @cached_property
    def _firsts(self) -> Indices:
        return offsets_of(np.array(self.counts, np.int64))

    def locate(self, files: Indices, ordinals: Indices) -> Records:
        index = self._index
        assert index is not None
        slots = ordinals + self._firsts[files]
        errors = {}
        if index.errors:
            errors = {i: index.errors[s] for i, s in enumerate(slots.tolist()) if s in index.errors}
        starts, stops = index.spans[slots].T
        return Records(b"", starts, stops, ordinals, errors)

    def _find_index(self, ctx: Context) -> RecordIndex | None:
        def stamp_of(file: int) -> list[Any] | None:
            ctx.check_cancelled()
            with self.open_file(file) as stream:
                return stream.file.stamp if isinstance(stream, FileStream) else None

        stamps = self.listing.map(stamp_of, range(len(self.listing)))
        if None in stamps:
            return None
        plain = self.copy(shuffle_files=False, seed=None)
        name = digest([_INDEX_FORMAT, step_prints(plain)[0].arguments, self.listing.places])
        path, stamp = self.listing.scope.state_folder / "indexes" / f"{name}.index", repr(stamps)
        with _turn(name, ctx):
            if (index := load_index(path, digest(stamp))) is None:
                index = self._scan(ctx)
                store_index(path, digest(stamp), index)
                index = load_index(path, digest(stamp)) or index
        return index

    def _scan(self, ctx: Context) -> RecordIndex:
        """Cuts as a run does, so that damaged records take the same slots."""
        counts, errors, spans = [], dict[int, str](), [np.empty((0, 2), np.int64)]
        total, is_sound = 0, True
        for file in range(len(self.listing)):
            before = total
            with self.open_file(file) as stream:
                offset = 0
                while cut := self.next_cut(stream, None, CHUNK_BYTES):
                    ctx.check_cancelled()
                    records = cut.records
                    spans.append(np.column_stack([records.starts, records.stops]) + offset)
                    errors.update((total + row, cause) for row, cause in records.errors.items())
                    if is_sound and records.size:
                        is_sound = not (errors or self.decode(records, None).errors)
                    total, offset = total + records.size, stream.offset
            counts.append(total - before)
        return RecordIndex(counts, errors, is_sound, np.concatenate(spans))


@contextmanager
def _turn(name: str, ctx: Context) -> Iterator[None]:
    """The runs of a process wait for one of them to make an index."""
    with _builders_guard:
        lock = _builders.setdefault(name, threading.Lock())
    while not lock.acquire(timeout=0.05):
        ctx.check_cancelled()
    try:
        yield
    finally:
        lock.release()
