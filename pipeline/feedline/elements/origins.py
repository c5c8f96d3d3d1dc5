"""The file and position that each row came from, for error messages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.elements.segments import Indices

_POSITION_BITS = 40


@dataclass(frozen=True, slots=True, eq=False)
class Home:
    """The files of one source, and what positions in them count, such as "record", if anything."""

    files: Sequence[str]
    unit: str | None


@dataclass(frozen=True, slots=True)
class Origins:
    home: Home | NDArray[Any]
    """Once rows of several sources have met, one for each row, or None where it has none."""
    codes: Indices

    @staticmethod
    def of(
        files: Sequence[str], unit: str | None, file: int | Indices, positions: Indices
    ) -> Origins:
        """Rows at these positions of `files[file]`."""
        return Origins(Home(files, unit), positions + (file << _POSITION_BITS))

    @staticmethod
    def nowhere(rows: int) -> Origins:
        return Origins(np.full(rows, None), np.zeros(rows, np.int64))

    @staticmethod
    def joined(parts: Sequence[Origins]) -> Origins:
        codes = np.concatenate([part.codes for part in parts])
        if all(part.is_from(parts[0].home) for part in parts):
            return Origins(parts[0].home, codes)
        return Origins(np.concatenate([part.homes for part in parts]), codes)

    @property
    def homes(self) -> NDArray[Any]:
        return np.full(len(self.codes), self.home) if isinstance(self.home, Home) else self.home

    def is_from(self, home: Any) -> bool:
        """Whether all rows are known to have this one home."""
        own = self.home
        return isinstance(own, Home) and isinstance(home, Home) and own.files is home.files

    def take(self, rows: Indices | slice) -> Origins:
        home = self.home
        return Origins(home if isinstance(home, Home) else home[rows], self.codes[rows])

    def describe(self, row: int) -> str | None:
        home = self.home if isinstance(self.home, Home) else self.home[row]
        file, position = divmod(int(self.codes[row]), 1 << _POSITION_BITS)
        if home is None:
            return None
        return f"{home.files[file]}, {home.unit} {position}" if home.unit else home.files[file]
