"""The record batches of an Arrow IPC file or stream.

Arrow would read every batch to count its rows. So the few numbers that locate them are taken
from the messages' headers, which are FlatBuffers tables; Arrow decodes all the rest.
"""

import re
import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from feedline.loading import lazy
from feedline.remembering import cached_property
from feedline.sources.columnar.layout import Layout, as_damage, check_values
from feedline.sources.storage.stored import StoredFile
from feedline.sources.storage.streams import Damaged
from feedline.sources.tables.kinds import Kind

pa = lazy("pyarrow")

FILE_MAGIC, STREAM_MAGIC = b"ARROW1", b"\xff" * 4
_SCHEMA, _DICTIONARY, _BATCH = 1, 2, 3
_UNCOUNTED = r"null|\w+_union|run_end|(string|binary)_view"
_READ_WHOLE = 1 << 18

Span = tuple[int, int]


class _Fields(NamedTuple):
    """A FlatBuffers table. Its fields are known by their numbers in Arrow's format."""

    data: bytes
    at: int

    @staticmethod
    def root(data: bytes) -> "_Fields":
        return _Fields(data, struct.unpack_from("<I", data)[0])

    def _unpack(self, code: str, at: int) -> int:
        return int(struct.unpack_from(f"<{code}", self.data, at)[0])

    def _place(self, field: int) -> int:
        table, entry = self.at - self._unpack("i", self.at), 4 + 2 * field
        return self._unpack("H", table + entry) if entry < self._unpack("H", table) else 0

    def number(self, field: int, code: str) -> int:
        return self._unpack(code, self.at + place) if (place := self._place(field)) else 0

    def inner(self, field: int) -> "_Fields":
        return _Fields(self.data, self.at + self._place(field) + self.number(field, "I"))

    def column(self, field: int, width: int, index: int) -> Any:
        """One word of each item of a vector whose items are `width` 64-bit words."""
        start = self.inner(field).at
        count = self._unpack("I", start) if self._place(field) else 0
        return np.frombuffer(self.data, "<i8", count * width, start + 4)[index::width]


class _Message(NamedTuple):
    type: int
    header: _Fields
    span: Span
    body_size: int


def _message(file: StoredFile, offset: int) -> _Message | None:
    """None at the end of a stream."""
    prefix = file.read_at(offset, 8)
    skipped = 8 if prefix.startswith(STREAM_MAGIC) else 4
    if not prefix or not (length := struct.unpack_from("<I", prefix, skipped - 4)[0]):
        return None
    if length <= file.size - offset - skipped:
        fields = _Fields.root(file.read_at(offset + skipped, length))
        size = skipped + length + (body := fields.number(3, "Q"))
        if size <= file.size - offset:
            return _Message(fields.number(1, "B"), fields.inner(2), (offset, size), body)
    raise Damaged("the Arrow file ends inside a batch; it has been cut short")


def _in_stream(file: StoredFile) -> Iterator[_Message]:
    offset = 0
    while message := _message(file, offset):
        yield message
        offset = sum(message.span)


def _in_footer(file: StoredFile) -> Iterator[_Message]:
    end = file.size - len(FILE_MAGIC) - 4
    (length,) = struct.unpack("<I", file.read_at(end, 4))
    footer = _Fields.root(file.read_at(end - length, length))
    offsets = [*footer.column(2, 3, 0).tolist(), *footer.column(3, 3, 0).tolist()]
    return filter(None, (_message(file, max(offset, 0)) for offset in offsets))


class IpcLayout(Layout):
    def __init__(self, file: StoredFile) -> None:
        has_footer = file.read_at(0, len(FILE_MAGIC)) == FILE_MAGIC
        with as_damage("the Arrow schema"):
            self.schema = (pa.ipc.open_file if has_footer else pa.ipc.open_stream)(file).schema
        self._head = bytes(self.schema.serialize())
        self.rows, self.nbytes = [], []
        self._spans: list[Span] = []
        self._dictionaries: list[tuple[Span, ...]] = []
        """Those in force at each batch."""
        self._gaps: Any = np.False_
        """For each array of the schema, depth first."""
        try:
            self._note(file, _in_footer(file) if has_footer else _in_stream(file))
        except Damaged as error:
            self.damage = str(error)
        except (struct.error, ValueError):
            self.damage = "the Arrow file is damaged or has been cut short"

    def _note(self, file: StoredFile, messages: Iterator[_Message]) -> None:
        dictionaries: dict[int, tuple[Span, ...]] = {}
        current: tuple[Span, ...] = ()
        for type, header, span, _ in messages:
            if type == _SCHEMA and not span[0]:
                self._head = file.read_at(*span)
            elif type == _DICTIONARY:
                id, is_delta = header.number(0, "q"), header.number(2, "B")
                dictionaries[id] = (*(dictionaries.get(id, ()) if is_delta else ()), span)
                current = sum(dictionaries.values(), ())
            elif type == _BATCH:
                if (header.column(1, 2, 0)[:1] != header.number(0, "q")).any():
                    raise ValueError("a batch and its first column differ in length")
                self._gaps = self._gaps | (header.column(1, 2, 1) > 0)
                self.rows.append(max(header.number(0, "q"), 0))
                self.nbytes.append(span[1])
                self._spans.append(span)
                self._dictionaries.append(current)

    def read(self, file: StoredFile, groups: range, names: Sequence[str]) -> Any:
        spans: dict[Span, None] = {}
        for group in groups:
            spans |= dict.fromkeys((*self._dictionaries[group], self._spans[group]))
        buffer = pa.allocate_buffer(len(self._head) + sum(size for _, size in spans))
        view, filled = memoryview(buffer).cast("B"), len(self._head)
        view[:filled] = self._head
        fields = [self.schema.get_field_index(name) for name in names] or [0]
        for offset, size in spans:
            for start, stop in self._needed(file, offset, size, fields):
                file.read_into(offset + start, view[filled + start : filled + stop])
            filled += size
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        with as_damage(f"record batch {groups[0] + 1}"):
            table = pa.ipc.open_stream(buffer, options=options).read_all()
            table.validate()
            for column in table.columns:
                check_values(column)
            return table

    def _needed(self, file: StoredFile, offset: int, size: int, fields: list[int]) -> list[Span]:
        """Where the parts of a message that Arrow looks at for these fields start and stop."""
        firsts = self._first_buffers if len(fields) < len(self.schema) else None
        message = _message(file, offset) if firsts and size > _READ_WHOLE else None
        if not firsts or not message or message.type != _BATCH:
            return [(0, size)]
        try:
            starts, sizes = (message.header.column(2, 2, word).tolist() for word in (0, 1))
        except (struct.error, ValueError):  # Arrow will tell what is wrong
            return [(0, size)]
        body = size - message.body_size
        if len(starts) != firsts[-1] or min(starts + sizes) < 0:
            return [(0, size)]
        wanted = (range(firsts[field], firsts[field + 1]) for field in fields)
        ends = (
            (min(starts[b] for b in own), max(starts[b] + sizes[b] for b in own)) for own in wanted
        )
        return [(0, body), *((min(body + a, size), min(body + b, size)) for a, b in ends)]

    @cached_property
    def _first_buffers(self) -> list[int] | None:
        """The number of each field's first buffer, unless a type has no plain count of them."""
        arrays = [_arrays(field.type) for field in self.schema]
        if any(re.match(_UNCOUNTED, str(type)) for own in arrays for type in own):
            return None
        return [0, *accumulate(sum(type.num_buffers for type in own) for own in arrays)]

    def stated_kinds(self, file: StoredFile, names: Sequence[str]) -> dict[str, tuple[Kind, bool]]:
        stated, place = {}, 0
        for field in self.schema if self.rows else ():
            if pa.types.is_primitive(field.type) and place < self._gaps.size:
                gaps = bool(self._gaps[place])
                stated[field.name] = Kind(gaps=gaps), not gaps
            place += len(_arrays(field.type))
        return stated


def _arrays(type: Any) -> list[Any]:
    """The types of the arrays that a column is stored as, depth first."""
    type = getattr(type, "storage_type", type)
    return [type, *(each for n in range(type.num_fields) for each in _arrays(type.field(n).type))]
