"""The row groups of a Parquet file."""

from collections.abc import Iterator, Sequence
from typing import Any

from feedline.graph.pace import CHUNK_BYTES, MOST_ROWS
from feedline.loading import lazy
from feedline.sources.columnar.layout import Layout, as_damage
from feedline.sources.columnar.statistics import Statistics, statistics_of
from feedline.sources.stored import StoredFile
from feedline.sources.streams import Damaged
from feedline.sources.tables.kinds import Kind
from feedline.sources.tables.targets import EXACT

pa, pq = lazy("pyarrow"), lazy("pyarrow.parquet")

MAGIC = b"PAR1"


class ParquetLayout(Layout):
    def __init__(self, file: StoredFile) -> None:
        with as_damage("the Parquet footer"):
            self._metadata = metadata = pq.read_metadata(file)
            # Spark writes microseconds as INT96, and dates that nanoseconds cannot reach.
            by_spark = any(key.startswith(b"org.apache.spark.") for key in metadata.metadata or ())
            self._int96_unit = "us" if by_spark else "ns"
            self.schema = self._open(file).schema_arrow
            groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        self.rows = [max(group.num_rows, 0) for group in groups]
        if 0 < metadata.num_rows < sum(self.rows):  # some writers leave the total at 0
            raise Damaged("the Parquet footer is damaged: its counts of rows disagree")
        self.nbytes = [group.total_byte_size for group in groups]

    def _open(self, file: StoredFile, buffer_size: int = 0) -> Any:
        return pq.ParquetFile(
            file,
            metadata=self._metadata,
            buffer_size=buffer_size,
            pre_buffer=False,
            coerce_int96_timestamp_unit=self._int96_unit,
            page_checksum_verification=True,
        )

    def read(self, file: StoredFile, groups: range, names: Sequence[str]) -> Any:
        with as_damage(f"row group {groups[0] + 1}"):
            table = self._open(file).read_row_groups(groups, names, use_threads=False)
            return _checked(table)

    def stream(self, file: StoredFile, group: int, names: Sequence[str]) -> Iterator[Any]:
        rows = 4 * CHUNK_BYTES * self.rows[group] // max(self.nbytes[group], 1)
        with as_damage(f"row group {group + 1}"):
            reader = self._open(file, CHUNK_BYTES // 8)
            # One group's pages are read in turn, so Arrow shares out its columns instead.
            for batch in reader.iter_batches(min(max(rows, 1), MOST_ROWS), [group], names):
                yield _checked(pa.Table.from_batches([batch]))

    def stated_kinds(self, file: StoredFile, names: Sequence[str]) -> dict[str, tuple[Kind, bool]]:
        columns = list(map(self._metadata.schema.column, range(self._metadata.num_columns)))
        flat = {column.name: i for i, column in enumerate(columns) if column.name == column.path}
        types = {name: self.schema.field(name).type for name in names if name in flat}
        types = {name: type for name, type in types.items() if pa.types.is_primitive(type)}
        groups = statistics_of(file) if types else []
        if any(len(group) != len(columns) for group in groups):
            return {}
        return {
            name: _stated(type, [group[flat[name]] for group in groups])
            for name, type in types.items()
        }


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
            column.validate(full=True)
    return table
