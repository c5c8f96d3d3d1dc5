"""The operators, a file for each family. Importing this registers them all."""

from feedline.operators import (  # noqa: F401
    batching,
    bucketing,
    folding,
    generating,
    holding,
    mapping,
    mixing,
    nested,
    origin,
    packing,
    padding,
    passing,
    rebatching,
    restructuring,
    selecting,
    sequencing,
    shuffling,
    unpadded,
)
