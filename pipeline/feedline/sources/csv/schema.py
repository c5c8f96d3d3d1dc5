"""Inferring the columns and their types, and refusing tables that would be misread.

A column's type follows from the union of its cells' traits, so neither the order of the files
nor the places where they are cut can change it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.graph.pace import CHUNK_BYTES
from feedline.loading import lazy
from feedline.sources.csv import cells
from feedline.sources.csv.cells import Style, read_cells
from feedline.sources.csv.header import (
    DELIMITERS,
    FIRST_ROWS,
    Form,
    Layout,
    looks_like_data,
    usual_width,
)
from feedline.sources.csv.rows import split_rows
from feedline.sources.reader import FileSource
from feedline.sources.records import Records, join_records
from feedline.sources.storage.streams import Damaged, Stream
from feedline.sources.tables import sampling
from feedline.sources.tables.kinds import STRUCT, Kind
from feedline.sources.tables.targets import absent_name
from feedline_wire import SpecError

pa, pc = lazy("pyarrow"), lazy("pyarrow.compute")

_TOTAL = re.compile(rb'"?(grand )?(totals?|sum):?"?\s*', re.IGNORECASE)
_TEXT = cells.WORD | cells.LEADING_ZERO
_ODD = cells.FORMATTED | cells.PLACEHOLDER
_OWN_NAME = 1 << 12  # a word that repeats the header
_FRACTION = 1 << 13  # a number whose point cannot stand between thousands
_GROUPED = r"^\s*[+-]?[1-9][0-9]{0,2}\.[0-9]{3}\s*$"
_YEARS = range(1700, 2200)


@dataclass
class Request:
    """What the user asked for."""

    form: Form
    style: Style
    columns: list[str] | None
    types: Mapping[str, str]
    defaults: Mapping[str, Any]


class Survey:
    """Reads the files of a source, or samples of them, and gives the kind of each column."""

    def __init__(self, source: FileSource, request: Request) -> None:
        self._source, self._request = source, request
        self._traits: dict[str, int] = {}
        self._formatted: dict[str, str] = {}
        """An example of a formatted number."""
        self._grouped: dict[str, str] = {}
        """An example of a number such as 1.234, in a file with semicolons."""
        self._layouts: dict[Layout, str] = {}
        """With one file that has it."""
        self._waiting: dict[Layout, list[Records]] = defaultdict(list)
        self._waiting_bytes = 0
        self._problem = "the files are empty, so their columns are unknown; give `names`"

    def kind(self) -> Kind:
        for file, stream, allowance in sampling.sampled_streams(self._source):
            self._read(file, stream, allowance)
        self._take_in()
        return self._conclude()

    def _read(self, file: int, stream: Stream, allowance: int) -> None:
        path = self._source.listing.paths[file]
        try:
            layout, _ = self._source.begin(stream)
        except Damaged as error:  # beside readable files, this one fails when its turn comes
            self._problem = f"{path}: {error}"
            return
        if not layout.names:
            return
        is_new = layout not in self._layouts
        self._layouts.setdefault(layout, path)
        last = Records.none()
        has_quotes = layout.dialect.quotes_in
        for rows in sampling.sampled_rows(
            self._source, file, stream, layout, allowance, has_quotes
        ):
            if is_new and not last.size:
                self._check_top(path, layout, rows.slice(0, FIRST_ROWS))
                self._check_names(path, layout, rows.slice(0, FIRST_ROWS))
            last = rows
            self._waiting[layout].append(rows)
            self._waiting_bytes += len(rows.data)
            if self._waiting_bytes >= CHUNK_BYTES // 2:
                self._take_in()
        if stream.complete:
            self._check_bottom(path, layout, last)

    def _undecided(self, layout: Layout) -> dict[str, int]:
        """The fields whose cells can still change a type, by name."""
        request = self._request
        return {
            name: field
            for field, name in enumerate(layout.names)
            if name not in request.types
            and (request.columns is None or name in request.columns)
            and not self._traits.get(name, 0) & cells.WORD
        }

    def _cells(self, rows: Records, layout: Layout) -> Iterator[tuple[str, Any]]:
        if fields := self._undecided(layout):
            columns, _ = split_rows(rows, layout.dialect, len(layout.names), list(fields.values()))
            yield from zip(fields, columns, strict=True)

    def _take_in(self) -> None:
        for layout, parts in self._waiting.items():
            for name, column in self._cells(join_records(parts), layout):
                # Its first cells are enough to show that a column is text.
                for piece in (column[:8], column) if name not in self._traits else (column,):
                    traits = self._traits_of(name, piece, layout)
                    union = int(np.bitwise_or.reduce(traits))
                    self._traits[name] = self._traits.get(name, 0) | union
                    if union & cells.WORD:
                        break
                    if union & _ODD:
                        example = piece[int(np.argmax(traits & _ODD > 0))].as_py().decode()
                        self._formatted.setdefault(name, example)
        self._waiting.clear()
        self._waiting_bytes = 0

    def _traits_of(self, name: str, column: Any, layout: Layout) -> Any:
        """Those of the cells, and those that only the table around them shows."""
        style = self._request.style
        traits = read_cells(column, style).traits
        if len(words := np.flatnonzero(traits == cells.WORD)):
            traits[words[np.asarray(pc.equal(column.take(words), name.encode()))]] = _OWN_NAME
        if layout.dialect.delimiter == b";" and style.decimal == "." and not style.thousands:
            grouped = np.asarray(pc.match_substring_regex(column, _GROUPED)) & (
                traits == cells.REAL
            )
            if grouped.any():
                self._grouped.setdefault(name, column[int(grouped.argmax())].as_py().decode())
            pointed = np.asarray(pc.match_substring(column, "."))
            traits[pointed & ~grouped & (traits == cells.REAL)] |= _FRACTION
        return traits

    def _check_top(self, path: str, layout: Layout, rows: Records) -> None:
        """Refuses a title above the header, and a row of units below it."""
        form, width = self._request.form, len(layout.names)
        unsure = width == 1 and not form.dialect.delimiter and form.names is None
        for delimiter in DELIMITERS if unsure else [layout.dialect.delimiter]:
            usual = usual_width(rows, layout.dialect._replace(delimiter=delimiter))
            if usual > width:
                raise SpecError(
                    f"{path}: most rows have {usual} fields separated by {delimiter.decode()!r}, "
                    f"but the columns are {list(layout.names)!r:.80}; skip any lines above the "
                    "header with `skip_rows`, or give the `delimiter` or `names`"
                )
        tops = []
        for _, column in self._cells(rows, layout) if rows.size > 2 else ():
            below = int(np.bitwise_or.reduce(read_cells(column[1:], self._request.style).traits))
            if below & cells.NUMBER and not below & ~(cells.NUMBER | cells.GAP):
                tops.append(int(read_cells(column[:1], self._request.style).traits[0]))
        units = {cells.WORD, cells.EMPTY, cells.PLACEHOLDER}
        if len(tops) >= 2 and cells.WORD in tops and set(tops) <= units:
            raise SpecError(
                f"{path}: the row below the header, {_shown(rows, 0)}, has words where the others "
                "have numbers; if it is the real header, give `skip_rows`; if it holds units, "
                "give `skip_rows` and `names`; if it is data, give those columns' `types`"
            )

    def _check_names(self, path: str, layout: Layout, rows: Records) -> None:
        """Refuses a first row that reads like those below it, unless told that it is the header."""
        request, width = self._request, len(layout.names)
        if request.form.header is not None or request.form.names:
            return
        columns, _ = split_rows(rows, layout.dialect, width, list(range(width)))
        named = read_cells(pa.array(layout.names, pa.large_binary()), request.style)
        numbers, recurs = [], False
        for field, (name, column) in enumerate(zip(layout.names, columns, strict=True)):
            below = int(np.bitwise_or.reduce(read_cells(column, request.style).traits))
            if not below & cells.NUMBER or below & cells.WORD:
                recurs |= column.to_pylist().count(name.encode()) > 1
            elif named.traits[field] & cells.NUMBER:
                numbers.append(float(named.reals[field]))
            elif named.traits[field] == cells.WORD and name not in layout.unnamed:
                return
        is_data = recurs and not _repeats_names(layout, columns)
        if not _could_be_names(numbers) if numbers else is_data:
            raise SpecError(f"{path}: {looks_like_data(layout.names)}")

    def _check_bottom(self, path: str, layout: Layout, rows: Records) -> None:
        if rows.size < 3 or len(layout.names) < 2 or layout.names[0] in self._request.types:
            return
        before, label = (rows.item(row).split(layout.dialect.delimiter)[0] for row in (-2, -1))
        if _TOTAL.fullmatch(label) and not _TOTAL.fullmatch(before):
            raise SpecError(
                f"{path}: the last row, {_shown(rows, -1)}, looks like totals; leave it out with "
                f"comment={label.decode()!r}, or keep it with types={{{layout.names[0]!r}: 'str'}}"
            )

    def _conclude(self) -> Kind:
        request = self._request
        if not self._layouts:
            raise SpecError(self._problem)
        found: dict[str, None] = {}
        for layout, path in self._layouts.items():
            if problem := doubled_name(layout, request.columns):
                raise SpecError(f"{path}: {problem}")
            for field, name in enumerate(layout.names):
                if name in layout.unnamed and name not in (request.columns or request.types):
                    if not self._traits.get(name, 0) & ~cells.EMPTY:
                        continue
                    if field:  # a first column without a name is an index, as pandas writes it
                        raise SpecError(
                            f"{path}: column {field + 1} has values but no name; skip any lines "
                            "above the header with `skip_rows`, or give `names` or `columns`"
                        )
                found[name] = None
        names = [name for name in request.columns or found if name in found]
        for layout, path in self._layouts.items():
            if problem := absent_name(layout.names, names, request.defaults):
                raise SpecError(f"{path}: {problem}")
        self._check_formats(names)
        self._check_numbers(names)
        return Kind(STRUCT, parts={name: self._kind(name) for name in found})

    def _check_formats(self, names: list[str]) -> None:
        """Refuses columns that look numeric to a person, and would come out as text."""
        examples = {
            name: self._formatted[name]
            for name in names
            if name in self._formatted
            and self._traits[name] & (cells.NUMBER | cells.FORMATTED)
            and not self._traits[name] & (_TEXT | cells.BOOLEAN)
        }
        if examples:
            raise SpecError(
                f"these columns have cells that are not plain numbers: {examples!r:.300}; explain "
                "them with `decimal`, `thousands` or `missing`, or keep them as text with "
                f"types={dict.fromkeys(examples, 'str')!r:.300}"
            )

    def _check_numbers(self, names: list[str]) -> None:
        """Refuses a header among the rows, and points that may well stand between thousands."""
        numeric = {
            name: traits
            for name in names
            if (traits := self._traits.get(name, 0)) & cells.NUMBER and not traits & _TEXT
        }
        for name in (name for name, traits in numeric.items() if traits & _OWN_NAME):
            raise SpecError(
                f"the column {name!r} has its own name among its numbers, as in files that were "
                "joined with their headers; give `names`, and the header's start as `comment`"
            )
        examples = {name: self._grouped[name] for name in numeric if name in self._grouped}
        if examples and not any(traits & _FRACTION for traits in numeric.values()):
            raise SpecError(
                f"beside semicolons, the point in {examples!r:.300} may stand between thousands; "
                "if it does, give thousands='.' and decimal=','; if not, "
                f"give types={dict.fromkeys(examples, 'float64')!r:.300}"
            )

    def _kind(self, name: str) -> Kind:
        traits = self._traits.get(name, 0)
        values, gaps = traits & ~(cells.GAP | cells.UNREADABLE), bool(traits & cells.GAP)
        if traits & (_TEXT | _OWN_NAME | cells.PLACEHOLDER) or (
            traits & cells.BOOLEAN and values != cells.BOOLEAN
        ):
            return Kind("str")
        if not values:
            has_words = traits & (cells.MARKER | cells.UNREADABLE)
            return Kind("str") if has_words and name not in self._request.defaults else Kind()
        if traits & cells.HUGE and not traits & cells.REAL:
            return Kind("str")
        type = "bool" if values == cells.BOOLEAN else "float64" if traits & cells.REAL else "int64"
        return Kind(type, gaps, bool(traits & cells.INEXACT))


def _could_be_names(numbers: list[float]) -> bool:
    """Years, and numbers at even steps such as wavelengths, do head columns."""
    steps = np.diff(numbers)
    is_series = (steps > 0).all() and (len(numbers) > 2 or numbers == [0, 1])
    are_years = all(number in _YEARS for number in numbers) and steps.all()
    return bool(are_years or (is_series and np.allclose(steps, steps[0], 0.1)))


def _repeats_names(layout: Layout, columns: list[Any]) -> bool:
    """As in files that were joined with their headers."""
    rows = zip(*(column.to_pylist() for column in columns), strict=True)
    return len(columns) > 1 and tuple(map(str.encode, layout.names)) in rows


def _shown(rows: Records, row: int) -> str:
    return f"{rows.item(row).decode(errors='replace').strip()!r:.80}"


def doubled_name(layout: Layout, wanted: Any) -> str | None:
    counts = Counter(name for name in layout.names if wanted is None or name in wanted)
    for name in (name for name, count in counts.items() if count > 1):
        return (
            f"several columns are called {name!r}; skip any lines above the header with "
            "`skip_rows`, or give `names` and header=True"
        )
    return None
