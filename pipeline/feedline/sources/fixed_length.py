"""`from_fixed_length`: records of one size, between a header and a footer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.elements.columns import Strings
from feedline.elements.segments import Indices
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.expr.outcome import Outcome
from feedline.graph.arguments import derived, integer
from feedline.graph.scope import current_scope
from feedline.sources.compression import HEAD_BYTES, is_zlib, recognise
from feedline.sources.listing import pin_key
from feedline.sources.reader import Cut
from feedline.sources.records import RECORD_LIMIT, Records
from feedline.sources.seekable import SeekableSource
from feedline.sources.streams import Damaged, FileStream, Stream
from feedline_wire import SpecError

_MOST_RECORDS = 1 << 18  # in one cut
_TOO_SHORT = "the file is shorter than its `header_bytes` and `footer_bytes`"


class FromFixedLength(SeekableSource, op="from_fixed_length"):
    """The records of binary files in which all have the same size, as bytes."""

    unit = "record"

    record_bytes: int = integer(minimum=1)
    header_bytes: int = integer(minimum=0, default=0)
    footer_bytes: int = integer(minimum=0, default=0)
    bodies: list[int] | None = derived()
    """The bytes of each file between its header and its footer, unless any is compressed."""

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
        self.settle(bodies=[size - around for size in self.listing.sizes] if plain else None)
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
        return self.bodies and [-(-b // self.record_bytes) if b >= 0 else 1 for b in self.bodies]

    @property
    def can_fail(self) -> bool:
        return not self.bodies or any(b < 0 or b % self.record_bytes for b in self.bodies)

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

    def locate(self, file: int, ordinals: Indices) -> Records:
        assert self.bodies
        if (body := self.bodies[file]) < 0:
            return Records.failed(_TOO_SHORT)
        starts = ordinals * self.record_bytes
        stops = np.minimum(starts + self.record_bytes, body)
        last = int(stops[-1] - starts[-1])
        errors = {len(ordinals) - 1: self._incomplete(last)} if last < self.record_bytes else {}
        return Records(b"", starts + self.header_bytes, stops + self.header_bytes, ordinals, errors)

    def _incomplete(self, size: int) -> str:
        return (
            f"the last record has {size:,} bytes, not {self.record_bytes:,}; the file is "
            "truncated, or needs another `record_bytes`, `header_bytes` or `footer_bytes`"
        )

    def decode(self, records: Records, layout: None) -> Outcome:
        return Outcome(Strings(records.as_binary()), {})
