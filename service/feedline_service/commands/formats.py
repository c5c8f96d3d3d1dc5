"""Tells a file's format from its first bytes or, for pictures, sounds and text, from its name."""

import codecs
import csv
import re
from collections import Counter
from contextlib import closing
from pathlib import PurePath

from feedline.loading import lazy
from feedline.sources.image_folder import EXTENSIONS
from feedline.sources.records import as_bytes
from feedline.sources.storage.compression import HEAD_BYTES, decompressed, recognise
from feedline.sources.storage.listing import Listing
from feedline.sources.storage.streams import FileStream

tfrecord = lazy("feedline.sources.kernels.tfrecord")

_SIGNATURES = {
    "from_parquet": re.compile(rb"PAR1[^\n]*?[\0-\x08\x15]|ARROW1\0|\xff{4}..[\0-\x08]\0", re.S),
    "from_numpy": re.compile(rb"\x93NUMPY|PK\x03\x04.{26}[^\0]+?\.npy", re.S),
    "from_sql": re.compile(rb"SQLite format 3\0"),
    "from_lmdb": re.compile(rb".{16}\xde\xc0\xef\xbe", re.S),
    "from_webdataset": re.compile(rb".{257}ustar[\0 ]", re.S),
}
_TABLES = {".csv": "from_csv", ".tsv": "from_csv", ".jsonl": "from_jsonl", ".ndjson": "from_jsonl"}
_SOUNDS = {".wav", ".flac", ".ogg", ".opus", ".mp3"}
_PACKED = {".gz", ".bz2", ".xz", ".zst", ".lz4", ".zz"}
_OTHER_DATA = re.compile(
    r"\.(parquet|pq|arrow|feather|tfrecords?|tar|tgz|zip|np[yz]|l?mdb|db|sqlite3?|txt)", re.I
)
_OBJECT_START = re.compile(rb'\{ *["}]')
_LINES_LOOKED_AT = 20
_ALIKE_SHARE = 2 / 3  # of those lines; a title or a bad row does not make a table text


def suffixes(path: str) -> tuple[str, str]:
    """The ends of a name that tell the format and the compression, such as ".csv" and ".gz"."""
    name = PurePath(path)
    if name.suffix.lower() in _PACKED:
        return PurePath(name.stem).suffix, name.suffix
    return name.suffix, ""


def is_image(path: str) -> bool:
    return PurePath(path).suffix.lower()[1:] in EXTENSIONS


def is_named_like_data(name: str) -> bool:
    suffix, packing = suffixes(name)
    is_known = suffix.lower() in (*_TABLES, *_SOUNDS) or _OTHER_DATA.fullmatch(suffix)
    return bool(packing or is_known or is_image(name))


def readers_of(listing: Listing, index: int) -> list[str]:
    """The sources that may read a file, the most likely first."""
    if is_image(listing.paths[index]):
        return ["from_image_folder"]
    if PurePath(listing.paths[index]).suffix.lower() in _SOUNDS:
        return ["from_files"]
    with closing(FileStream(listing, index)) as stored:
        head = stored.peek(HEAD_BYTES)
        # A TFRecord file's first length can look like the signature of a compression.
        if not _binary_reader(head):
            head = decompressed(stored, recognise(head)).peek(HEAD_BYTES)
    if op := _binary_reader(head):
        return [op]
    suffix = suffixes(listing.paths[index])[0].lower()
    if suffix in _TABLES:
        return [_TABLES[suffix]]
    if b"\0" in head and not head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return []
    if suffix == ".json":
        return ["from_jsonl"]
    text = head.removeprefix(codecs.BOM_UTF8).strip()
    if _OBJECT_START.match(text):
        return ["from_jsonl", "from_text"]
    lines = [line.decode(errors="replace") for line in text.splitlines()[:_LINES_LOOKED_AT]]
    is_table = text.startswith(b"sep=") or _has_columns(lines)
    return ["from_csv", "from_text"] if is_table else ["from_text"]


def _binary_reader(head: bytes) -> str | None:
    # The kernel takes a moment to load, and no record that it reads has 4 GiB.
    if head[4:8] == bytes(4) and tfrecord.length_at(as_bytes(head), 0) >= 0:
        return "from_tfrecord"
    return next((op for op, signature in _SIGNATURES.items() if signature.match(head)), None)


def _has_columns(lines: list[str]) -> bool:
    """Whether one delimiter cuts most lines into as many cells. In prose, a space follows it."""
    for delimiter in "\t,;|":
        try:
            rows = [row for row in csv.reader(lines, delimiter=delimiter) if row]
        except csv.Error:
            return False
        for width, count in Counter(map(len, rows)).most_common(1):
            first = next(row for row in rows if len(row) == width)
            is_prose = delimiter in ",;" and any(cell.startswith(" ") for cell in first[1:])
            if width > 1 and count >= max(_ALIKE_SHARE * len(rows), 2) and not is_prose:
                return True
    return False
