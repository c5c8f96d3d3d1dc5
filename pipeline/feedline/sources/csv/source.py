"""`from_csv`: a dict for each row of a table."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Dense
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.expr.outcome import Outcome
from feedline.graph.arguments import derived, flag, integer, text
from feedline.graph.scope import current_scope
from feedline.sources import lines
from feedline.sources.csv import arguments as table
from feedline.sources.csv.cells import Style, Target, convert, narrowed
from feedline.sources.csv.header import Form, Layout, read_header
from feedline.sources.csv.rows import Dialect, cut_rows, split_rows
from feedline.sources.csv.schema import Request, Survey, absent_name, check_names, doubled_name
from feedline.sources.listing import pin_key
from feedline.sources.reader import Cut, FileSource
from feedline.sources.records import Records, as_bytes, binary_array, output_rows
from feedline.sources.streams import Damaged, Stream
from feedline_wire import SpecError

_KERNEL_FROM = 1 << 20  # stored bytes; a smaller table is read before numba is even loaded
_NOT_FOR_INFERENCE = ("columns", "name", "num_parallel_reads", "seed", "shuffle_files")


class FromCsv(FileSource, op="from_csv"):
    """The rows of CSV files, as dicts by column name."""

    unit = "line"

    columns: list[str] | None = table.column_names()
    types: dict[str, str] | None = table.column_types()
    defaults: dict[str, Any] | None = table.column_defaults()
    delimiter: str | None = table.character(None)
    header: bool | None = flag(default=None)
    names: list[str] | None = table.column_names()
    missing: list[str] | None = table.markers()
    skip_rows: int = integer(minimum=0, default=0)
    comment: str | None = text(default=None)
    quote: str = table.character('"', may_be_empty=True)
    decimal: str = table.character(".")
    thousands: str | None = table.character(None, is_ascii=False)
    encoding: str = lines.encoding_argument()
    inferred: tuple[str, dict[str, str]] | None = derived()
    """The arguments that the columns' dtypes were found for, and those dtypes."""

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
        spec = super().prepare()
        if spec is None:
            dtypes = self._inferred_dtypes()
            spec = {name: ArraySpec(dtypes[name]) for name in self.columns or dtypes}
        elif self.names is not None:
            check_names(self._request, self.names)
        for name, default in (self.defaults or {}).items():
            if name in spec and not _holds(spec[name].dtype, default):
                raise SpecError(
                    f"`defaults`: the column {name!r} is {spec[name]!r}, which cannot hold "
                    f"{default!r}; give another default, or another type in `types`"
                )
        return spec

    def _inferred_dtypes(self) -> dict[str, str]:
        basis = pin_key({k: v for k, v in self.arguments().items() if k not in _NOT_FOR_INFERENCE})
        if self.inferred is not None:
            known_basis, known = self.inferred
            if known_basis == basis and known.keys() >= set(self.columns or ()):
                return known
        # Pairs, since a store may reorder the keys of an object.
        pairs = current_scope().pin(
            pin_key("csv", basis, self.columns),
            lambda: [list(pair) for pair in Survey(self, self._request).dtypes().items()],
        )
        dtypes = {name: dtype for name, dtype in pairs}  # noqa: C416
        self.settle(inferred=(basis, dtypes))
        return dtypes

    @cached_property
    def _request(self) -> Request:
        marks = (self.delimiter, self.quote, self.comment)
        delimiter, quote, comment = ((mark or "").encode(errors="replace") for mark in marks)
        names = None if self.names is None else tuple(self.names)
        missing = None if self.missing is None else tuple(self.missing)
        return Request(
            Form(Dialect(delimiter, quote, comment), names, self.header, self.skip_rows),
            Style(missing, self.decimal, self.thousands or ""),
            self.columns,
            self.types or {},
            self.defaults or {},
        )

    @cached_property
    def _targets(self) -> list[Target]:
        request = self._request
        return [
            Target(name, leaf.dtype, name in request.types, request.defaults.get(name))
            for name, leaf in self.spec.items()
        ]

    def contents(self, stored: Stream) -> Stream:
        return lines.as_utf8(super().contents(stored), self.encoding)

    def begin(self, stream: Stream) -> tuple[Layout, int]:
        layout, passed = read_header(stream, self._request.form)
        spec = getattr(self, "spec", None)  # it has none yet while its types are inferred
        if spec and layout.names and tuple(spec) != layout.names:
            defaults = self._request.defaults
            if problem := doubled_name(layout, spec) or absent_name(layout, spec, defaults):
                raise Damaged(problem)
        return layout, passed

    def cut(self, stream: Stream, layout: Layout, size: int) -> Cut:
        return cut_rows(stream, layout.dialect, size, keep_gaps=bool(self.defaults))

    def decode(self, records: Records, layout: Layout) -> Outcome:
        field_of = {name: field for field, name in enumerate(layout.names)}
        if plain := self._plain_numbers(records, layout, field_of):
            return Outcome(plain, {})
        present = [target.name for target in self._targets if target.name in field_of]
        fields = [field_of[name] for name in present]
        split, errors = split_rows(records, layout.dialect, len(layout.names), fields)
        cells = dict(zip(present, split, strict=True))
        rows = np.delete(np.arange(records.size), list(errors))
        columns: dict[str, Column] = {}
        misfits: dict[int, str] = {}
        for target in self._targets:
            binary = cells[target.name] if target.name in cells else _empty_cells(len(rows))
            columns[target.name], found = convert(binary, target, self._request.style)
            misfits = found | misfits if found else misfits
        if misfits:
            kept = np.delete(np.arange(len(rows)), list(misfits))
            columns = {name: column.take(kept) for name, column in columns.items()}
            errors.update((int(rows[row]), cause) for row, cause in misfits.items())
        return Outcome(columns, errors)

    @cached_property
    def _may_be_plain(self) -> bool:
        numeric = all(target.dtype.kind in "iuf" for target in self._targets)
        return numeric and self._request.style.is_plain and sum(self.listing.sizes) >= _KERNEL_FROM

    def _plain_numbers(
        self, records: Records, layout: Layout, field_of: dict[str, int]
    ) -> dict[str, Column] | None:
        """The columns, if every cell is a plain number that fits. Several times Arrow's speed."""
        dialect = layout.dialect
        if not self._may_be_plain or dialect.quotes_in(records.data) or dialect.delimiter == b".":
            return None
        if dialect.padded or not field_of.keys() >= self.spec.keys():
            return None
        from feedline.sources.kernels import plain_numbers as kernel

        kinds, places = [kernel.UNUSED] * len(layout.names), [0] * len(layout.names)
        totals = {kernel.INTEGER: 0, kernel.REAL: 0}
        for target in self._targets:
            field = field_of[target.name]
            kinds[field] = kind = kernel.REAL if target.dtype.kind == "f" else kernel.INTEGER
            places[field] = totals[kind]
            totals[kind] += 1
        integers = output_rows(totals[kernel.INTEGER], records.size, np.int64)
        reals = output_rows(totals[kernel.REAL], records.size, np.float64)
        rows = as_bytes(records.data), records.starts, records.stops, dialect.delimiter[0]
        space = np.empty(len(kinds) + 64, np.int64)
        if not kernel.parse_rows(*rows, np.array(kinds), np.array(places), integers, reals, space):
            return None
        columns: dict[str, Column] = {}
        for target in self._targets:
            field = field_of[target.name]
            values = (reals if kinds[field] == kernel.REAL else integers)[places[field]]
            values = values[: records.size]
            if target.default is not None and kinds[field] == kernel.REAL:
                values[np.isnan(values)] = target.default
            if values.dtype != target.dtype:
                values, overflow = narrowed(values, target.dtype)
                if overflow.any():
                    return None
            columns[target.name] = Dense(values)
        return columns


def _empty_cells(count: int) -> Any:
    return binary_array(b"", np.zeros(count + 1, np.int64))


def _holds(dtype: np.dtype[Any], value: Any) -> bool:
    kinds = {str: "US", bytes: "S", float: "f"}.get(type(value), "biuf")
    if dtype.kind not in kinds or dtype.kind in "US":
        return dtype.kind in kinds
    return not narrowed(np.array([value]), dtype)[1].any()
