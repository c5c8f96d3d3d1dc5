"""An open remote file: ranges fetched side by side, and ahead of a reader that goes in order."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from feedline.sources.ahead import side_by_side, started
from feedline.sources.remote.store import Fetcher

PIECE_BYTES = 4 << 20
AHEAD_BYTES = 16 << 20
_LEAST_BYTES = 1 << 16


class _Piece(NamedTuple):
    start: int
    stop: int
    data: Future[bytes]


class RemoteFile:
    def __init__(self, fetcher: Fetcher, size: int) -> None:
        self._fetcher, self._size = fetcher, size
        self._pieces: deque[_Piece] = deque()
        self._ahead = 0

    def read(self, offset: int, size: int) -> bytes:
        pieces, stop = self._pieces, offset + size
        if pieces and pieces[0].start <= offset <= pieces[-1].stop:
            end = pieces[-1].stop
            if stop > end - self._ahead // 2 and self._fetcher.concurrent:
                self._ahead = min(max(2 * self._ahead, size), AHEAD_BYTES)
        else:
            pieces.clear()
            end, self._ahead = offset, 0
        while pieces and pieces[0].stop < offset:
            pieces.popleft()
        parts, taken = [], 0
        try:
            while offset < stop:
                end = self._request(end, min(stop, offset + AHEAD_BYTES))
                piece, taken = pieces[taken], taken + 1
                parts.append(piece.data.result()[offset - piece.start : stop - piece.start])
                offset = piece.stop
        except BaseException:
            pieces.clear()
            raise
        return b"".join(parts)

    def _request(self, end: int, needed: int) -> int:
        """Asks for what follows `end`, up to `needed` and ahead of it. Gives the new end."""
        wanted = min(max(needed + self._ahead, end + _LEAST_BYTES), self._size)
        while end < min(needed + self._ahead // 2, self._size):
            stop = min(end + PIECE_BYTES, wanted)
            if self._fetcher.concurrent:
                data = started(partial(self._confirmed, end, stop))
            else:
                data = Future()
                data.set_result(self._confirmed(end, stop))
            self._pieces.append(_Piece(end, stop, data))
            end = stop
        return end

    def _confirmed(self, start: int, stop: int) -> bytes:
        data = self._fetcher.fetch(start, stop)
        self._fetcher.confirm()
        return data

    def read_into(self, offset: int, view: Any) -> None:
        view[:] = self.read(offset, len(view))

    def read_many(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        def fetch(span: tuple[int, int]) -> bytes:
            return self._fetcher.fetch(span[0], span[0] + span[1]) if span[1] else b""

        spans, parts = list(zip(offsets, sizes, strict=True)), list[bytes]()
        while len(parts) < len(spans) and not self._fetcher.concurrent:
            parts.append(fetch(spans[len(parts)]))
        parts += side_by_side(fetch, spans[len(parts) :])
        self._fetcher.confirm()
        return parts

    def close(self) -> None:
        self._pieces.clear()
        self._fetcher.close()
