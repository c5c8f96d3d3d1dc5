"""The row groups of a Parquet file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from feedline.graph.pace import CHUNK_BYTES, MOST_ROWS
from feedline.loading import lazy
from feedline.remembering import cached_property
from feedline.sources.columnar import int96
from feedline.sources.columnar.layout import Extremes, Layout, as_damage, check_values
from feedline.sources.columnar.statistics import Statistics, statistics_of
from feedline.sources.storage.stored import StoredFile
from feedline.sources.storage.streams import Damaged
from feedline.sources.tables.arrow import text_family
from feedline.sources.tables.kinds import Kind
from feedline.sources.tables.targets import EXACT

pa, pq = lazy("pyarrow"), lazy("pyarrow.parquet")

MAGIC = b"PAR1"
_PHYSICAL = {"BOOLEAN": "?", "INT32": "<i4", "INT64": "<i8", "FLOAT": "<f4", "DOUBLE": "<f8"}
_UNITS = {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


class ParquetLayout(Layout):
    def __init__(
        self, file: StoredFile, wanted: Sequence[str] | None, types: Mapping[str, str]
    ) -> None:
        self._statistics: list[list[Statistics]] | None = None
        with as_damage("the Parquet footer"):
            self._metadata = metadata = pq.read_metadata(file)
            self._int96_unit = "ns"
            self.schema = self._open(file).schema_arrow
            self._int96 = self._int96_leaves(file, wanted)
            # Spark writes microseconds as INT96, and dates that nanoseconds cannot reach.
            by_spark = any(key.startswith(b"org.apache.spark.") for key in metadata.metadata or ())
            if self._int96 and (by_spark or int96.are_declared_coarser(self._int96, types)):
                self._int96_unit = "us"
                self.schema = self._open(file).schema_arrow
            groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
            self.nbytes = [group.total_byte_size for group in groups]
            # Arrow's accessors for a column's own size can abort on a damaged footer.
            if wanted and all(map(self._is_fixed_width, wanted)):
                self.nbytes = [8 * len(wanted) * group.num_rows for group in groups]
        self.rows = [max(group.num_rows, 0) for group in groups]
        if 0 < metadata.num_rows < sum(self.rows):  # some writers leave the total at 0
            raise Damaged("the Parquet footer is damaged: its counts of rows disagree")

    def _is_fixed_width(self, name: str) -> bool:
        fields = self.schema.get_all_field_indices(name)
        return all(pa.types.is_primitive(self.schema.field(i).type) for i in fields)

    def _int96_leaves(self, file: StoredFile, wanted: Sequence[str] | None) -> list[str]:
        if not any(column.physical_type == "INT96" for column in self._metadata.schema):
            return []
        schemas = self.schema, self._open(file, int96_unit=int96.SAFE_UNIT).schema_arrow
        chosen = [i for i, name in enumerate(self.schema.names) if not wanted or name in wanted]
        return int96.names_of(*(schema.empty_table().select(chosen) for schema in schemas))

    def _open(self, file: StoredFile, buffer_size: int = 0, int96_unit: str = "") -> Any:
        return pq.ParquetFile(
            file,
            metadata=self._metadata,
            buffer_size=buffer_size,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit or self._int96_unit,
            page_checksum_verification=True,
        )

    def read(self, file: StoredFile, groups: range, names: Sequence[str]) -> Any:
        with as_damage(f"row group {groups[0] + 1}"):
            table = self._open(file).read_row_groups(groups, names, use_threads=False)
            self._check_times(file, groups, table)
            return _checked(table)

    def stream(self, file: StoredFile, group: int, names: Sequence[str]) -> Iterator[Any]:
        with as_damage(f"row group {group + 1}"):
            are_times_checked = False
            for table in self._batches(file, group, names):
                are_times_checked = are_times_checked or self._check_times(file, [group], table)
                yield _checked(table)

    def _batches(
        self, file: StoredFile, group: int, names: Sequence[str], int96_unit: str = ""
    ) -> Iterator[Any]:
        rows = 4 * CHUNK_BYTES * self.rows[group] // max(self.nbytes[group], 1)
        reader = self._open(file, CHUNK_BYTES // 8, int96_unit)
        # One group's pages are read in turn, so Arrow shares out its columns instead.
        for batch in reader.iter_batches(min(max(rows, 1), MOST_ROWS), [group], names):
            yield pa.Table.from_batches([batch])

    def _check_times(self, file: StoredFile, groups: Sequence[int], table: Any) -> bool:
        """Reads the groups' INT96 columns again if the table raises a doubt, and says if it did."""
        if not self._int96:
            return False
        holders = int96.holders(table.column_names, self._int96)
        if not int96.may_have_wrapped(table.select(holders), self._int96, self._int96_unit):
            return False
        for group in groups:
            for again in self._batches(file, group, holders, int96.SAFE_UNIT):
                if overflow := int96.overflow_in(again, self._int96, self._int96_unit):
                    raise Damaged(f"row group {group + 1} cannot be read: {overflow}")
        return True

    @cached_property
    def _flat(self) -> dict[str, tuple[int, Any]]:
        """The number and the description of each column that is not nested."""
        columns = map(self._metadata.schema.column, range(self._metadata.num_columns))
        return {each.name: (i, each) for i, each in enumerate(columns) if each.name == each.path}

    def _chunks(self, file: StoredFile, name: str) -> list[Statistics] | None:
        if name not in self._flat:
            return None
        if self._statistics is None:
            groups = statistics_of(file)
            widths = [self._metadata.num_columns] * len(self.rows)
            self._statistics = groups if list(map(len, groups)) == widths else []
        chunks = [group[self._flat[name][0]] for group in self._statistics]
        return chunks if len(chunks) == len(self.rows) else None

    def stated_kinds(self, file: StoredFile, names: Sequence[str]) -> dict[str, tuple[Kind, bool]]:
        return {
            name: _stated(type, chunks)
            for name in names
            if pa.types.is_primitive(type := self.schema.field(name).type)
            and (chunks := self._chunks(file, name)) is not None
        }

    def extremes(self, file: StoredFile, name: str) -> Extremes | None:
        type = self.schema.field(name).type
        type = type.value_type if pa.types.is_dictionary(type) else type
        with suppress(Damaged, pa.ArrowException, ValueError):
            if not (chunks := self._chunks(file, name)):
                return None
            stored = _stored_as(type, self._flat[name][1])
            stated = [len(chunk.extremes) == 2 for chunk in chunks]
            blank = bytes(stored.itemsize if stored else 0)
            pairs = [c.extremes if len(c.extremes) == 2 else [blank] * 2 for c in chunks]
            low, high = (_decoded(each, stored, type) for each in zip(*pairs, strict=True))
            nulls = np.array([-1 if chunk.nulls is None else chunk.nulls for chunk in chunks])
            return Extremes(low, high, np.array(stated), nulls != self.rows, nulls != 0)
        return None


def _stored_as(type: Any, column: Any) -> np.dtype[Any] | None:
    """The dtype of a column's statistics; None for strings. Other types raise `ValueError`."""
    if column.physical_type == "BYTE_ARRAY" and text_family(type):
        return None
    plain = pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_boolean(type)
    # Arrow may restore a unit other than the stored one.
    is_time = pa.types.is_date32(type) or (
        pa.types.is_timestamp(type)
        and f"timeUnit={_UNITS.get(type.unit)}" in str(column.logical_type)
    )
    if not (plain or is_time) or not (code := _PHYSICAL.get(column.physical_type)):
        raise ValueError(type)
    return np.dtype(code.replace("i", "u") if pa.types.is_unsigned_integer(type) else code)


def _decoded(values: Sequence[bytes], stored: np.dtype[Any] | None, type: Any) -> Any:
    if stored is None:  # a bound that was cut short may not be UTF-8, which Arrow then refuses
        binary = pa.array(values, pa.large_binary())
        return binary.cast(pa.large_string()) if text_family(type) == "str" else binary
    if set(map(len, values)) != {stored.itemsize}:
        raise ValueError(values)
    return pa.array(np.frombuffer(b"".join(values), stored)).cast(type)


def _stated(type: Any, chunks: list[Statistics]) -> tuple[Kind, bool]:
    gaps, is_sure = any(c.nulls for c in chunks), all(c.nulls is not None for c in chunks)
    if not pa.types.is_integer(type) or type.bit_width < 64:
        return Kind(gaps=gaps), is_sure
    signed = pa.types.is_signed_integer(type)
    extremes = (int.from_bytes(e, "little", signed=signed) for c in chunks for e in c.extremes)
    inexact = any(abs(extreme) > EXACT for extreme in extremes)
    return Kind(gaps=gaps, inexact=inexact), is_sure and all(len(c.extremes) == 2 for c in chunks)


def _checked(table: Any) -> Any:
    """Parquet's reader takes any bytes for text."""
    for column in table.columns:
        if "string" in str(column.type):
            check_values(column)
    return table
