"""Replicas on a real PostgreSQL server, behind a real nginx with the configuration in deploy/."""

import logging
import secrets
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import product

import numpy as np
import psycopg
import pytest

import feedline as fl
import feedline_service
from feedline.environment import environment
from feedline_client import AsyncClient, Client, NotFoundError, TransportError
from feedline_service.catalog import Catalog, Registration, Stored
from tests.support.postgres import PASSWORD, Postgres
from tests.support.replicas import digest, digests, open_ranks, started_together, without
from tests.support.servers import ROOT, ServerProcess, free_port, http_to
from tests.support.waiting import until

TOKEN, RANKS = "shared-token", 4


class Replica(ServerProcess):
    token = TOKEN


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as postgres:
        yield postgres


def empty_database(postgres):
    name = f"catalog_{secrets.token_hex(4)}"
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return postgres.url(name)


@pytest.fixture(scope="module")
def pair(postgres, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    np.save(folder / "seeds.npy", np.random.default_rng(0).random((4000, 4)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEEDLINE_TOKEN", TOKEN)
        flags = ("--catalog", empty_database(postgres))
        with started_together(*(Replica(folder, folder / name, *flags) for name in "ab")) as two:
            yield two


@contextmanager
def nginx(folder, replicas):
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    assert program, "this test needs nginx; on Debian: apt-get install nginx-light"
    port, shipped = free_port(), (ROOT / "deploy" / "nginx.conf").read_text()
    shipped = shipped.replace("listen 8470", f"listen 127.0.0.1:{port} sndbuf=64k")
    for number, replica in enumerate(replicas, 1):
        shipped = shipped.replace(f"replica-{number}:8470", f"127.0.0.1:{replica.port}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    private = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; {private}\n{shipped} }}"
    )
    command = [program, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
    with subprocess.Popen(command) as process:

        def listens():
            assert process.poll() is None, (folder / "error.log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            until(listens)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("lost", "how"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (0, signal.SIGTERM)]
)
async def test_losing_a_replica_behind_nginx_changes_no_ranks_bytes(pair, tmp_path, lost, how):
    # A rank's 16 MB are more than the sockets between it and its replica hold.
    rows = fl.Dataset.from_numpy(pair[0].data / "seeds.npy").shuffle(100)
    ds = rows.map("lambda x: x[0] * np.arange(2000) + fl.random.normal()").batch(4)
    expected = [digests(ds.iterate(rank, RANKS, epoch=1)) for rank in range(RANKS)]
    ways = [*product(("http", "websocket"), (None, "zstd"))]
    with nginx(tmp_path, pair) as url, Client(url, TOKEN) as client:
        id, awaited = client.register(ds)["id"], AsyncClient(url, TOKEN)
        streams = []
        for rank, (transport, compression) in enumerate(ways):
            options = {"epoch": 1, "transport": transport, "compression": compression}
            streams.append(client.stream(id, rank, RANKS, **options))
        for rank, (transport, _) in enumerate(reversed(ways)):
            streams.append(await awaited.stream(id, rank, RANKS, 1, transport=transport))
        got = [[digest(next(stream)) for _ in range(3)] for stream in streams[:RANKS]]
        got += [[digest(await anext(stream)) for _ in range(3)] for stream in streams[RANKS:]]
        assert [len(open_ranks(replica, id)) for replica in pair] == [RANKS, RANKS]

        with without(pair[lost], how):
            for taken, stream in zip(got[:RANKS], streams[:RANKS], strict=True):
                taken += digests(stream)
            for taken, stream in zip(got[RANKS:], streams[RANKS:], strict=True):
                taken += [digest(batch) async for batch in stream]
            readers = client.stats(id)["readers"]
            client.delete(id)
    assert got == expected * 2
    assert sum(reader["reconnects"] > 0 for reader in readers) == RANKS


def test_concurrent_registrations_agree(pair):
    clients = [replica.client() for replica in pair]

    def register(number):
        return clients[number % 2].register(fl.Dataset.range(1000 + number // 4), name="contested")

    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(register, range(40)))
    assert {answer["name"] for answer in answers} == {"contested"}
    assert clients[0].list() == clients[1].list()
    listed = [each for each in clients[0].list() if each["cardinality"] in range(1000, 1010)]
    assert sorted(each["id"] for each in listed) == sorted({answer["id"] for answer in answers})
    assert [each["names"] for each in listed if each["names"]] == [["contested"]]
    with pytest.raises(NotFoundError):
        clients[0].describe("nul\0")


def test_a_large_spec_reaches_the_other_replica_and_is_freed(pair, tmp_path):
    values = np.random.default_rng(0).integers(0, 2**62, 2_500_000)
    with nginx(tmp_path, pair[:1] * 2) as url:
        id = Client(url, TOKEN).register(fl.Dataset.from_tensors(values))["id"]
    np.testing.assert_array_equal(next(pair[1].client().stream(id)), values)
    pair[1].client().delete(id)
    with psycopg.connect(pair[0].flags[1]) as connection:
        assert connection.execute("SELECT count(*) FROM spec_parts").fetchone() == (0,)


def test_trainers_outlast_the_database_and_its_password_stays_unseen(postgres, pair):
    client = pair[0].client(deadline=0)
    stream = client.stream(client.register(fl.Dataset.range(3), name="three")["id"])

    def metrics():
        with pair[0].http() as http:
            return http.get("/metrics").raise_for_status().text

    metrics()
    postgres.crash()
    try:
        assert list(stream) == list(stream) == [0, 1, 2]
        assert 'pipeline="three"' in metrics()
        with pytest.raises(TransportError, match="the catalog postgresql://127") as raised:
            client.register(fl.Dataset.range(4))
    finally:
        postgres.start()
    assert list(pair[1].client().stream("three")) == [0, 1, 2]
    assert PASSWORD not in str(raised.value) + pair[0].log(routine=True)


def test_replicas_that_start_together_make_one_catalog_and_take_turns(postgres, tmp_path):
    url, counts = empty_database(postgres), []

    def start_and_add(number):
        with closing(Catalog(tmp_path, url)) as catalog:
            stored = Stored(b"{}", {"gap": float("inf"), "text": "\0\udc80"})
            catalog.add(Registration(f"id{number}", None, stored, {}, b""), counts.append)
            return catalog.stored(f"id{number}") == stored

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(start_and_add, range(8)))
    assert counts == list(range(8))


def test_a_replica_with_another_cpu_or_library_is_reported(pair, monkeypatch, caplog):
    id = pair[0].client().register(fl.Dataset.range(5))["id"]
    assert pair[1].client().describe(id)["differences"] == []
    real = dict(environment())
    monkeypatch.setitem(environment(), "numpy", "9.9")
    monkeypatch.setitem(environment(), "CPU features", "few")
    differences = [
        f"CPU features: few instead of {real['CPU features']}",
        f"numpy: 9.9 instead of {real['numpy']}",
    ]
    with feedline_service.serve(catalog=pair[0].flags[1], token=TOKEN) as client:
        assert client.describe(id)["differences"] == differences
        stream = client.stream(id)
        assert list(stream) == list(stream) == [0, 1, 2, 3, 4]
    warnings = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert [record.name for record in warnings] == ["feedline.service", "feedline.client"]
    assert all(line in record.getMessage() for record in warnings for line in differences)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("postgresql://trainer:hunter2@127.0.0.1:{port}/postgres", "authentication failed"),
        ("postgres://trainer@127.0.0.1:{port}/postgres?password=hunter2", "authentication failed"),
        ("postgresql://trainer:x/hunter2@127.0.0.1:{port}/postgres", "authentication failed"),
        ("postgresql://trainer:x@hunter2@127.0.0.1:{port}/postgres", "%40"),
        ("postgresql://trainer:x@y/hunter2@127.0.0.1:{port}/postgres", "%40"),
        ("postgresql://trainer:hunter2", "must be postgresql://"),
        ("host=127.0.0.1 password=hunter2", "must be postgresql://"),
        ("mysql://trainer:hunter2@127.0.0.1:{port}/postgres", "must be postgresql://"),
    ],
)
def test_a_wrong_url_is_refused_without_its_password(postgres, caplog, url, complaint):
    with pytest.raises(fl.FeedlineError, match=complaint) as raised, ExitStack() as stack:
        url = url.format(port=postgres.port)
        stack.enter_context(feedline_service.serve(catalog=url, token=TOKEN))
    assert "hunter2" not in str(raised.value) + caplog.text


def test_replicas_must_share_a_token(postgres, monkeypatch):
    monkeypatch.delenv("FEEDLINE_TOKEN", raising=False)
    with pytest.raises(fl.FeedlineError, match="same FEEDLINE_TOKEN"), ExitStack() as stack:
        stack.enter_context(feedline_service.serve(catalog=postgres.url()))


def test_a_full_database_is_not_taken_for_one_that_is_away(postgres):
    url = empty_database(postgres)
    with feedline_service.serve(catalog=url, token=TOKEN) as client, http_to(client) as http:
        with psycopg.connect(url) as connection:
            connection.execute(
                "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql "
                "AS 'BEGIN RAISE disk_full; END';"
                "CREATE TRIGGER no_room BEFORE INSERT ON pipelines EXECUTE FUNCTION fail()"
            )
        spec = {"steps": [{"op": "range", "stop": 3}]}
        answer = http.post("/pipelines", json=spec)
    assert (answer.status_code, answer.json()["error"]) == (507, "RunError")
