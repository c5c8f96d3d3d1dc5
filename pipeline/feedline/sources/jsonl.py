"""`from_jsonl`: a dict for each line that holds a JSON object.

Arrow reads a run of lines at once if all of them fit the columns. Any other run is read by
Python's parser, line by line, which decides what each line means.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np

from feedline.elements.tree import Tree, leaves
from feedline.expr.outcome import Outcome
from feedline.loading import lazy
from feedline.remembering import cached_property
from feedline.sources import lines
from feedline.sources.reader import Cut, FileSource
from feedline.sources.records import Records, as_bytes, buffers_of
from feedline.sources.storage.streams import Stream
from feedline.sources.tables import arrow, sampling
from feedline.sources.tables.kinds import GAP, ITEM, LIST, NULL, STRUCT, Kind, merged
from feedline.sources.tables.targets import EXACT, Table, Target
from feedline.sources.tables.values import array_of, arrow_type, kind_of_values
from feedline_wire import SpecError

pa, pa_json = lazy("pyarrow"), lazy("pyarrow.json")

_OPEN, _CLOSE, _SPACE = b"{} "
MOST_KEYS = 4096
_FIRST_LINES = 64  # from which the kinds are guessed that Arrow then tries on the rest
_PARSED_AT_ONCE = 1 << 18  # bytes; Arrow's notes on them then stay in the cache
_FEWEST_PARSED = 512  # lines at once, as each column has a cost for each such step
_WORTH_ARROW = 1 << 12  # bytes
_MOST_CELLS = 1 << 23  # in one step: many rare keys would multiply the memory that lines take


class FromJsonl(Table, lines.LineSource, op="from_jsonl"):
    """The objects in JSON Lines files, as dicts."""

    encoding: str = lines.encoding_argument()

    def prepare(self) -> Tree:
        FileSource.prepare(self)
        return self.row.spec()

    def cut(self, stream: Stream, layout: bool, size: int) -> Cut:
        data = lines.peek_lines(stream, size)
        ends = lines.line_ends(data, layout)
        records, passed = lines.cut_at(stream, data, ends[: self._most_lines()], layout)
        if records.data:
            spaced = np.flatnonzero(as_bytes(data)[records.starts] <= _SPACE).tolist()
            records = records.without([row for row in spaced if records.item(row).isspace()])
        return Cut(records, passed)

    def _most_lines(self) -> int | None:
        return max(_MOST_CELLS // self._width, 1) if "row" in vars(self) else None

    @cached_property
    def _width(self) -> int:
        return max(len(leaves(self.row.spec())), 1)

    def survey(self) -> dict[str, Any]:
        kind, problem = Kind(), "the files are empty, so their columns are unknown"
        for file, stream, most in sampling.sampled_streams(self):
            layout, _ = self.begin(stream)
            for rows in sampling.sampled_rows(self, file, stream, layout, most, lambda _: False):
                for run in (rows.slice(0, _FIRST_LINES), rows.slice(_FIRST_LINES, rows.size)):
                    found, errors = self._kind_of(run, kind) if run.size else (Kind(), {})
                    kind = merged([kind, found])
                    self._check_width(kind)
                    if errors and problem.startswith("the files"):
                        problem = f"{self.listing.paths[file]}: {next(iter(errors.values()))}"
        if kind.type != STRUCT:
            raise SpecError(problem)
        # A key that the user names may be missing from all the lines that were sampled.
        named = [name for name in self.columns or () if name in (self.types or {})]
        parts = {**kind.parts, **{name: GAP for name in named if name not in kind.parts}}
        return {"kind": replace(kind, parts=parts).to_json()}

    def _check_width(self, kind: Kind) -> None:
        """Every row gets every key, so keys that differ by line would take quadratic time."""
        widths = {name: _count_keys(part) for name, part in kind.parts.items() if self.wants(name)}
        if sum(widths.values()) > MOST_KEYS:
            widest = max(widths, key=widths.__getitem__)
            raise SpecError(
                f"the lines have more than {MOST_KEYS:,} different keys; choose some with "
                f"`columns`, or keep an object as JSON text with types={{{widest!r}: 'str'}}"
            )

    def _kind_of(self, records: Records, so_far: Kind) -> tuple[Kind, dict[int, str]]:
        cells = records.size * len(so_far.parts)
        if so_far.type == STRUCT and len(records.data) >= _WORTH_ARROW and cells <= _MOST_CELLS:
            wanted = {name: part for name, part in so_far.parts.items() if self.wants(name)}
            # Skipping the other columns would also skip new fields inside the wanted ones.
            skips_others = len(wanted) == len(self.columns or ()) and STRUCT not in repr(wanted)
            guess = _guessed_type(replace(so_far, parts=wanted) if skips_others else so_far)
            table = _by_arrow(records, guess, skips_others)
            if table is not None:
                parts = {name: arrow.kind_of(column, name) for name, column in table.items()}
                return Kind(STRUCT, parts=parts), {}
        objects, errors = _by_python(records)
        for name in (name for name, dtype in (self.types or {}).items() if dtype == "str"):
            for each in objects:
                if type(each.get(name)) is dict:
                    each[name] = ""  # the user asks for the object's JSON
        if self.columns is not None:
            # Of the other keys, the first line's are kept, to suggest in place of a wrong name.
            others = dict.fromkeys(objects[0]) if so_far.type == NULL else {}
            objects = [others | {k: v for k, v in o.items() if self.wants(k)} for o in objects]
        return kind_of_values([o for row, o in enumerate(objects) if row not in errors]), errors

    def decode(self, records: Records, layout: bool) -> Outcome:
        skips_others = self.columns is not None
        arrays = _by_arrow(records, self._type, skips_others)
        errors: dict[int, str] = {}
        if arrays is None:
            objects, errors = _by_python(records)
            for row, each in enumerate(() if skips_others else objects):
                if cause := _unknown_field(each, self.row):
                    errors[row] = cause
            arrays = {
                name: array_of([each.get(name) for each in objects], target, errors)
                for name, target in self.row.parts.items()
            }
        return arrow.convert(arrays, records.size, self.row, errors)

    @cached_property
    def _type(self) -> Any:
        return arrow_type(self.row)


def _count_keys(kind: Kind) -> int:
    return sum(map(_count_keys, kind.parts.values())) or 1


def _guessed_type(kind: Kind) -> Any:
    if kind.type == STRUCT:
        return pa.struct([(name, _guessed_type(part)) for name, part in kind.parts.items()])
    if kind.type == LIST:
        return pa.list_(_guessed_type(kind.parts[ITEM]))
    return pa.type_for_alias(NULL if kind.is_mixed else kind.type)


def _unknown_field(value: Any, target: Target) -> str | None:
    """Why a value holds more than its target, if it does."""
    inner: Iterable[tuple[Any, Target]] = ()
    if target.found == LIST and type(value) is list and target.parts[ITEM].parts:
        inner = ((item, target.parts[ITEM]) for item in value)
    elif target.found == STRUCT and type(value) is dict:
        for name in sorted(value.keys() - target.parts.keys()):
            return (
                f"the key {name!r:.80} is in none of the lines that the columns were inferred "
                "from; choose the keys to read with `columns`"
            )
        inner = ((item, target.parts[name]) for name, item in value.items())
    return next(filter(None, starmap(_unknown_field, inner)), None)


def _by_python(records: Records) -> tuple[list[dict[str, Any]], dict[int, str]]:
    """An object for every line, which is empty if the line has an error."""
    objects, errors = [], {}
    for row, span in enumerate(map(slice, records.starts.tolist(), records.stops.tolist())):
        try:
            value = json.loads(records.data[span].decode().removeprefix("\ufeff"))
            if type(value) is not dict:
                errors[row] = f"expected a JSON object on each line, found {value!r:.80}"
        except UnicodeDecodeError:
            errors[row] = f"the line {lines.NOT_UTF8}"
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is too deep, or has too long a number")
            line = records.data[span].decode().strip()
            errors[row] = f"expected a JSON object on each line, found {line!r:.80} ({cause})"
        objects.append({} if row in errors else value)
    return objects, errors


def _by_arrow(records: Records, type: Any, skips_others: bool) -> dict[str, Any] | None:
    """The arrays, if each line is one object of this type, and no integer has been rounded."""
    data, last = as_bytes(records.data), records.stops - 2
    last -= data[last] == lines.CR
    if not ((data[records.starts] == _OPEN) & (data[last] == _CLOSE)).all():
        return None
    array, offsets = buffers_of(records.as_binary())
    # Arrow may free its input on a thread of its own, which must never need the GIL: so a copy.
    text = pa.allocate_buffer(offsets[-1] - offsets[0])
    as_bytes(text)[:] = array[offsets[0] : offsets[-1]]
    longest, usual = int(np.diff(offsets).max()), len(text) // records.size
    step = max(2 * longest, _PARSED_AT_ONCE, min(_FEWEST_PARSED * usual, len(text)))
    try:
        table = pa_json.read_json(
            pa.BufferReader(text),
            pa_json.ReadOptions(use_threads=False, block_size=step),
            pa_json.ParseOptions(
                pa.schema(type), unexpected_field_behavior="ignore" if skips_others else "error"
            ),
        )
        table.validate(full=True)
    except (pa.ArrowException, UnicodeError):
        return None
    reals = _reals(chunk for column in table.columns for chunk in column.chunks)
    if len(table) != records.size or any((np.abs(each) >= EXACT).any() for each in reals):
        return None
    return dict(zip(table.column_names, table.columns, strict=True))


def _reals(arrays: Iterable[Any]) -> Iterator[Any]:
    for array in arrays:
        if pa.types.is_struct(array.type):
            yield from _reals(array.flatten())
        elif pa.types.is_list(array.type):
            yield from _reals([array.values])
        elif array.type == pa.float64():
            yield array.to_numpy(zero_copy_only=False)
