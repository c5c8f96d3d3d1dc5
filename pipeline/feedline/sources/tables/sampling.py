"""How much of a table its types are inferred from. The order of the files has no part in it."""

from collections.abc import Callable, Iterator
from typing import Any

from feedline.graph.pace import CHUNK_BYTES
from feedline.sources import lines
from feedline.sources.reader import FileSource
from feedline.sources.records import Records
from feedline.sources.storage.listing import Listing
from feedline.sources.storage.streams import FileStream, Stream

WHOLE_UP_TO = 32 << 20
"""Files of this many stored bytes in all are inferred from in full; larger ones are sampled."""
SAMPLED_BYTES, PLACES = 16 << 20, 8
MOST_DECODED = 256 << 20
_SAMPLED_FILES = 64


def by_contents(listing: Listing) -> list[int]:
    files = list(range(len(listing)))
    if len(files) > 1:
        files.sort(key=lambda file: (-listing.sizes[file], listing.digests[file]))
    return files


def is_small(listing: Listing) -> bool:
    return sum(listing.sizes) <= WHOLE_UP_TO


def sampled_files(listing: Listing) -> list[int]:
    files = by_contents(listing)
    return files if is_small(listing) else files[:: -(-len(files) // _SAMPLED_FILES)]


def sampled_streams(source: FileSource) -> Iterator[tuple[int, Stream, int]]:
    """Opens files one by one. Gives each with its index and how many bytes of it to read."""
    files, whole = sampled_files(source.listing), is_small(source.listing)
    budget = MOST_DECODED
    for file, contents in zip(files, source.small_files(files), strict=True):
        with source.open_file(file, contents) as stream:
            if budget > 0:
                yield file, stream, budget if whole else SAMPLED_BYTES // len(files)
            budget -= stream.offset if whole else 0


def sampled_rows(
    source: FileSource,
    file: int,
    stream: Stream,
    layout: Any,
    most: int,
    hides_line_ends: Callable[[bytes], bool],
) -> Iterator[Records]:
    """All rows if `most` bytes permit; else runs of rows from several places."""
    size = source.listing.sizes[file]
    spread = isinstance(stream, FileStream) and size > most
    window, used = min(most // PLACES, CHUNK_BYTES) if spread else CHUNK_BYTES, 0
    while used < most and (cut := source.next_cut(stream, layout, min(window, most))):
        rows = cut.records.without(list(cut.records.errors))
        used += max(len(rows.data), 1)
        if rows.size:
            yield rows
        # After a jump, only the absence of quotes shows that a line end is a row's end.
        spread = spread and not hides_line_ends(rows.data)
        jump = (size - window) * (used // window) // (PLACES - 1) - stream.offset
        if spread and jump > 0 and stream.offset + jump < size:
            stream.advance(jump)
            ahead = stream.peek(2 * window)
            ends = lines.line_ends(ahead, lone_cr=True)
            if hides_line_ends(ahead) or not len(ends):
                return
            stream.advance(int(ends[0]))
