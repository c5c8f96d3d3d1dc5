"""The numbers of workers that users give to steps."""

from collections.abc import Iterable

from feedline.graph.node import Node

_ARGUMENTS = ("num_parallel_calls", "num_parallel_reads")


def given_workers(steps: Iterable[Node]) -> list[int]:
    """Each number that was given to these steps, or to those that were fused into them."""
    parts = (part for step in steps for part in step.parts)
    given = (getattr(part, key, None) for part in parts for key in _ARGUMENTS)
    return [count for count in given if isinstance(count, int)]
