"""`from_tfrecord`: the `bytes` of each record, with both checksums verified."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Strings
from feedline.elements.segments import Indices, offsets_of
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.expr.outcome import Outcome
from feedline.loading import lazy
from feedline.sources.reader import Cut
from feedline.sources.records import (
    LARGE_BYTES,
    RECORD_LIMIT,
    Records,
    are_large,
    as_bytes,
    binary_array,
    bytes_column,
    objects,
    pooled,
)
from feedline.sources.seekable import ScannedSource
from feedline.sources.storage.compression import HEAD_BYTES
from feedline.sources.storage.scattering import as_one_array, blank_bytes
from feedline.sources.storage.stored import StoredFile
from feedline.sources.storage.streams import FileStream, Stream

kernels = lazy("feedline.sources.kernels.tfrecord")
reading = lazy("feedline.sources.kernels.reading")

_MOST_RECORDS = 1 << 16  # in one cut


class FromTFRecord(ScannedSource, op="from_tfrecord"):
    """The records of TFRecord files, as bytes."""

    unit = "record"
    reads_large = True

    @classmethod
    def spec_without_files(cls, arguments: Mapping[str, Any]) -> Tree:
        return ArraySpec(bytes)

    def contents(self, stored: Stream) -> Stream:
        # A first record's length can look like the signature of a compression.
        if (
            self.compression == "auto"
            and kernels.length_at(as_bytes(stored.peek(HEAD_BYTES)), 0) >= 0
        ):
            return stored
        return super().contents(stored)

    def cut(self, stream: Stream, layout: None, size: int) -> Cut:
        data = stream.peek(size)
        if len(data) >= kernels.HEADER:
            length = kernels.length_at(as_bytes(data), 0)
            if length < 0:
                stream.finished = True
                cause = (
                    "the record's length fails its checksum, so nothing after it can be found; "
                    "the file is corrupt, is not a TFRecord file, or needs another `compression`"
                )
                return Cut(Records.failed(cause), 0)
            whole = kernels.HEADER + length + kernels.FOOTER
            if length > RECORD_LIMIT:
                stream.advance(whole)
                limit = f"the limit is {RECORD_LIMIT >> 20} MiB"
                return Cut(Records.failed(f"the record has {length:,} bytes; {limit}"), 1)
            if whole > len(data):
                data = stream.peek(whole)
        most = min(len(data) // (kernels.HEADER + kernels.FOOTER), _MOST_RECORDS)
        starts, stops = np.empty((2, most), np.int64)
        count = kernels.find_records(as_bytes(data), starts, stops)
        stops[:count] += kernels.FOOTER
        if count:
            stream.advance(int(stops[count - 1]))
        elif data and stream.complete:
            stream.finished = True
            return Cut(Records.failed("the file is truncated in the middle of this record"), 0)
        return Cut(Records(data, starts[:count], stops[:count], np.arange(count), {}), count)

    def large_cut(self, stream: FileStream, size: int) -> Records | None:
        first, header = stream.offset, np.empty(kernels.HEADER, np.uint8)
        if kernels.length_at(as_bytes(stream.peek(kernels.HEADER)), 0) <= LARGE_BYTES:
            return None
        stops = np.empty(size // LARGE_BYTES + 1, np.int64)
        ends = first + size, min(stream.file.size, first + RECORD_LIMIT)
        count = stream.file.with_descriptor(
            lambda at: reading.walk(at, first, *ends, header, stops)
        )
        starts, stops = np.append(first, stops)[:count] + kernels.HEADER, stops[:count]
        if not are_large(starts, stops):
            return None
        stream.advance(int(stops[-1]) - first)
        return Records(b"", starts, stops, np.arange(count), {})

    def read_large(self, file: StoredFile, records: Records) -> Outcome:
        ends = records.stops - kernels.FOOTER
        sizes = ends - records.starts
        items, addresses = blank_bytes(sizes.tolist())
        footers = np.empty((records.size, kernels.FOOTER), np.uint8)
        places = footers.ctypes.data + np.arange(0, footers.size, kernels.FOOTER)
        pairs = (records.starts, ends), (sizes, records.stops - ends), (addresses, places)
        file.scatter(*(np.column_stack(pair).ravel() for pair in pairs))
        data, starts = as_one_array(addresses, sizes)
        return _less_corrupt(objects(items), _fail(data, starts, starts + sizes, footers))

    def decode(self, records: Records, layout: None) -> Outcome:
        data, starts, stops = as_bytes(records.data), records.starts, records.stops - kernels.FOOTER
        if are_large(starts, stops):
            corrupt = _fail(data, starts, stops, data[stops[:, None] + np.arange(kernels.FOOTER)])
            return _less_corrupt(bytes_column(records.data, starts, stops), corrupt)
        offsets, corrupt = offsets_of(stops - starts), np.empty(records.size, bool)
        payloads = pooled(int(offsets[-1]), np.uint8)
        kernels.copy_checked(data, starts, offsets, payloads, corrupt)
        return _less_corrupt(Strings(binary_array(payloads, offsets)), corrupt)


def _fail(data: Any, starts: Indices, stops: Indices, footers: Any) -> Any:
    """Which spans have another checksum than their footers state."""
    checksums = np.empty(len(starts), np.uint32)
    kernels.sum_up(data, starts, stops, checksums)
    return checksums != footers.view("<u4")[:, 0]


def _less_corrupt(column: Column, corrupt: Any) -> Outcome:
    if not corrupt.any():
        return Outcome(column, {})
    cause = "the record is corrupt: its data fails its checksum"
    errors = dict.fromkeys(np.flatnonzero(corrupt).tolist(), cause)
    return Outcome(column.take(np.flatnonzero(~corrupt)), errors)
