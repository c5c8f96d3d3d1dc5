"""Rough bytes of one element. They decide only which of two equal plans is faster."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from weakref import WeakKeyDictionary

from feedline.elements.spec import BYTES, Typed
from feedline.expr.expression import Call, Expr
from feedline.expr.function import Function
from feedline.expr.paths import Path, by_path
from feedline.expr.primitive import Effort
from feedline.graph.context import Context
from feedline.graph.node import Node, Transform
from feedline.operators.cost import typical_bytes
from feedline.operators.inserted import Select
from feedline.operators.mapping import Map
from feedline.operators.nested.inner import Flattening
from feedline.operators.origin import InMemory
from feedline.operators.rowwise import RowWise
from feedline.sources.reader import FileSource, ListedSource
from feedline_wire import FeedlineError

_COMPRESSION = 10
_UNKNOWN_RECORD = 1 << 15
_LARGE_RECORD, _SAMPLED_RECORDS = 1 << 17, 8

Sizes = Mapping[Path, float]
_sizes: WeakKeyDictionary[Node, Sizes] = WeakKeyDictionary()


def element_bytes(node: Node) -> float:
    chain = [node]
    while chain[-1] not in _sizes and isinstance(chain[-1], Transform):
        chain.append(chain[-1].input)
    for step in reversed(chain):
        if step not in _sizes:
            sizes = _sizes[step.input] if isinstance(step, Transform) else {}
            for part in step.parts:
                sizes = _sizes_after(part, sizes)
            _sizes[step] = sizes
    return sum(_sizes[node].values())


def underestimate_of_records(node: Node) -> float:
    """By what factor its `bytes` may be larger than estimated. It may read the start of a file."""
    steps = node.walk() if _blobs_of(node) else ()
    guessed = [step for step in steps if _blobs_of(step) and _brings_records(step)]
    return max([1.0, *(_record_bytes(step) / _UNKNOWN_RECORD for step in guessed)])


def _brings_records(step: Node) -> bool:
    return isinstance(step, Flattening) or not (step.inputs or step.cardinality >= 0)


def _record_bytes(step: Node) -> float:
    if isinstance(step, FileSource):
        with suppress(FeedlineError):  # a run will report it
            ctx = Context(step.listing.scope, max_block_rows=_SAMPLED_RECORDS)
            blocks = list(islice(ctx.open(step), 2))
            return sum(b.nbytes for b in blocks) / max(sum(b.rows for b in blocks), 1)
    return _LARGE_RECORD


def _blobs_of(step: Node) -> list[Path]:
    return [at for at, spec in by_path(step.spec).items() if getattr(spec, "dtype", None) == BYTES]


def _sizes_after(step: Node, given: Sizes) -> Sizes:
    specs = by_path(step.spec)
    if isinstance(step, Map) and isinstance(step.fn, Function):
        return _sizes_of_results(step.fn, given)
    if isinstance(step, InMemory) and step.held.rows:
        return {at: c.nbytes / step.held.rows for at, c in by_path(step.held.columns).items()}
    if isinstance(step, Transform) and (isinstance(step, Select) or step.spec == step.input.spec):
        return {at: given.get(at, 0) for at in specs}
    record: float = _UNKNOWN_RECORD
    if isinstance(step, ListedSource) and step.cardinality > 0:
        record = sum(step.listing.sizes) / step.cardinality
    elif isinstance(step, RowWise):
        record = sum(given.values())
    blobs = _blobs_of(step)
    return {
        at: record / len(blobs) if at in blobs else typical_bytes(spec)
        for at, spec in specs.items()
    }


def _sizes_of_results(fn: Function, given: Sizes) -> Sizes:
    sizes = {leaf: given.get(at, 0) for at, leaf in by_path(fn.element).items()}
    for expr in fn.region.walk():
        sizes[expr] = _size_of_value(expr, sizes)
    specs = by_path(fn.spec)
    return {
        at: sizes[leaf] if isinstance(leaf, Expr) and leaf in sizes else typical_bytes(specs[at])
        for at, leaf in by_path(fn.region.outputs).items()
    }


def _size_of_value(expr: Expr, sizes: Mapping[Expr, float]) -> float:
    spec = expr.spec
    if not isinstance(spec, Typed) or (spec.is_fixed and spec.dtype.kind not in "US"):
        return typical_bytes(spec)
    if not isinstance(expr, Call) or expr.primitive.grows:
        return typical_bytes(spec)
    # Otherwise it has about as many items as its largest argument.
    items = max(sizes.get(each, 0) / _item_bytes(each.spec) for each in expr.inputs)
    growth = _COMPRESSION if expr.primitive.effort is Effort.DECODING else 1
    return items * _item_bytes(spec) * growth


def _item_bytes(spec: object) -> int:
    return spec.dtype.itemsize if isinstance(spec, Typed) and spec.dtype.kind not in "US" else 1
