from typing import TypeGuard

from feedline.expr.function import Function
from feedline.graph.node import Node
from feedline.operators.mapping import Filter
from feedline.optimizer.setting import Setting
from feedline.sources.columnar.skipping import SkipRowGroups
from feedline.sources.columnar.source import FromParquet
from feedline.sources.columnar.verdicts import can_judge


def push_filter_into_parquet(node: Node, setting: Setting) -> Node | None:
    """Leaves unread the row groups and Hive partitions of which a filter keeps no row.

    Before: `from_parquet`, then filters that compare columns with constants.

    After: The same filters, on only the groups that their statistics or folders do not rule out.

    Safe: A group is read if any value within its bounds could pass or fail a filter, counting NaN
    and what a gap becomes. No filter is random or opaque, and no `ignore_errors` follows.
    """
    if not setting.may_spare_failures or _is_plain_filter(setting.consumer):
        return None
    steps, source = list[Filter](), node
    while _is_plain_filter(source):
        steps.insert(0, source)
        source = source.input
    filters = tuple(step.fn for step in steps if isinstance(step.fn, Function))
    if not isinstance(source, FromParquet) or not any(map(can_judge, filters)):
        return None
    result: Node = SkipRowGroups(
        source=source, filters=filters, number=source.number, site=source.site
    )
    for step in steps:
        result = step.copy(input=result)
    return result


def _is_plain_filter(node: Node | None) -> TypeGuard[Filter]:
    """One that does nothing with the rows that it is spared, nor with their positions."""
    return isinstance(node, Filter) and isinstance(node.fn, Function) and not node.is_random
