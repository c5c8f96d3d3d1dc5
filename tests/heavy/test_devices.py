import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat

import jax
import numpy as np
import pytest
import torch

import feedline as fl
from feedline_client import Client
from feedline_client.devices import MultiDeviceIterator, copy_to_device, prefetch_to_device
from feedline_client.torch import TorchDataset
from tests.support.servers import Relay
from tests.support.training import epoch_of, lists
from tests.support.waiting import settled, until

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["torch", "jax", pytest.param("cuda", marks=needs_cuda)])
def devices(request):
    if request.param == "jax":
        return jax.devices()[1:]
    return [torch.device("cpu" if request.param == "torch" else "cuda:0")] * 3


def dealers():
    return [thread for thread in threading.enumerate() if thread.name == "feedline-devices"]


@pytest.mark.parametrize("to_device", [copy_to_device, prefetch_to_device])
def test_batches_arrive_on_the_device_epoch_by_epoch(numbers, source_of, devices, to_device):
    loader = to_device(source_of(numbers), devices[-1])
    batches = list(loader)
    assert {batch.device for batch in batches} == {devices[-1]}
    assert (len(loader), lists(batches)) == (10, epoch_of(numbers, 0))
    assert lists(loader) == epoch_of(numbers, 1)


def test_torch_copies_every_kind_of_leaf_to_another_device():
    element = {"x": [1.5], "sparse": fl.Sparse([[1]], [5], [2]), "text": "word"}
    (batch,) = prefetch_to_device(fl.Dataset.from_tensors(element), "meta")
    assert batch["x"].is_meta and batch["sparse"].is_meta and batch["text"] == "word"


def test_a_checkpoint_counts_only_what_was_taken_and_the_queue_is_bounded(numbers, source_of):
    data = TorchDataset(source_of(numbers))
    loader = prefetch_to_device(data, "cpu", buffer_size=4)
    loop = iter(loader)
    first = lists(islice(loop, 3))
    read_ahead = loop._pass.reader._reader.state_dict
    until(lambda: read_ahead()["position"] == 7)
    assert settled(lambda: read_ahead()["position"]) == 7
    assert loader.state_dict() == data.state_dict() == loop.state_dict()
    resumed = prefetch_to_device(source_of(numbers), jax.devices()[0])
    resumed.load_state_dict(loader.state_dict())
    assert first + lists(resumed) == first + lists(loop) == epoch_of(numbers, 0)


def test_leaving_early_leaves_no_thread(source_of, devices):
    loader = prefetch_to_device(source_of(fl.Dataset.range(8).repeat().batch(2)), devices[0])
    before = set(threading.enumerate())
    for _ in loader:
        assert dealers()
        break
    assert not dealers()
    until(lambda: set(threading.enumerate()) <= before)
    assert loader.state_dict()["position"] == 1


def test_closing_ends_a_thread_that_waits_for_a_silent_server(server, client):
    pipeline = client.register(fl.Dataset.range(8).repeat().batch(4096))["id"]
    with Relay(server.port, repeat(50_000), silent=True) as relay:  # one batch and a half
        stream = Client(relay.url, server.token).stream(pipeline)
        with prefetch_to_device(stream, "cpu") as loader:
            loop = iter(loader)
            next(loop)
        assert not dealers()


def test_a_failure_comes_after_the_batches_before_it(source_of, devices):
    dataset = fl.Dataset.range(6).map("lambda x: np.arange(3)[x]")
    loader, found = prefetch_to_device(source_of(dataset), devices[0], 5), []
    with pytest.raises(fl.DataError, match="out of bounds"):
        found.extend(loader)
    assert lists(found) == [0, 1, 2]
    assert loader.state_dict()["position"] == 3


def test_batches_are_dealt_in_turn(numbers, source_of, devices):
    loader = MultiDeviceIterator(source_of(numbers), devices)
    rounds = list(loader)
    assert len(loader) == 4
    assert [[batch.device for batch in step] for step in rounds] == [*[devices] * 3, devices[:1]]
    assert lists(batch for step in rounds for batch in step) == epoch_of(numbers, 0)
    next(iter(loader))
    assert lists(numbers.iterate(resume=loader.state_dict())) == epoch_of(numbers, 1)[3:]


def test_each_device_can_have_a_thread_of_its_own(numbers, source_of, devices):
    loader = MultiDeviceIterator(source_of(numbers), devices, buffer_size=1)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lists, iter(loader).per_device()))
    assert found == [epoch_of(numbers, 0)[turn::3] for turn in range(3)]
    loader.load_state_dict(loader.state_dict())
    assert loader.epoch == 1


def test_a_checkpoint_never_skips_a_batch_that_a_slower_device_has_not_taken(numbers):
    loader = MultiDeviceIterator(numbers, ["cpu", "cpu"])
    fast, slow = iter(loader).per_device()
    next(fast), next(fast)
    assert loader.state_dict()["position"] == 1
    next(slow)
    assert loader.state_dict()["position"] == 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: prefetch_to_device(data, "cpu", 0), "at least 1"),
        (lambda data: prefetch_to_device(data, "abacus"), "cannot use the device 'abacus'"),
        (lambda data: copy_to_device(data, None), "a device is"),
        (lambda data: copy_to_device(TorchDataset(data), "cpu", epoch=1), "give `epoch` to"),
        (lambda data: MultiDeviceIterator(data, []), "a list of devices"),
        (lambda data: MultiDeviceIterator(data, ["cpu", jax.devices()[0]]), "all torch's"),
    ],
)
def test_mistakes_are_named(numbers, make, message):
    with pytest.raises(fl.SpecError, match=message):
        make(numbers)


@needs_cuda
def test_cuda_batches_stay_intact_while_the_trainers_stream_is_behind():
    size = 1 << 20
    dataset = fl.Dataset.range(50).map(f"lambda n: np.full({size}, n)")
    sums = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in prefetch_to_device(dataset, "cuda"):
            torch.cuda._sleep(5_000_000)
            sums.append(batch.sum())
    torch.cuda.synchronize()
    assert lists(sums) == (np.arange(50) * size).tolist()


@needs_cuda
def test_sparse_and_ragged_values_reach_cuda():
    element = fl.Sparse([[1]], [5], [2]), fl.Ragged([1, 2, 3], [0, 2, 3])
    ((sparse, ragged),) = prefetch_to_device(fl.Dataset.from_tensors(element), "cuda")
    assert sparse.is_cuda and sparse.to_dense().tolist() == [0, 5]
    assert ragged.is_cuda and lists(ragged.unbind()) == [[1, 2], [3]]
