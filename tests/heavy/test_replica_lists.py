"""A client with a list of servers. These two share a state folder, and so a SQLite catalog."""

import shutil
import signal
import socket
from collections import Counter

import pytest

import feedline as fl
from feedline_client import AsyncClient, Client, NotFoundError, RunError, TransportError
from feedline_client.api import Api
from feedline_client.replicas import Replicas
from tests.support.replicas import digest, digests, open_ranks, started_together, without
from tests.support.servers import Relay, ServerProcess

# Far more than the sockets hold, so that a server's end is felt.
LONG = fl.Dataset.range(160).shuffle(50).map("lambda x: np.arange(50_000) + x")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    for name in "ab":
        (folder / name).mkdir()
    with started_together(
        *(ServerProcess(folder / name, folder / "state") for name in "ab")
    ) as two:
        yield two


@pytest.fixture
def both(pair):
    with Client([server.url for server in pair], pair[0].token) as client:
        yield client


@pytest.mark.anyio
@pytest.mark.parametrize(("lost", "how"), [(0, signal.SIGKILL), (1, signal.SIGTERM)])
async def test_ranks_spread_and_move_to_the_other_replica(pair, both, lost, how):
    both.register(LONG, name="long")
    expected = digests(LONG.iterate(rank=lost, world_size=2))
    async with AsyncClient(both.url, both.token) as awaited:
        ways = [{"transport": way} for way in ("http", "websocket")]
        plain = [both.stream("long", lost, 2, **way) for way in ways]
        waiting = [await awaited.stream("long", lost, 2, **way) for way in ways]
        with both.stream("long", 1 - lost, 2):
            assert open_ranks(pair[lost], "long") == [lost] * 4
            assert open_ranks(pair[1 - lost], "long") == [1 - lost]
        begun = [digest(next(stream)) for stream in plain]
        with without(pair[lost], how):
            for first, stream in zip(begun, plain, strict=True):
                assert [first, *digests(stream)] == expected
            for stream in waiting:
                assert [digest(x) async for x in stream] == expected
            assert both.describe("long") == await awaited.describe("long")
            assert both.register(fl.Dataset.range(3))["cardinality"] == 3


def test_a_silent_replica_is_left_and_not_asked_first_again(pair):
    id = pair[0].client().register(fl.Dataset.range(5000))["id"]
    next(pair[1].client().stream(id))  # or building it there could be taken for silence
    with Relay(pair[0].port, [20_000], silent=True) as silent:
        stream = Client([silent.url, pair[1].url], pair[0].token, deadline=1).stream(id, 0, 2)
        assert list(stream) == list(stream) == list(range(0, 5000, 2))
    assert silent.connections == 1


def test_a_name_that_one_replica_moves_or_deletes_switches_no_trainer_on_the_other(pair):
    with pair[0].client() as here, pair[1].client() as there:
        id = here.register(fl.Dataset.range(3), name="moved")["id"]
        stream = there.stream("moved")
        here.register(fl.Dataset.range(7, 9), name="moved")
        assert list(stream) == list(stream) == [0, 1, 2]
        assert list(there.stream("moved")) == [7, 8]
        here.delete(id)
        with pytest.raises(NotFoundError):
            list(stream)


def test_a_replica_with_other_files_is_named_and_sends_nothing_wrong(pair, both):
    (pair[0].data / "words.txt").write_text("a\nb\nc\nd\n")
    (pair[1].data / "words.txt").write_text("a\nb\nc\nX\n")
    both.register({"name": "words", "steps": [{"op": "from_text", "files": "words.txt"}]})
    with pytest.raises(RunError, match=rf"words.txt has changed.*replica {pair[1].url}"):
        list(both.stream("words", 1, 2))
    assert list(both.stream("words", 1, 2)) == ["b", "d"]
    shutil.copy(pair[0].data / "words.txt", pair[1].data)
    assert list(pair[1].client().stream("words")) == ["a", "b", "c", "d"]


def test_the_ranks_of_a_lost_replica_spread_over_the_rest():
    replicas = Replicas([Api(f"127.0.0.1:{port}", None, 1) for port in (1, 2, 3, 4)])

    def loads(jobs, world_size):
        places = [(job, rank, world_size) for job in jobs for rank in range(world_size)]
        firsts = (replicas.failed_last(replicas.for_rank(*place))[0] for place in places)
        return Counter(api.address.port for api in firsts)

    assert loads(["job"], 24) == {1: 6, 2: 6, 3: 6, 4: 6}
    assert min(loads([f"job{n}" for n in range(400)], 1).values()) > 70
    replicas.avoid(replicas.apis[1])
    assert loads(["job"], 24) == {1: 8, 3: 8, 4: 8}


def test_a_list_that_nobody_answers_names_each_address(monkeypatch):
    with socket.socket() as one, socket.socket() as two:
        for unused in (one, two):
            unused.bind(("127.0.0.1", 0))
        urls = [f"http://127.0.0.1:{unused.getsockname()[1]}" for unused in (one, two)]
        monkeypatch.setenv("FEEDLINE_URL", ", ".join(urls))
        client = Client(token="token", deadline=3600)
        for request in (client.list, lambda: client.stream("clicks")):
            with pytest.raises(TransportError) as raised:
                request()
            assert all(url in str(raised.value) for url in urls)


def test_a_request_passes_over_a_frozen_replica(server):
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        urls = [f"http://127.0.0.1:{frozen.getsockname()[1]}", server.url]
        with Client(urls, server.token) as client:
            assert client.register({"steps": [{"op": "range", "stop": 3}]})["cardinality"] == 3
