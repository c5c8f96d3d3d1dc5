"""What every operator declares, and how mistakes in a spec are reported."""

import inspect
from dataclasses import MISSING

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.graph.node import OPERATORS
from tests.support.trees import read

NUMBERS = Dataset.range(6)
ROWS = Dataset.from_list([[1], [2, 3], [4, 5, 6]])


@pytest.mark.parametrize("op", sorted(OPERATORS.keys() - {"range", "zip"}))  # as the builtins
def test_a_method_has_the_arguments_of_its_node(op):
    parameters = inspect.signature(getattr(Dataset, op)).parameters
    found = {key: p.default for key, p in parameters.items() if key != "self"}
    declared = {
        key: inspect.Parameter.empty if field.default is MISSING else field.default
        for key, field in OPERATORS[op].declared().items()
    }
    if op == "split":  # without an index, the method gives all parts
        declared["index"] = None
    assert list(found.items()) == list(declared.items())


def test_range_takes_its_bounds_by_position_or_by_name():
    for numbers in (Dataset.range(2, 9, 3), Dataset.range(2, stop=9, step=3)):
        assert list(numbers) == [2, 5, 8]
    assert list(Dataset.range(2, 9, step=3)) == [2, 5, 8]
    assert list(Dataset.range(2**63 - 9, 2**63 - 1, 5)) == [2**63 - 9, 2**63 - 4]


def test_zip_takes_its_datasets_one_by_one_or_together():
    a, b, pairs = Dataset.range(2), Dataset.range(5, 9), [(0, 5), (1, 6)]
    for ds in (Dataset.zip(a, b, name="ab"), Dataset.zip((a, b)), Dataset.zip(datasets=[a, b])):
        assert list(ds) == list(Dataset.from_spec(ds.to_spec())) == pairs
    assert list(Dataset.zip(a, {"b": b})) == [(0, {"b": 5}), (1, {"b": 6})]
    windows = Dataset.zip(a, b).window(2)
    for fn in (lambda x, y: Dataset.zip(x, y), "lambda x, y: Dataset.zip(x, y)"):
        assert list(windows.flat_map(fn)) == pairs


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Dataset.range(1, 2, stop=5), r"range is given `stop` twice"),
        (lambda: Dataset.zip(NUMBERS, ROWS, datasets=[ROWS]), r"zip is given `datasets` twice"),
        (lambda: Dataset.range(0, 5, 0), r"step 1 \(range\): `step` must not be 0"),
        (lambda: NUMBERS.batch(0), r"step 2 \(batch\): `batch_size`: expected at least 1, found 0"),
        (lambda: NUMBERS.take(1.5, name="few"), r"step 2 \(take 'few'\): `count`.*found 1.5"),
        (lambda: NUMBERS.shard(2, 2), r"\(shard\).*below num_shards \(2\), found 2"),
        (lambda: NUMBERS.unbatch(), r"\(unbatch\).*first dimension.*int64"),
        (lambda: NUMBERS.filter("lambda x: x"), r"\(filter\).*gives int64, but must give one bool"),
        (lambda: NUMBERS.scan(0, "lambda s, x: s"), r"\(scan\).*\(state, output\)"),
        (lambda: NUMBERS.scan(0, "lambda s, x: (x / 2, s)"), r"\(scan\).*int64 and float64"),
        (lambda: NUMBERS.split([0.5, 0.2], 0), r"\(split\).*add up to 0.7"),
        (lambda: NUMBERS.repeat().shuffle(), r"step 3 \(shuffle\).*never ends.*buffer_size"),
        (lambda: NUMBERS.repeat().materialize(), r"step 3 \(materialize\).*never ends"),
        (lambda: NUMBERS.concatenate(ROWS.map("lambda v: v / 2")), r"\(concatenate\).*float64"),
        (lambda: NUMBERS.enumerate(2**63 - 3), r"\(enumerate\).*int64"),
        (lambda: NUMBERS.pack(4), r"\(pack\).*1-D array.*found int64"),
        (lambda: ROWS.padded_batch(2, [4, 4]), r"int64\[None\] cannot be padded.*\[4, 4\]"),
        (lambda: ROWS.padded_batch(2, padding_values=0.5), r"0.5 cannot pad int64"),
        (lambda: ROWS.enumerate().dense_to_sparse_batch(2, [3]), r"single array"),
        (lambda: ROWS.bucket_by_sequence_length(len, [2], [1]), r"need 2 batch sizes, found 1"),
        (lambda: Dataset.from_tensor_slices(([1, 2], [3])), r"same first dimension.*\[1, 2\]"),
        (lambda: Dataset.sample_from_datasets([NUMBERS], [1, 2]), r"each of the 1 datasets"),
        (lambda: Dataset.choose_from_datasets([NUMBERS], ROWS), r"single integers"),
        (lambda: NUMBERS.assert_next(["batch"]).take(2).explain(), r"\['batch'\].*\['take'"),
    ],
)
def test_a_mistake_is_refused_with_its_step_and_cause(build, message):
    with pytest.raises(fl.SpecError, match=message):
        build()


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("dataset", "good", "message"),
    [
        (
            ROWS.map("lambda v: v[:2][1] + v[-3]", name="third").map("lambda x: x + 1").batch(1),
            0,
            "step 2 (map 'third') failed: IndexError",
        ),
        (ROWS.batch(2), 0, "step 2 (batch) failed: element has the shapes [1] and [2] in one"),
        (ROWS.enumerate().batch(2), 0, "element[1] has the shapes"),
        (ROWS.padded_batch(1, [2]), 2, "shape [3], larger than the padded shape [2]"),
        (ROWS.rebatch(9).map("lambda v: (v, v[1:])").unbatch(), 0, "but have [6, 5]"),
        (Dataset.choose_from_datasets([NUMBERS], NUMBERS), 1, "choice 1 is no index"),
    ],
)
def test_a_failure_follows_the_good_elements_and_names_its_step(dataset, good, message, optimize):
    found, error = read(dataset.with_options(optimize=optimize))
    assert len(found) == good
    assert isinstance(error, fl.DataError)
    assert message in str(error)


@pytest.mark.parametrize("kind", [IndexError, StopIteration])
def test_no_exception_of_a_function_is_taken_for_the_end(kind):
    @fl.function(thread_safe=True)
    def checked(x):
        if x == 2:
            raise kind
        return x

    for dataset in (NUMBERS.map(checked), NUMBERS.scan(0, lambda s, x: (s, checked(x)))):
        found, error = read(dataset)
        assert (found, kind.__name__ in str(error)) == ([0, 1], True)
        assert list(dataset.ignore_errors()) == [0, 1, 3, 4, 5]


def test_dropped_elements_are_counted_and_pairs_stay_aligned():
    odd = NUMBERS.map(lambda x: np.arange(2)[x % 3] * 0 + x)
    pairs = Dataset.zip([odd, NUMBERS]).ignore_errors().iterate()
    assert list(pairs) == [(0, 0), (1, 1), (3, 3), (4, 4)]
    (counters,) = [step for step in pairs.counters() if "ignore_errors" in step["step"]]
    assert counters["dropped"] == 2
    assert "step 2 (map) failed: IndexError" in counters["latest_dropped"][0]
