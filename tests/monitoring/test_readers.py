"""What the clients measure, and what the server says of its readers."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import anyio
import pytest

from feedline_client import AsyncClient, Client
from feedline_client.dealing import Prefetcher
from tests.support.bottlenecks import (
    Throttle,
    batches,
    calling,
    has_ended,
    numbers,
    refuse_tenths,
    register,
    stats_when,
    wait_for,
)
from tests.support.servers import Relay
from tests.support.waiting import until


def test_counts_equal_what_was_delivered(client):
    failing = {"op": "map", "fn": calling(refuse_tenths, message="a tenth")}
    id = register(client, numbers(1000), failing, {"op": "ignore_errors"}, batches(50))
    with client.stream(id, epoch=3) as stream:
        got = list(stream)
    stats = stats_when(client, id, has_ended)
    (reader,), stages = stats["readers"], {stage["op"]: stage for stage in stats["stages"]}
    assert (reader["elements"], reader["position"], reader["epoch"]) == (len(got), len(got), 3)
    assert stats["elements"] == stats["stages"][-1]["elements"] == len(got) == 18
    assert stats["stages"][-1]["bytes"] == sum(batch.nbytes for batch in got) < reader["bytes"]
    assert (stages["range"]["elements"], stages["ignore_errors"]["dropped"]) == (1000, 100)
    assert "a tenth" in stages["ignore_errors"]["latest_dropped"][-1]


def read_blocking(server, id, transport):
    with server.client() as client:
        return list(client.stream(id, 1, 2, transport=transport))


def read_awaiting(server, id, transport):
    async def read():
        async with AsyncClient(server.url, server.token) as client:
            return [x async for x in client.stream(id, 1, 2, transport=transport)]

    return anyio.run(read)


@pytest.mark.parametrize("transport", ["http", "websocket"])
@pytest.mark.parametrize("read", [read_blocking, read_awaiting])
def test_a_wait_is_reported_while_it_lasts(server, client, tmp_path, read, transport):
    gate = tmp_path / "gate"
    gate.touch()  # registering calls the function
    id = register(client, numbers(8), {"op": "map", "fn": calling(wait_for, file=str(gate))})
    gate.unlink()
    began = time.perf_counter()
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(read, server, id, transport)
        try:
            stalled = stats_when(client, id, lambda reader: (reader["waiting_seconds"] or 0) > 0.4)
        finally:
            gate.touch()
        assert reading.result() == [1, 3, 5, 7]
    (reader,) = stats_when(client, id, has_ended)["readers"]
    assert (stalled["verdict"]["step"], stalled["readers"][0]["position"]) == ("step 2 (map)", 0)
    assert (reader["rank"], reader["world_size"], reader["position"]) == (1, 2, 8)
    assert reader["transport"] == transport
    assert 0.4 < reader["waiting_seconds"] < time.perf_counter() - began


def test_a_thread_that_reads_ahead_is_not_the_trainer_waiting(server, client):
    class Kept:
        def send(self, batch):
            return lambda: batch

    id = register(client, numbers(20_000), batches(10_000))
    with Throttle(server.port) as link, Client(link.url, server.token) as far:
        ahead = Prefetcher([Kept()], 3, far.stream(id))
        (reader,) = stats_when(client, id, has_ended)["readers"]
        assert [next(ahead)[0], next(ahead)[0]] == [0, 10_000]
        ahead.close()
    assert reader["waiting_seconds"] == 0


def test_a_reader_stays_one_over_reconnects(server, client):
    id = register(client, numbers(20_000), batches(500))
    with Relay(server.port, [9000, 9000]) as relay, Client(relay.url, server.token) as remote:
        assert len(list(remote.stream(id))) == 40
        (reader,) = stats_when(client, id, has_ended)["readers"]
    assert (reader["reconnects"], reader["position"]) == (2, 40)


def test_the_position_is_what_the_trainer_took_and_the_thread_ends_with_the_stream(client):
    id = register(client, numbers(), batches(10))
    for batch in client.stream(id):
        if batch[0] == 60:
            break
    (reader,) = stats_when(client, id, has_ended)["readers"]
    assert reader["position"] == 7 <= reader["elements"]
    until(lambda: "feedline-reports" not in [thread.name for thread in threading.enumerate()])


def test_reports_are_checked_and_never_count_backwards(server, client):
    id = register(client, numbers(3))
    path, report = f"/pipelines/{id}/readers/mine/report", {"seconds": 2, "position": 3}
    with server.http() as http:
        assert http.post(path, json=report | {"waiting_seconds": 1}).status_code == 404
        http.get(f"/pipelines/{id}/stream?stream=mine")
        for waited in (1, 0.5):
            answer = http.post(path, json=report | {"waiting_seconds": waited})
            assert answer.json() == {"interval": 1}
        for waited in ("NaN", -1, None):
            refusal = http.post(path, json=report | {"waiting_seconds": waited})
            assert refusal.status_code == 422
            assert "`waiting_seconds` of the report" in refusal.json()["detail"]
    assert client.stats(id)["readers"][0]["waiting_seconds"] == 1


def test_a_server_with_many_streams_asks_for_fewer_reports(server, client):
    id = register(client, numbers(), batches(1000))
    with ExitStack() as streams, server.http() as http:
        for _ in range(30):
            streams.enter_context(client.stream(id))
        path = f"/pipelines/{id}/readers/{client.stats(id)['readers'][0]['id']}/report"
        answer = http.post(path, json={"seconds": 1, "waiting_seconds": 0, "position": 0})
    assert answer.json()["interval"] >= 1.5


def test_the_progress_bar_counts_steps_from_where_it_resumes(client, capsys):
    id = register(client, numbers(100), batches(5))
    with client.stream(id, 1, 2, epoch=4) as stream:
        for _ in range(3):
            next(stream)
    assert capsys.readouterr().err == ""
    assert len(list(client.stream(id, 1, 2, resume=stream.state_dict(), progress=True))) == 7
    *earlier, last = capsys.readouterr().err.split("\r")
    assert any(" 3/10 " in line for line in earlier)
    assert last.startswith("epoch 4: 100%") and " 10/10 " in last and "waiting for input" in last
