"""Steps that work on many small datasets at once, and give what they give on each alone.

A form takes the step, the number of datasets, and the step's arguments: constants, or columns with
a row for each dataset. For a function it takes the columns of the values that it closes over.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from feedline.elements.block import Block, concat_blocks
from feedline.elements.columns import Column, Dense, Varying
from feedline.elements.segments import Indices, offsets_of, run_indices
from feedline.elements.tree import Tree, as_arguments, leaves, map_tree, rebuild
from feedline.expr.function import Function
from feedline.expr.kernel import repeated
from feedline.expr.primitive import Suspects, suspect
from feedline.expr.typing import fixed_bytes
from feedline.graph.node import Node
from feedline.operators.batching import Batching
from feedline.operators.measuring import Measuring, WithStatsAggregator
from feedline.operators.nested.measuring import measured
from feedline.operators.nested.planned import Segments, expanded, make_room
from feedline.operators.origin import InMemory
from feedline.operators.splitting import split_rows
from feedline.primitives.forms import integers, ranges


class Step(Protocol):
    example: Any
    """A node with the step's constant arguments."""
    functions: dict[str, Function]


def _member_bytes(members: Block) -> float:
    return members.nbytes / max(members.rows, 1)


def _block(value: Tree, rows: int) -> Block:
    return Block(map_tree(lambda v: v if isinstance(v, Column) else repeated(v, rows), value), rows)


def constant(step: Step, rows: int, **_: Any) -> Segments:
    held = step.example.held
    make_room(np.full(rows, held.rows), _member_bytes(held))
    return Segments(held.take(np.tile(np.arange(held.rows), rows)), np.arange(rows + 1) * held.rows)


def _range(step: Step, rows: int, /, **bounds: Any) -> Segments:
    given = {"start": 0, "step": 1} | bounds
    start, stop, stride = (integers(given[key], rows) for key in ("start", "stop", "step"))
    counts = np.maximum(-((start - stop) // stride), 0)
    make_room(counts, 8)
    values, offsets = ranges(start, counts, stride)
    return Segments(Block(Dense(values), len(values)), offsets)


def _from_tensors(step: Step, rows: int, value: Tree) -> Segments:
    return Segments(_block(value, rows), np.arange(rows + 1))


def _from_list(step: Step, rows: int, elements: list[Tree]) -> Segments:
    blocks = [_block(element, rows) for element in elements]
    make_room(np.full(rows, len(blocks)), max(map(_member_bytes, blocks)))
    order = np.arange(rows * len(blocks)).reshape(len(blocks), rows).T.ravel()
    return Segments(concat_blocks(blocks).take(order), np.arange(rows + 1) * len(blocks))


def _from_tensor_slices(step: Step, rows: int, value: Tree) -> Segments:
    fixed = [leaf for leaf in leaves(value) if not isinstance(leaf, Column)]
    make_room(np.full(rows, len(fixed)), max((getattr(c, "nbytes", 0) for c in fixed), default=0))
    return _unbatched(Segments(_block(value, rows), np.arange(rows + 1)))


def _unbatched(segments: Segments) -> Segments:
    if not segments.members.rows:
        return segments
    parts = [split_rows(column) for column in leaves(segments.members.columns)]
    counts = parts[0][1]
    segments.suspect(np.flatnonzero(sum(other != counts for _, other in parts) + (counts < 0)))
    columns = rebuild(segments.members.columns, (column for column, _ in parts))
    offsets = offsets_of(counts)
    return Segments(Block(columns, int(offsets[-1])), offsets[segments.offsets])


def _zip(step: Step, rows: int, datasets: Tree) -> Segments:
    sides = [expanded(column) for column in leaves(datasets)]
    counts = np.minimum.reduce([side.lengths for side in sides])
    sides = [side.between(0, counts) for side in sides]
    columns = rebuild(datasets, (side.members.columns for side in sides))
    return Segments(Block(columns, sides[0].members.rows), sides[0].offsets)


def batching(
    step: Step, rows: int, source: Column, batch_size: Any, drop_remainder: bool = False, **_: Any
) -> Segments:
    segments, size = expanded(source), integers(batch_size, rows)
    segments.suspect(
        list(step.example.screened(segments.members).failures) if segments.members.rows else []
    )
    if drop_remainder:
        segments = segments.between(0, segments.lengths // size * size)
    if not segments.members.rows:
        return segments
    counts = -(-segments.lengths // size)
    starts, offsets = ranges(segments.offsets[:-1], counts, size)
    batches = Segments(
        step.example.assemble(segments.members, np.append(starts, segments.members.rows)), offsets
    )
    batches.suspect(list(batches.members.failures))
    return batches


def _applied(step: Step, source: Column, captured: Any) -> tuple[Segments, Tree]:
    """The datasets, and the step's function of each of their members."""
    segments, fn = expanded(source), step.functions["fn"]
    if not segments.members.rows:
        return segments, None
    captured = captured if type(captured) is tuple else ()
    shared = sum(column.nbytes for column in captured) / len(source)
    make_room(segments.lengths, shared + sum(map(fixed_bytes, leaves(fn.spec))))
    owners = segments.owners if captured else None
    arguments = (*as_arguments(segments.members.columns), tuple(c.take(owners) for c in captured))
    results, errors = fn.evaluate(arguments, segments.members.rows)
    segments.suspect(list(errors))
    return segments, results


def _map(step: Step, rows: int, source: Column, fn: Any, **_: Any) -> Segments:
    segments, results = _applied(step, source, fn)
    return Segments(Block(results, segments.members.rows), segments.offsets)


def _filter(step: Step, rows: int, source: Column, fn: Any) -> Segments:
    segments, verdicts = _applied(step, source, fn)
    if verdicts is None:
        return segments
    dense = verdicts.as_dense()
    if dense is None or dense.array.ndim > 1:
        raise Suspects(np.ones(rows, bool))
    kept = segments.members.take(np.flatnonzero(dense.array))
    return Segments(kept, offsets_of(dense.array)[segments.offsets])


def _flat_map(step: Step, rows: int, source: Column, fn: Any) -> Segments:
    segments, datasets = _applied(step, source, fn)
    if datasets is None:
        return segments
    try:
        inner = expanded(datasets)
    except Suspects as suspects:
        segments.suspect(np.flatnonzero(suspects.rows))
        raise
    return Segments(inner.members, inner.offsets[segments.offsets])


def _counted(segments: Segments, count: Any) -> Indices:
    """`count` within each dataset's length; a negative one stands for all of it."""
    wanted = integers(count, len(segments.lengths))
    return np.where(wanted < 0, segments.lengths, np.minimum(wanted, segments.lengths))


def _take(step: Step, rows: int, source: Column, count: Any) -> Segments:
    segments = expanded(source)
    return segments.between(0, _counted(segments, count))


def _skip(step: Step, rows: int, source: Column, count: Any) -> Segments:
    segments = expanded(source)
    skipped = _counted(segments, count)
    return segments.between(skipped, segments.lengths - skipped)


def _repeat(step: Step, rows: int, source: Column, count: Any = None) -> Segments:
    times = integers(-1 if count is None else count, rows)
    suspect(times < 0)
    segments = expanded(source)
    lengths = segments.lengths
    times = np.where(lengths > 0, times, 0)
    make_room(lengths * times.astype(float), _member_bytes(segments.members))
    chosen = np.repeat(segments.offsets[:-1], times)
    if (lengths > 1).any():
        chosen = run_indices(chosen, np.repeat(lengths, times))[0]
    return Segments(segments.members.take(chosen), offsets_of(lengths * times))


def _concatenate(step: Step, rows: int, source: Column, dataset: Column) -> Segments:
    first, second = expanded(source), expanded(dataset)
    starts = np.stack([first.offsets[:-1], second.offsets[:-1] + first.members.rows], axis=1)
    chosen = run_indices(starts.ravel(), np.stack([first.lengths, second.lengths], axis=1).ravel())[
        0
    ]
    both = concat_blocks([first.members, second.members])
    return Segments(both.take(chosen), first.offsets + second.offsets)


def _enumerate(step: Step, rows: int, source: Column, start: Any = 0) -> Segments:
    segments = expanded(source)
    numbers = run_indices(integers(start, rows), segments.lengths)[0]
    return Segments(
        Block((Dense(numbers), segments.members.columns), len(numbers)), segments.offsets
    )


def _unchanged(step: Step, rows: int, source: Column, **_: Any) -> Segments:
    return expanded(source)


_FORMS: dict[str, Callable[..., Segments]] = {
    "range": _range,
    "from_tensors": _from_tensors,
    "from_list": _from_list,
    "from_tensor_slices": _from_tensor_slices,
    "zip": _zip,
    "map": _map,
    "filter": _filter,
    "flat_map": _flat_map,
    "take": _take,
    "skip": _skip,
    "repeat": _repeat,
    "concatenate": _concatenate,
    "enumerate": _enumerate,
    "unbatch": lambda step, rows, source: _unbatched(expanded(source)),
    "prefetch": _unchanged,
    "ignore_errors": _unchanged,
}
_MAY_VARY = {
    "start",
    "stop",
    "step",
    "count",
    "batch_size",
    "value",
    "elements",
    "datasets",
    "dataset",
    "fn",
}


def form_for(op: str, example: Node | None, varying: set[str]) -> Callable[..., Segments] | None:
    """The form of a step whose `varying` arguments depend on the element, if it has one."""
    if isinstance(example, InMemory) and op.startswith("from_") and not varying:
        return constant
    if not varying <= _MAY_VARY:
        return None
    if isinstance(example, Measuring | WithStatsAggregator):
        return measured
    return batching if isinstance(example, Batching) else _FORMS.get(op)


def is_sure_to_build(op: str, rows: int, arguments: dict[str, Any]) -> bool:
    """Whether every row's node could be built. `Suspects` names the rows in doubt."""
    for key in ("start", "stop", "step", "count", "batch_size"):
        if arguments.get(key) is not None:
            values = integers(arguments[key], rows)
            if key in ("step", "batch_size"):
                suspect(values == 0 if key == "step" else values < 1)
    if op != "from_tensor_slices":
        return True
    sizes = []
    for column in leaves(_block(arguments["value"], rows).columns):
        if isinstance(column, Dense) and column.array.ndim > 1:
            sizes.append(np.full(rows, column.array.shape[1]))
        elif isinstance(column, Varying) and column.shapes.shape[1]:
            sizes.append(column.shapes[:, 0])
        else:
            return False
    for other in sizes[1:]:
        suspect(other != sizes[0])
    return True
