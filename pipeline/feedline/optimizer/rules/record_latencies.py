from feedline.graph.node import Node
from feedline.operators.measuring import LatencyStats
from feedline.optimizer.setting import Setting

_PREFIX = "record_latency/"


def record_latencies(node: Node, setting: Setting) -> Node | None:
    """With the option `latency_stats`, records how long each step makes the next one wait.

    Before: the plan that would run, also with `optimize=False`.

    After: each step that makes or changes elements is followed by `latency_stats`, with a tag such
    as `record_latency/3_map`.

    Safe: it runs after the rules that move and fuse steps, and passes its input on as it is.
    """
    if not setting.options.latency_stats or node.only_tunes or is_recorder(setting.consumer):
        return None
    tag = f"{_PREFIX}{'nested_' * setting.is_nested}{node.number}_{node.op}"
    return LatencyStats(input=node, tag=tag, number=node.number, site=node.site)


def is_recorder(node: Node | None) -> bool:
    return isinstance(node, LatencyStats) and node.tag.startswith(_PREFIX)
