"""Functions and mistakes as people write them."""

import collections
import functools
import json
import os
import re
import time

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.expr import limits

NUMBERS = fl.Dataset.range(4)


def listed(ds):
    return [element.tolist() for element in ds]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: [{"a": x}],
        lambda x: np.array({"a": x}),
        "lambda x: [{'a': x}, {'a': x + 1}]",
    ],
)
def test_a_dict_in_an_array_is_an_error_and_not_its_keys(fn):
    with pytest.raises(fl.FeedlineError, match=r"dict|not an array"):
        list(NUMBERS.map(fn))


@pytest.mark.parametrize(
    ("fn", "spec"),
    [
        (lambda text: [ord(c) for c in text], fl.ArraySpec("int64", [None])),
        (re.compile(r"\w").findall, fl.ArraySpec(str, [None])),
        (lambda text: [[ord(c), 0] for c in text], fl.ArraySpec("int64", [None, None])),
    ],
)
def test_an_empty_first_result_does_not_decide_the_type(fn, spec):
    texts = ["", "", "ab", "", "c"]
    mapped = fl.Dataset.from_list(texts).map(fn)
    for ds in (mapped, fl.Dataset.from_generator(lambda: map(fn, texts))):
        assert ds.element_spec == spec
        assert listed(ds) == [fn(text) for text in texts]


@pytest.mark.parametrize(
    "fn",
    [
        lambda text: fl.Dataset.from_tensor_slices(re.findall(r"\w", text)),
        lambda text: fl.Dataset.from_generator(lambda: iter(text)),
    ],
)
def test_an_empty_first_dataset_does_not_decide_the_type(fn):
    texts = fl.Dataset.from_list(["", "ab", "", "c"])
    assert list(texts.flat_map(fn)) == ["a", "b", "c"]
    assert listed(texts.interleave(fn, 2).batch(3)) == [["a", "b", "c"]]
    assert listed(texts.map(fn).flat_map(lambda letters: letters.batch(2))) == [["a", "b"], ["c"]]


def test_all_workers_hash_text_alike():
    def bucket(text):
        time.sleep(0.03)
        return os.getpid(), hash(text)

    ds = fl.Dataset.from_list(["word"] * 40).map(bucket, num_parallel_calls=2)
    pids, hashes = map(set, zip(*ds, strict=True))
    assert (len(pids), len(hashes)) == (2, 1)


def test_a_result_that_cannot_be_held_gives_its_cause_and_not_a_dead_worker():
    with pytest.raises(fl.SpecError, match="failed with MemoryError"):
        NUMBERS.map(lambda x: range(2**58 + json.loads(str(x))))


def test_each_leaf_is_learned_from_the_first_result_that_shows_it():
    lines = ['{"a": [], "b": ["x"], "c": []}', '{"a": [1], "b": [], "c": []}']
    spec = fl.Dataset.from_list(lines).map(json.loads).element_spec
    assert [leaf.dtype for leaf in spec.values()] == [np.int64, np.dtype(str), np.float64]


def test_changes_through_a_computed_key_are_seen_here():
    counts, sums, groups = collections.Counter(), np.zeros(2), collections.defaultdict(list)

    def count(x):
        counts[str(x % 2)] += 1
        return x

    def add(x):
        sums[x % 2] = sums[x % 2] + x
        return x

    def group(x):
        groups[int(x) % 2].append(x)
        return x

    assert list(NUMBERS.map(count).map(add).map(group)) == [0, 1, 2, 3]
    assert (counts, sums.tolist(), groups) == ({"0": 2, "1": 2}, [2, 4], {0: [0, 2], 1: [1, 3]})


def test_state_in_a_default_a_partial_or_a_class_counts_every_call_once():
    class Calls:
        n = 0

    def by_class(x):
        Calls.n += 1
        return Calls.n

    def by_list(x, seen=[]):  # noqa: B006
        seen.append(x)
        return len(seen)

    for fn in (by_class, by_list, functools.partial(by_list, seen=[])):
        assert list(NUMBERS.map(fn)) == [1, 2, 3, 4]


def test_reading_captured_values_into_its_own_leaves_a_function_on_the_workers():
    table = {"0": [5]}

    def fn(x, options={}):  # noqa: B006
        options = dict(options)
        options[table[str(x * 0)][0]] = table
        options["y"] = table["0"][0]
        options[table["0"][0]] |= table
        return json.loads(str(options["y"]))

    assert "on worker processes" in NUMBERS.map(fn).explain()


def test_an_attribute_is_not_taken_for_a_global_of_its_name(monkeypatch):
    monkeypatch.setitem(globals(), "loads", iter([]))
    assert "on worker processes" in NUMBERS.map(lambda x: json.loads(str(x))).explain()


def test_a_declaration_takes_its_spec_by_keyword():
    with pytest.raises(fl.SpecError, match="by keyword"):
        fl.function(fl.ArraySpec("int64"))


def test_a_pil_image_is_its_pixels():
    ds = NUMBERS.take(2).map(lambda x: Image.new("RGB", (1, 1), (int(x), 2, 3)))
    assert listed(ds) == [[[[0, 2, 3]]], [[[1, 2, 3]]]]


@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: [value]])
def test_a_result_that_refuses_to_be_an_array_fails_its_element_alone(wrap):
    class Tensor:
        def __array__(self, dtype=None, copy=None):
            raise RuntimeError("detach it first")

    ds = NUMBERS.map(lambda x: wrap(Tensor() if x % 2 == 0 else json.loads(str(x))))
    assert listed(ds.ignore_errors()) == [wrap(1), wrap(3)]
    with pytest.raises(fl.DataError, match="cannot become an array: detach it first"):
        list(ds)


@pytest.mark.parametrize("workers", [1, 2])
def test_results_too_large_for_one_block_come_in_several(monkeypatch, workers):
    monkeypatch.setattr(limits, "STEP_BYTES", 10_000)
    monkeypatch.setattr(limits, "RESULT_BYTES", 20_000)
    source = fl.Dataset.range(150)
    fn = "lambda x: np.full(x * 4 - 40 * (x % 50 == 1), fl.random.integers(0, 1000))"
    ds = source.map(fn, num_parallel_calls=workers).ignore_errors()
    expected = listed(ds.with_options(max_block_rows=1))
    assert len(expected) == 149
    assert listed(ds.iterate()) == expected
    with ds.iterate() as iterator:
        head = [next(iterator).tolist() for _ in range(100)]
        assert head + listed(ds.iterate(resume=iterator.state_dict())) == expected


def deep():
    return functools.reduce(lambda inner, _: {"a": inner}, range(20_000), 1)


def endless():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize("value", [deep, endless])
@pytest.mark.parametrize(
    "build",
    [
        fl.Dataset.from_tensors,
        fl.Dataset.zip,
        NUMBERS.take,
        NUMBERS.restructure,
        NUMBERS.__getitem__,
        lambda value: fl.Dataset.from_list([value]),
        lambda value: NUMBERS.take(1, name=value),
        lambda value: NUMBERS.with_options(seed=value),
    ],
)
def test_a_value_without_a_bottom_is_refused(build, value):
    with pytest.raises(fl.SpecError):
        build(value())


def test_a_value_too_large_for_memory_names_its_step():
    with pytest.raises(fl.RunError, match=r"step 1 \(from_tensor_slices\).*not enough memory"):
        fl.Dataset.from_tensor_slices(range(2**58))
    with pytest.raises(fl.RunError, match="ask for fewer"):
        fl.Dataset.range(2**58)[:]


@pytest.mark.parametrize("index", [slice("a"), slice(0, 2, 0), slice(0.5), [[1], [1, 2]]])
def test_a_malformed_index_is_refused(index):
    with pytest.raises(fl.SpecError, match="expected an index"):
        NUMBERS[index]
