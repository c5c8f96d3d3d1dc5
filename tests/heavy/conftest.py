import os

import pytest

import feedline as fl

# Read once, when a framework starts. Processes that the tests start inherit them.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture
def numbers():
    """Ten batches, in another order in each epoch."""
    return fl.Dataset.range(40).shuffle(40, seed=1).batch(4)


@pytest.fixture(params=["local", "remote"])
def source_of(request, client):
    """Gives a dataset as it is, or as a stream from the server."""
    if request.param == "local":
        return lambda dataset: dataset
    return lambda dataset: client.stream(client.register(dataset)["id"])
