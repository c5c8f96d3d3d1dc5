"""The automatic cache changes no result, keeps what is of use, and gives way."""

import functools
import re
import time
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.elements.columns import Dense, Objects, Strings
from feedline.runtime.autocache import usage
from feedline.runtime.autocache.keys import keys_of
from feedline.runtime.autocache.store import STORE
from feedline.runtime.budget import BUDGET
from tests.media.test_tokenizers import TEXTS, save
from tests.support.pictures import encoded, picture

MB = 1 << 20
FILES = [encoded(picture(90 + n, 120, n), "PNG" if n % 5 == 4 else "JPEG") for n in range(20)]
AUGMENT = "lambda d: fl.image.random_resized_crop(fl.image.decode(d), 32)"


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    """It also takes the clock out of the cache's decisions."""
    STORE.reclaim(BUDGET.cached)
    usage.usage_of.cache_clear()
    monkeypatch.setattr(usage, "_BYTE_SECONDS", 0)
    monkeypatch.setattr(usage, "_ROW_SECONDS", 0)
    monkeypatch.setattr(usage, "_FIRST_SECONDS", float("inf"))
    yield
    STORE.reclaim(BUDGET.cached)


def epoch(dataset):
    """The elements, the hits and the misses."""
    elements = list(iterator := iter(dataset))
    stages = iterator.counters()
    return elements, *(sum(s[key] for s in stages) for key in ("cache_hits", "cache_misses"))


def counted(values=1):
    """A pure function, and how often it was called for each input."""
    calls = Counter()

    @fl.function(pure=True, thread_safe=True, element_spec=fl.ArraySpec("uint8", [values]))
    def filled(x):
        calls[int(x)] += 1
        return np.full(values, x % 251, np.uint8)

    return filled, calls


def of_unknown_size(rows):
    return fl.Dataset.from_generator(lambda: iter(range(rows)), element_spec=fl.ArraySpec(int))


def budget(monkeypatch, nbytes):
    monkeypatch.setattr(BUDGET, "limit", BUDGET.held + nbytes)


@pytest.mark.parametrize(
    "functions",
    [
        [AUGMENT],
        ["lambda d: fl.image.decode(d)", "lambda x: fl.image.random_crop(x, 40)"],
        [
            "lambda d: fl.image.decode(d)",
            "lambda x: fl.image.resize(fl.image.crop(x, 1, 1, 9, 9), 5)",
        ],
        ["lambda d: fl.image.random_flip(fl.image.resize(fl.image.decode(d), 24))"],
        ["lambda d: fl.image.resize(fl.image.decode(d), 80) + np.uint8(1)"],
        ["lambda d: fl.image.decode(d, 3, 2) if len(d) % 2 else fl.image.decode(d)"],
        ["lambda d: fl.image.random_crop(fl.image.decode(d), 9, mask=fl.image.decode(d, 1))"],
    ],
)
def test_epochs_are_those_without_the_cache(functions):
    dataset = fl.Dataset.from_list([*FILES, FILES[0][:-200], b"no picture"]).shuffle()
    for fn in functions:
        dataset = dataset.map(fn)
    cached, plain = dataset.ignore_errors(), dataset.ignore_errors().with_options(optimize=False)
    for number in range(3):
        elements, hits, _ = epoch(cached)
        np.testing.assert_equal(elements, list(plain))
        assert len(elements) == len(FILES) and (hits >= len(FILES) or not number)


def test_augmentation_is_fresh_in_every_epoch():
    dataset = fl.Dataset.from_list(FILES).map(AUGMENT)
    (first, *cold), (second, *warm) = epoch(dataset), epoch(dataset)
    assert (cold, warm) == ([0, 20], [20, 0])
    assert not any(map(np.array_equal, first, second))


def test_work_on_a_random_draw_is_not_looked_up():
    noise = "lambda x: np.fft.rfft(fl.random.normal(size=64) + x)"
    assert "cache_costly_results" not in fl.Dataset.range(4).map(noise).explain()


def test_a_failure_is_the_same_in_every_epoch():
    dataset = fl.Dataset.from_list([*FILES[:3], FILES[3][:-200]]).map(AUGMENT)
    for _ in range(2):
        with pytest.raises(fl.DataError, match=r"step 2 \(map\).*cut short"):
            list(dataset)


@pytest.mark.parametrize("size", [8, 100])
def test_changing_an_element_changes_no_later_one(size):
    dataset = fl.Dataset.from_list(FILES).map(
        f"lambda d: fl.image.resize(fl.image.decode(d), {size})"
    )
    expected = list(dataset.with_options(auto_cache=False))
    for pipeline in (dataset, dataset, dataset.batch(1), dataset.batch(20), dataset):
        elements = list(pipeline)
        assert np.array_equal(np.concatenate(elements, None), np.concatenate(expected, None))
        for element in elements:
            element[...] = 0


def test_pipelines_share_equal_work_and_no_other():
    def resized(files, options):
        return epoch(fl.Dataset.from_list(files).map(f"lambda d: fl.image.decode(d, {options})"))

    assert resized(FILES[:10], "3")[1:] == (0, 10)
    assert resized(FILES[::-1], "3")[1:] == (10, 10)
    assert resized(FILES, "1")[1:] == (0, 20)


def test_large_constants_and_shapes_tell_work_apart():
    for value in (1.0, 2.0):
        weights = np.full(200, value)
        dataset = fl.Dataset.from_list([np.ones(200)]).map(lambda x, w=weights: np.convolve(x, w))
        assert next(iter(dataset)).max() == 200 * value
    shape_of = fl.function(
        lambda x: np.array(x.shape), pure=True, element_spec=fl.ArraySpec(int, [2])
    )
    zeros = fl.Dataset.from_list([np.zeros((2, 3)), np.zeros((3, 2))]).map(shape_of)
    assert [shape.tolist() for shape in zeros.repeat(2)] == [[2, 3], [3, 2]] * 2


def test_tokens_are_kept_until_the_file_changes(tmp_path):
    tokenize = f"fl.text.tokenize(s, {str(tmp_path)!r}, add_special_tokens=False)"
    for merges in (6, 2):
        ids = save(tmp_path / "tokenizer.json", merges)
        dataset = fl.Dataset.from_list(TEXTS).filter(f"lambda s: len({tokenize}) > 0")
        for expected_misses in (len(TEXTS), 0):
            found, _, misses = epoch(dataset.map(f"lambda s: {tokenize}"))
            assert [row.tolist() for row in found] == [row for row in ids if row]
            assert misses == expected_misses


def test_a_pure_function_with_any_kind_of_value():
    def described(row):
        sparse = fl.Sparse(np.array([[0]]), row["values"][:1], np.array([9]))
        return {"name": row["name"].upper(), "parts": (np.array([row["name"]] * 2), sparse)}

    rows = [{"name": f"n{n}", "values": np.arange(n + 1) + n} for n in range(6)]
    spec = {"name": fl.ArraySpec(str), "parts": (fl.ArraySpec(str, [2]), fl.SparseSpec(int, [9]))}
    dataset = fl.Dataset.from_list(rows).map(fl.function(described, pure=True, element_spec=spec))
    for expected_hits in (0, 6, 6):
        elements, hits, _ = epoch(dataset)
        assert hits == expected_hits
        for n, element in enumerate(elements):
            names, sparse = element["parts"]
            assert (element["name"], [*names], [*sparse.values]) == (f"N{n}", [f"n{n}"] * 2, [n])
            names[:], sparse.values[:] = "", -1


def test_functions_with_the_same_code_keep_their_own_results():
    def replacing(pattern):
        return fl.function(lambda s, by="": pattern.sub(by, s), pure=True, thread_safe=True)

    texts, a, b = fl.Dataset.from_list(["ab"]), *map(replacing, map(re.compile, "ab"))
    assert [*texts.map(a), *texts.map(b)] == ["b", "a"]
    runs = [epoch(texts.map(functools.partial(a, by=by))) for by in "xyx"]
    assert runs == [(["xb"], 0, 1), (["yb"], 0, 1), (["xb"], 1, 0)]


def test_what_is_not_cached():
    pure, calls = counted()
    numbers = fl.Dataset.range(5)
    undeclared = fl.function(lambda x: time.sleep(0) or x, thread_safe=True)
    drawing = fl.function(lambda x, rng: rng.random(), pure=True, rng=True, thread_safe=True)
    for dataset in (numbers.map(undeclared), numbers.map(drawing), numbers.map(pure).cache()):
        assert "cache_costly_results" not in dataset.explain()
    list(numbers.map(pure).repeat(2).with_options(auto_cache=False))
    assert set(calls.values()) == {2} and not BUDGET.cached


def test_a_look_up_that_is_not_paid_for_is_left_out_until_inputs_come_again(monkeypatch):
    monkeypatch.setattr(usage, "_FIRST_SECONDS", 1e-9)
    monkeypatch.setattr(usage, "_MOST_WASTED", 0)
    dataset = of_unknown_size(1000).map(counted()[0], num_parallel_calls=1)
    assert [epoch(dataset)[1] for _ in range(2)][-1] < 100
    monkeypatch.setattr(usage, "_MOST_WASTED", 1e9)
    assert [epoch(dataset)[1] for _ in range(4)][-1] > 900


def test_every_kind_of_column_gives_the_same_keys():
    arrays, texts = np.arange(12.0).reshape(3, 2, 2), ["", "é", "ab"]
    expected = keys_of([Objects(list(arrays)), Objects(texts)])
    strings = Strings(pa.array(["x", *texts], pa.large_string())).slice(1, 4)
    assert keys_of([Dense(arrays), strings]) == expected
    assert keys_of([Dense(arrays).as_varying(), strings.as_dense()]) == expected
    assert len({*expected, *keys_of([Dense(arrays.reshape(3, 4)), strings])}) == 6


def test_nested_datasets_use_it_too():
    files = fl.Dataset.from_list(FILES).batch(10)
    dataset = files.flat_map(f"lambda some: Dataset.from_tensor_slices(some).map({AUGMENT})")
    plain = dataset.with_options(optimize=False)
    for expected_hits in (0, len(FILES)):
        elements, hits, _ = epoch(dataset)
        np.testing.assert_equal(elements, list(plain))
        assert hits == expected_hits


def test_cheap_work_passes_the_cache_by(monkeypatch):
    monkeypatch.setattr(usage, "_ROW_SECONDS", 60)
    dataset = fl.Dataset.range(1000).map(counted()[0])
    assert [epoch(dataset)[1] for _ in range(2)] == [0, 0]
    assert BUDGET.cached < 1000


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_part_hits_in_every_epoch_when_not_all_fits(monkeypatch, shuffled):
    budget(monkeypatch, 32 * MB)
    pure, _ = counted(MB // 8)
    numbers = fl.Dataset.range(600)
    dataset = (numbers.shuffle() if shuffled else numbers).map(pure).map(lambda x: x[0])
    for number in range(4):
        elements, hits, _ = epoch(dataset)
        assert sorted(elements) == sorted(np.arange(600) % 251)
        assert (hits > 120 or not number) and BUDGET.cached <= 32 * MB


@pytest.mark.parametrize("numbers", [fl.Dataset.range, of_unknown_size])
def test_a_single_pass_keeps_only_a_trial_and_later_ones_all(monkeypatch, numbers):
    monkeypatch.setattr(usage, "TRIAL_BYTES", MB)
    dataset = numbers(400).map(counted(MB // 32)[0], num_parallel_calls=1)
    epoch(dataset)
    assert 0 < BUDGET.cached <= MB
    epoch(dataset)
    assert epoch(dataset)[1] >= 380


def test_the_trial_is_dropped_when_nothing_comes_again(monkeypatch):
    monkeypatch.setattr(usage, "TRIAL_BYTES", MB // 8)
    epoch(fl.Dataset.range(5000).map(counted(2048)[0]))
    assert BUDGET.cached == 0


@pytest.mark.parametrize(("rows", "is_kept"), [(100, True), (10**6, False)])
def test_a_training_pass_is_kept_at_once_if_all_will_fit(monkeypatch, rows, is_kept):
    monkeypatch.setattr(usage, "TRIAL_BYTES", MB)
    budget(monkeypatch, 256 * MB)
    iterator = iter(
        fl.Dataset.range(rows)
        .shuffle(10)
        .map(counted(MB // 8)[0])
        .map("lambda x: fl.random.choice(x)")
    )
    for _ in range(100):
        next(iterator)
    iterator.close()
    assert (BUDGET.cached > 12 * MB) == is_kept


def test_it_gives_way_to_a_step_that_must_hold_data(monkeypatch):
    budget(monkeypatch, 32 * MB)
    dataset = fl.Dataset.range(160).map(counted(MB // 8)[0])
    kept = list(dataset) and list(dataset)
    assert BUDGET.cached > 16 * MB
    holding = fl.Dataset.range(200).map(f"lambda x: np.full({MB // 8}, 7, np.uint8)").cache()
    assert sum(1 for _ in holding) == 200
    assert BUDGET.cached < 8 * MB
    np.testing.assert_equal(list(dataset), kept)


def test_results_in_use_outlive_their_eviction():
    iterator = iter(fl.Dataset.range(40).map(counted(MB // 4)[0]).repeat(2).shuffle(60))
    elements = [next(iterator)]
    assert STORE.reclaim(BUDGET.cached) >= 10 * MB
    elements += iterator
    assert sorted(int(x.mean()) for x in elements) == sorted([*range(40)] * 2)


def test_idle_results_make_room_for_new_data(monkeypatch):
    budget(monkeypatch, 32 * MB)
    pure = counted(MB // 8)[0]
    old, new = (fl.Dataset.range(n, n + 150).map(pure).map(lambda x: x[0]) for n in (0, 1000))
    assert [epoch(old)[1] for _ in range(3)][-1] > 120
    assert [epoch(new)[1] for _ in range(6)][-1] > 120


def test_a_server_keeps_results_for_all_its_pipelines(client):
    files = [encoded(picture(64, 64, seed)) for seed in range(1000, 1008)]
    dataset = fl.Dataset.from_list(files).map(AUGMENT)
    for name, pipeline in (("cached-crops", dataset), ("cached-batches", dataset.batch(4))):
        client.register(pipeline, name=name)
        np.testing.assert_equal(list(client.stream(name)), list(pipeline))
    assert sum(stage["cache_hits"] for stage in client.stats("cached-batches")["stages"]) > 0
