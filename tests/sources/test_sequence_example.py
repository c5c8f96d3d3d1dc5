"""`parse_sequence_example`, and the inference of features for both parsers."""

import random

import numpy as np
import pytest
from google.protobuf import message

import feedline as fl
from feedline.graph.scope import Scope
from feedline.sources.examples import example_maps
from feedline_wire import DataError, SpecError
from tests.support.reading import slots
from tests.support.records import example, example_class, example_of, sequence_example

D = fl.Dataset


def test_features_are_inferred_and_a_later_misfit_fails_in_its_place(monkeypatch):
    monkeypatch.setattr(example_maps, "INFERRED_RECORDS", 4)
    records = [
        example(i=1, pair=[0.5, 1.5], tokens=[1, 2], b=b"x", rare=2.5),
        b"junk",
        example(i=2, pair=[2.5, 3.5], tokens=[3], b=b"y"),
        example(i=3, pair=[2.5, 3.5], tokens=[], b=b"z") + example_of([("unset", b"")]),
        example(i=4, pair=[1.0], b=b""),
    ]
    parsed = D.from_list(records).parse_example()
    assert repr(parsed.element_spec) == (
        "{'b': bytes, 'i': int64, 'pair': float32[2], 'rare': float32[None], "
        "'tokens': int64[None], 'unset': bytes[None]}"
    )
    first, *_, last = slots(parsed.node)
    assert (first["pair"].tolist(), first["rare"].tolist()) == ([0.5, 1.5], [2.5])
    assert "'pair' has 1 values" in str(last)
    assert parsed.to_spec()["steps"][-1]["features"]["i"] == {"dtype": "int64"}
    assert D.from_list(records).batch(2).parse_example().node.features == parsed.node.features


def test_inferred_features_are_pinned(monkeypatch):
    with Scope(pins={}).active():
        first = D.from_list([example(a=1)]).parse_example()
        assert list(D.from_list([example(b=1)]).parse_example().element_spec) == ["b"]
        monkeypatch.delattr(example_maps, "Maps")
        assert D.from_list([example(a=1)]).parse_example().element_spec == first.element_spec


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ([example(a=1), example(a=0.5)], "'a' holds both float32 and int64"),
        ([b"junk"], "1 records, with 0 features to infer from; give `features`"),
        ([sequence_example({}, a=[1])], "use parse_sequence_example"),
    ],
)
def test_what_cannot_be_inferred(records, cause):
    with pytest.raises(SpecError, match=cause):
        D.from_list(records).parse_example()


def test_sequences():
    records = [
        sequence_example(
            {"id": 1}, xy=[[1.0, 2.0], [3.0, 4.0]], word=[b"a", b"b"], ids=[[1], [2, 3]]
        ),
        sequence_example({"id": 2}, xy=[[5.0, 6.0]]),
    ]
    parsed = D.from_list(records).parse_sequence_example()
    assert repr(parsed.element_spec) == (
        "({'id': int64}, {'ids': ragged(int64[None, None]), 'word': bytes[None], "
        "'xy': float32[None, 2]})"
    )
    (context, lists), (_, shorter) = parsed
    assert context == {"id": 1}
    assert (lists["xy"].tolist(), lists["word"].tolist()) == ([[1, 2], [3, 4]], [b"a", b"b"])
    assert [step.tolist() for step in lists["ids"]] == [[1], [2, 3]]
    assert (shorter["word"].shape, len(shorter["ids"])) == ((0,), 0)
    (padded,) = parsed.map(lambda context, lists: lists["xy"]).padded_batch(2)
    assert padded.tolist() == [[[1, 2], [3, 4]], [[5, 6], [0, 0]]]


def test_a_bad_step_fails_its_record():
    records = [sequence_example({}, n=steps) for steps in ([1, 2], [3, [4, 5]], [6])]
    parsed = D.from_list(records).parse_sequence_example(None, {"n": {"dtype": "int64"}})
    first, error, last = slots(parsed.node)
    np.testing.assert_equal([first, last], [({}, {"n": [1, 2]}), ({}, {"n": [6]})])
    assert "step 1: the feature 'n' has 2 values" in str(error)


@pytest.mark.parametrize("shape", [[], [None], [3]])
def test_mutated_sequences_agree_with_the_protobuf_library(shape):
    rng, oracle = random.Random(0), example_class("SequenceExample")
    makers = {"int64": int, "float32": float, "bytes": lambda n: b"%d" % n}

    def record():
        def step(make):
            count = rng.randint(1, 40) if shape == [None] else sum(shape) or 1
            return [make(rng.getrandbits(rng.choice([5, 40]))) for _ in range(count)]

        lists = {
            name: [step(make) for _ in range(rng.randrange(4))] for name, make in makers.items()
        }
        data = bytearray(sequence_example({"c": 1}, **lists))
        for _ in range(rng.choice([0, 1, 1, 3])):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 10, 18, 26, 128, rng.randrange(256)])
        return bytes(data)

    def expected(data):
        lists = {e.key: e.value.steps for e in oracle.FromString(data).lists.entries}
        element = {}
        for name in makers:
            steps = lists.get(name.encode(), [])
            element[name] = [list(getattr(step, name).value) for step in steps]
            if any(step.WhichOneof("kind") not in (name, None) for step in steps) or (
                shape != [None] and any(len(v) != (sum(shape) or 1) for v in element[name])
            ):
                return None
        return element

    records = [record() for _ in range(800)]
    wanted = {name: {"dtype": name, "shape": shape} for name in makers}
    found, compared = slots(D.from_list(records).parse_sequence_example(None, wanted).node), 0
    for data, element in zip(records, found, strict=True):
        try:
            lists = expected(data)
        except message.DecodeError:  # perhaps only in a part that is not read
            continue
        assert isinstance(element, DataError) == (lists is None), data
        for name, steps in (lists or {}).items():
            ours = [np.array(step, object).ravel().tolist() for step in element[1][name]]
            assert repr(ours) == repr(steps) or np.array_equal(np.hstack(ours), np.hstack(steps)), (
                data
            )
            compared += 1
    assert compared > 900
