"""What an archive says of itself. It is the metadata of the file's last, empty, record batch."""

import json
from typing import Any, NamedTuple

import xxhash

from feedline.loading import lazy
from feedline_wire import RunError

pa = lazy("pyarrow")

FORMAT = 1
"""Raise it when a file of this version would be misread, and keep reading the older ones."""
FAILURES_KEY = b"feedline.failures"
_MANIFEST_KEY, _CHECKSUM_KEY = b"feedline.manifest", b"feedline.checksum"


class Unreadable(RunError):
    """An archive is damaged, or is none that this release knows."""


class Manifest(NamedTuple):
    format: int
    element_spec: Any
    batches: list[list[int]]
    """For each record batch: its position and size in bytes, its slots, and its checksum."""
    failed: list[int]
    """The slots that are failures. Their messages are in the metadata of their batches."""
    steps: list[str]
    """What made it, for people to read."""
    files: list[list[Any]]
    """The path, size and version of each file that a function opened while it was made."""

    @property
    def slots(self) -> int:
        return sum(slots for _, _, slots, _ in self.batches)

    def as_metadata(self) -> dict[bytes, bytes]:
        text = json.dumps(self._asdict(), separators=(",", ":")).encode()
        return {_MANIFEST_KEY: text, _CHECKSUM_KEY: xxhash.xxh3_128_hexdigest(text).encode()}

    @classmethod
    def read(cls, file: Any, shown: str) -> "Manifest":
        """From a seekable binary file, which messages call `shown`."""
        try:
            reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
            found = reader.get_batch_with_custom_metadata(reader.num_record_batches - 1)[1]
            text = found[_MANIFEST_KEY]
            if xxhash.xxh3_128_hexdigest(text).encode() != found[_CHECKSUM_KEY]:
                raise ValueError("the checksum differs")
            fields = json.loads(text)
            if fields["format"] == FORMAT:
                return cls(**fields)
        except (pa.ArrowException, OSError, LookupError, TypeError, ValueError, MemoryError):
            raise Unreadable(
                f"{shown} is damaged, or is not a dataset that Feedline saved"
            ) from None
        raise Unreadable(
            f"{shown} has format version {fields['format']!r:.20}, but this release reads version "
            f"{FORMAT}; upgrade Feedline"
        )
