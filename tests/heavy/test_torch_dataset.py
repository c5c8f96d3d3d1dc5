import copy
import json
from itertools import islice, product

import numpy as np
import pytest
import torch

import feedline as fl
from feedline_client.torch import TorchDataset, to_torch
from tests.support.training import epoch_of, lists
from tests.support.waiting import run_script


def test_the_client_imports_no_framework_and_the_adapter_no_engine(tmp_path):
    source = """
        import sys, feedline_client, feedline_client.devices
        print(sorted({"torch", "jax", "ml_dtypes", "feedline"} & set(sys.modules)))
        import feedline_client.torch
        print(sorted({"jax", "feedline"} & set(sys.modules)))
    """
    assert run_script(tmp_path, source) == "[]\n[]\n"


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8", "bool", "float16", "bfloat16"])
def test_a_tensor_shares_the_memory_of_its_array(dtype, source_of):
    dataset = fl.Dataset.from_tensors(np.arange(6)).map(f"lambda x: x.astype({dtype!r})")
    (array,) = source_of(dataset)
    tensor = to_torch(array)
    assert tensor.data_ptr() == array.ctypes.data
    assert (tensor.dtype, tensor.tolist()) == (getattr(torch, dtype), array.tolist())


def test_every_kind_of_leaf_converts_and_strings_stay(source_of):
    element = {
        "pair": (np.float64(0.1), "word"),
        "bytes": [b"a", b"b"],
        "day": np.array(["1970-01-03"], "datetime64[D]"),
        "sparse": fl.Sparse([[0, 1], [1, 0]], [5, 6], [2, 2]),
        "ragged": fl.Ragged([1, 2, 3], [0, 2, 2, 3]),
        "deep": fl.Ragged(fl.Ragged([1, 2, 3], [0, 1, 3]), [0, 2]),
        "words": fl.Ragged(["a", "b"], [0, 2]),
    }
    (batch,) = TorchDataset(source_of(fl.Dataset.from_tensors(element)))
    assert batch["pair"] == (torch.tensor(0.1, dtype=torch.float64), "word")
    assert batch["bytes"].tolist() == [b"a", b"b"]
    assert batch["day"].tolist() == [2]
    assert batch["sparse"].to_dense().tolist() == [[0, 5], [6, 0]]
    assert batch["sparse"].values().tolist() == [5, 6]
    assert lists(batch["ragged"].unbind()) == [[1, 2], [], [3]]
    assert torch.is_tensor(batch["deep"].values.values)
    assert batch["deep"].to_list() == [[[1], [2, 3]]]
    assert batch["words"].to_list() == [["a", "b"]]


def test_a_sparse_value_out_of_order_is_not_called_coalesced():
    tensor = to_torch(fl.Sparse(np.array([[1, 0], [0, 1]]), np.array([6, 5]), np.array([2, 2])))
    assert tensor.coalesce().values().tolist() == [5, 6]


@pytest.mark.parametrize(("count", "axes"), [(0, 2), (1, 0), (2, 0), (3, 1), (2, 3), (3, 2)])
def test_only_strictly_ascending_indices_are_coalesced(count, axes):
    for rows in product(product(range(3), repeat=axes), repeat=count):
        indices = np.array(rows, np.int64).reshape(count, axes)
        tensor = to_torch(fl.Sparse(indices, np.ones(count), np.full(axes, 3)))
        assert tensor.is_coalesced() == (list(rows) == sorted(set(rows)))


@pytest.mark.parametrize("rows", [[], [[]], [[1, 2, 3], [4], [5, 6]]])
def test_a_ragged_value_pads_to_its_longest_row(rows):
    lengths = [len(row) for row in rows]
    tensor = to_torch(fl.Ragged(np.arange(1.0, 1 + sum(lengths)), np.cumsum([0, *lengths])))
    assert lists(tensor.unbind()) == rows
    assert tensor.to_padded_tensor(0).shape == (len(rows), max(lengths, default=0))


def test_each_loop_is_the_next_epoch_even_after_a_break(numbers, source_of):
    data = TorchDataset(source_of(numbers))
    assert isinstance(data, torch.utils.data.IterableDataset)
    assert lists(data) == epoch_of(numbers, 0)
    assert lists(islice(data, 3)) == epoch_of(numbers, 1)[:3]
    assert data.epoch == 2
    assert lists(copy.deepcopy(data)) == lists(data) == epoch_of(numbers, 2)
    data.set_epoch(7)
    assert lists(data) == epoch_of(numbers, 7)


def test_len_is_the_steps_of_a_rank_where_known(numbers, source_of):
    data = TorchDataset(source_of(numbers), rank=1, world_size=3)
    assert len(data) == len(lists(data)) == 4
    unknown = TorchDataset(source_of(fl.Dataset.range(5).filter("lambda x: x > 1")))
    with pytest.raises(TypeError, match="assert_cardinality"):
        len(unknown)
    assert lists(list(unknown)) == [2, 3, 4]


@pytest.mark.parametrize("taken", [0, 1, 6, 10])
def test_a_state_gives_the_rest_of_its_epoch_and_then_the_next(numbers, source_of, taken):
    data = TorchDataset(source_of(numbers))
    lists(data)
    first = lists(islice(data, taken))
    resumed = TorchDataset(source_of(numbers))
    resumed.load_state_dict(json.loads(json.dumps(data.state_dict())))
    assert resumed.state_dict() == data.state_dict()
    assert first + lists(resumed) == epoch_of(numbers, 1)
    assert lists(resumed) == epoch_of(numbers, 2)


def test_a_state_from_between_loops_goes_on_with_the_next_epoch(numbers, source_of):
    data, resumed = TorchDataset(source_of(numbers)), TorchDataset(source_of(numbers))
    resumed.load_state_dict(data.state_dict())
    assert lists(resumed) == lists(data) == epoch_of(numbers, 0)
    resumed.load_state_dict(data.state_dict())
    assert resumed.epoch == 1
    assert lists(numbers.iterate(resume=data.state_dict())) == []
    assert lists(resumed) == epoch_of(numbers, 1)


def test_a_stream_is_taken_over_with_its_ranks_and_position(numbers, client):
    stream = client.stream(client.register(numbers)["id"], 1, 2, epoch=3, global_batch=True)
    expected = epoch_of(numbers, 3, 1, 2, global_batch=True)
    assert next(stream).tolist() == expected[0]
    data = TorchDataset(stream)
    assert lists(islice(data, 2)) == expected[1:3]
    assert stream.state_dict() == data.state_dict()
    assert lists(numbers.iterate(1, 2, resume=data.state_dict(), global_batch=True)) == expected[3:]


def test_mistakes_are_named(numbers, source_of, client):
    data = TorchDataset(source_of(numbers))
    with pytest.raises(fl.CheckpointError, match="another stream"):
        data.load_state_dict(TorchDataset(fl.Dataset.range(3)).state_dict())
    with pytest.raises(fl.CheckpointError, match="what state_dict"):
        data.load_state_dict({})
    assert lists(data) == epoch_of(numbers, 0)
    with pytest.raises(fl.SpecError, match="both `rank` and `world_size`"):
        TorchDataset(numbers, rank=1)
    with pytest.raises(fl.SpecError, match="expected a Feedline Dataset"):
        TorchDataset(torch.utils.data.TensorDataset(torch.ones(2)))
    with pytest.raises(fl.SpecError, match="no option `batch_size`"):
        TorchDataset(source_of(numbers), batch_size=2)
    with pytest.raises(fl.SpecError, match=r"give `uneven` to client\.stream"):
        TorchDataset(client.stream(client.register(numbers)["id"]), uneven=True)
