"""A Python generator as a source."""

import time
from collections.abc import Iterator
from typing import Any

from feedline.elements.block import Block
from feedline.elements.spec import as_spec
from feedline.elements.tree import Tree
from feedline.elements.values import spec_of
from feedline.graph.arguments import argument, derived, expected, function
from feedline.graph.context import Context
from feedline.graph.node import Node
from feedline.graph.scope import current_scope
from feedline.python.binding import check_arity
from feedline.python.naming import resolve
from feedline.python.opaque import Opaque
from feedline.python.probe import Probe, Unlearned
from feedline.python.producer import Producer
from feedline.python.results import conformed, learned
from feedline_wire import DataError, FeedlineError, RunError, SpecError


class _Started(list[Producer]):
    """The pass that was begun to learn specs. The first run goes on with it, so nothing is lost."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Started, ()


def _waiting(producer: Producer) -> Iterator[Any]:
    """Its items, each made when it is asked for. They all stay for the first run."""
    seen = 0
    while items := producer.peek(seen, 1, lambda: None):
        yield items[0]
        seen += 1


class FromGenerator(Node, op="from_generator"):
    """The values that a Python function yields. It is called again for each pass."""

    fn: Opaque = function()
    element_spec: Tree = argument(as_spec, {"type": ["object", "array"]}, default=None)
    started: _Started = derived()

    def prepare(self) -> Tree:
        if not isinstance(self.fn, Opaque):
            if not callable(self.fn) and not isinstance(self.fn, dict):
                raise expected(
                    '`fn` to be a generator function, or {"call": "module:function"}', self.fn
                )
            name, fn = resolve(self.fn) if isinstance(self.fn, dict) else (None, self.fn)
            check_arity(fn, 0)
            self.settle(fn=Opaque(fn, "it is a generator", name, travels=False), started=_Started())
        declared = self.fn.spec if self.element_spec is None else self.element_spec
        if declared is not None:
            return declared
        producer = self._producer(Probe(current_scope()))
        first = next(_waiting(producer), DataError("it yields nothing"))
        if isinstance(first, RunError):
            raise SpecError(f"the generator failed: {first}")
        if isinstance(first, DataError):
            return Unlearned.because(f"{self.label}: {first}")
        return learned(
            spec_of(item) for item in _waiting(producer) if not isinstance(item, FeedlineError)
        )

    @property
    def is_random(self) -> bool:
        return self.fn.declaration.rng

    @property
    def is_stateful(self) -> bool:
        return True

    def _producer(self, ctx: Context) -> Producer:
        if self.is_random:
            return Producer(self.fn.starter(ctx.key(self)))
        if isinstance(ctx, Probe):
            self.started[:] = self.started or [Producer(self.fn.starter(0))]
            return self.started[0]
        try:
            return self.started.pop()
        except IndexError:
            return Producer(self.fn.starter(0))

    def run(self, ctx: Context, state: Any) -> Iterator[Block]:
        """A generator has no cursor, so it resumes by replay."""
        producer, pace, seen = self._producer(ctx), ctx.pace(self), 0
        while True:
            began = time.perf_counter()
            if not (items := producer.peek(seen, pace.rows, ctx.check_cancelled)):
                return
            if isinstance(ctx, Probe):
                seen += len(items)
            else:
                producer.drop(len(items))
            outage = items.pop() if isinstance(items[-1], RunError) else None
            block = self._block(items)
            pace.record(len(items), block.nbytes, time.perf_counter() - began)
            yield block
            if outage:
                raise RunError(f"{self.label}: the generator failed with {outage}")

    def _block(self, items: list[Any]) -> Block:
        elements, failures = [], {}
        for slot, item in enumerate(items):
            try:
                if isinstance(item, DataError):
                    raise item
                elements.append(conformed(item, self.spec))
            except (DataError, SpecError) as error:
                failures[slot] = DataError(f"{self.label} failed: {error}")
        return Block(Block.of(elements).columns, len(elements), failures)
