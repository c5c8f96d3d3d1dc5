import json

import ml_dtypes
import numpy as np
import pytest

import feedline as fl
from tests.support.waiting import run_script

VALUES = np.array([[1.5, -0.0], [3e38, np.nan], [0.1, 2**-100]], ml_dtypes.bfloat16)


def bits(batches):
    batches = list(batches)
    assert {batch.dtype for batch in batches} == {VALUES.dtype}
    return [np.asarray(batch).view(np.uint16).tolist() for batch in batches]


@pytest.mark.parametrize("transport", ["http", "websocket"])
@pytest.mark.parametrize("values", [VALUES, VALUES.ravel().repeat(5), VALUES.repeat(50_000, 1)])
def test_every_bit_crosses_the_spec_and_the_wire(client, transport, values):
    dataset = fl.Dataset.from_tensor_slices(values)
    pipeline = client.register(json.loads(json.dumps(dataset.to_spec())))["id"]
    assert client.describe(pipeline)["element_spec"]["dtype"] == "bfloat16"
    assert bits(client.stream(pipeline, transport=transport)) == bits(values)


@pytest.mark.parametrize(
    "fn",
    [
        "lambda n: (np.arange(n) / 3).astype('bfloat16')",
        lambda n: (np.arange(n) / 3).astype("bfloat16"),
        lambda n: (np.arange(n) / 3).astype(ml_dtypes.bfloat16),
    ],
)
def test_it_is_cast_shuffled_padded_and_batched(fn):
    def batched(rows):
        return rows.shuffle(5).padded_batch(3, padding_values=0.1)

    found = batched(fl.Dataset.range(1, 9).map(fn))
    wide = batched(fl.Dataset.range(1, 9).map("lambda n: np.arange(n) / 3"))
    assert found.element_spec == fl.ArraySpec("bfloat16", [None, None])
    assert bits(found) == bits(batch.astype(VALUES.dtype) for batch in wide)


def test_a_constant_survives_the_spec():
    half = ml_dtypes.bfloat16(0.5)
    dataset = fl.Dataset.from_tensor_slices(VALUES).map(lambda x: x * half + VALUES[2])
    assert bits(fl.Dataset.from_spec(dataset.to_spec())) == bits(VALUES * half + VALUES[2])


def test_a_preview_shows_numbers(client):
    pipeline = client.register(fl.Dataset.from_tensor_slices(VALUES))["id"]
    assert client.preview(pipeline, 1) == [[1.5, -0.0]]


def test_ml_dtypes_is_imported_on_first_use(tmp_path):
    source = """
        import sys, feedline as fl
        print("ml_dtypes" in sys.modules)
        print(*fl.Dataset.range(3).map(lambda x: x.astype("bfloat16")).batch(3))
    """
    assert run_script(tmp_path, source) == "False\n[0 1 2]\n"
