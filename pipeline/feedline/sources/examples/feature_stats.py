"""`feature_stats`: how many features and values each record has, serialized or parsed."""

import numpy as np

from feedline.elements.block import Block
from feedline.elements.columns import Column, Dense, Strings
from feedline.elements.segments import Indices
from feedline.elements.spec import BYTES, ArraySpec
from feedline.elements.tree import leaves
from feedline.loading import lazy
from feedline.operators.measuring import Measuring, add_sizes
from feedline.sources.examples.example_parser import records_of
from feedline.sources.records import buffers_of
from feedline.stats.aggregator import StatsAggregator
from feedline.stats.sizes import Sizes, values_in_rows

census = lazy("feedline.sources.kernels.census")

_USUAL_KEYS = 128


class FeatureStats(Measuring, op="feature_stats"):
    """Records the number of features and of values in each tf.Example, or in each parsed row."""

    def record(self, aggregator: StatsAggregator, name: str, block: Block, seconds: float) -> None:
        features: Sizes
        values: Sizes
        if isinstance(self.spec, ArraySpec) and self.spec.dtype == BYTES:
            counts = _counts_in(_each_record(block.columns))
            features, values = sound = counts[:, counts[0] >= 0]
            records = sound.shape[1]
            aggregator.increment_counter(f"{name}:unreadable", counts.shape[1] - records)
        else:
            features, values = len(leaves(block.columns)), values_in_rows(block.columns)
            records = block.rows
        totals = {
            "records": records,
            "features_count": add_sizes(aggregator, f"{name}:features", features, records),
            "feature_values_count": add_sizes(
                aggregator, f"{name}:feature-values", values, records
            ),
        }
        for counter, total in totals.items():
            aggregator.increment_counter(f"{name}:{counter}", total)


def _each_record(column: Column) -> Column:
    """A row for each record, where a row may be a batch of them."""
    if isinstance(column, Strings):
        return column
    if (flat := column.as_varying()) is not None:
        return Dense(flat.values)
    return Dense(np.concatenate([np.array(row, object).ravel() for row in column.rows()]))


def _counts_in(records: Column) -> Indices:
    """Each record's features and values, as two rows. An unreadable one has negative counts."""
    counts, keys = np.empty((2, len(records)), np.int64), _USUAL_KEYS
    if len(records):
        data, offsets = buffers_of(records_of(records))
        while not census.count(
            data, offsets, np.zeros((2 * keys, census.COLUMNS), np.int64), counts
        ):
            keys *= 8
    return counts
