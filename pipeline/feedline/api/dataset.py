"""`Dataset`: a description of a pipeline, which can be read here or sent to a server."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from typing import Any, Self

import feedline.operators
import feedline.sources  # noqa: F401  # importing registers the ops
from feedline.api.batching import BatchingMethods
from feedline.api.explaining import Format, explain
from feedline.api.files import FileMethods
from feedline.api.indexing import IndexingMethods, note_loop
from feedline.api.iterator import DatasetIterator
from feedline.api.measuring import MeasuringMethods
from feedline.api.nesting import NestingMethods
from feedline.api.origins import OriginMethods
from feedline.api.steps import StepMethods
from feedline.api.storing import StoringMethods
from feedline.api.tables import TableMethods
from feedline.elements.tree import Tree
from feedline.elements.values import Nested
from feedline.graph.arguments import expected
from feedline.graph.codec import SPEC_VERSION, decode, encode_steps
from feedline.graph.node import operator_for, suggestion
from feedline.graph.options import checked_options
from feedline.operators.nested.calls import register_dataset_calls
from feedline.remembering import cached_property
from feedline_wire import AccessError, SpecError

_SPEC_KEYS = ["name", "steps", "options", "version"]


class Dataset(
    OriginMethods,
    FileMethods,
    TableMethods,
    StepMethods,
    BatchingMethods,
    NestingMethods,
    IndexingMethods,
    StoringMethods,
    MeasuringMethods,
):
    """Start one with a source, such as `Dataset.from_csv`. Each method gives a new dataset."""

    @property
    def element_spec(self) -> Tree:
        """The structure, dtypes and shapes of the elements."""
        return self.node.spec

    def cardinality(self) -> int:
        """The number of elements, `fl.INFINITE` or `fl.UNKNOWN`."""
        return self.node.cardinality

    @property
    def inputs(self) -> list[Self]:
        """The datasets that this one reads directly."""
        return [self._with(node, self._options) for node in self.node.inputs]

    def walk(self) -> Iterator[Self]:
        """This dataset and all that lie upstream, each once, inputs first."""
        return (self._with(node, self._options) for node in self.node.walk())

    def with_options(self, **options: Any) -> Self:
        """Sets options for the whole pipeline, such as `seed`, `optimize` or `auto_cache`."""
        return self._with(self.node, self._options | checked_options(options))

    def explain(self, format: Format = "text", analyze: bool | float = False) -> str:
        """The plan as written and as it will run, the rules that fired, and what stayed opaque.

        format: "text", or "mermaid" for a flowchart.
        analyze: runs it for 3 seconds, or this many, and adds where the time went.
        """
        return explain(self.plan, format, analyze)

    def iterate(
        self,
        rank: int = 0,
        world_size: int = 1,
        epoch: int = 0,
        resume: Any = None,
        *,
        global_batch: bool = False,
        uneven: bool = False,
        split_at_source: bool = False,
        remix: bool = False,
    ) -> DatasetIterator:
        """One rank's elements of one epoch or, given any rank's `state_dict()`, the rest of its.

        Ranks take whole batches in turn, and all take the same number of steps.
        global_batch: each rank takes a slice of every batch instead.
        uneven: ranks may take different numbers of steps, as in an evaluation.
        split_at_source: each rank runs the pipeline over its own share of the source.
        remix: the checkpoint may be of a mixture with other weights or inputs.
        """
        how = {"global_batch": global_batch, "uneven": uneven, "split_at_source": split_at_source}
        return DatasetIterator(self.plan, rank, world_size, epoch, resume, **how, remix=remix)

    def steps(self, rank: int = 0, world_size: int = 1, **how: bool) -> int | None:
        """How many elements `iterate` gives this rank; None if that is unknown or endless."""
        return self.plan.steps_for(rank, world_size, **how)

    @cached_property
    def _epochs(self) -> Iterator[int]:
        return itertools.count()

    def __iter__(self) -> DatasetIterator:
        """Each new loop over this object is the next epoch."""
        iterator = self.iterate(epoch=next(self._epochs))
        note_loop(self, sys._getframe(1))
        return iterator

    __aiter__ = __iter__

    def to_spec(self, binary: bool = False) -> dict[str, Any]:
        """A JSON-ready dict. With `binary`, arrays and bytes stay raw, for msgpack."""
        spec = {"version": SPEC_VERSION, "steps": encode_steps(self.node, binary)}
        options = {k: list(v) if isinstance(v, tuple) else v for k, v in self._options.items()}
        return spec | {"options": options} if self._options else spec

    @classmethod
    def from_spec(cls, spec: Any) -> Self:
        """The dataset that a spec describes. A mistake is a `SpecError` that names its step."""
        if not isinstance(spec, dict):
            raise expected('a spec, {"steps": [...]}', spec)
        for key in spec.keys() - set(_SPEC_KEYS):
            raise SpecError(f"a spec has no key {key!r:.80}; {suggestion(str(key), _SPEC_KEYS)}")
        if spec.get("version", SPEC_VERSION) != SPEC_VERSION:
            raise SpecError(
                f"the spec has version {spec['version']!r:.20}; this release reads version "
                f"{SPEC_VERSION}"
            )
        options = checked_options({} if spec.get("options") is None else spec["options"])
        try:
            return cls._from_steps(spec.get("steps"), options)
        except RecursionError:
            raise SpecError("the spec is nested too deeply") from None

    @classmethod
    def _from_steps(cls, steps: Any, options: dict[str, Any]) -> Self:
        if not isinstance(steps, list) or not steps:
            raise expected("`steps` to be a list that starts with a source", steps)
        built: Self | None = None
        for number, step in enumerate(steps, 1):
            if not isinstance(step, dict) or "op" not in step:
                raise SpecError(
                    f'step {number}: expected an object with an "op", found {step!r:.80}'
                )
            op, given = step["op"], {key: value for key, value in step.items() if key != "op"}
            operator_for(op, None if built is None else built.node, given)
            arguments = {}
            for key, value in given.items():
                try:
                    arguments[key] = decode(value, lambda inner: cls._from_steps(inner, options))
                except (SpecError, AccessError) as error:
                    raise type(error)(f"step {number} ({op}): in `{key}`: {error}") from None
            built = (
                cls._source(op, **arguments).with_options(**options)
                if built is None
                else built._then(op, **arguments)
            )
        assert built is not None
        return built

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Dataset)
            and self.node is other.node
            and self._options == other._options
        )

    def __hash__(self) -> int:
        return hash(self.node)

    def __getstate__(self) -> dict[str, Any]:
        return {key: vars(self)[key] for key in ("node", "_options", "_scope")}

    def __repr__(self) -> str:
        return f"<Dataset of {self.element_spec!r}, ending in {self.node.label}>"


Nested.as_dataset = Dataset
register_dataset_calls()
