"""Pure work whose results are worth keeping, as the optimizer hands it to the runtime."""

import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from feedline.elements.columns import Column
from feedline.expr.blockwise import Step
from feedline.expr.outcome import Outcome


class Source(NamedTuple):
    """Where a work's inputs come from. It decides what is kept, and never what is found."""

    name: str
    expects_epochs: bool = False
    """Whether the pipeline repeats, or shuffles and augments, as one for training does."""
    rows: int = 0
    nbytes: int = 0
    """Of its files. Either size is 0 if it is unknown."""


@dataclass(frozen=True, eq=False)
class CostlyWork:
    function: str
    """Equal for two works only if equal inputs give equal results."""
    source: Source
    whole: Step
    lean: Step
    """For results that are not kept, which may stay undecoded for a crop."""
    clock: Callable[[], float] = time.thread_time
    """What the work costs. Python code may wait instead, or run in another process."""

    def __call__(self, columns: Sequence[Column], rows: int) -> Outcome:
        recall = RECALL.get()
        return recall(self, columns, rows) if recall else self.lean(columns, rows)


Recall: TypeAlias = Callable[[CostlyWork, Sequence[Column], int], Outcome]

RECALL: ContextVar[Recall | None] = ContextVar("recall", default=None)
"""While a step calls its function, how that step reaches the cache."""
