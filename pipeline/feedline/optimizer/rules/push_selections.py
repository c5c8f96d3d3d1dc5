from itertools import takewhile

from feedline.graph.arguments import INT64_MAX
from feedline.graph.node import Node, Transform
from feedline.operators.batching import Batching
from feedline.operators.cost import COSTLY, HEAVY, cost_of
from feedline.operators.inserted import Numbered
from feedline.operators.measuring import Measuring
from feedline.operators.selecting import Shard, Skip, Take
from feedline.operators.shuffling import Shuffle
from feedline.optimizer.estimates import element_bytes
from feedline.optimizer.moving import ahead_of, passable_before
from feedline.optimizer.rules.record_latencies import is_recorder
from feedline.optimizer.setting import Setting

_FAR = 1024  # rows
_LARGE_ROW = 4096  # bytes


def push_selections(node: Node, setting: Setting) -> Node | None:
    """Moves `take`, `skip` and `shard` towards the source.

    Before: `map(f).skip(n)`, or `take` or `shard`. For the first two, also after a `batch`.

    After: `skip(n).map(f)`. At a source with random access, `skip` starts further on, and `shard`
    reads only its own large rows.

    Safe: rows carry their positions, so `f` draws as before. These steps count only sound rows, so
    they pass a step that can fail only where no `ignore_errors` follows; `take` and `shard` also
    where no shuffle does. Python code must be declared pure.
    """
    if not isinstance(node, Take | Skip | Shard) or getattr(node, "count", 0) < 0:
        return None
    if isinstance(node.input, Batching):
        return None if isinstance(node, Shard) else _before_batch(node, node.input, setting)
    if isinstance(node, Take) and isinstance(stage := node.input, Measuring):
        return None if is_recorder(stage) else stage.copy(input=node.copy(input=stage.input))
    if setting.in_last_batches:
        return None
    passed = _passed(node, setting)
    return ahead_of(passed, node) if passed else _into_source(node, setting)


def _may_pass_failures(node: Node, setting: Setting) -> bool:
    # A failure that a skip does not drop comes after all that it counts.
    return setting.may_spare_failures if isinstance(node, Skip) else setting.ends_at_failure


def _passed(node: Transform, setting: Setting) -> list[Transform]:
    steps = list(passable_before(node))
    if not _may_pass_failures(node, setting) or sum(map(cost_of, steps)) < HEAVY:
        steps = list(takewhile(lambda step: not step.can_fail, steps))
    if steps and isinstance(node, Take):  # it saves only what would have been made ahead
        return steps if sum(map(cost_of, steps)) >= COSTLY else []
    return steps if any(not step.only_tunes for step in steps) else []


def _before_batch(node: Take | Skip, batch: Batching, setting: Setting) -> Node | None:
    rows = node.copy(input=batch.input, spec=batch.input.spec, count=node.count * batch.batch_size)
    if rows.count > INT64_MAX or not setting.ends_at_failure:
        return None
    if sum(map(cost_of, passable_before(rows))) < HEAVY:
        return None
    return batch.copy(input=rows)


def _into_source(node: Take | Skip | Shard, setting: Setting) -> Node | None:
    if isinstance(node, Take) or node.jumps or not node.input.indexed:
        return None
    source = node.input
    while isinstance(source, Numbered | Shuffle):
        source = source.input
    if source.inputs or (source.can_fail and not _may_pass_failures(node, setting)):
        return None
    has_large_rows = element_bytes(source) >= _LARGE_ROW
    if isinstance(node, Skip):
        pays = node.count >= _FAR or has_large_rows
        is_inside = 0 < node.count < source.cardinality
        jumps = pays and is_inside and node.input.state_at(node.count) is not None
    else:  # Parquet is decoded by the row group, and rows in memory are not read at all
        jumps = has_large_rows and source.reads_files and source.op != "from_parquet"
    return node.copy(jumps=True) if jumps else None
