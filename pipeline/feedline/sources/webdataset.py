"""`from_webdataset`: tar files in which neighbours that share a key are one sample."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Strings, concat_columns
from feedline.elements.segments import Indices
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.expr.outcome import Outcome
from feedline.graph.arguments import argument, as_list, as_text, derived, expected
from feedline.graph.pace import CHUNK_BYTES
from feedline.graph.scope import current_scope
from feedline.loading import lazy
from feedline.sources import lines
from feedline.sources.narrowing import Narrowable
from feedline.sources.reader import Cut
from feedline.sources.records import (
    RECORD_LIMIT,
    Records,
    as_bytes,
    bytes_column,
    objects,
    pooled,
    spans_as_binary,
)
from feedline.sources.seekable import ScannedSource
from feedline.sources.storage.listing import pin_key
from feedline.sources.storage.streams import Stream
from feedline_wire import SpecError

pa = lazy("pyarrow")
pc = lazy("pyarrow.compute")
tar = lazy("feedline.sources.kernels.tar")

KEY = "__key__"
MOST_EXTENSIONS = 1024
_LOOKED_AT_FILES, _LOOKED_AT_SAMPLES, _LOOKED_AT_BYTES = 8, 1000, 4 << 20
_TRUNCATED = "the file is truncated in or before this sample, or is not a tar file"
_MEND_MISSING = (
    "if its members lie apart, make the shard with `tar --sort=name`; "
    "else give it one in `defaults`, or set `extensions`"
)
_BAD_HEADER = (
    "a tar header fails its checksum, so nothing after it can be found; "
    "the file is corrupt, is not a tar file, or needs another `compression`"
)


def _as_extensions(value: Any) -> list[str]:
    given = [as_text(item).lstrip(".") for item in as_list(value)]
    each = [name for item in given for name in item.split(";")]
    if not 0 < len(each) <= MOST_EXTENSIONS or len(set(each)) < len(each) or KEY in each:
        raise expected(f'1 to {MOST_EXTENSIONS} different ones, such as ["jpg;png", "cls"]', value)
    return given


def _as_defaults(value: Any) -> dict[str, bytes | str]:
    if not isinstance(value, Mapping) or not all(
        isinstance(v, bytes | str) for v in value.values()
    ):
        raise expected("a dict of bytes or text by extension", value)
    return {as_text(key): item for key, item in value.items()}


def _spec(extensions: list[str]) -> Tree:
    return {KEY: ArraySpec(str)} | {item.split(";")[0]: ArraySpec(bytes) for item in extensions}


class _Members:
    """The members within some spans of tar data."""

    def __init__(self, data: bytes, starts: Indices, stops: Indices) -> None:
        size = int((stops - starts).sum())
        table = np.empty((size // tar.BLOCK, tar.COLUMNS), np.int64)
        self._names = pooled(size + 1, np.uint8)
        rows, self.whole, self.following, self.state = tar.list_members(
            as_bytes(data), np.array(starts), np.array(stops), table, self._names
        )
        self.table = table[:rows]
        self.openers = np.flatnonzero(self.table[:, tar.OPENS])
        """The row of each sample's first member."""

    def keys(self) -> Any:
        first = self.table[self.openers]
        return spans_as_binary(self._names, first[:, tar.NAME], first[:, tar.DOT])

    def extensions(self) -> Any:
        table = self.table
        return spans_as_binary(self._names, table[:, tar.DOT] + 1, table[:, tar.NAME_END])


class FromWebDataset(Narrowable, ScannedSource, op="from_webdataset"):
    """The samples of WebDataset shards: a dict of bytes by extension, and `__key__`."""

    unit = "sample"

    extensions: list[str] | None = argument(
        _as_extensions, {"type": "array", "items": {"type": "string"}}, default=None
    )
    defaults: dict[str, bytes | str] | None = argument(
        _as_defaults, {"type": "object"}, default=None
    )
    fields: list[str] = derived()
    """The extensions that were given, or else found."""

    @classmethod
    def spec_without_files(cls, arguments: Mapping[str, Any]) -> Tree | None:
        given = arguments.get("extensions")
        return None if given is None else _spec(_as_extensions(given))

    def prepare(self) -> Tree:
        super().prepare()
        fields = self.extensions
        if fields is None:
            key = pin_key("extensions", self.files, self.compression)
            fields = sorted({*current_scope().pin(key, self._infer), *(self.defaults or ())})
        self.settle(fields=fields)
        spec = _spec(fields)
        for name in (self.defaults or {}).keys() - (spec.keys() - {KEY}):
            raise SpecError(f"`defaults` names {name!r}, which is not among `extensions`")
        return spec

    def data_identity(self) -> Any:
        return {**self.listing.identity, "extensions": self.fields}

    def _infer(self) -> list[str]:
        """The extensions in the first samples of a few shards, whatever their order."""
        listing, found, causes = self.listing, set[str](), list[str]()
        files = sorted(range(len(listing)), key=lambda f: (-listing.sizes[f], listing.paths[f]))
        self.settle(fields=[])
        for turn, file in enumerate(sorted(files[:: -(-len(files) // _LOOKED_AT_FILES)]) + files):
            if found and turn >= min(_LOOKED_AT_FILES, len(files)):
                break
            with self.open_file(file) as stream:
                left = _LOOKED_AT_SAMPLES
                while left > 0 and stream.offset < _LOOKED_AT_BYTES:
                    if (cut := self.next_cut(stream, None, CHUNK_BYTES // 2)) is None:
                        break
                    errors = cut.records.errors
                    causes += [f" ({listing.paths[file]}: {cause})" for cause in errors.values()]
                    records = cut.records.without(list(errors)).slice(0, left)
                    if records.size:
                        names = _Members(records.data, records.starts, records.stops).extensions()
                        found.update(lines.as_strings(names.unique())[0].to_pylist())
                    left -= records.size
        found = {name for name in found if ";" not in name} - {KEY}
        if not 0 < len(found) <= MOST_EXTENSIONS:
            raise SpecError(
                f"the first samples have {len(found)} extensions{''.join(causes[:1])}; "
                "give the ones to read in `extensions`"
            )
        return sorted(found)

    def cut(self, stream: Stream, layout: None, size: int) -> Cut:
        data = stream.peek(min(size, RECORD_LIMIT))
        members = _Members(data, np.array([0]), np.array([len(data)]))
        table, openers = members.table, members.openers
        # A sample is whole once another starts, or the archive ends.
        starts = table[openers, tar.FIRST]
        stops = np.append(starts[1:], members.whole)[: len(starts)]
        count, cause = len(starts), None
        if members.state == tar.BAD:
            cause = _BAD_HEADER
        elif stream.ended and members.state == tar.OPEN and data:
            cause = stream.damage or _TRUNCATED
        if count and members.state != tar.CLOSED and not (cause and self._seems_whole(members)):
            count -= 1
        passed = int(starts[count]) if count < len(starts) else members.whole
        if not (cause or passed) and members.following + tar.BLOCK > RECORD_LIMIT:
            stream.advance(members.following)
            limit = f"the sample is larger than the limit of {RECORD_LIMIT >> 20} MiB"
            return Cut(Records.failed(limit), 1)
        starts, stops, errors = starts[:count], stops[:count], {}
        if cause:
            stream.finished, errors = True, {count: cause}
            starts, stops = np.append(starts, passed), np.append(stops, passed)
        stream.advance(passed)
        return Cut(Records(data, starts, stops, np.arange(len(starts)), errors), count)

    def _seems_whole(self, members: _Members) -> bool:
        """Whether the last sample before some damage has all that is read of one."""
        if members.table[-1, tar.DATA_END] > members.whole:
            return False
        places = self._places(members)[members.openers[-1] :]
        return len(set(places[places >= 0].tolist())) == len(self.fields)

    def _places(self, members: _Members) -> Indices:
        """The field of each member, or -1."""
        names = [item.lower().split(";") for item in self.fields]
        known = [name.encode(errors="surrogatepass") for some in names for name in some]
        found = pc.index_in(members.extensions(), pa.array(known, pa.large_binary()))
        owners = np.array([place for place, some in enumerate(names) for _ in some] + [-1])
        return np.asarray(owners[found.fill_null(-1).to_numpy()])

    def decode(self, records: Records, layout: None) -> Outcome:
        members = _Members(records.data, records.starts, records.stops)
        table, places = members.table, self._places(members)
        samples = np.cumsum(table[:, tar.OPENS]) - 1
        keys, invalid = lines.as_strings(members.keys())
        errors = dict.fromkeys(invalid, "the sample's name is not UTF-8")

        def fail(sample: int, cause: str) -> None:
            errors.setdefault(sample, f"the sample {keys[sample].as_py()!r} {cause}")

        if self.extensions is None and len(unknown := np.flatnonzero(places < 0)):
            names = members.extensions().take(unknown).to_pylist()
            for sample, name in zip(samples[unknown].tolist(), names, strict=True):
                shown = name.decode(errors="replace")
                fail(sample, f"has a {shown!r}, which the first samples lack; give `extensions`")
        columns: dict[str, Column] = {KEY: Strings(keys)} if KEY in self.spec else {}
        for place, name in enumerate(list(_spec(self.fields))[1:]):
            if name not in self.spec:
                continue
            rows = np.flatnonzero(places == place)
            starts, stops = table[rows, tar.DATA], table[rows, tar.DATA_END]
            column = bytes_column(records.data, starts, stops)
            counts = np.bincount(samples[rows], minlength=records.size)
            if (counts != 1).any():
                default = (self.defaults or {}).get(name)
                for sample in np.flatnonzero(counts > 1).tolist():
                    fail(sample, f"has more than one {self.fields[place]!r}")
                for sample in np.flatnonzero(counts == 0).tolist() if default is None else ():
                    fail(sample, f"has no {name!r} beside it; {_MEND_MISSING}")
                filler = default.encode() if isinstance(default, str) else default or b""
                chosen = np.where(counts, np.cumsum(counts) - 1, len(rows))
                column = concat_columns(column, objects([filler])).take(chosen)
            columns[name] = column
        if errors:
            kept = np.delete(np.arange(records.size), list(errors))
            columns = {name: column.take(kept) for name, column in columns.items()}
        return Outcome(columns, errors)
