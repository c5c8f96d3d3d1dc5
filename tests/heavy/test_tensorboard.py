"""TensorBoard reads back the events of an aggregator."""

import numpy as np
import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

import feedline as fl


def test_histograms_counters_and_scalars_by_step(tmp_path):
    aggregator = fl.StatsAggregator()
    rows = fl.Dataset.range(100).map(lambda x: np.arange(x)).bytes_produced_stats("bytes")
    dataset = rows.feature_stats("row").with_stats_aggregator("train", aggregator)
    for epoch, step in enumerate([0, 2**40]):
        list(dataset)
        aggregator.set_scalar("größe", epoch + 0.5)
        aggregator.write_events(tmp_path, step)

    events = event_accumulator.EventAccumulator(str(tmp_path), {"histograms": 0}).Reload()
    assert [(e.step, e.value) for e in events.Scalars("größe")] == [(0, 0.5), (2**40, 1.5)]
    assert [event.value for event in events.Scalars("train::row:records")] == [100, 200]
    first, second = (event.histogram_value for event in events.Histograms("train::bytes"))
    sizes = np.arange(100) * 8
    assert (first.min, first.max, first.num, first.sum) == (0, 792, 100, sizes.sum())
    assert (second.num, second.sum_squares) == (200, 2 * sizes @ sizes)

    # The dashboard's own view: each bucket with both of its edges.
    shown = plugin_event_accumulator.EventAccumulator(str(tmp_path)).Reload()
    tensor = shown.Tensors("train::bytes")[0].tensor_proto
    buckets = np.frombuffer(tensor.tensor_content, np.float32).reshape(-1, 3)
    assert buckets[:, 2].sum() == 100
    for low, high, count in buckets[1:]:
        assert count == ((low < sizes) & (sizes <= high)).sum()
        assert not count or high == pytest.approx(low, rel=0.11)
