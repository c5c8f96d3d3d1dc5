"""Where each record of a source lies, kept in the state folder so that it is found only once.

A file is a line of JSON and then the spans. It is only ever a shortcut: one that is missing,
damaged or of other data is made again, and one that cannot be written stays in memory.
"""

import json
import os
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feedline.elements.segments import Indices

_UNUSED_SECONDS, _ABANDONED_SECONDS = 30 * 86_400, 86_400


class RecordIndex(NamedTuple):
    counts: list[int]
    """How many slots each file has."""
    errors: dict[int, str]
    """By slot: what is wrong with the records that could not be cut."""
    is_sound: bool
    """Whether every record decodes."""
    spans: Indices
    """A start and a stop for each slot."""


def _checksum(facts: list[object], spans: Indices) -> int:
    return zlib.crc32(spans.ravel().data, zlib.crc32(json.dumps(facts).encode()))


def load_index(path: Path, stamp: str) -> RecordIndex | None:
    """The index in this file, if it is whole and of the data that `stamp` stands for."""
    try:
        with path.open("rb") as file:
            found, checksum, facts = json.loads(file.readline())
            if found != stamp:
                return None
            counts, errors, is_sound = facts
            spans = np.asarray(np.memmap(file, np.int64, "r", file.tell(), (sum(counts), 2)))
        if _checksum(facts, spans) != checksum:
            return None
    except (OSError, ValueError, TypeError, OverflowError):
        return None
    with suppress(OSError):
        os.utime(path)
    return RecordIndex(counts, dict(errors), is_sound, spans)


def store_index(path: Path, stamp: str, index: RecordIndex) -> None:
    """Writes the whole file or nothing. Of several writers, the last one's stays."""
    facts = [index.counts, list(index.errors.items()), index.is_sound]
    head = json.dumps([stamp, _checksum(facts, index.spans), facts]).encode()
    with suppress(OSError):
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(".draft", dir=path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(head + b" " * (7 - len(head) % 8) + b"\n")
                file.write(index.spans.ravel().data)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
        _remove_old(path.parent)


def _remove_old(folder: Path) -> None:
    marker = folder / "swept"
    if marker.exists() and time.time() - marker.stat().st_mtime < _ABANDONED_SECONDS:
        return
    marker.touch()
    for pattern, seconds in (("*.index", _UNUSED_SECONDS), ("*.draft", _ABANDONED_SECONDS)):
        for path in folder.glob(pattern):
            if time.time() - path.stat().st_mtime > seconds:
                path.unlink(missing_ok=True)
