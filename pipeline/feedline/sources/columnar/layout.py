"""What Parquet and Arrow files have in common: groups of rows that are decoded as wholes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from feedline.elements.segments import Indices, offsets_of
from feedline.graph.pace import CHUNK_BYTES, MOST_ROWS
from feedline.loading import lazy
from feedline.sources.stored import StoredFile
from feedline.sources.streams import Damaged
from feedline.sources.tables.kinds import Kind

pa = lazy("pyarrow")

_WHOLE_ROWS, _WHOLE_BYTES = 1 << 17, 16 << 20


@contextmanager
def as_damage(what: str) -> Iterator[None]:
    """`StoredFile` raises errors of its own, so what Arrow raises is about the bytes."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise Damaged(f"{what} cannot be read: {str(error).strip():.300}") from None


class Layout:
    schema: Any
    rows: list[int]
    """Of each group."""
    nbytes: list[int]
    damage: str | None = None
    """Why no group follows the last."""

    def read(self, file: StoredFile, groups: range, names: Sequence[str]) -> Any:
        """An Arrow table of these columns."""
        raise NotImplementedError

    def stream(self, file: StoredFile, group: int, names: Sequence[str]) -> Iterator[Any]:
        """A large group as several tables."""
        yield self.read(file, range(group, group + 1), names)

    def stated_kinds(self, file: StoredFile, names: Sequence[str]) -> dict[str, tuple[Kind, bool]]:
        """What the metadata adds to these columns' types, and whether values can add no more."""
        raise NotImplementedError

    @cached_property
    def starts(self) -> Indices:
        return offsets_of(np.array(self.rows, np.int64))

    @cached_property
    def parts(self) -> list[range]:
        """The groups, with runs of small ones joined: reading has a cost for each."""
        parts, first, rows, nbytes = [], 0, 0, 0
        for group, (more_rows, more_bytes) in enumerate(zip(self.rows, self.nbytes, strict=True)):
            if rows and (rows + more_rows > MOST_ROWS or nbytes + more_bytes > CHUNK_BYTES):
                parts.append(range(first, group))
                first, rows, nbytes = group, 0, 0
            rows, nbytes = rows + more_rows, nbytes + more_bytes
        return [*parts, range(first, len(self.rows))] if rows else parts

    def is_large(self, group: int) -> bool:
        return self.rows[group] > _WHOLE_ROWS or self.nbytes[group] > _WHOLE_BYTES
