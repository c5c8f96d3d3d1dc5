"""An opaque function: pure Python that holds the GIL for a fixed amount of work."""

import dataclasses
import random
import time
import timeit

import numpy as np

BATCH_SIZE = 32
RESULT_LENGTHS = {"small": 4, "600kB": 150_000}  # of float32


@dataclasses.dataclass(frozen=True)
class Burn:
    loops: int
    length: int

    def __call__(self, index: int) -> np.ndarray:
        # The work depends on the element, so that no library can do it once for all.
        draws, total = random.Random(int(index)), 0.0
        for _ in range(self.loops):
            total += draws.random()
        return np.full(self.length, total, np.float32)


def burn_or_fail(index: int, loops: int) -> np.ndarray:
    """As `Burn`, for a server to name. One element in a hundred fails."""
    result = Burn(loops, RESULT_LENGTHS["small"])(index)
    if index % 100 == 99:
        raise ValueError("a planted failure")
    return result


def loops_per_millisecond() -> int:
    probe = Burn(200_000, 1)
    seconds = min(timeit.repeat(lambda: probe(0), timer=time.process_time, number=1, repeat=20))
    return round(probe.loops / seconds / 1000)
