from feedline.graph.node import Node
from feedline.operators.batching import Batching
from feedline.optimizer.estimates import element_bytes
from feedline.optimizer.setting import Setting

_LARGE_BATCH = 1 << 16  # bytes


def parallelize_batches(node: Node, setting: Setting) -> Node | None:
    """Puts large batches together on several workers.

    Before: `batch`, or its padded, ragged or sparse form, whose batches take about 64 kB or more.

    After: one thread decides which rows go together, and workers copy and pad them.

    Safe: batches keep their rows and their order.
    """
    if not isinstance(node, Batching) or node.workers != 1 or setting.is_nested:
        return None
    is_large = element_bytes(node.input) * node.batch_size >= _LARGE_BATCH
    return node.copy(workers="auto") if is_large else None
