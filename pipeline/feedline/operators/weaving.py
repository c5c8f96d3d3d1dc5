"""Puts an input's failures between the outputs that were made from its rows."""

from collections.abc import Mapping

import numpy as np

from feedline.elements.block import Block
from feedline.elements.segments import Indices
from feedline_wire import DataError


def woven(outputs: Block, finished_at: Indices, failures: Mapping[int, DataError]) -> Block:
    """Each failure, by its input slot, after the outputs that were finished before that slot.

    `finished_at` has the input slot that finished each slot of `outputs`, in rising order.
    """
    if not failures:
        return outputs
    before = np.searchsorted(finished_at, list(failures))
    placed = dict(zip((before + np.arange(len(before))).tolist(), failures.values(), strict=True))
    for slot, error in outputs.failures.items():
        placed[slot + int(np.searchsorted(before, slot, "right"))] = error
    return Block(outputs.columns, outputs.rows, dict(sorted(placed.items())), outputs.origins)
