"""Specs within the limits neither take a server down nor starve others, and stop when left."""

import contextlib
import json
import os
import select
import socket
import sqlite3

import psutil
import pytest

import feedline as fl
from feedline_client import RunError
from tests.support.servers import ServerProcess, head_of
from tests.support.waiting import until

MANY = {"op": "range", "stop": 10**15}
NOTHING = {"op": "filter", "fn": "lambda x: x < 0"}
COUNTING = "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c) SELECT max(x) FROM c"


def step(op, **arguments):
    return {"op": op, **arguments}


def mapping(text):
    return step("map", fn=f"lambda x: {text}")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("costly")
    with contextlib.closing(sqlite3.connect(folder / "a.db")) as db:
        db.execute("CREATE TABLE t (a)")
    flags = ["--memory-budget", "100MB", "--max-element-size", "100MB"]
    flags += ["--functions", "tests.support.functions"]
    with ServerProcess(folder, folder / "state", *flags) as server:
        until(lambda: psutil.Process(server.process.pid).cpu_percent(0.5) < 3, 110)  # warming up
        yield server


def asking(server, path, body):
    """A connection on which a request has been sent."""
    content = json.dumps(body).encode() if body else b""
    sock, head = socket.create_connection(("127.0.0.1", server.port)), head_of(path, server.token)
    sock.sendall(f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content)
    return sock


@contextlib.contextmanager
def working_on(server, path, body):
    """Sends a request that never ends. Others are served meanwhile, and it stops when left."""
    process = psutil.Process(server.process.pid)
    before = sum(process.cpu_times()[:2])
    with asking(server, path, body) as sock:
        until(lambda: sum(process.cpu_times()[:2]) > before + 0.3)
        yield sock
    server.comes_to_rest()


def serves_others(server, client):
    name = f"{len(client.list())}.csv"
    (server.data / name).write_text("a\n1\n2\n")
    id = client.register({"steps": [step("from_csv", files=name), mapping("x['a'] * 2")]})["id"]
    return list(client.stream(id)) == [2, 4]


@pytest.mark.parametrize(
    "steps",
    [
        [MANY, NOTHING, step("materialize")],
        [MANY, NOTHING, step("map", fn={"call": "tests.support.functions:double"})],
        [MANY, *[mapping("sum(x + i for i in range(9000))")] * 250],
        [step("from_sql", database="a.db", query=COUNTING)],
    ],
    ids=["materialize", "learning a spec", "long lambdas", "SQL"],
)
def test_an_endless_registration(server, client, steps):
    with working_on(server, "POST /pipelines", {"steps": steps}) as sock:
        assert serves_others(server, client)
        assert not select.select([sock], [], [], 0)[0]  # it is still at work


LONG = "sum(np.sort(np.full(10**7, x + i))[0] for i in range(600))"


@pytest.mark.parametrize(
    ("steps", "way"),
    [
        ([MANY, NOTHING], "GET {}/stream"),
        ([MANY, NOTHING], "GET {}/preview"),
        ([MANY, step("flat_map", fn="lambda x: Dataset.range(10**14)"), NOTHING], "GET {}/stream"),
        ([MANY, mapping(LONG)], "GET {}/stream"),
        ([MANY, mapping(LONG)], "POST {}/elements"),
        ([MANY, step("scan", initial_state=0, fn=f"lambda x, y: ({LONG}, y)")], "GET {}/stream"),
    ],
    ids=["filter", "preview", "nested", "one long element", "read by index", "scan"],
)
def test_an_endless_read(server, client, steps, way):
    path = way.format(f"/pipelines/{client.register({'steps': steps})['id']}")
    body = {"indices": [0]} if "elements" in way else None
    with working_on(server, path, body):
        assert serves_others(server, client)


VARYING = mapping("np.arange(x % 3 + 1)")


@pytest.mark.parametrize(
    "steps",
    [
        [MANY, mapping("tuple(np.full(10**7, x + i) for i in range(100))")],
        [MANY, VARYING, step("padded_batch", batch_size=4, padded_shapes=[2 * 10**8])],
        [step("range", stop=3), VARYING, step("pack", length=5 * 10**8)],
        [MANY, step("batch", batch_size=10**9)],
    ],
    ids=["many arrays", "padding", "pack", "batch"],
)
def test_work_that_would_take_all_memory_fails_alone(server, client, steps):
    ds = fl.Dataset.range(10**9).batch(10)
    neighbour, id = (
        client.stream(client.register(ds)["id"]),
        client.register({"steps": steps})["id"],
    )
    with pytest.raises(RunError, match="--memory-budget"):
        next(client.stream(id))
    with pytest.raises(fl.FeedlineError):
        client.read(id, 0)
    assert next(neighbour)[9] == 9
    assert psutil.Process(server.process.pid).memory_info().rss < 1.5e9


def test_memory_that_failed_streams_left_is_taken_back(client):
    greedy = {"steps": [MANY, mapping("tuple(np.full(3 * 10**6, x + i) for i in range(99))")]}
    sound = {"steps": [step("range", stop=1), mapping("np.full(10**7 + x, x)")]}
    for _ in range(2):
        with pytest.raises(RunError, match="no room"):
            next(client.stream(client.register(greedy)))
        assert len(next(client.stream(client.register(sound)))) == 10**7


def test_sigterm_ends_a_server_whose_function_is_stuck(tmp_path, monkeypatch):
    (tmp_path / "stuck.py").write_text(
        "import pathlib, time\nimport feedline as fl\n\n@fl.function(thread_safe=True)\n"
        "def wait(x):\n"
        f"    pathlib.Path({str(tmp_path / 'began')!r}).touch()\n    time.sleep(999)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    flags = ["--functions", "stuck", "--drain-timeout", "0.2"]
    spec = {"steps": [MANY, step("map", fn={"call": "stuck:wait"})]}
    with ServerProcess(tmp_path, tmp_path / "state", *flags) as server:
        with asking(server, "POST /pipelines", spec):
            until((tmp_path / "began").exists)
        assert server.stop() == 0
