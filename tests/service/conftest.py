import pytest


@pytest.fixture(params=["http", "websocket"])
def transport(request):
    return request.param


@pytest.fixture
def http(server):
    with server.http() as http:
        yield http
