"""The statistics in a Parquet footer, which is written in Thrift's compact protocol.

Arrow's own accessors for them abort the process when the footer is damaged.
"""

from typing import Any, NamedTuple

from feedline.sources.storage.stored import StoredFile
from feedline.sources.storage.streams import Damaged

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
# The numbers of the fields that lead from the file's metadata to a column chunk's statistics.
_ROW_GROUPS, _COLUMNS, _META_DATA, _STATISTICS = 4, 1, 3, 12
_NULL_COUNT, _MAX_VALUE, _MIN_VALUE = 3, 5, 6


class Statistics(NamedTuple):
    nulls: int | None
    extremes: list[bytes]
    """The least and the greatest value as stored, where they are stated."""


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def _byte(self) -> int:
        self._at += 1
        return self._data[self._at - 1]

    def _unsigned(self) -> int:
        value = shift = 0
        while (byte := self._byte()) > 127:
            value, shift = value | (byte & 127) << shift, shift + 7
        return value | byte << shift

    def value(self, type: int) -> Any:
        if _I16 <= type <= _I64:
            zigzag = self._unsigned()
            return zigzag >> 1 ^ -(zigzag & 1)
        if type == _STRUCT:
            fields, number = {}, 0
            while head := self._byte():
                number = number + (head >> 4) if head >> 4 else self.value(_I16)
                fields[number] = (
                    head & 15 == _TRUE if head & 15 <= _FALSE else self.value(head & 15)
                )
            return fields
        if type in (_LIST, _SET):
            head = self._byte()
            count = head >> 4 if head >> 4 < 15 else self._unsigned()
            return [self.value(head & 15) for _ in range(count)]
        if type in (_BINARY, _DOUBLE):
            size = self._unsigned() if type == _BINARY else 8
            self._at += size
            return self._data[self._at - size : self._at]
        if type > _BYTE:
            raise LookupError(type)
        return self._byte()


def statistics_of(file: StoredFile) -> list[list[Statistics]]:
    """For each row group, those of each leaf column."""

    def of(chunk: Any) -> Statistics:
        stated = chunk.get(_META_DATA, {}).get(_STATISTICS, {})
        extremes = [stated.get(field) for field in (_MIN_VALUE, _MAX_VALUE)]
        return Statistics(stated.get(_NULL_COUNT), [e for e in extremes if isinstance(e, bytes)])

    length = int.from_bytes(file.read_at(file.size - 8, 4), "little")
    try:
        footer = _Reader(file.read_at(file.size - 8 - length, length)).value(_STRUCT)
        return [list(map(of, group[_COLUMNS])) for group in footer[_ROW_GROUPS]]
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise Damaged("the Parquet footer is damaged") from None
