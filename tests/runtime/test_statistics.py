import json

import numpy as np
import pytest

import feedline as fl
from feedline.runtime.model import diagnose
from tests.support.threaded import Gate, sleeping
from tests.support.waiting import until

slow = sleeping(0.005)


def test_a_plan_adds_up_its_runs():
    ds = fl.Dataset.range(100).map(lambda x: np.arange(90)[x]).ignore_errors().batch(9)
    for _ in range(3):
        assert len(list(ds)) == 10
    stages = json.loads(json.dumps(ds.plan.stats.stages()))
    assert [stage["elements"] for stage in stages] == [300, 270, 270, 30, 30]
    assert [stage["bytes"] for stage in stages] == [2400, 2160, 2160, 2160, 2160]
    assert [stage["inputs"] for stage in stages] == [[], [0], [1], [2], [3]]
    assert stages[2]["dropped"] == 30
    assert len(stages[2]["latest_dropped"]) == 5


def test_dropping_most_elements_is_logged(caplog):
    for size in (8, 2):
        assert (
            len(list(fl.Dataset.range(9).map(f"lambda x: np.ones({size})[x]").ignore_errors()))
            == size
        )
    until(lambda: caplog.messages)
    (message,) = caplog.messages
    assert message.startswith("step 3 (ignore_errors) dropped 7 of 9 elements; the latest cause")


def test_each_input_of_a_mixture_shows_its_share():
    inputs = [fl.Dataset.range(size) for size in (300, 100)]
    ds = fl.Dataset.sample_from_datasets(inputs)
    assert len(list(ds)) == 400
    assert [s["shares"] for s in ds.plan.stats.stages() if "shares" in s] == [[0.75, 0.25]]


def test_a_mixtures_shares_leave_out_what_was_read_ahead():
    inputs = [fl.Dataset.range(10**9).prefetch(50_000), fl.Dataset.range(10**9)]
    ds = fl.Dataset.choose_from_datasets(inputs, fl.Dataset.from_list([0, 1, 1, 1]).repeat(5))
    assert len(list(ds)) == 20
    assert [s["drawn"] for s in ds.plan.stats.stages() if "shares" in s] == [[5, 15]]


def test_a_cache_counts_its_hits():
    ds = fl.Dataset.range(10).cache()
    assert [len(list(ds)) for _ in range(3)] == [10] * 3
    cache = ds.plan.stats.stages()[1]
    assert (cache["cache_hits"], cache["cache_misses"]) == (20, 10)


def test_time_is_booked_to_the_step_that_spends_it():
    ds = fl.Dataset.range(40).map(slow, 1).shuffle(4).with_options(optimize=False)
    list(ds)
    source, mapped, shuffled = ds.plan.stats.stages()
    assert shuffled["starved_seconds"] >= mapped["busy_seconds"] >= 0.2
    assert mapped["cpu_seconds"] < mapped["busy_seconds"] / 2
    assert source["blocked_seconds"] >= 0.2


def test_a_nested_dataset_counts_for_the_step_that_makes_it():
    inner = fl.Dataset.range(20).map(slow)
    ds = fl.Dataset.range(2).flat_map(lambda _: inner)
    assert len(list(ds)) == 40
    assert ds.plan.stats.stages()[1]["busy_seconds"] >= 0.2


def test_a_step_that_hangs_is_named_while_it_hangs():
    gate = Gate()
    ds = fl.Dataset.range(5).map(gate.hold)
    with ds.iterate(), gate:
        until(lambda: ds.plan.stats.stages()[1]["busy_seconds"] > 0.3)
        assert ds.plan.stats.diagnosis(ds.plan.stats.stages())["step"] == "step 2 (map)"


def test_the_model_predicts_from_cores_until_a_sequential_step_limits():
    ds = fl.Dataset.range(10**6).map(lambda x: x + 1).batch(100)
    stats = ds.with_options(disabled_rules=["fuse_map_and_batch"]).plan.stats
    stages = stats.stages()
    for stage, (elements, serial, parallel) in zip(
        stages, [(10_000, 1, 0), (10_000, 0, 7), (100, 0, 0), (100, 0, 0)], strict=True
    ):
        stage |= {"elements": elements, "blocks": 100, "busy_seconds": serial + parallel}
        stage |= {"cpu_seconds": serial + parallel}
        stage |= {"parallel_seconds": parallel, "parallel_cpu_seconds": parallel}
    stages[1] |= {"workers": 2, "queue_fill": 0.0}
    found = diagnose(stats.nodes, stages, None, cores=2)
    assert found["step"] == "step 2 (map)"
    assert found["ratios"] == [100, 100, 1, 1]
    assert found["shares"] == [0.125, 0.875, 0, 0]
    assert [(each["cores"], each["rate"]) for each in found["predicted"]] == [
        (2, 25),
        (4, 50),
        (8, 100),
        (16, 100),
    ]


def test_analyzing_names_the_slow_part_of_a_fused_stage():
    ds = fl.Dataset.range(10**12).map(lambda x: x + 1).map(slow, name="fetch").map(lambda x: -x)
    text = ds.batch(4).explain(analyze=1.0)
    assert "Bottleneck:\n  step 3 (map 'fetch'). It mostly waits" in text
    assert "Predicted, at most" in text
    assert next(iter(ds)) == -1


def test_analyzing_ends_on_time_when_nothing_comes():
    text = fl.Dataset.range(10**15).filter(lambda x: x < 0).explain(analyze=0.3)
    assert "0 elements a second" in text
    assert "Predicted" not in text


def test_mermaid_has_both_plans_and_keeps_names_as_text():
    name = '"]; click a "<b>`x`</b>%%{init}\n'
    ds = fl.Dataset.zip([fl.Dataset.range(3, name=name), fl.Dataset.range(4)]).skip(0)
    lines = [line.strip() for line in ds.explain("mermaid", analyze=0.2).splitlines()]
    assert lines[0] == "flowchart LR"
    assert {"written0 --> written2", "written1 --> written2", "written2 --> written3"} <= set(lines)
    assert not any("skip" in line for line in lines if line.startswith("planned"))
    assert all(line.count('"') in (0, 2) for line in lines)
    assert not any(mark in line for line in lines for mark in ("<b>", "`", "%%"))
    assert lines[-1].startswith("style planned")


@pytest.mark.parametrize("how", [{"format": "dot"}, {"analyze": 1e9}, {"analyze": "yes"}])
def test_explain_refuses_what_it_cannot_do(how):
    with pytest.raises(fl.SpecError, match=next(iter(how))):
        fl.Dataset.range(3).explain(**how)
