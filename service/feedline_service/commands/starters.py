"""From a file, folder, pattern or URL to a spec that reads it."""

import glob
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple, cast
from zipfile import BadZipFile, ZipFile

import feedline as fl
from feedline.graph.node import OPERATORS
from feedline.sources.reader import ListedSource
from feedline.sources.snapshots.saved import SAVED_FILE
from feedline.sources.storage.listing import Listing
from feedline.sources.storage.patterns import join
from feedline.sources.storage.stored import StoredFile
from feedline_service.commands.formats import is_image, readers_of, suffixes
from feedline_wire import DataError, SpecError

Step = dict[str, Any]

_TITLES = {
    "from_csv": "CSV",
    "from_files": "sound files",
    "from_image_folder": "images",
    "from_jsonl": "JSON Lines",
    "from_lmdb": "LMDB",
    "from_numpy": "NumPy",
    "from_parquet": "Parquet or Arrow",
    "from_text": "text",
    "from_tfrecord": "TFRecord",
    "from_webdataset": "WebDataset",
}
_DECODE_SOUND = (
    "lambda file: {'path': file['path'], 'samples': fl.audio.decode(file['data']), "
    "'rate': fl.audio.sample_rate(file['data'])}"
)
_MOST_KINDS = 32  # of files in one folder, by their names
_TRIED_ROWS = 3
_TABLES = (
    "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') "
    "AND name NOT LIKE 'sqlite~_%' ESCAPE '~' ORDER BY type, name"
)


class Starter(NamedTuple):
    title: str
    steps: list[Step]
    is_guess: bool = False
    """Whether it is passed over unless the first rows read well."""
    warning: str = ""

    @property
    def spec(self) -> str:
        """JSON with a step a line."""
        return '{"steps": [\n  ' + ",\n  ".join(map(json.dumps, self.steps)) + "\n]}"


def recognise(place: str, table: str | None) -> tuple[Starter, fl.Dataset]:
    """The most specific way to read what lies at an absolute path or a URL."""
    refusal, doubt = None, ""
    for starter in _starters(place, table):
        try:
            dataset = fl.Dataset.from_spec({"steps": starter.steps})
            if not starter.is_guess or _is_confirmed(starter, dataset):
                warning = f"warning: this reads only a part; {refusal[1]}" if refusal else doubt
                return starter._replace(warning=warning), dataset
        except (SpecError, DataError) as error:
            if not starter.is_guess:
                refusal = refusal or (starter, error)
            elif starter.steps[0]["op"] in ("from_csv", "from_jsonl", "from_files"):
                doubt = (
                    f"warning: this looks like {starter.title}, but does not read as such; {error}"
                )
    assert refusal
    raise SpecError(f"{refusal[1]}\nIt was read as {refusal[0].title}, with {refusal[0].spec}")


def _is_confirmed(starter: Starter, dataset: fl.Dataset) -> bool:
    """Any protocol buffer parses as an Example, though as one without features."""
    spec = dataset.element_spec
    has_features = spec[1] if starter.steps[-1]["op"] == "parse_sequence_example" else spec
    with dataset.iterate() as elements:
        return bool(has_features and list(islice(elements, _TRIED_ROWS)))


def _starters(place: str, table: str | None) -> Iterator[Starter]:
    """Ways to read all of it and then, for when its parts do not agree, to read a part."""
    listing = Listing(place)
    for folder in (place, place.removesuffix(SAVED_FILE)):
        if join(folder, SAVED_FILE) in listing.paths:
            yield Starter("a saved dataset", [{"op": "load", "folder": folder}])
            return
    ops, ending, paths = _main_files(listing)
    if ops == ["from_sql"]:
        yield from _queries(paths[0], table)
        return
    if table is not None:
        raise SpecError(f"--table is for SQLite files, and {place} holds {_TITLES[ops[0]]}")
    counted = f" ({len(paths):,} of {len(listing):,} files)" if len(listing) > 1 else ""
    if other := min({*listing.paths} - {*paths}, default=None):
        counted += f", without other kinds such as {PurePath(other).name}"
    yield from _readings(ops, _naming(place, ops[0], ending, paths), counted)
    if len(paths) > 1:
        yield from _readings(ops, paths[0], " (the first file)")
    if ops == ["from_numpy"] and ending == ".npz":
        columns = _arrays_of_one_length(paths[0])
        step = {"op": ops[0], "files": paths[0], "columns": columns}
        yield Starter("NumPy (arrays of one length)", [step])


def _readings(ops: list[str], files: str | list[str], which: str) -> Iterator[Starter]:
    for op in ops:
        source = {"op": op, "files": files}
        if op == "from_tfrecord":
            for parse, of in (("parse_sequence_example", "Sequence"), ("parse_example", "")):
                yield Starter(f"TFRecord of tf.{of}Example{which}", [source, {"op": parse}], True)
        if op == "from_files":
            yield Starter(f"audio{which}", [source, {"op": "map", "fn": _DECODE_SOUND}], True)
        yield Starter(_TITLES[op] + which, [source], is_guess=op != ops[-1])


def _arrays_of_one_length(path: str) -> list[str]:
    """Those with the most rows, such as the training part of a file that has a test part too."""
    by_length: defaultdict[int, list[str]] = defaultdict(list)
    with suppress(BadZipFile), StoredFile(Listing(path), 0) as file, ZipFile(file) as archive:
        for name in (member.removesuffix(".npy") for member in archive.namelist()):
            with suppress(SpecError):
                by_length[fl.Dataset.from_numpy(path, [name]).cardinality()].append(name)
    return by_length[max(by_length, default=0)]


def _main_files(listing: Listing) -> tuple[list[str], str, list[str]]:
    """The sources, name ending and paths of the kind of file that makes up most of the data."""
    kinds: defaultdict[str | None, list[int]] = defaultdict(list)
    for index, path in enumerate(listing.paths):
        # Shards may be numbered after the dot, as in train.tfrecord-00001-of-00008.
        ending = re.sub(r"\d{2,}", "*", glob.escape("".join(suffixes(path))))
        kinds[None if is_image(path) else ending].append(index)
    by_size = sorted(kinds.items(), key=lambda kind: -sum(listing.sizes[i] for i in kind[1]))
    found = [
        (ops, ending or "", [listing.paths[index] for index in indices])
        for ending, indices in by_size[:_MOST_KINDS]
        if (ops := readers_of(listing, max(indices, key=listing.sizes.__getitem__)))
    ]
    if not found:
        raise SpecError(
            f"{listing.files} is in no format that peek recognises; from_fixed_length reads "
            "binary records of one size, and list_files gives paths to a function of yours"
        )
    # Beside other data, text is a README or a licence, and JSON describes a dataset.
    main = min(found, key=lambda kind: kind[0] == ["from_text"] or kind[1] == ".json")
    if main[0][0] == "from_jsonl":  # a corpus mixes .jsonl, .json.gz and .jsonl.zst
        alike = (kind for kind in found if kind[0] == main[0] and kind[1] != ".json")
        chosen = {path for kind in (main, *alike) for path in kind[2]}
        return main[0], main[1], [path for path in listing.paths if path in chosen]
    return main


def _naming(place: str, op: str, ending: str, paths: list[str]) -> str | list[str]:
    """The shortest `files` that stands for exactly these paths."""
    selection = cast(type[ListedSource], OPERATORS[op]).selection
    for files in (place, join(place, f"**/*{ending}")):
        try:
            if list(Listing(files, selection).paths) == paths:
                return files
        except SpecError:
            continue
    return paths


def _queries(database: str, table: str | None) -> Iterator[Starter]:
    names = [row["name"] for row in fl.Dataset.from_sql(database, _TABLES, types={"name": "str"})]
    listed = f"tables: {', '.join(names) or 'none'}"
    if not names or table not in (None, *names):
        raise SpecError(f"{PurePath(database).name} has no table {table or 'to show'} ({listed})")
    # The first table that has rows, or else the first.
    guesses = [(name, True) for name in names if table is None]
    for name, is_guess in [*guesses, (table or names[0], False)]:
        quoted = name.replace('"', '""')
        step = {"op": "from_sql", "database": database, "query": f'SELECT * FROM "{quoted}"'}
        yield Starter(f"SQLite table {name} (choose with --table; {listed})", [step], is_guess)
