import gc
import json
import subprocess
import sys
from itertools import islice

import anyio
import numpy as np
import psutil
import pytest
from websockets.sync.client import connect

import feedline as fl
from feedline_client import (
    AsyncClient,
    CheckpointError,
    DataError,
    FeedlineError,
    NotFoundError,
    SpecError,
)
from tests.support.training import lists
from tests.support.waiting import settled, until

SHUFFLED = fl.Dataset.range(240).shuffle(50, seed=1).batch(4)
NEVER = fl.Dataset.range(2).repeat().filter("lambda x: x < 0")


def active_runs(client, id):
    return [run for run in client.stats(id)["readers"] if run["active"]]


@pytest.fixture
def shuffled(client):
    return client.register(SHUFFLED)["id"]


@pytest.mark.parametrize(
    "ds",
    [
        fl.Dataset.range(30_000),
        fl.Dataset.range(0),
        fl.Dataset.range(100_000).batch(1024),
        fl.Dataset.range(900_000).map("lambda x: {'x': x, 'y': (x / 2, x > 9)}").batch(200_000),
        fl.Dataset.from_list([("é", b"\0", [1]), ("", b"ab", [2, 3])]),
        fl.Dataset.from_tensor_slices({"word": ["a", "b", "c"]}).batch(2),
        fl.Dataset.range(40).map("lambda x: np.arange(x % 5)").ragged_batch(3),
        fl.Dataset.range(40).map("lambda x: np.arange(x % 5)").dense_to_sparse_batch(3, [5]),
    ],
)
def test_a_stream_gives_the_pipelines_elements(client, transport, ds):
    stream = client.stream(client.register(ds)["id"], transport=transport)
    with np.printoptions(threshold=50):
        got, want = list(stream), list(ds)
        assert len(got) == len(want)
        assert repr(got[:50] + got[-50:]) == repr(want[:50] + want[-50:])


def test_large_batches_arrive_whole_and_stay(client, transport):
    data = np.random.default_rng(0).random((12, 300_001))
    stream = client.stream(
        client.register(fl.Dataset.from_tensor_slices(data))["id"], transport=transport
    )
    kept = [row if i % 3 == 0 else row.copy() for i, row in enumerate(stream)]
    np.testing.assert_array_equal(kept, data)
    assert all(row.flags.writeable for row in kept)


def test_ranks_take_batches_in_turn(client, transport, shuffled):
    whole = lists(SHUFFLED.iterate(epoch=3))
    for rank in range(3):
        stream = client.stream(shuffled, rank=rank, world_size=3, epoch=3, transport=transport)
        assert lists(stream) == whole[rank::3]


def test_each_loop_is_the_next_epoch(client, shuffled):
    epochs = [lists(SHUFFLED.iterate(epoch=epoch)) for epoch in range(3)]
    stream = client.stream(shuffled)
    assert [next(stream).tolist(), *lists(stream)] == epochs[0]
    assert lists(islice(stream, 2)) == epochs[1][:2]
    assert next(stream).tolist() == epochs[1][2]
    assert lists(stream) == epochs[2]
    assert stream.epoch == 2
    assert next(stream, None) is None


@pytest.mark.parametrize("taken", [0, 1, 31, 60])
def test_resume_finishes_the_epoch(client, transport, shuffled, taken):
    whole = lists(SHUFFLED.iterate(epoch=1))
    with client.stream(shuffled, epoch=1, transport=transport) as stream:
        assert lists(islice(stream, taken)) == whole[:taken]
    state = json.loads(json.dumps(stream.state_dict()))
    assert (state["epoch"], state["position"]) == (1, taken)
    resumed = client.stream(shuffled, resume=state, transport=transport)
    assert lists(resumed) == lists(SHUFFLED.iterate(resume=state)) == whole[taken:]
    assert lists(resumed) == lists(SHUFFLED.iterate(epoch=2))


def test_one_ranks_state_resumes_another_world_size(client, shuffled):
    stream = client.stream(shuffled, rank=3, world_size=4)
    list(islice(stream, 5))
    for rank in range(2):
        resumed = client.stream(shuffled, rank=rank, world_size=2, resume=stream.state_dict())
        assert lists(resumed) == lists(SHUFFLED.iterate())[20 + rank :: 2]


def test_streams_and_checkpoints_keep_their_id(client, transport):
    first = client.register(fl.Dataset.range(3), name="moving")["id"]
    stream = client.stream("moving", transport=transport)
    next(stream)
    state = stream.state_dict()
    client.register(fl.Dataset.range(7, 9), name="moving")
    assert (list(stream), list(stream), stream.id) == ([1, 2], [0, 1, 2], first)
    assert list(client.stream("moving", resume=state, transport=transport)) == [1, 2]
    assert list(client.stream("moving")) == [7, 8]


def test_mistakes_are_refused_when_the_stream_is_opened(client, transport, shuffled):
    other = client.stream(client.register(fl.Dataset.range(3))["id"]).state_dict()
    for arguments, kind, words in [
        ({"rank": 2, "world_size": 2}, SpecError, "rank"),
        ({"world_size": 0}, SpecError, "world_size"),
        ({"epoch": -1}, SpecError, "epoch"),
        ({"rank": 0.5}, SpecError, "rank"),
        ({"resume": other}, CheckpointError, "another"),
        ({"resume": {}}, CheckpointError, "state_dict"),
        ({"resume": "state"}, CheckpointError, "state_dict"),
        ({"transport": "pigeon"}, SpecError, "transport"),
    ]:
        with pytest.raises(kind, match=words):
            client.stream(shuffled, **{"transport": transport, **arguments})
    with pytest.raises(NotFoundError, match="no such name"):
        client.stream("no such name", transport=transport)


def test_an_error_comes_after_the_good_elements(client, transport, shuffled):
    failing = fl.Dataset.range(9).map("lambda x: np.arange(3)[x]", name="look-up")
    stream = client.stream(client.register(failing)["id"], transport=transport)
    assert list(islice(stream, 3)) == [0, 1, 2]
    with pytest.raises(DataError, match="look-up"):
        next(stream)
    assert stream.state_dict()["position"] == 3
    assert len(list(client.stream(shuffled))) == 60


def test_a_stalled_reader_stops_the_work(server, client, transport):
    ds = fl.Dataset.range(10**12).batch(100_000 + len(transport))
    id = client.register(ds)["id"]
    before = psutil.Process(server.process.pid).memory_info().rss
    with client.stream(id, transport=transport) as stream:
        next(stream)
        assert settled(lambda: active_runs(client, id)[0]["bytes"]) < 64 << 20
        assert psutil.Process(server.process.pid).memory_info().rss - before < 300 << 20
        assert next(stream)[0] == 100_000 + len(transport)
    until(lambda: not active_runs(client, id))


def test_wide_small_rows_are_encoded_only_as_they_are_read(client):
    wide = fl.Dataset.from_tensor_slices(
        {f"c{i}": np.arange(60_000).astype("i1") for i in range(30)}
    )
    id = client.register(wide)["id"]
    with client.stream(id) as stream:
        assert settled(lambda: active_runs(client, id)[0]["bytes"]) < 32 << 20
        assert [row["c29"] for row in stream] == np.arange(60_000).astype("i1").tolist()


def test_dropping_a_stream_cancels_a_run_that_sends_nothing(client, transport):
    id = client.register(NEVER)["id"]
    gc.disable()
    try:
        stream = client.stream(id, transport=transport)
        assert len(active_runs(client, id)) == 1
        del stream
        until(lambda: not active_runs(client, id))
    finally:
        gc.enable()


def test_a_closed_stream_is_not_taken_for_complete(client, shuffled):
    with client.stream(shuffled) as stream:
        next(stream)
    with pytest.raises(FeedlineError, match="closed"):
        next(stream)


def test_thousands_of_kept_batches_need_no_descriptors(server, client):
    client.register(
        fl.Dataset.range(5000).map("lambda x: np.full(500 + x % 50 // 49 * 40000, x)"), "kept"
    )
    script = """
import resource, sys
from feedline_client import NotFoundError, Client
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
kept = list(Client(sys.argv[1]).stream("kept"))
assert [(a.min(), a.max()) for a in kept] == [(i, i) for i in range(5000)]
abandoned = Client(sys.argv[1]).stream("kept", transport="websocket")
next(abandoned)
assert not {"feedline", "pyarrow", "numba", "fastapi"} & set(sys.modules)
"""
    command = [sys.executable, "-X", "dev", "-c", script, server.url]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_websocket_library_gets_the_bytes_of_http(server, client, http):
    id = client.register(fl.Dataset.from_tensors(np.arange(400_000)))["id"]
    url = f"{server.url.replace('http', 'ws')}/pipelines/{id}/ws"
    headers = {"Authorization": f"Bearer {server.token}"}
    with connect(url, additional_headers=headers, proxy=None) as socket:
        frames = b"".join(socket)
    ending = -3_200_100
    assert frames[ending:] == http.get(f"/pipelines/{id}/stream").content[ending:]


@pytest.mark.anyio
async def test_the_async_client(server, transport):
    async with AsyncClient(server.url) as client:
        id = (await client.register(SHUFFLED, name="async"))["id"]
        assert (await client.describe("async"))["id"] == id
        assert id in [pipeline["id"] for pipeline in await client.list()]
        stream = client.stream("async", transport=transport)
        assert stream.state_dict()["position"] == 0
        first = await anext(stream)
        resumed = await client.stream("async", resume=stream.state_dict(), transport=transport)
        assert lists([first, *[batch async for batch in resumed]]) == lists(SHUFFLED.iterate())
        assert await client.preview("async", 1) == [first.tolist()]
        assert lists([batch async for batch in resumed]) == lists(SHUFFLED.iterate(epoch=1))
        assert (await client.stats("async"))["readers"]
        await client.delete("async")
        with pytest.raises(NotFoundError):
            await client.stream("async")


@pytest.mark.anyio
async def test_cancelled_reads_lose_nothing(server, transport):
    async with AsyncClient(server.url) as client:
        await client.register(fl.Dataset.range(6_000_000).batch(200_000), name="cancelled")
        starts, cancelled = [], 0
        async with client.stream("cancelled", transport=transport) as stream:
            while len(starts) < 30:
                with anyio.move_on_after(cancelled % 3 * 0.0005) as scope:
                    starts.append((await anext(stream))[0])
                cancelled += scope.cancelled_caught
        assert cancelled and starts == list(range(0, 6_000_000, 200_000))


@pytest.mark.parametrize("encode", [str, str.encode])
def test_single_strings_of_every_length_arrive_unchanged(client, encode):
    lines = [encode("é\0"[n % 2] * (n % 300 if n % 999 else 70_000)) for n in range(6000)]
    assert list(client.stream(client.register(fl.Dataset.from_list(lines))["id"])) == lines
