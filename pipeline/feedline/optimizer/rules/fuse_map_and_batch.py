from feedline.graph.node import Node
from feedline.operators.batching import Batch, MapAndBatch
from feedline.operators.rowwise import RowWise


def fuse_map_and_batch(node: Node) -> Node | None:
    """map(f), batch(n) becomes map_and_batch, with the map's workers and the batch's remainder.

    Batches are still cut from the map's output, so a failure drops the same rows as before.
    Another consumer of the map runs its own copy, as it did anyway.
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
