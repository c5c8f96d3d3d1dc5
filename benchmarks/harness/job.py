"""What a contestant is asked to do, and what is measured of it."""

import dataclasses
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

Batches = Generator[Any, None, None]
AsyncBatches = AsyncGenerator[Any, None]


@dataclasses.dataclass(frozen=True)
class Job:
    """One pipeline to run. Each of its batches counts as `rows` examples."""

    name: str
    rows: int
    arguments: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Contestant:
    """`program`, as `module:function`, takes a job's arguments and yields batches without end."""

    name: str
    program: str
    jobs: list[Job]
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def is_peer(self) -> bool:
        return self.program.startswith("benchmarks.peers.")


@dataclasses.dataclass(frozen=True)
class Run:
    """One timing of one job. A layout is a batch's dtypes and shapes, such as `int64[64,3]`."""

    job: str
    contestant: str
    examples_per_s: float = 0.0
    first_batch_s: float = 0.0
    peak_memory_mb: float = 0.0
    first_layout: str = ""
    last_layout: str = ""
    first_checksum: int = 0
    error: str = ""


# Says what is wrong with a run, given the earlier good runs of its job; nothing if it is right.
Check = Callable[[Run, list[Run]], str | None]
