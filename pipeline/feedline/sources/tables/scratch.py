"""Room on disk for decoded data, so that random access decodes nothing twice."""

import mmap
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from feedline.sources.status import check_spare
from feedline_wire import RunError

T = TypeVar("T")

_FIRST_BYTES = 1 << 24


class Scratch:
    """Temporary files without names, which go with this object or with the process."""

    def __init__(self, state: Path | None = None) -> None:
        """A server writes only under its `state` folder."""
        self._state = state
        self._lock = threading.RLock()
        self._made: dict[Hashable, Any] = {}
        self._file: IO[bytes] | None = None
        self._mapped: NDArray[np.uint8] = np.empty(0, np.uint8)
        self._used = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, ()  # another machine has no such folder

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            with self._lock:
                if key not in self._made:
                    self._made[key] = make()
        made: T = self._made[key]
        return made

    def keep(self, pieces: Iterable[Any], size: int) -> NDArray[np.uint8]:
        """Up to `size` bytes of pieces, end to end and mapped from the disk."""
        with self._lock:
            try:
                if self._state:
                    check_spare(self._state, size)
                file = self._room_for(size)
                start = file.seek(self._used)
                written = sum(map(file.write, pieces))
                file.flush()
            except OSError as error:
                place, mend = tempfile.gettempdir(), "set TMPDIR"
                if self._state:
                    place, mend = "the server's state folder", "make room there"
                raise RunError(
                    f"random access keeps decoded rows in {place}, which failed: "
                    f"{error.strerror}; {mend}, or shuffle with a `buffer_size`"
                ) from error
            self._used += -(-written // 64) * 64
            return self._mapped[start : start + written]

    def _room_for(self, size: int) -> IO[bytes]:
        if self._file is None or self._used + size > len(self._mapped):
            # Each mapping holds a descriptor, so they double in size. The unused part is a hole.
            length = max(size, 2 * len(self._mapped), _FIRST_BYTES)
            file = tempfile.TemporaryFile(dir=self._state)  # noqa: SIM115
            weakref.finalize(self, file.close)
            file.truncate(length)
            mapping = mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ)
            self._file, self._mapped, self._used = file, np.frombuffer(mapping, np.uint8), 0
        return self._file
