"""The one timing loop. The consumer takes batches and counts them without reading them."""

import asyncio
import contextlib
import threading
import time
import zlib
from collections.abc import AsyncGenerator, Iterator
from typing import Any

import numpy as np
import psutil

from benchmarks.harness.job import AsyncBatches, Batches, Job, Run


class Stopwatch:
    """Times the first batch, lets the warm-up pass, then counts from one batch to another."""

    def __init__(self, warm_up: float, seconds: float) -> None:
        self._phases = self._follow(time.perf_counter(), warm_up, seconds)
        self._deadline = 0.0
        self._count = 0
        self._latest: Any = None

    def wants_more_after(self, batch: Any) -> bool:
        self._count += 1
        if time.perf_counter() < self._deadline:
            return True
        self._latest = batch
        return next(self._phases, False)

    def _follow(self, created: float, warm_up: float, seconds: float) -> Iterator[bool]:
        self.first_batch_s = time.perf_counter() - created
        self.first_layout, self.first_checksum = layout(self._latest), checksum(self._latest)
        self._begin_phase(warm_up)
        yield True
        start = self._begin_phase(seconds)
        yield True
        self.batches_per_s = self._count / (time.perf_counter() - start)
        self.last_layout = layout(self._latest)

    def _begin_phase(self, seconds: float) -> float:
        now = time.perf_counter()
        self._deadline, self._count, self._latest = now + seconds, 0, None
        return now


class PeakMemory(threading.Thread):
    """The peak, in bytes, of this process and its descendants, with shared pages counted once."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.peak = 0
        self.finished = threading.Event()

    def run(self) -> None:
        while not self.finished.wait(1):
            self.sample()

    def sample(self) -> None:
        total, root = 0, psutil.Process()
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):  # it may have just ended
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.uss)  # only Linux has PSS
        self.peak = max(self.peak, total)


def measure(
    batches: Batches | AsyncBatches, job: Job, contestant: str, warm_up: float, seconds: float
) -> Run:
    """Time a generator that has not started, so that its set-up counts in the first batch."""
    memory = PeakMemory()
    memory.start()
    watch = Stopwatch(warm_up, seconds)

    def drain(batches: Batches) -> None:
        with contextlib.closing(batches):
            for batch in batches:
                if not watch.wants_more_after(batch):
                    return memory.sample()
        raise RuntimeError("the pipeline ended")

    async def drain_async(batches: AsyncBatches) -> None:
        async with contextlib.aclosing(batches):
            async for batch in batches:
                if not watch.wants_more_after(batch):
                    return memory.sample()
        raise RuntimeError("the pipeline ended")

    try:
        if isinstance(batches, AsyncGenerator):
            asyncio.run(drain_async(batches))
        else:
            drain(batches)
    finally:
        memory.finished.set()
    return Run(
        job.name,
        contestant,
        examples_per_s=watch.batches_per_s * job.rows,
        first_batch_s=watch.first_batch_s,
        peak_memory_mb=memory.peak / 1e6,
        first_layout=watch.first_layout,
        last_layout=watch.last_layout,
        first_checksum=watch.first_checksum,
    )


def arrays_of(batch: Any) -> list[np.ndarray]:
    """The arrays in a batch of any of the libraries."""
    if hasattr(batch, "dense_shape"):
        parts = [batch.indices, batch.values, batch.dense_shape]
    elif hasattr(batch, "row_splits"):
        parts = [batch.values, batch.row_splits]
    elif isinstance(batch, dict):
        parts = [batch[key] for key in sorted(batch)]
    elif isinstance(batch, tuple | list):
        parts = list(batch)
    else:
        return [np.asarray(batch)]
    return [array for part in parts for array in arrays_of(part)]


def layout(batch: Any) -> str:
    return " ".join(f"{a.dtype}[{','.join(map(str, a.shape))}]" for a in arrays_of(batch))


def checksum(batch: Any) -> int:
    total = 0
    for array in arrays_of(batch):
        for piece in array.flat if array.dtype == object else [array.tobytes()]:
            total = zlib.crc32(piece.encode() if isinstance(piece, str) else piece, total)
    return total
