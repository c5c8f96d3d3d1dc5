"""The `Dataset` methods that record statistics, and the aggregators that hold them."""

from typing import Self

from feedline.api.base import DatasetBase
from feedline.operators.measuring import BytesProducedStats, LatencyStats, WithStatsAggregator
from feedline.sources.examples.feature_stats import FeatureStats
from feedline.stats.aggregator import DEFAULT_NAME, StatsAggregator


class MeasuringMethods(DatasetBase):
    def latency_stats(self, tag: str, name: str | None = None) -> Self:
        """Records the seconds that this step waits for each element, in the histogram `tag`."""
        return self._then(LatencyStats.op, tag=tag, name=name)

    def bytes_produced_stats(self, tag: str, name: str | None = None) -> Self:
        """Records the bytes of each element, in the histogram `tag`."""
        return self._then(BytesProducedStats.op, tag=tag, name=name)

    def feature_stats(self, tag: str, name: str | None = None) -> Self:
        """Records each record's features and values, in `tag:features` and `tag:feature-values`.

        Elements that are bytes are read as tf.Example; any other has a feature for each leaf.
        """
        return self._then(FeatureStats.op, tag=tag, name=name)

    def with_stats_aggregator(
        self,
        prefix: str = "",
        aggregator: StatsAggregator | str = DEFAULT_NAME,
        name: str | None = None,
    ) -> Self:
        """Has the statistics stages upstream record in `aggregator`, as `prefix::tag`.

        The steps of a pipeline that give one name share one aggregator; see `aggregators`.
        """
        return self._then(WithStatsAggregator.op, prefix=prefix, aggregator=aggregator, name=name)

    @property
    def aggregators(self) -> dict[str, StatsAggregator]:
        """What this dataset's runs record in, by name. Stages with none chosen use "default"."""
        return self.plan.aggregators.by_name()
