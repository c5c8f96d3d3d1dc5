"""The limits that an operator can set, and the refusals that name them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pydantic import BaseModel, ByteSize

from feedline.expr import limits as function_limits
from feedline.graph.node import Node
from feedline.graph.workers import given_workers
from feedline.operators.passing import WithThreadPool
from feedline.runtime.tuning import MOST_WORKERS
from feedline_service.flags import named, setting
from feedline_wire import BusyError, TooLargeError


def _count(default: int, meaning: str, **checks: int) -> Any:
    return setting(default, "N", meaning, f"{default:,}", gt=0, **checks)


def _size(default: int, meaning: str) -> Any:
    return setting(default, "SIZE", meaning, _shown(ByteSize(default)), gt=0)


def _shown(limit: float) -> str:
    if isinstance(limit, ByteSize):
        return limit.human_readable(separator=" ").replace(".0 ", " ")
    return f"{limit:,.10g}"


class Limits(BaseModel):
    max_spec_size: ByteSize = _size(768 << 20, "A spec as msgpack, which the clients send")
    max_json_size: ByteSize = _size(64 << 20, "A spec as JSON")
    max_body_size: ByteSize = _size(4 << 20, "Any other body, such as a checkpoint")
    max_upload_size: ByteSize = _size(
        1536 << 20, "All large specs that are being registered at one time"
    )
    max_values: int = _count(20_000_000, "Values in a spec. An array sent as bytes is one")
    max_nesting: int = _count(100, "Levels of lists and objects in a spec", le=500)
    max_steps: int = _count(10_000, "Steps in a spec, with those of the datasets in it")
    max_threads: int = _count(2048, "Threads that a spec's steps ask for, all together")
    max_function_length: int = _count(function_limits.TEXT_LENGTH, "Characters in a lambda")
    max_operations: int = _count(
        function_limits.OPERATIONS, "Operations in a lambda, with its loops unrolled"
    )
    max_constant_size: ByteSize = _size(
        function_limits.CONSTANT_BYTES, "The constants that a lambda computes"
    )
    max_element_size: ByteSize = _size(
        function_limits.ROW_BYTES, "An array or string that is made for one element"
    )
    max_work_seconds: float = setting(
        600, "SECONDS", "Processor time for a registration, an analysis or a read by index", gt=0
    )
    max_pipelines: int = _count(10_000, "Registered pipelines")
    max_streams: int = _count(8192, "Open streams")
    max_requests: int = _count(1024, "Registrations, previews, reads and analyses in flight")

    def past(self, name: str, what: str) -> TooLargeError:
        return TooLargeError(self.stated(name, what))

    def stated(self, name: str, what: str) -> str:
        return f"{what}; the limit is {_shown(getattr(self, name))}, set by {named(name)}"

    def check_threads(self, root: Node) -> None:
        """The tuner's own choices are bounded; a number in a spec is taken as it is."""
        steps = list(root.walk())
        pools = {s.pool or s: s.num_threads for s in steps if isinstance(s, WithThreadPool)}
        threads = sum(min(count, MOST_WORKERS) for count in given_workers(steps))
        threads += sum(pools.values()) + sum(step.op == "prefetch" for step in steps)
        if threads > self.max_threads:
            raise self.past("max_threads", f"the spec's steps ask for {threads:,} threads")

    @contextmanager
    def holding_functions(self) -> Iterator[None]:
        """Like the memory budget, the limits on functions are the whole process's."""
        values = {
            "TEXT_LENGTH": self.max_function_length,
            "OPERATIONS": self.max_operations,
            "CONSTANT_BYTES": self.max_constant_size,
            "ROW_BYTES": self.max_element_size,
            # Rows are only measured one by one in a block that is larger than this.
            "STEP_BYTES": min(self.max_element_size, function_limits.STEP_BYTES),
        }
        with ExitStack() as stack:
            for name, value in values.items():
                stack.callback(setattr, function_limits, name, getattr(function_limits, name))
                setattr(function_limits, name, int(value))
            yield


class Gate:
    """Counts what is in use against a limit that waiting gets past. For the event loop alone."""

    def __init__(self, limits: Limits, name: str, what: str) -> None:
        self.taken, self.limit = 0, getattr(limits, name)
        self._refusal = limits.stated(name, f"the server has too many {what}")

    @contextmanager
    def passed(self, amount: int = 1) -> Iterator[None]:
        if self.taken and self.taken + amount > self.limit:
            raise BusyError(self._refusal)
        self.taken += amount
        try:
            yield
        finally:
            self.taken -= amount
