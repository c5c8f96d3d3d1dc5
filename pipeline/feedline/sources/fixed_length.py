"""`from_fixed_length`: records of one size, between a header and a footer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.elements.columns import Strings
from feedline.elements.segments import Indices, offsets_of
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.expr.outcome import Outcome
from feedline.graph.arguments import derived, integer
from feedline.graph.scope import current_scope
from feedline.sources.reader import Cut
from feedline.sources.records import LARGE_BYTES, RECORD_LIMIT, Records, objects
from feedline.sources.seekable import SeekableSource
from feedline.sources.storage.compression import HEAD_BYTES, is_zlib, recognise
from feedline.sources.storage.listing import pin_key
from feedline.sources.storage.stored import StoredFile
from feedline.sources.storage.streams import Damaged, FileStream, Stream
from feedline_wire import SpecError

_MOST_RECORDS = 1 << 18  # in one cut
_TOO_SHORT = "the file is shorter than its `header_bytes` and `footer_bytes`"


class FromFixedLength(SeekableSource, op="from_fixed_length"):
    """The records of binary files in which all have the same size, as bytes."""

    unit = "record"
    reads_large = True

    record_bytes: int = integer(minimum=1)
    header_bytes: int = integer(minimum=0, default=0)
    footer_bytes: int = integer(minimum=0, default=0)
    bodies: Indices = derived()
    """The bytes of each file between its header and its footer."""
    is_plain: bool = derived(False)
    """Whether no file is compressed."""

    @classmethod
    def spec_without_files(cls, arguments: Mapping[str, Any]) -> Tree:
        return ArraySpec(bytes)

    def prepare(self) -> Tree:
        for name in ("record_bytes", "header_bytes", "footer_bytes"):
            if getattr(self, name) > RECORD_LIMIT:
                raise SpecError(f"`{name}` is over the limit of {RECORD_LIMIT >> 20} MiB")
        spec = super().prepare()

        def is_plain(file: int) -> bool:
            with self.open_file(file) as stream:
                return isinstance(stream, FileStream)

        plain = current_scope().pin(
            pin_key("uncompressed", self.files, self.compression),
            lambda: all(self.listing.map(is_plain, range(len(self.listing)))),
        )
        around = self.header_bytes + self.footer_bytes
        self.settle(bodies=np.array(self.listing.sizes, np.int64) - around, is_plain=plain)
        return spec

    def contents(self, stored: Stream) -> Stream:
        # Raw numbers can start with zlib's two bytes.
        if self.compression == "auto":
            head = stored.peek(HEAD_BYTES)
            if recognise(head) == "zlib" and not is_zlib(head):
                return stored
        return super().contents(stored)

    @property
    def counts(self) -> Sequence[int] | None:
        counts: list[int] = np.where(
            self.bodies < 0, 1, -(-self.bodies // self.record_bytes)
        ).tolist()
        return counts if self.is_plain else None

    @property
    def can_fail(self) -> bool:
        return not self.is_plain or bool(
            ((self.bodies < 0) | (self.bodies % self.record_bytes > 0)).any()
        )

    def state_at(self, position: int) -> Any:
        if self.counts is None or self.shuffle_files:
            return None
        firsts = offsets_of(np.array(self.counts, np.int64))
        file = int(np.searchsorted(firsts, position, "right")) - 1
        before = position - int(firsts[file])
        return file, self.header_bytes + before * self.record_bytes, before + 1

    def large_cut(self, stream: FileStream, size: int) -> Records | None:
        each, first = self.record_bytes, stream.offset
        count = min(size // each + 1, (stream.file.size - self.footer_bytes - first) // each)
        if each <= LARGE_BYTES or count <= 0:
            return None
        stream.advance(count * each)
        positions = np.arange(count)
        starts = positions * each + first
        return Records(b"", starts, starts + each, positions, {})

    def read_large(self, file: StoredFile, records: Records) -> Outcome:
        return Outcome(objects(file.read_each(records.starts, records.stops)), {})

    def begin(self, stream: Stream) -> tuple[None, int]:
        around = self.header_bytes + self.footer_bytes
        if len(stream.peek(around)) < around:
            raise Damaged(stream.damage or _TOO_SHORT)
        stream.advance(self.header_bytes)
        return None, 0

    def cut(self, stream: Stream, layout: None, size: int) -> Cut:
        each = self.record_bytes
        data = stream.peek(min(size // each + 1, _MOST_RECORDS) * each + self.footer_bytes)
        count, rest = divmod(len(data) - self.footer_bytes, each)
        if rest and not count and stream.complete:
            stream.finished = True
            return Cut(Records.failed(self._incomplete(rest)), 0)
        stream.advance(count * each)
        positions = np.arange(count)
        starts = positions * each
        return Cut(Records(data, starts, starts + each, positions, {}), count)

    def locate(self, files: Indices, ordinals: Indices) -> Records:
        bodies = self.bodies[files]
        starts = ordinals * self.record_bytes
        sizes = np.clip(bodies - starts, 0, self.record_bytes)
        starts = np.where(bodies < 0, 0, starts + self.header_bytes)
        errors = {
            row: self._incomplete(int(sizes[row])) if sizes[row] else _TOO_SHORT
            for row in np.flatnonzero(sizes < self.record_bytes).tolist()
        }
        return Records(b"", starts, starts + sizes, ordinals, errors)

    def _incomplete(self, size: int) -> str:
        return (
            f"the last record has {size:,} bytes, not {self.record_bytes:,}; the file is "
            "truncated, or needs another `record_bytes`, `header_bytes` or `footer_bytes`"
        )

    def decode(self, records: Records, layout: None) -> Outcome:
        return Outcome(Strings(records.as_binary()), {})
