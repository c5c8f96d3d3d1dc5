"""The maps and lists of tf.Example and tf.SequenceExample, whatever their keys are.

    SequenceExample  { 1: Features, 2: { 1: repeated entry { 1: key, 2: FeatureList } } }
    FeatureList      { 1: repeated Feature }

Each kernel counts what it finds and writes what there is room for, so it is called twice.
"""

from typing import Any

import numpy as np

from feedline.compiling import BYTES, INT, INTS, kernel, reads, writes
from feedline.sources.kernels.example import FIRST, MALFORMED, SECOND, field, map_entry

FEATURES, FEATURE_LISTS = FIRST, SECOND


@kernel(BYTES, INTS, INT, writes(np.int64, 2), writes(bool))
def list_entries(data: Any, offsets: Any, which: int, entries: Any, malformed: Any) -> int:
    """A row for each entry of one map: its record, and where its key and value start and stop."""
    count = 0
    for record in range(len(offsets) - 1):
        at, end, sound = offsets[record], offsets[record + 1], True
        while at < end and sound:
            outer, inside, at = field(data, at, end)
            sound = outer >= 0
            while outer == which and inside < at and sound:
                tag, start, inside = field(data, inside, at)
                sound = tag >= 0
                if tag == FIRST:
                    found = map_entry(data, start, inside)
                    sound = found[0] >= 0
                    if sound and count < len(entries):
                        entries[count, 0] = record
                        for column in range(4):
                            entries[count, column + 1] = found[column]
                    count += sound
        malformed[record] = not sound
    return count


@kernel(BYTES, reads(np.int64, 2), writes(np.int64, 2), writes(np.int64))
def list_steps(data: Any, spans: Any, steps: Any, counts: Any) -> int:
    """Where each Feature of some FeatureLists starts and stops, and how many each list has."""
    total = 0
    for row in range(len(spans)):
        at, end, count = spans[row, 0], spans[row, 1], 0
        while at < end:
            tag, start, at = field(data, at, end)
            if tag < 0:
                count = MALFORMED
                break
            if tag == FIRST:
                if total + count < len(steps):
                    steps[total + count, 0], steps[total + count, 1] = start, at
                count += 1
        counts[row] = count
        total += max(count, 0)
    return total
