"""`from_tfrecord`: the `bytes` of each record, with both checksums verified."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.elements.columns import Strings
from feedline.elements.segments import offsets_of
from feedline.elements.spec import ArraySpec
from feedline.elements.tree import Tree
from feedline.expr.outcome import Outcome
from feedline.loading import lazy
from feedline.sources.compression import HEAD_BYTES
from feedline.sources.reader import Cut
from feedline.sources.records import (
    RECORD_LIMIT,
    Records,
    are_large,
    as_bytes,
    binary_array,
    bytes_column,
    pooled,
)
from feedline.sources.seekable import ScannedSource
from feedline.sources.streams import Stream

kernels = lazy("feedline.sources.kernels.tfrecord")

_MOST_RECORDS = 1 << 16  # in one cut


class FromTFRecord(ScannedSource, op="from_tfrecord"):
    """The records of TFRecord files, as bytes."""

    unit = "record"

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

    def decode(self, records: Records, layout: None) -> Outcome:
        data, starts, stops = as_bytes(records.data), records.starts, records.stops - kernels.FOOTER
        corrupt = np.empty(records.size, bool)
        if are_large(starts, stops):
            kernels.check(data, starts, stops, corrupt)
            column = bytes_column(records.data, starts, stops)
        else:
            offsets = offsets_of(stops - starts)
            payloads = pooled(int(offsets[-1]), np.uint8)
            kernels.copy_checked(data, starts, offsets, payloads, corrupt)
            column = Strings(binary_array(payloads, offsets))
        if not corrupt.any():
            return Outcome(column, {})
        cause = "the record is corrupt: its data fails its checksum"
        errors = dict.fromkeys(np.flatnonzero(corrupt).tolist(), cause)
        return Outcome(column.take(np.flatnonzero(~corrupt)), errors)
