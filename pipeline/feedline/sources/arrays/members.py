"""The arrays in an .npy or .npz file, and their rows. Nothing is ever unpickled."""

import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from lzma import LZMAError
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from feedline.elements.segments import Indices
from feedline.sources.records import as_bytes, binary_array, buffers_of, pooled
from feedline.sources.storage.stored import StoredFile
from feedline.sources.storage.streams import Damaged

ONLY_ARRAY = "array"
"""The name of the array of an .npy file."""
_ZIP_MAGIC, _ZIP_HEADER = b"PK", struct.Struct("<26xHH")
_UNREADABLE = (
    *(ValueError, TypeError, SyntaxError, tokenize.TokenError, RuntimeError, struct.error),
    *(EOFError, OSError, zipfile.BadZipFile, zlib.error, LZMAError),
)


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise Damaged(f"the file cannot be read as .npy or .npz: {error!s:.200}") from None


class Member(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    """An array without an axis counts as one row."""
    fortran: bool
    offset: int
    """Of its values: in the file or, if it is `packed`, in what that unpacks to."""
    end: int
    packed: zipfile.ZipInfo | None

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    @property
    def whole_rows(self) -> int:
        """How many rows are there in full."""
        stored = (self.end - self.offset) // self.row_bytes if self.row_bytes else self.shape[0]
        return self.shape[0] if stored >= self.shape[0] else 0 if self.fortran else max(stored, 0)

    @property
    def is_direct(self) -> bool:
        """Whether each row lies in the file as it is."""
        return not self.packed and not self.fortran

    def rows_in(self, data: Any, count: int) -> NDArray[Any]:
        order: Any = "F" if self.fortran else "C"
        return np.ndarray((count, *self.shape[1:]), self.dtype, data, order=order)

    def read(self, file: StoredFile, start: int, stop: int) -> NDArray[Any]:
        data = pooled((stop - start) * self.row_bytes, np.uint8)
        if len(data):
            file.read_into(self.offset + start * self.row_bytes, data)
        return self.rows_in(data, stop - start)

    def gather(self, file: StoredFile, rows: Indices) -> NDArray[Any]:
        starts = self.offset + rows * self.row_bytes
        data, places = file.read_spans(starts, starts + self.row_bytes)
        edges = np.column_stack([places, places + self.row_bytes]).ravel()
        joined = binary_array(data, edges).take(np.arange(0, len(edges), 2))
        return self.rows_in(buffers_of(joined)[0], len(rows))

    def unpack(self, file: StoredFile, step: int) -> Iterator[NDArray[np.uint8]]:
        """The bytes of the values, `step` rows' worth at a time. They stop early at damage."""
        left, size = self.whole_rows * self.row_bytes, step * self.row_bytes
        with suppress(Damaged), _as_damage(), _opened(file, self.packed) as values:
            values.seek(self.offset)
            while left and len(data := values.read(min(size, left))) == min(size, left):
                left -= len(data)
                yield as_bytes(data)


@contextmanager
def _opened(file: StoredFile, packed: zipfile.ZipInfo | None) -> Iterator[IO[bytes]]:
    if packed is None:
        yield cast(IO[bytes], file)
    else:
        with zipfile.ZipFile(file) as archive, archive.open(packed) as values:
            yield values


def _header(values: Any, shift: int, size: int, packed: zipfile.ZipInfo | None) -> Member:
    major, _ = np.lib.format.read_magic(values)
    read = (
        np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    )
    shape, fortran, dtype = read(values)
    if major > 2 and dtype.names:  # version 3 differs only in that its names are UTF-8
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    fortran = fortran and len(shape) > 1
    return Member(dtype, shape or (1,), fortran, shift + values.tell(), shift + size, packed)


def members_of(file: StoredFile) -> dict[str, Member]:
    with _as_damage():
        if not is_archive(file):
            return {ONLY_ARRAY: _header(file, 0, file.size, None)}
        members = {}
        with zipfile.ZipFile(file) as archive:
            for info in (info for info in archive.infolist() if info.filename.endswith(".npy")):
                packed, shift = None if info.compress_type == zipfile.ZIP_STORED else info, 0
                if packed is None:
                    lengths = _ZIP_HEADER.unpack(file.read_at(info.header_offset, _ZIP_HEADER.size))
                    shift = info.header_offset + _ZIP_HEADER.size + sum(lengths)
                size = info.file_size if packed else min(info.file_size, file.size - shift)
                with archive.open(info) as values:
                    members[info.filename.removesuffix(".npy")] = _header(
                        values, shift, size, packed
                    )
        return members


def is_archive(file: StoredFile) -> bool:
    return file.read_at(0, len(_ZIP_MAGIC)) == _ZIP_MAGIC
