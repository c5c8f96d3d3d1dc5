from feedline.graph.node import Node
from feedline.operators.batching import Batch, MapAndBatch
from feedline.operators.rowwise import RowWise
from feedline.optimizer.setting import Setting


def fuse_map_and_batch(node: Node, setting: Setting) -> Node | None:
    """Has a map write its results as batches.

    Before: `map(f).batch(n)`.

    After: `map_and_batch`, which gives each worker whole batches, so nothing is copied again.

    Safe: batches are still cut from the map's output, so a failure drops the same rows.
    """
    if not isinstance(node, Batch) or not isinstance(mapper := node.input, RowWise):
        return None
    return MapAndBatch(
        input=mapper.input,
        mapper=mapper,
        batcher=node,
        workers=mapper.workers,
        number=node.number,
        site=node.site,
    )
