import pytest

from tests.support.bottlenecks import PlantedServer


@pytest.fixture(scope="session")
def server(private_state, tmp_path_factory):
    with PlantedServer(tmp_path_factory.mktemp("planted")) as server:
        yield server
