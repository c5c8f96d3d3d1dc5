"""`from_parquet`: a dict for each row of Parquet or Arrow files."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from feedline.elements.block import Block, concat_blocks
from feedline.elements.segments import Indices
from feedline.graph.fingerprint import digest
from feedline.graph.pace import MOST_ROWS
from feedline.loading import lazy
from feedline.remembering import cached_property
from feedline.sources.columnar import ipc, parquet
from feedline.sources.columnar.layout import Layout, as_damage
from feedline.sources.columnar.partitions import partitions_of
from feedline.sources.storage.stored import StoredFile
from feedline.sources.storage.streams import Damaged
from feedline.sources.tables import arrow, sampling
from feedline.sources.tables.counted import Contents, CountedTable, Share, runs_of
from feedline.sources.tables.kinds import STRUCT, Kind, merged
from feedline.sources.tables.values import kind_of_values

pa = lazy("pyarrow")

# What Hugging Face, Spark and people leave beside the data.
_COMPANION = re.compile(
    r".*(\.(json|md|txt|ya?ml|lock|crc|py)|[/\\](README|LICENSE|cache-[0-9a-f]{16}[^/\\]*\.arrow))"
)


class _Piece(NamedTuple):
    start: int
    stop: int
    table: Any
    """Or, as `str`, why these rows cannot be read."""


class FromParquet(CountedTable, op="from_parquet"):
    """The rows of Parquet or Arrow files, as dicts by column name."""

    @cached_property
    def partitions(self) -> list[dict[str, Any]]:
        return partitions_of(self.files, self.listing.paths)

    def data_identity(self) -> Any:
        return {**self.listing.identity, "partitions": digest(self.partitions)}

    def layout(self, file: int) -> Layout:
        with StoredFile(self.listing, file) as stored:
            head = stored.read_at(0, 8)
            if head.startswith(parquet.MAGIC):
                return parquet.ParquetLayout(stored, self.columns, self.types or {})
            if head.startswith((ipc.FILE_MAGIC, ipc.STREAM_MAGIC)):
                return ipc.IpcLayout(stored)
        raise Damaged(f"this is no Parquet or Arrow file: it starts with {head!r}")

    def _names(self, layout: Layout) -> list[str]:
        return list(filter(self.wants, layout.schema.names))

    def inspect(self, file: int) -> Contents:
        path = self.listing.paths[file]
        if _COMPANION.fullmatch(path) and path not in np.atleast_1d(self.files):
            return Contents(Kind(), 0)
        with as_damage("the file"):
            return self._inspect(file, self.layout(file))

    def _inspect(self, file: int, layout: Layout) -> Contents:
        for name, count in Counter(self._names(layout)).items():
            if count > 1:
                raise Damaged(f"several columns are called {name!r}; choose others with `columns`")
        parts, unsure = dict.fromkeys(layout.schema.names, Kind()), []
        types = {name: layout.schema.field(name).type for name in self._names(layout)}
        parts |= {name: arrow.kind_of(pa.nulls(0, type), name) for name, type in types.items()}
        undecided = [name for name in types if arrow.depends_on_values(parts[name], types[name])]
        with StoredFile(self.listing, file) as stored:
            stated = layout.stated_kinds(stored, undecided)
        for name in undecided:
            more, is_sure = stated.get(name, (Kind(), False))
            parts[name] = replace(parts[name], gaps=more.gaps, inexact=more.inexact)
            unsure += [] if is_sure else [name]
        for table in self._samples(file, layout, unsure) if unsure else ():
            for name in unsure:
                parts[name] = merged([parts[name], arrow.kind_of(table[name], name)])
        for name, value in self.partitions[file].items():
            parts.setdefault(name, kind_of_values([value]))
        return Contents(Kind(STRUCT, parts=parts), sum(layout.rows), layout.damage)

    @cached_property
    def _allowances(self) -> dict[int, int]:
        """How many decoded bytes of each file to look at."""
        files = sampling.sampled_files(self.listing)
        whole = sampling.is_small(self.listing)
        total, sizes = max(sum(self.listing.sizes[file] for file in files), 1), self.listing.sizes
        budget = sampling.MOST_DECODED if whole else sampling.SAMPLED_BYTES
        return {file: budget * sizes[file] // total for file in files}

    def _samples(self, file: int, layout: Layout, names: list[str]) -> Iterator[Any]:
        left, parts = self._allowances.get(file, 0), layout.parts
        step = -(-len(parts) // sampling.PLACES)
        for part in (part for first in range(step) for part in parts[first::step]):
            with closing(self._pieces(file, layout, part, names)) as pieces:
                while left > 0 and (piece := next(pieces, None)):
                    if not isinstance(piece.table, str):
                        left -= piece.table.nbytes
                        yield piece.table

    def _pieces(self, file: int, layout: Layout, groups: range, names: list[str]) -> Any:
        """The rows of these groups, in order. Damage costs the rest of its own group."""
        start, stop = int(layout.starts[groups.start]), int(layout.starts[groups.stop])
        with StoredFile(self.listing, file) as stored:
            if len(groups) > 1:
                with suppress(Damaged):
                    if len(table := layout.read(stored, groups, names)) == stop - start:
                        yield _Piece(start, stop, table)
                        return
            for group in (group for group in groups if layout.rows[group]):
                stop, cause = int(layout.starts[group + 1]), "the file has not the rows it states"
                try:
                    tables = (
                        layout.stream(stored, group, names)
                        if layout.is_large(group)
                        else [layout.read(stored, range(group, group + 1), names)]
                    )
                    for table in tables:
                        if start + len(table) > stop:
                            break
                        yield _Piece(start, start + len(table), table)
                        start += len(table)
                except Damaged as error:
                    cause = str(error)
                if start < stop:
                    yield _Piece(start, stop, cause)
                start = stop

    def _block(self, file: int, rows: Indices, table: Any) -> Block:
        if isinstance(table, str):
            return self.failed(file, rows, table)
        arrays = {
            name: pa.repeat(value, len(rows))
            for name, value in self.partitions[file].items()
            if self.wants(name)
        }
        arrays.update(zip(table.column_names, table.columns, strict=True))
        return self.block(file, rows, arrow.convert(arrays, len(rows), self.row))

    def shares(self, file: int, layout: Layout, start: int) -> Iterator[Share]:
        def converted(piece: _Piece, first: int, stop: int) -> Block:
            table = piece.table
            if not isinstance(table, str):
                table = table.slice(first - piece.start, stop - first)
            return self._block(file, np.arange(first, stop), table)

        def conversions(groups: range, step: int) -> Iterator[Share]:
            for piece in self._pieces(file, layout, groups, self._names(layout)):
                for first in range(max(piece.start, start), piece.stop, step):
                    yield first, partial(converted, piece, first, min(first + step, piece.stop))

        def whole(groups: range) -> Block:
            return concat_blocks([work() for _, work in conversions(groups, 2 * MOST_ROWS)])

        for groups in layout.parts:
            if layout.starts[groups.stop] <= start:
                continue
            if layout.is_large(groups[-1]):
                yield from conversions(groups, MOST_ROWS)
            else:
                yield max(int(layout.starts[groups.start]), start), partial(whole, groups)

    def gather(self, file: int, rows: Indices) -> Block:
        def index() -> tuple[Layout, Indices]:
            layout = self.layout(file)
            return layout, layout.starts[[groups.start for groups in layout.parts]]

        def keep(groups: range) -> tuple[Indices, list[_Piece]]:
            pieces = [*map(self._kept, self._pieces(file, layout, groups, self._names(layout)))]
            return np.array([piece.start for piece in pieces]), pieces

        layout, part_starts = self.scratch.once(file, index)
        taken = []
        for part, within in runs_of(part_starts, rows):
            starts, pieces = self.once((file, part), partial(keep, layout.parts[part]))
            for place, chosen in runs_of(starts, within):
                start, _, table = pieces[place]
                taken.append(
                    (chosen, table if isinstance(table, str) else table.take(chosen - start))
                )
        blocks = []
        for cause, run in groupby(taken, lambda pair: isinstance(pair[1], str) and pair[1]):
            places, tables = zip(*run, strict=True)
            blocks.append(
                self._block(file, np.concatenate(places), cause or pa.concat_tables(tables))
            )
        return concat_blocks(blocks)

    def _kept(self, piece: _Piece) -> _Piece:
        if isinstance(piece.table, str):
            return piece
        table = pa.table(list(map(arrow.plain, piece.table.columns)), piece.table.column_names)
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
        mapped = self.scratch.keep([data := sink.getvalue()], len(data))
        return piece._replace(table=pa.ipc.open_stream(pa.py_buffer(mapped)).read_all())
