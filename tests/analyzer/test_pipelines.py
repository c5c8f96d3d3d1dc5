"""What the analyzer sees in real pipelines."""

import numpy as np
import pytest

from feedline import Dataset
from feedline.analyzer.outline import Outline
from feedline.analyzer.report import Question, analyze
from feedline_service.pipelines.analysis import subject_of
from tests.support.threaded import sleeping

NUMBERS = Dataset.range(10)
TAKEN, SKIPPED = NUMBERS.take(3), NUMBERS.skip(3)
WORDS = Dataset.from_list(["a", "b"])


def report_of(*datasets, **question):
    subjects = [subject_of(str(index), dataset) for index, dataset in enumerate(datasets)]
    return analyze(subjects, Question(**{"limit": 1000, **question}))


def counts(*datasets, size):
    return {p["signature"]: p["count"] for p in report_of(*datasets, size=size)["patterns"]}


def test_operators_and_primitives_form_one_graph():
    dataset = NUMBERS.map(lambda x: np.log1p(x) - 1).batch(2)
    assert counts(dataset, size=3) == {
        "batch(input: map(input: range))": 1,
        "batch(input: map(fn: -))": 1,
        "map(fn: -, input: range)": 1,
        "map(fn: -(0: np.log1p))": 1,
    }


def mapped(text, source=NUMBERS):
    return source.map(f"lambda x: {text}")


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        (mapped("np.exp(x) + 1").batch(2), mapped("5 + np.exp(x)").batch(7, name="other"), True),
        (mapped("np.exp(x) * np.sin(x)"), mapped("np.sin(x) * np.exp(x)"), True),
        (mapped("np.exp(x) - np.sin(x)"), mapped("np.sin(x) - np.exp(x)"), False),
        (mapped("x.lower() + x.upper()", WORDS), mapped("x.upper() + x.lower()", WORDS), False),
        (mapped("(np.exp(x), np.sin(x))"), mapped("(np.sin(x), np.exp(x))"), False),
        (mapped("{'a': np.exp(x), 'b': -x}"), mapped("{'c': -x, 'd': np.exp(x)}"), True),
        (mapped("-x if x > 1 else x + 1"), mapped("x + 1 if x > 1 else -x"), False),
        (mapped("np.arange(x)[-x:]"), mapped("np.arange(x)[:-x]"), False),
        (mapped("(v := np.exp(x)) * v"), mapped("np.exp(x) * 2"), False),
        (Dataset.zip([TAKEN, SKIPPED]), Dataset.zip([SKIPPED, TAKEN]), False),
        (Dataset.zip({"a": TAKEN, "b": SKIPPED}), Dataset.zip({"c": SKIPPED, "d": TAKEN}), True),
        (TAKEN.concatenate(SKIPPED), SKIPPED.concatenate(TAKEN), False),
        (
            Dataset.sample_from_datasets([TAKEN, SKIPPED]),
            Dataset.sample_from_datasets([SKIPPED, TAKEN], [0.1, 0.9]),
            True,
        ),
    ],
)
def test_positions_count_and_names_and_arguments_do_not(first, second, alike):
    whole = report_of(first)["nodes"]
    assert list(counts(first, second, size=whole).values()) == ([2] if alike else [1, 1])


def test_a_list_of_inputs_comes_whole_or_not_at_all():
    zipped = Dataset.zip([NUMBERS, NUMBERS, NUMBERS]).batch(2)
    assert counts(zipped, size=2) == {"batch(input: zip)": 1}
    assert counts(zipped, size=3) == {}
    assert list(counts(zipped, size=4)) == [
        "zip(datasets[0]: range, datasets[1]: range, datasets[2]: range)"
    ]
    stacked = counts(mapped("np.stack([np.exp(x), np.sin(x)])"), size=3)
    assert stacked == {
        "np.stack(0[0]: np.exp, 0[1]: np.sin)": 1,
        "map(fn: np.stack, input: range)": 1,
    }


def test_steps_inside_a_function_collate_with_those_outside():
    nested = NUMBERS.flat_map(lambda n: Dataset.range(n).map(lambda x: x * n).batch(2))
    assert (
        counts(nested, mapped("x * 2").batch(3), size=4)["batch(input: map(fn: *, input: range))"]
        == 2
    )


def test_real_names_say_where_a_node_is():
    side = NUMBERS.map(lambda x: (v := np.exp(x)) / (v + 1), name="squash")
    report = report_of(NUMBERS.map(lambda x: x / 2).concatenate(side), size=4, names=True)
    found = {p["signature"]: p["occurrences"][0]["text"] for p in report["patterns"]}
    assert found["map(fn: /(0: #1=np.exp, 1: +(_: #1)))"] == (
        "squash@3.dataset.2(fn: /@3.dataset.2.fn.3"
        "(0: #1=np.exp@3.dataset.2.fn.1, 1: +@3.dataset.2.fn.2(_: #1)))"
    )


def test_an_outline_is_the_same_from_a_spec_and_from_its_bytes():
    side = NUMBERS.map(lambda x: x + 1, name="\ud800").shuffle(4)
    dataset = Dataset.zip({"a": side, "b": side}).prefetch()
    outline = subject_of("", dataset).outline
    assert subject_of("", Dataset.from_spec(dataset.to_spec())).outline == outline
    assert Outline.unpacked(outline.packed()) == outline


def test_time_is_that_of_the_stages_that_a_pattern_lies_in_each_once():
    slow = sleeping(0.02)
    # Both maps are step 2 of their own chain.
    dataset = Dataset.zip([NUMBERS.map(slow, 1), NUMBERS.map(lambda x: -x)]).take(99).take(98)
    assert {p["seconds"] for p in report_of(dataset, size=1, by="time")["patterns"]} == {None}
    list(dataset)
    report = report_of(dataset, TAKEN, size=1, by="time", names=True)
    total = sum(stage["busy_seconds"] for stage in dataset.plan.stats.stages())
    seconds = {p["signature"]: p["seconds"] or 0 for p in report["patterns"]}
    assert list(seconds.values()) == sorted(seconds.values(), reverse=True)
    assert 0.2 <= seconds["python"] < seconds["map"] <= total
    maps = next(p["occurrences"] for p in report["patterns"] if p["signature"] == "map")
    by_name = {each["text"]: each["seconds"] for each in maps}
    assert by_name["map@1.datasets[0].2"] == seconds["python"]
    assert sum(by_name.values()) == pytest.approx(seconds["map"])
    assert report["measured_pipelines"] == 1


def prefixes(*datasets):
    return {
        (" ".join(p["steps"]), "".join(o["pipeline"] for o in p["occurrences"])): p["why_not"]
        for p in report_of(*datasets)["prefixes"]
    }


def test_the_longest_prefix_of_each_group_is_reported():
    costly = mapped("np.exp(x)")
    same = NUMBERS.prefetch().map(lambda value: np.exp(value), 2, name="other")
    kept = costly.filter(lambda x: x > 2)
    others = kept.batch(2), kept.prefetch().batch(3), same.batch(2), Dataset.range(11).batch(2)
    assert prefixes(*others) == {
        ("range map filter", "01"): None,
        ("range map", "012"): None,
    }
    assert prefixes(Dataset.zip([costly, costly]), WORDS) == {}


def test_a_prefix_that_a_snapshot_would_change_or_not_help_says_so():
    costly = mapped("np.exp(x)")
    random = costly.repeat(2).shuffle(4).skip(0)
    assert prefixes(random.batch(2), random.batch(3)) == {
        ("range map repeat", "01"): None,
        ("range map repeat shuffle skip", "01"): (
            "it may be random, and a snapshot would repeat the first epoch"
        ),
    }
    assert prefixes(random, random.with_options(seed=1)) == {("range map repeat", "01"): None}
    assert prefixes(costly.repeat().take(1), costly.repeat().take(2)) == {
        ("range map", "01"): None,
        ("range map repeat", "01"): "it never ends",
    }
    stored = "it only reads and arranges what is stored already"
    assert prefixes(TAKEN, SKIPPED) == {("range", "01"): stored}
    kept = costly.snapshot()
    assert prefixes(kept.take(1), kept.take(2)) == {("range map snapshot", "01"): stored}


@pytest.mark.parametrize(("inner", "suits"), [("take(2)", True), ("shuffle(2)", False)])
def test_a_nested_dataset_is_random_only_if_one_of_its_steps_is(inner, suits):
    flat = NUMBERS.flat_map(f"lambda n: Dataset.range(n).{inner}")
    assert (prefixes(flat.take(1), flat.take(2))["range flat_map", "01"] is None) == suits


def test_prefixes_over_other_data_are_not_identical(tmp_path):
    subjects = []
    for title, text, size in [("old", "x\n1\n", 2), ("new", "x\n2\n", 2), ("new too", "x\n2\n", 3)]:
        (tmp_path / "a.csv").write_text(text)
        subjects.append(subject_of(title, Dataset.from_csv(tmp_path / "a.csv").batch(size)))
    (prefix,) = analyze(subjects, Question())["prefixes"]
    assert (prefix["steps"], prefix["worth_a_snapshot"]) == (["from_csv"], True)
    assert [each["pipeline"] for each in prefix["occurrences"]] == ["new", "new too"]
