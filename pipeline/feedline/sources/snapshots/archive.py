"""Reads an archive: one Arrow IPC file. No batch is used before its checksum has been checked."""

import json
import mmap
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache, partial
from typing import Any

import numpy as np
import xxhash

from feedline.elements.block import Block
from feedline.elements.origins import Origins
from feedline.elements.segments import Indices, offsets_of
from feedline.elements.spec import as_spec
from feedline.graph.context import Context
from feedline.graph.tasks import Task
from feedline.loading import lazy
from feedline.operators.sequencing import read_by_group
from feedline.sources.snapshots.fields import Bytes, RunsField
from feedline.sources.snapshots.layout import Layout
from feedline.sources.snapshots.manifest import FAILURES_KEY, Manifest, Unreadable
from feedline.sources.status import retried
from feedline.sources.storage.listing import Listing
from feedline.sources.storage.stored import StoredFile
from feedline_wire import DataError

pa = lazy("pyarrow")

_MOST_SLOTS = 1 << 24
_KEPT_MESSAGES = 64  # batches' worth
_UNMAPPED_FROM = 1 << 14  # bytes a row; for such rows, touching their pages again costs little


class Archive:
    """The only file of a listing, which messages call `shown`. Threads may share it."""

    def __init__(self, listing: Listing, shown: str) -> None:
        self._listing, self._shown = listing, shown
        with StoredFile(listing, 0) as file:
            self.manifest = manifest = Manifest.read(file, shown)
        try:
            self.layout = Layout(as_spec(manifest.element_spec))
            spans = np.array([batch[:3] for batch in manifest.batches], np.int64).reshape(-1, 3)
            self._failed = np.array(manifest.failed, np.int64)
            if (spans < 1).any() or (spans[:, :2].sum(axis=1) > file.size).any():
                raise ValueError("a batch lies outside the file")
            if (spans[:, 2] > _MOST_SLOTS).any():
                raise ValueError("a batch has more rows than any that Feedline writes")
        except (TypeError, ValueError, OverflowError) as error:
            raise self._damaged(str(error)) from None
        self._first_slots = offsets_of(spans[:, 2])
        self._first_failures = np.searchsorted(self._failed, self._first_slots)
        self._first_rows = self._first_slots - self._first_failures
        self.size = int(self._first_slots[-1])
        """The number of slots."""
        self._places = np.zeros((len(self.layout.fields), len(spans), 2), np.int64)
        self._is_checked = np.zeros(len(spans), bool)
        self._mapping: mmap.mmap | None = None
        self._messages = lru_cache(_KEPT_MESSAGES)(self._read_messages)

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self._listing, self._shown)

    def tasks(self, position: int) -> Iterator[Task]:
        """For the slots from a position on. A state is a position."""

        def work(batch: int) -> Block:
            with closing(StoredFile(self._listing, 0)) as file:
                block = self._block(file, batch)
            start = max(position - block.state, 0)
            return block.slice(start, len(block)).at(block.state + start)

        first = int(np.searchsorted(self._first_slots, position, "right")) - 1
        return (partial(work, batch) for batch in range(first, len(self._is_checked)))

    def take(self, ctx: Context, slots: Indices) -> Block:
        """These slots. It reads each batch once to check it, and then only the rows."""
        if not len(slots):
            return Block(None, 0)
        batches = np.searchsorted(self._first_slots, slots, "right") - 1
        with closing(StoredFile(self._listing, 0)) as file:
            if self._listing.is_remote:  # it cannot be mapped
                return read_by_group(
                    batches,
                    lambda n, at: self._block(file, n).take(slots[at] - self._first_slots[n]),
                )
            for batch in np.unique(batches[~self._is_checked[batches]]).tolist():
                ctx.check_cancelled()
                if not self._is_checked[batch]:
                    self._read(file, batch)
        rows, failures = slots, {}
        if len(self._failed):
            before = np.searchsorted(self._failed, slots)
            is_failure = self._failed.take(before, mode="clip") == slots
            for at in np.flatnonzero(is_failure).tolist():
                within = before[at] - self._first_failures[batches[at]]
                failures[at] = DataError(self._messages(int(batches[at]))[within])
            rows, slots, batches = (a[~is_failure] for a in (slots - before, slots, batches))
        if not len(rows):
            return Block(None, 0, failures)
        columns = self._gather(batches, rows - self._first_rows[batches])
        return Block(columns, len(rows), failures, origins(self._shown, slots))

    def _gather(self, batches: Indices, rows: Indices) -> Any:
        mapping = retried(self._shown, self._mapped)
        data = np.frombuffer(mapping, np.uint8)
        fields = zip(self.layout.fields, self._places, strict=True)
        parts = [field.gather(data, places.take(batches, axis=0), rows) for field, places in fields]
        if len(data) >= _UNMAPPED_FROM * self.size and hasattr(mmap, "MADV_DONTNEED"):
            mapping.madvise(mmap.MADV_DONTNEED)
        return self.layout.decode(iter(parts))

    def _mapped(self) -> mmap.mmap:
        """Opening the file again shows that it is still the one whose batches were checked."""
        with self._listing.open(0)[0] as file:
            if self._mapping is None:
                self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return self._mapping

    def _block(self, file: StoredFile, batch: int) -> Block:
        data = self._read(file, batch)
        first, last = self._first_slots[batch : batch + 2].tolist()
        failed = self._failed[self._first_failures[batch] : self._first_failures[batch + 1]] - first
        rows, failures, slots = last - first - len(failed), {}, np.arange(first, last)
        if len(failed):
            errors = map(DataError, self._messages_in(data))
            failures = dict(zip(failed.tolist(), errors, strict=True))
            slots = np.delete(slots, failed)
        if not rows:
            return Block(None, 0, failures).at(first)
        places = (self._places[:, batch] - self.manifest.batches[batch][0]).tolist()
        fields = zip(self.layout.fields, places, strict=True)
        columns = self.layout.decode(field.view(data, at, rows) for field, at in fields)
        return Block(columns, rows, failures, origins(self._shown, slots)).at(first)

    def _read(self, file: StoredFile, batch: int) -> Bytes:
        start, size, _, checksum = self.manifest.batches[batch]
        data = np.empty(size, np.uint8)
        file.read_into(start, data)
        if xxhash.xxh3_64_intdigest(data.data) != checksum:
            raise self._damaged(f"the checksum of bytes {start:,} to {start + size:,} differs")
        if not self._is_checked[batch]:
            try:
                self._places[:, batch] = self._locate(data, batch) + start
            except (pa.ArrowException, OSError, ValueError) as error:
                raise self._damaged(str(error)) from None
            self._is_checked[batch] = True
        return data

    def _locate(self, data: Bytes, batch: int) -> Indices:
        """Where each field lies in a batch, once Arrow has found its offsets and its text sound."""
        whole = pa.py_buffer(data)
        found = pa.ipc.read_record_batch(whole, self.layout.schema)
        found.validate(full=True)
        rows = self._first_rows[batch + 1] - self._first_rows[batch]
        if self.layout.fields and found.num_rows != rows:
            raise ValueError("a batch has another number of rows than it should")
        places = np.zeros((len(self.layout.fields), 2), np.int64)
        for index, (field, array) in enumerate(zip(self.layout.fields, found.columns, strict=True)):
            buffers = array.buffers()
            wanted = buffers[1] if isinstance(field, RunsField) else None, buffers[-1]
            places[index] = [part.address - whole.address if part else 0 for part in wanted]
        if ((places < 0) | (places >= len(data))).any():
            raise ValueError("a batch is compressed or misaligned")
        return places

    def _read_messages(self, batch: int) -> list[str]:
        with StoredFile(self._listing, 0) as file:
            return self._messages_in(self._read(file, batch))

    def _messages_in(self, data: Bytes) -> list[str]:
        stream = pa.ipc.open_stream(b"".join([self.layout.schema.serialize(), data.data]))
        return list(json.loads(stream.read_next_batch_with_custom_metadata()[1][FAILURES_KEY]))

    def _damaged(self, how: str) -> Unreadable:
        return Unreadable(f"{self._shown} is damaged ({how}); restore it, or save it again")


def origins(shown: str, slots: Indices) -> Origins:
    return Origins.of(_as_files(shown), "element", 0, slots)


@lru_cache
def _as_files(shown: str) -> tuple[str]:
    """One object for one name, as such origins are the cheapest to join."""
    return (shown,)
