import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import feedline as fl
from feedline_client.jax import JaxDataset, to_jax
from tests.support.training import epoch_of, lists


@pytest.fixture
def grid():
    mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("data", "model"))
    return NamedSharding(mesh, PartitionSpec("data", "model"))


def test_one_sharding_places_leaves_of_every_rank(source_of, grid):
    dataset = (
        fl.Dataset.range(4)
        .map("lambda n: {'x': (n * np.arange(2)).astype('bfloat16'), 'y': n, 'name': 'row'}")
        .batch(4)
        .map("lambda batch: {**batch, 'total': batch['y'].sum()}")
    )
    (batch,) = JaxDataset(source_of(dataset), grid)
    assert (batch["x"].sharding, batch["x"].dtype) == (grid, jax.numpy.bfloat16)
    shards = {key: lists(s.data for s in batch[key].addressable_shards) for key in ("x", "y")}
    assert shards["x"] == [[[0], [0]], [[0], [1]], [[0], [0]], [[2], [3]]]
    assert shards["y"] == [[0, 1], [0, 1], [2, 3], [2, 3]]
    assert batch["total"] == 6 and batch["total"].is_fully_replicated
    assert batch["name"].tolist() == ["row"] * 4


def test_epochs_advance_and_resume(numbers, source_of, grid):
    data, resumed = JaxDataset(source_of(numbers), grid), JaxDataset(source_of(numbers))
    assert lists(data) == epoch_of(numbers, 0)
    next(iter(data))
    resumed.load_state_dict(data.state_dict())
    assert lists(resumed) == epoch_of(numbers, 1)[1:]


def test_sparse_and_ragged_values_pass_into_a_jitted_function(grid):
    sparse = fl.Sparse(np.array([[0, 1]]), np.array([5]), np.array([3, 2]))
    ragged = fl.Ragged(np.array([1, 2, 3]), np.array([0, 2, 3]))
    use = jax.jit(lambda s, r: (s.todense(), r.values[r.row_splits[:-1]]))
    assert lists(use(*to_jax((sparse, ragged), grid))) == [[[0, 5], [0, 0], [0, 0]], [1, 3]]


@pytest.mark.parametrize("value", [2**31, np.uint64(2**32), 0.1, 1e300, 0.1j])
def test_a_value_is_never_narrowed_to_another(value):
    element = {"id": np.array([value])}
    with pytest.raises(fl.DataError, match=r"batch\['id'\] holds .* or set jax_enable_x64"):
        to_jax(element)
    with jax.enable_x64(True):
        assert to_jax(element)["id"].tolist() == [value]


def test_values_that_fit_32_bits_are_narrowed():
    whole, real = to_jax((np.array([-(2**31)]), np.array([0.5, np.inf, np.nan])))
    assert (whole.dtype, whole.tolist()) == (np.int32, [-(2**31)])
    np.testing.assert_array_equal(real, np.float32([0.5, np.inf, np.nan]), strict=True)


def test_a_batch_that_does_not_divide_is_an_error_and_is_not_counted(grid):
    data, found = JaxDataset(fl.Dataset.range(7).batch(4), grid), []
    loop = iter(data)
    for _ in range(2):
        with pytest.raises(fl.DataError, match="drop_remainder=True"):
            found.extend(loop)
    assert lists(found) == [[0, 1, 2, 3]]
    with pytest.raises(fl.FeedlineError, match="was not delivered"):
        data.state_dict()
