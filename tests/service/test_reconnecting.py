import random
import signal
import socket
import threading
from itertools import islice

import anyio
import numpy as np
import pytest

import feedline as fl
import feedline_service
from feedline_client import AsyncClient, Client, TransportError
from tests.support.servers import Relay, ServerProcess
from tests.support.waiting import until

ENDLESS = fl.Dataset.range(10**12).batch(50_000)


def test_cut_connections_lose_and_repeat_nothing(server, client, transport):
    ds = fl.Dataset.range(200_000).shuffle(1000).batch(500)
    id, rng = client.register(ds)["id"], random.Random(0)
    allowances = [5000, *(rng.randrange(40_000) for _ in range(12))]
    with Relay(server.port, allowances) as relay, Client(relay.url, server.token) as remote:
        got = list(remote.stream(id, rank=1, world_size=2, transport=transport))
    assert relay.connections == 14
    np.testing.assert_array_equal(got, list(ds.iterate(rank=1, world_size=2)))


@pytest.mark.anyio
async def test_a_silent_server_is_left_and_a_slow_pipeline_is_not(server, client):
    id = client.register(fl.Dataset.range(5000))["id"]
    idle = client.register(fl.Dataset.range(3).repeat().filter("lambda x: x < 0"))["id"]
    with Relay(server.port, [20_000], silent=True) as silent, Relay(server.port, []) as healthy:
        async with (
            AsyncClient(silent.url, server.token, deadline=9) as remote,
            AsyncClient(healthy.url, server.token, deadline=9) as waiting,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(anext, await waiting.stream(idle))
            assert [x async for x in remote.stream(id)] == list(range(5000))
            await anyio.sleep(0.3)
            tasks.cancel_scope.cancel()
    assert (silent.connections, healthy.connections) == (2, 1)


def test_a_restart_keeps_the_catalog_the_files_and_the_streams(tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    lines = {"name": "lines", "steps": [{"op": "from_text", "files": "*.txt"}]}
    with ServerProcess(tmp_path, tmp_path / "state") as server, server.client() as client:
        described, token = client.register(lines), server.token
        client.register(ENDLESS, name="endless")
        client.register(fl.Dataset.from_tensor_slices(np.arange(10**6)), name="large")
        streams = [client.stream("endless", transport=way) for way in ("http", "websocket")]
        impatient = client.stream("endless", deadline=0.2)
        server.stop(signal.SIGKILL)

        taken = []
        with pytest.raises(TransportError, match=r"deadline of 0\.2 s"):
            taken.extend(batch[0] for batch in impatient)
        assert impatient.state_dict()["position"] == len(taken)

        (tmp_path / "b.txt").write_text("three\n")
        restart = threading.Thread(target=server.start)
        restart.start()
        for stream in streams:
            assert [batch[0] for batch in islice(stream, 200)] == list(range(0, 10**7, 50_000))
        restart.join()
        assert next(impatient)[0] == len(taken) * 50_000
        assert (client.describe("lines"), server.token) == (described, token)
        assert list(client.stream("lines")) == ["one", "two"]
        assert client.read("large", -1) == 999_999
        client.delete("large")
        assert sum(file.stat().st_size for file in server.state.rglob("*")) < 10**6
        assert client.register(lines)["id"] != described["id"]
        assert list(client.stream("lines")) == ["one", "two", "three"]

        assert server.stop() == 0  # with stalled streams open
        assert server.log() == ""


def test_an_idle_reader_is_freed_and_goes_on(tmp_path, transport):
    with feedline_service.serve(data=tmp_path, idle_timeout=0.1) as client:
        id = client.register(ENDLESS)["id"]
        stream = client.stream(id, transport=transport, deadline=0.05)
        until(lambda: [run["active"] for run in client.stats(id)["readers"]] == [False])
        assert [batch[0] for batch in islice(stream, 200)] == list(range(0, 10**7, 50_000))


def test_a_server_that_was_never_reached_is_an_error_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        client = Client(f"http://127.0.0.1:{unused.getsockname()[1]}", "token", deadline=3600)
        for request in (client.list, lambda: client.stream("clicks")):
            with pytest.raises(TransportError, match="feedline serve"):
                request()
