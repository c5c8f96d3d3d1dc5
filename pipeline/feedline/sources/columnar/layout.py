"""What Parquet and Arrow files have in common: groups of rows that are decoded as wholes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.elements.segments import Indices, offsets_of
from feedline.graph.pace import BLOCK_BYTES
from feedline.loading import lazy
from feedline.remembering import cached_property
from feedline.sources.lines import is_ascii
from feedline.sources.storage.stored import StoredFile
from feedline.sources.storage.streams import Damaged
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


def check_values(column: Any) -> None:
    """Arrow trusts the offsets and the text in a file until it is asked."""
    for chunk in column.chunks:
        is_large = pa.types.is_large_string(chunk.type)
        if (is_large or pa.types.is_string(chunk.type)) and is_ascii(chunk):
            chunk.view(pa.large_binary() if is_large else pa.binary()).validate(full=True)
        else:
            chunk.validate(full=True)


class Extremes(NamedTuple):
    """Of one column, with an entry for each group."""

    low: Any
    """An Arrow array, as is `high`."""
    high: Any
    are_stated: NDArray[np.bool_]
    has_values: NDArray[np.bool_]
    has_gaps: NDArray[np.bool_]
    """True where it is not known, as is `has_values`."""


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

    def extremes(self, file: StoredFile, name: str) -> Extremes | None:
        """What the metadata tells of a column's values."""
        return None

    @cached_property
    def starts(self) -> Indices:
        return offsets_of(np.array(self.rows, np.int64))

    @cached_property
    def parts(self) -> list[range]:
        """The groups, with runs of small ones joined: reading has a cost for each."""
        return self._joined(range(len(self.rows)))

    def keep(self, groups: NDArray[np.bool_]) -> None:
        """Leaves the other groups out of the `parts`."""
        edges = np.flatnonzero(np.diff(groups, prepend=False, append=False)).reshape(-1, 2)
        self.parts = [part for run in edges.tolist() for part in self._joined(range(*run))]

    def _joined(self, groups: range) -> list[range]:
        parts, first, rows, nbytes = [], groups.start, 0, 0
        for group in groups:
            more_rows, more_bytes = self.rows[group], self.nbytes[group]
            if rows and (rows + more_rows > _WHOLE_ROWS or nbytes + more_bytes > BLOCK_BYTES):
                parts.append(range(first, group))
                first, rows, nbytes = group, 0, 0
            rows, nbytes = rows + more_rows, nbytes + more_bytes
        return [*parts, range(first, groups.stop)] if rows else parts

    def is_large(self, group: int) -> bool:
        return self.rows[group] > _WHOLE_ROWS or self.nbytes[group] > _WHOLE_BYTES
