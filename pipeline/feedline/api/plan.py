"""A pipeline made ready to run."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from feedline.graph.arguments import INT64_MAX, as_integer
from feedline.graph.fingerprint import step_prints
from feedline.graph.node import Node
from feedline.graph.options import Options
from feedline.graph.printing import plan_lines
from feedline.graph.scope import Scope
from feedline.graph.sites import assign_sites
from feedline.operators.calling import Calls
from feedline.optimizer.driver import Optimized, check_assertions, optimize
from feedline.python.opaque import Opaque
from feedline.runtime.checkpoint import Checkpoints, Place
from feedline.runtime.ranks import Delivery, Reader
from feedline.runtime.run import Run
from feedline_wire import SpecError

T = TypeVar("T")

_CURSOR_FORMAT = 1
"""Raise it when the state of any operator changes its form; older cursors are then passed over."""


class Plan:
    def __init__(self, node: Node, options: Options, scope: Scope) -> None:
        self.options, self.scope = options, scope
        self._written = node
        sited = assign_sites(node)
        self.root, self.rewrites = optimize(sited) if options.optimize else Optimized(sited, [])
        check_assertions(self.root)

    @property
    def steps(self) -> list[str]:
        """The plan that runs, a line a step."""
        return plan_lines(self.root)

    @cached_property
    def _checkpoints(self) -> Checkpoints:
        layout = [
            _CURSOR_FORMAT,
            [[part.op for part in node.parts] + [node.op] for node in self.root.walk()],
        ]
        return Checkpoints(step_prints(self._written), self.options.seed, layout)

    @property
    def fingerprint(self) -> str:
        """The same for two plans exactly when their checkpoints are interchangeable."""
        return self._checkpoints.fingerprint

    def open(
        self,
        package: Callable[[Delivery], T],
        rank: int = 0,
        world_size: int = 1,
        epoch: int = 0,
        start: int = 0,
        resume: Any = None,
    ) -> Run[T]:
        """A run for one rank that leaves out its first `start` elements. See `Run`."""
        world_size, rank = _count("world_size", world_size, 1), _count("rank", rank)
        if rank >= world_size:
            raise SpecError(f"`rank` must be below world_size ({world_size}), found {rank}")
        place = Place(_count("epoch", epoch)) if resume is None else self._checkpoints.read(resume)
        position = min(place.position + _count("start", start) * world_size, INT64_MAX)
        reader = Reader(rank, world_size, start)
        return Run(
            self.root,
            self.scope,
            self.options,
            replace(place, position=position),
            reader,
            package,
            self._write,
        )

    def _write(self, place: Place) -> dict[str, Any]:
        return self._checkpoints.write(place)

    def explain(self) -> str:
        sections = {
            "As written": plan_lines(self._written),
            "Optimized" if self.options.optimize else "Not optimized": self.steps,
            "Rules that fired": self.rewrites or ["none"],
            "Opaque functions": [
                f"{node.label}: {fn.text} runs {fn.place}; it is not vectorized because {fn.why}"
                for node in self._written.walk()
                for fn in (node.functions if isinstance(node, Calls) else ())
                if isinstance(fn, Opaque)
            ],
            "Elements": [repr(self.root.spec)],
        }
        return "\n".join(
            f"{title}:\n  " + "\n  ".join(lines) for title, lines in sections.items() if lines
        )


def _count(name: str, value: Any, minimum: int = 0) -> int:
    try:
        return as_integer(value, minimum)
    except SpecError as error:
        raise SpecError(f"`{name}`: {error}") from None
