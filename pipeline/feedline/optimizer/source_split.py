"""Gives a rank a plan of its own over its share of the source.

Unlike a rule, this changes the order of the stream, so it happens only on request.
"""

from feedline import keys
from feedline.graph.node import Node
from feedline.operators.batching import Batching
from feedline.operators.rowwise import RowWise
from feedline.operators.selecting import Shard

# Given a part of their input, these give the same rows as they would from that part of the whole.
_DIVISIBLE = frozenset(
    {"filter", "ignore_errors", "shuffle", "repeat", "flat_map", "interleave"}
    | {"unbatch", "rebatch", "bucket_by_sequence_length", "pack"}
)


def split_at_source(node: Node, rank: int, world_size: int) -> Node:
    """Shards the plan as early as it can. Random steps after that draw anew for each rank."""
    is_divisible = isinstance(node, RowWise | Batching) or node.only_tunes or node.op in _DIVISIBLE
    joins = node.op == "concatenate" or (
        node.op == "sample_from_datasets" and not vars(node)["stop_on_empty_dataset"]
    )
    if not (is_divisible or joins):
        return Shard(input=node, num_shards=world_size, index=rank, number=node.number)
    node = node.map_inputs(lambda source: split_at_source(source, rank, world_size))
    return node.copy(site=keys.derive(node.site, rank))
