from feedline.graph.node import Node
from feedline.operators.padding import PaddedBatch
from feedline.operators.unpadded import DenseToSparseBatch
from feedline.optimizer.estimates import element_bytes
from feedline.optimizer.setting import Setting

_LARGE_BATCH = 1 << 16  # bytes


def parallelize_batches(node: Node, setting: Setting) -> Node | None:
    """Pads large batches on several workers.

    Before: `padded_batch` or `dense_to_sparse_batch`, whose batches take about 64 kB or more. Plain
    and ragged batches are only copied, and gain nothing.

    After: one thread decides which rows go together, and workers copy and pad them.

    Safe: batches keep their rows and their order.
    """
    if not isinstance(node, PaddedBatch | DenseToSparseBatch) or setting.is_nested:
        return None
    is_large = element_bytes(node.input) * node.batch_size >= _LARGE_BATCH
    return node.copy(workers="auto") if is_large and node.workers == 1 else None
