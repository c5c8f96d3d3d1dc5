"""`from_csv`: a dict for each row of a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.expr.outcome import Outcome
from feedline.graph.arguments import flag, integer, text
from feedline.remembering import cached_property
from feedline.sources import lines
from feedline.sources.csv.arguments import character, markers
from feedline.sources.csv.cells import Style, convert
from feedline.sources.csv.header import DELIMITERS, Form, Layout, read_header
from feedline.sources.csv.quick import split_quickly
from feedline.sources.csv.rows import Dialect, cut_rows, split_rows
from feedline.sources.csv.schema import Request, Survey, doubled_name
from feedline.sources.reader import Cut, FileSource
from feedline.sources.records import Records, binary_array
from feedline.sources.small_files import Alike
from feedline.sources.storage.streams import Damaged, Stream
from feedline.sources.tables.arguments import column_names
from feedline.sources.tables.kinds import STRUCT, Kind
from feedline.sources.tables.targets import Table, absent_name
from feedline_wire import SpecError

_KERNEL_FROM = 1 << 20  # stored bytes; a smaller table is read before numba is even loaded


class FromCsv(Table, FileSource, op="from_csv"):
    """The rows of CSV files, as dicts by column name."""

    unit = "line"

    delimiter: str | None = character(None)
    header: bool | None = flag(default=None)
    names: list[str] | None = column_names()
    missing: list[str] | None = markers()
    skip_rows: int = integer(minimum=0, default=0)
    comment: str | None = text(default=None)
    quote: str = character('"', may_be_empty=True)
    decimal: str = character(".")
    thousands: str | None = character(None, is_ascii=False)
    date_format: str | None = text(default=None)
    encoding: str = lines.encoding_argument()

    @classmethod
    def spec_without_files(cls, arguments: Mapping[str, Any]) -> Tree | None:
        def given(key: str) -> Any:
            value = arguments.get(key)
            return None if value is None else cls.declared()[key].metadata["convert"](value)

        names, types = given("columns") or given("names"), given("types") or {}
        if names is None or not types.keys() >= set(names):
            return None
        return {name: ArraySpec(types[name]) for name in names}

    def prepare(self) -> Tree:
        if self.delimiter == self.quote or self.decimal == self.thousands:
            raise SpecError("`delimiter` must differ from `quote`, and `decimal` from `thousands`")
        FileSource.prepare(self)
        return self.row.spec()

    def survey(self) -> dict[str, Any]:
        if self.spec_without_files(self.arguments()) is None:
            return {"kind": Survey(self, self._request).kind().to_json()}
        names = self.names or [*(self.types or ()), *(self.defaults or ())]
        return {"kind": Kind(STRUCT, parts=dict.fromkeys(names, Kind())).to_json()}

    @cached_property
    def _request(self) -> Request:
        marks = (self.delimiter, self.quote, self.comment)
        delimiter, quote, comment = ((mark or "").encode(errors="replace") for mark in marks)
        names = None if self.names is None else tuple(self.names)
        missing = None if self.missing is None else tuple(self.missing)
        return Request(
            Form(Dialect(delimiter, quote, comment), names, self.header, self.skip_rows),
            Style(missing, self.decimal, self.thousands or "", self.date_format),
            self.columns,
            self.types or {},
            self.defaults or {},
        )

    def contents(self, stored: Stream) -> Stream:
        return lines.as_utf8(super().contents(stored), self.encoding)

    def begin(self, stream: Stream) -> tuple[Layout, int]:
        layout, passed = read_header(stream, self._request.form)
        spec = getattr(self, "spec", None)  # it has none yet while its types are inferred
        if spec and layout.names and tuple(spec) != layout.names:
            defaults = self._request.defaults
            if problem := doubled_name(layout, spec) or absent_name(layout.names, spec, defaults):
                raise Damaged(problem)
        return layout, passed

    def alike(self, head: bytes, layout: Layout, passed: int) -> Alike | None:
        # With several delimiters or a quote in the header, the rows below it have a say.
        is_clear = sum(mark in head for mark in DELIMITERS) < 2 and not layout.dialect.quotes_in(
            head
        )
        has_header = self.header or (self.header is None and self.names is None)
        if not (has_header and head.endswith(b"\n") and (self.delimiter or is_clear)):
            return None
        if not layout.names or (self.names and not self.delimiter):
            return None
        return Alike(head, layout, passed, layout.dialect.quote)

    def cut(self, stream: Stream, layout: Layout, size: int) -> Cut:
        return cut_rows(stream, layout.dialect, size, keep_gaps=bool(self.defaults))

    def decode(self, records: Records, layout: Layout) -> Outcome:
        targets, style = self.row.parts, self._request.style
        fields = {name: field for field, name in enumerate(layout.names) if name in targets}
        errors: dict[int, str] = {}
        cells = None
        if self._is_large:
            cells = split_quickly(records, layout, fields, targets if style.is_plain else {})
        if cells is None:
            width = len(layout.names)
            split, errors = split_rows(records, layout.dialect, width, list(fields.values()))
            cells = dict(zip(fields, split, strict=True))
        count = records.size - len(errors)
        columns: dict[str, Column] = {}
        misfits: dict[int, str] = {}
        for name, target in targets.items():
            if isinstance(column := cells.get(name), Dense):
                columns[name] = column
                continue
            columns[name], found = convert(
                _empty_cells(count) if column is None else column, target, style
            )
            misfits = found | misfits if found else misfits
        if misfits:
            rows = np.delete(np.arange(records.size), list(errors))
            kept = np.delete(np.arange(count), list(misfits))
            columns = {name: column.take(kept) for name, column in columns.items()}
            errors.update((int(rows[row]), cause) for row, cause in misfits.items())
        return Outcome(columns, errors)

    @cached_property
    def _is_large(self) -> bool:
        return sum(self.listing.sizes) >= _KERNEL_FROM


def _empty_cells(count: int) -> Any:
    return binary_array(b"", np.zeros(count + 1, np.int64))
