"""The reader under every file source.

One thread walks the files and cuts their bytes at record boundaries; workers decode the chunks.
A format supplies `begin`, `cut` and `decode`. A cursor is (place in the order of the files, byte
offset in that file's contents, position there).
"""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

from feedline import keys
from feedline.elements.block import Block, Cursor
from feedline.elements.columns import concat_columns
from feedline.elements.origins import Home, Origins
from feedline.elements.segments import Indices
from feedline.elements.tree import Tree
from feedline.expr.outcome import Outcome
from feedline.expr.stopping import check_wanted
from feedline.graph.arguments import Workers, choice, count_or_auto, derived, flag, integer
from feedline.graph.context import Context
from feedline.graph.node import Node
from feedline.graph.pace import CHUNK_BYTES
from feedline.graph.tasks import Task, TaskSource
from feedline.sources.ahead import ahead
from feedline.sources.records import Records, join_records
from feedline.sources.small_files import Alike
from feedline.sources.storage.compression import COMPRESSIONS, HEAD_BYTES, decompressed, recognise
from feedline.sources.storage.listing import Listing, files_argument
from feedline.sources.storage.patterns import Selection
from feedline.sources.storage.stored import StoredFile, can_scatter, read_whole
from feedline.sources.storage.streams import Damaged, FileStream, Stream
from feedline_wire import DataError

_GROWTH = 8
_REMOTE_READ_ROWS, _REMOTE_READ_BYTES = 128, 16 << 20
_MOST_JOINED, _MOST_ALIKE = 256, 1024  # small files in one chunk


class Cut(NamedTuple):
    records: Records
    """With positions from 0."""
    passed: int
    """How many units the stream advanced by."""


class Chunk(NamedTuple):
    records: Records
    """With the codes of `Origins` as positions."""
    layout: Any
    cursor: Cursor
    files: Indices | None = None
    """For large records that are not yet read, the file that each one's start and stop are in."""


def _limited(chunk: Chunk, limit: int) -> Iterator[Chunk]:
    records, layout, cursor, files = chunk
    for skip in range(0, records.size, limit):
        some = None if files is None else files[skip : skip + limit]
        yield Chunk(records.slice(skip, skip + limit), layout, cursor.after(skip), some)


class ListedSource(Node):
    """A source over files that are listed once, when it is built."""

    files: str | list[str] = files_argument()
    listing: Listing = derived()

    selection: ClassVar[Selection] = Selection()

    @classmethod
    def spec_without_files(cls, arguments: Mapping[str, Any]) -> Tree | None:
        """The element spec for these arguments whatever `files` is; None if the files decide it.

        It types a function that builds this source from a path known only at run time.
        """
        return None

    def prepare(self) -> Tree:
        if self.listing is None or self.listing.files != self.files:
            self.settle(listing=Listing(self.files, self.selection))
        return self.spec_without_files(self.arguments())

    def data_identity(self) -> Any:
        return self.listing.identity

    @property
    def least_read(self) -> int:
        if not self.listing.is_remote:
            return 1
        each = sum(self.listing.sizes) // max(self.cardinality, 1)
        return max(min(_REMOTE_READ_BYTES // (each + 1), _REMOTE_READ_ROWS), 1)


class FileSource(TaskSource, ListedSource):
    """A source whose files are sequences of records."""

    unit: ClassVar[str]
    """What positions in a file count, from 1."""

    compression: str = choice(*COMPRESSIONS, default="auto")
    shuffle_files: bool = flag(default=False)
    seed: int | None = integer(default=None)
    num_parallel_reads: Workers = count_or_auto()

    @classmethod
    def declared(cls) -> dict[str, Any]:  # type: ignore[override]
        """A format's own arguments come right after `files`."""
        shared = ("compression", "shuffle_files", "seed", "num_parallel_reads", "name")
        return dict(sorted(super().declared().items(), key=lambda item: item[0] in shared))

    # What a format owes

    def begin(self, stream: Stream) -> tuple[Any, int]:
        """Consumes a file's header. Gives the layout of its records and the units passed.

        Records of equal layouts may be decoded together. `Damaged` fails the whole file.
        """
        return None, 0

    def cut(self, stream: Stream, layout: Any, size: int) -> Cut:
        """Consumes the whole records within the next `size` bytes.

        If there are none, it is called again with a larger size, until the stream has ended.
        """
        raise NotImplementedError

    def decode(self, records: Records, layout: Any) -> Outcome:
        """The columns of some records, none known to be bad. It runs on several threads."""
        raise NotImplementedError

    def alike(self, head: bytes, layout: Any, passed: int) -> Alike | None:
        """For a format of lines, if `begin` would give the same for any file with this head."""
        return None

    def large_cut(self, stream: FileStream, size: int) -> Records | None:
        """Consumes about `size` bytes of sound and large records, unread, where it is simple."""
        return None

    def read_large(self, file: StoredFile, records: Records) -> Outcome:
        """As `decode`, for such records. They go straight into the objects that the user gets."""
        raise NotImplementedError

    def contents(self, stored: Stream) -> Stream:
        """The stream that `begin` and `cut` read."""
        automatic = self.compression == "auto"
        return decompressed(
            stored, recognise(stored.peek(HEAD_BYTES)) if automatic else self.compression
        )

    # The reader

    @property
    def is_random(self) -> bool:
        return self.shuffle_files

    @contextmanager
    def open_file(self, index: int, whole: bytes | None = None) -> Iterator[Stream]:
        with closing(FileStream(self.listing, index, whole)) as stored:
            yield self.contents(stored)

    def small_files(self, files: Iterable[int]) -> Iterator[bytes | None]:
        """The bytes of each file that fits in one chunk, fetched ahead; None for any other."""
        listing = self.listing

        def fetch(file: int) -> bytes | None:
            return read_whole(listing, file) if listing.sizes[file] <= CHUNK_BYTES else None

        return ahead(fetch, files, listing.is_remote)

    def next_cut(self, stream: Stream, layout: Any, size: int) -> Cut | None:
        """About `size` bytes of records, or one that is larger. None at the end of the file."""
        offset = stream.offset
        while not stream.finished:
            check_wanted()
            cut = self.cut(stream, layout, size)
            if stream.offset > offset or cut.records.size:
                stream.finished |= stream.complete and not stream.peek(1) and not stream.damage
                return cut
            if stream.ended:
                stream.finished = True
                return Cut(Records.failed(stream.damage), 0) if stream.damage else None
            size *= 2
        return None

    def file_order(self, ctx: Context) -> Indices:
        order = np.arange(len(self.listing))
        if self.shuffle_files:
            return keys.Permutation(ctx.key(self, self.seed), len(order)).at(order)
        return order

    def tasks(self, ctx: Context, state: Any) -> Iterator[Task]:
        chunks = self._joined(ctx, self._chunks(ctx, state))
        return (partial(self._block, chunk) for chunk in chunks)

    def _chunks(self, ctx: Context, state: Any) -> Iterator[Chunk]:
        order: list[int] = self.file_order(ctx).tolist()
        first, offset, position = state or (0, 0, 0)
        alike: Alike | None = None
        since, pace = first, ctx.pace(self)

        def release() -> Iterator[Chunk]:
            if not alike:
                return
            done = 0
            for records, files in alike.take(self.next_cut):
                ctx.check_cancelled()
                placed, cursor = self._placed(records, files, 0), Cursor((since, 0, 0), done)
                yield from _limited(Chunk(placed, alike.layout, cursor), pace.limit)
                done += records.size

        try:
            for place, whole in enumerate(self.small_files(order[first:]), first):
                if alike is not None and whole is not None and alike.add(order[place], whole):
                    if len(alike) >= min(since - first, _MOST_ALIKE) or alike.nbytes > CHUNK_BYTES:
                        yield from release()
                        since = place + 1
                    continue
                yield from release()
                start = (place, offset, position) if place == first else (place, 0, 0)
                since = place + 1
                alike = yield from self._file_chunks(ctx, order[place], whole, start)
        except Exception:
            yield from release()  # what came before a failed read still arrives
            raise
        yield from release()

    def _file_chunks(
        self, ctx: Context, file: int, whole: bytes | None, start: tuple[int, int, int]
    ) -> Generator[Chunk, None, Alike | None]:
        """Ends with a holder for the small files that follow, if they may be like this one."""
        (place, offset, position), pace = start, ctx.pace(self)
        size = HEAD_BYTES if pace.rows == 1 else min(2 * CHUNK_BYTES, pace.block_bytes())
        with self.open_file(file, whole) as stream:
            try:
                layout, passed = self.begin(stream)
            except Damaged as error:
                failed = self._placed(Records.failed(str(error)), file, 1)
                yield Chunk(failed, None, Cursor((place, 0, 0)))
                return None
            head = whole[: stream.offset] if whole and isinstance(stream, FileStream) else None
            if offset:
                stream.advance(max(offset - stream.offset, 0))
            else:
                position = passed + 1
            while True:
                ctx.check_cancelled()
                start = (place, stream.offset, position)
                large = self._large(stream, size) if whole is None else None
                cut = Cut(large, large.size) if large else self.next_cut(stream, layout, size)
                if cut is None:
                    return None if head is None else self.alike(head, layout, passed)
                records = self._placed(cut.records, file, position)
                pace.record(max(records.size, 1), stream.offset - start[1])
                files = np.full(records.size, file) if large else None
                yield from _limited(Chunk(records, layout, Cursor(start), files), pace.limit)
                position += cut.passed
                size = min(size * _GROWTH, 2 * CHUNK_BYTES, pace.block_bytes())

    def _large(self, stream: Stream, size: int) -> Records | None:
        if stream.finished or not isinstance(stream, FileStream) or not can_scatter(self.listing):
            return None
        return self.large_cut(stream, 2 * size)  # they take no second copy's room

    def _placed(self, records: Records, file: int | Indices, position: int) -> Records:
        origins = Origins.of(self.listing.paths, self.unit, file, records.positions + position)
        return records._replace(positions=origins.codes)

    def _joined(self, ctx: Context, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """The chunks, with runs of small ones made into one: decoding has a cost for each."""
        pace = ctx.pace(self)
        held: list[Chunk] = []
        rows = nbytes = 0
        most = 1 if pace.rows == 1 else _MOST_JOINED
        enough = min(CHUNK_BYTES, pace.block_bytes())

        def release() -> Iterator[Chunk]:
            nonlocal rows, nbytes, most
            if held:
                joined = held[0]._replace(records=join_records([c.records for c in held]))
                rows, nbytes, most = 0, 0, min(most * _GROWTH, _MOST_JOINED)
                held.clear()
                yield joined

        try:
            for chunk in chunks:
                if chunk.files is not None:
                    yield from release()
                    yield chunk
                    continue
                size, small = chunk.records.size, len(chunk.records.data) < enough
                if held and not (
                    small and chunk.layout == held[0].layout and rows + size <= pace.limit
                ):
                    yield from release()
                held.append(chunk)
                rows, nbytes = rows + size, nbytes + len(chunk.records.data)
                if len(held) >= most or rows >= pace.limit or nbytes >= enough:
                    yield from release()
        except Exception:
            yield from release()  # what came before a failed read still arrives
            raise
        yield from release()

    def _read_across(self, files: Indices, records: Records) -> Outcome:
        edges = [0, *(np.flatnonzero(files[1:] != files[:-1]) + 1).tolist(), len(files)]
        columns, errors = [], dict[int, Any]()
        for start, stop in pairwise(edges):
            with StoredFile(self.listing, int(files[start])) as stored:
                column, failed = self.read_large(stored, records.slice(start, stop))
            columns.append(column)
            errors.update((start + row, cause) for row, cause in failed.items())
        return Outcome(concat_columns(*columns), errors)

    def _block(self, chunk: Chunk) -> Block:
        records = chunk.records
        origins = Origins(Home(self.listing.paths, self.unit), records.positions)
        errors: dict[int, Any] = dict(records.errors)
        sound = records.without(list(errors))
        if chunk.files is not None:
            columns, late = self._read_across(chunk.files, records)
        else:
            columns, late = self.decode(sound, chunk.layout) if sound.size else (None, {})
        if not errors and not late:
            return Block(columns, records.size, {}, origins, chunk.cursor)
        slots = np.delete(np.arange(records.size), list(errors))
        errors.update((int(slots[row]), cause) for row, cause in late.items())
        failures = {
            slot: DataError(f"{self.label} failed on {origins.describe(slot)}: {errors[slot]}")
            for slot in sorted(errors)
        }
        kept = origins.take(np.delete(np.arange(records.size), list(errors)))
        return Block(columns, records.size - len(errors), failures, kept, chunk.cursor)
