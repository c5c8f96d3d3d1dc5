"""Messages between a process and its worker, with large arrays in recycled shared memory.

The memory is anonymous, so nothing is left behind however a process ends. Where the system has
no such memory, arrays go through the pipe.
"""

import math
import mmap
import os
import pickle
import weakref
from collections import deque
from multiprocessing import reduction
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

_SHARED_FROM = 1 << 18
_SMALLEST_SEGMENT = 1 << 26  # of address space; only what is written takes memory
_MOST_LENT = 32  # each keeps a descriptor open, and users may keep any number of batches
_CAN_SHARE = hasattr(os, "memfd_create")

_lent: "weakref.WeakValueDictionary[int, NDArray[np.uint8]]" = weakref.WeakValueDictionary()


class Channel:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self._ours: list[NDArray[np.uint8]] = []
        self._free: list[int] = []
        self._filling: int | None = None
        self._used = 0
        self._new_descriptor: int | None = None
        self._theirs: dict[int, mmap.mmap] = {}
        self._done_with: deque[int] = deque()

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """An array that the next message can carry without a copy."""
        room = self._room(math.prod(shape) * dtype.itemsize)
        return np.empty(shape, dtype) if room is None else room.view(dtype).reshape(shape)

    def _room(self, nbytes: int) -> NDArray[np.uint8] | None:
        if nbytes < _SHARED_FROM or not _CAN_SHARE:
            return None
        if self._filling is None:
            self._filling, self._used = self._segment(nbytes), 0
        room = self._ours[self._filling][self._used : self._used + nbytes]
        if len(room) < nbytes:
            return None
        self._used += -(-nbytes // 64) * 64
        return room

    def _segment(self, nbytes: int) -> int:
        index = self._free.pop() if self._free else len(self._ours)
        if index == len(self._ours) or len(self._ours[index]) < 2 * nbytes:
            self._new_descriptor = os.memfd_create("feedline")
            os.ftruncate(self._new_descriptor, max(_SMALLEST_SEGMENT, 4 * nbytes))
            self._ours[index : index + 1] = [
                np.frombuffer(mmap.mmap(self._new_descriptor, 0), np.uint8)
            ]
        return index

    def send(self, message: Any) -> None:
        spans: list[tuple[int, int]] = []

        def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
            data = np.frombuffer(buffer.raw(), np.uint8)
            if self._filling is None or not np.may_share_memory(data, self._ours[self._filling]):
                if (room := self._room(len(data))) is None:
                    return True
                room[:] = data
                data = room
            assert self._filling is not None
            spans.append((data.ctypes.data - self._ours[self._filling].ctypes.data, len(data)))
            return False

        data = cloudpickle.dumps(message, 5, buffer_callback=stays_in_band)
        returned = [self._done_with.popleft() for _ in range(len(self._done_with))]
        descriptor, self._new_descriptor = self._new_descriptor, None
        segment, self._filling = self._filling, None
        try:
            self.connection.send((returned, segment, descriptor is not None, spans))
            if descriptor is not None:
                reduction.send_handle(self.connection, descriptor, 0)
            self.connection.send_bytes(data)
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def receive(self) -> Any:
        returned, segment, is_new, spans = self.connection.recv()
        self._free += returned
        if is_new:
            descriptor = reduction.recv_handle(self.connection)
            self._theirs[segment] = mmap.mmap(descriptor, 0)
            os.close(descriptor)
        buffers = []
        if segment is not None:
            memory = np.frombuffer(self._theirs[segment], np.uint8)
            weakref.finalize(memory, self._done_with.append, segment)
            buffers = [memory[start : start + size] for start, size in spans]
            if len(_lent) < _MOST_LENT:
                _lent[id(memory)] = memory
            else:
                buffers = [buffer.copy() for buffer in buffers]
        return pickle.loads(self.connection.recv_bytes(), buffers=buffers)
