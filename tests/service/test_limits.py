"""Past a limit comes a quick refusal that names its setting."""

import contextlib
import json
import socket
import time
from email.utils import formatdate

import httpx
import pytest

import feedline as fl
import feedline_service
from feedline_client import BusyError, Client, SpecError, TooLargeError, TransportError
from feedline_client.patience import retry_after
from feedline_client.sources import Remote
from feedline_service.catalog import Catalog
from tests.support.servers import head_of, http_to
from tests.support.waiting import until

ENDLESS = fl.Dataset.range(10**12).batch(1000)
RANGE = {"op": "range", "stop": 3}


def mapping(text):
    return {"steps": [RANGE, {"op": "map", "fn": f"lambda x: {text}"}]}


def holding(value):
    return {"steps": [{"op": "from_tensors", "value": value}]}


def nested(levels):
    return {"a": nested(levels - 1)} if levels else 0


@pytest.mark.parametrize(
    ("name", "limit", "within", "past"),
    [
        ("max_spec_size", "1kB", holding("a" * 900), holding("a" * 1100)),
        ("max_values", 100, holding([1] * 90), holding([1] * 101)),
        ("max_values", 100, holding([[1] * 8] * 8), holding([[1] * 10] * 10)),
        ("max_nesting", 10, holding(nested(7)), holding(nested(8))),
        (
            "max_steps",
            4,
            {"steps": [{"op": "zip", "datasets": [{"steps": [RANGE]}] * 3}]},
            {"steps": [{"op": "zip", "datasets": [{"steps": [RANGE]}] * 4}]},
        ),
        (
            "max_threads",
            8,
            {"steps": [RANGE, *[{"op": "with_thread_pool", "num_threads": 8, "pool": "a"}] * 2]},
            {"steps": [RANGE, *[{"op": "map", "fn": "lambda x: x", "num_parallel_calls": 5}] * 2]},
        ),
        ("max_function_length", 100, mapping("x + 1"), mapping("x" + " + 1" * 30)),
        ("max_operations", 10, mapping("x" + " + 1" * 9), mapping("x" + " + 1" * 11)),
        ("max_constant_size", "10kB", mapping("np.ones(999)[x]"), mapping("np.ones(1999)[x]")),
        ("max_element_size", "1MB", mapping("np.full(10**5, x)"), mapping("np.full(10**6, x)")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_spec_past_a_limit(name, limit, within, past):
    with feedline_service.serve(**{name: limit}) as client:
        assert list(client.stream(client.register(within)["id"]))
        with pytest.raises(SpecError, match=f"--{name.replace('_', '-')}"):
            client.register(past)
    assert list(fl.Dataset.from_spec(past))  # the limit has gone with the server


def test_an_element_whose_size_is_computed_fails_alone():
    with feedline_service.serve(max_element_size="1MB") as client:
        stream = client.stream(client.register(mapping("np.ones(x * 10**5).sum()"))["id"])
        assert [next(stream), next(stream)] == [0, 10**5]
        with pytest.raises(fl.DataError, match="--max-element-size"):
            next(stream)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"[" * 100_000, 413, "--max-nesting"),
        (b"\x81\xa1a" + b"\x91" * 100_000, 413, "--max-nesting"),
        (b"\x81\xa1a" + b"\xdd\x00\x10\x00\x00" * 500 + bytes(1 << 20), 422, "msgpack"),
        (b"\x81\xa1a\xdd\x02\x00\x00\x00" + b"\x80" * (1 << 25), 413, "--max-values"),
    ],
    ids=["JSON", "msgpack", "lists that are only announced", "tiny values"],
)
def test_a_small_body_cannot_make_a_huge_value(http, body, status, words):
    response = http.post("/pipelines", content=body)
    assert response.status_code == status and words in response.json()["detail"]


def test_bodies_past_their_limits():
    with feedline_service.serve(max_json_size=200, max_body_size=100) as client:
        id, spec = client.register(spec := holding("a" * 300))["id"], json.dumps(spec)
        with http_to(client) as http:
            for body in (spec, iter([spec.encode()])):  # with and without a stated length
                assert "--max-json-size" in http.post("/pipelines", content=body).json()["detail"]
        with pytest.raises(TooLargeError, match="--max-body-size"):
            client.read(id, [0] * 50)


def test_a_head_without_end_is_cut(server):
    with socket.create_connection(("127.0.0.1", server.port)) as sock:
        sock.sendall(b"GET /healthz HTTP/1.1\r\nLong: " + b"a" * 66_000)
        assert sock.recv(4096).startswith(b"HTTP/1.1 400")


def test_pipelines_past_the_limit():
    with feedline_service.serve(max_pipelines=2) as client:
        ids = [client.register(fl.Dataset.range(n))["id"] for n in (1, 2)]
        with pytest.raises(TooLargeError, match="--max-pipelines"):
            client.register(fl.Dataset.range(3))
        assert client.register(fl.Dataset.range(1), name="again")["id"] == ids[0]
        client.delete(ids[1])
        assert client.register(fl.Dataset.range(3))["cardinality"] == 3


@contextlib.contextmanager
def refused_until(make_room):
    """Makes room once a client has been refused. It must still wait the second that was asked."""

    def noted(header):
        make_room()
        refusals.append(time.monotonic())
        return retry_after(header)

    refusals = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("feedline_client.api.retry_after", noted)
        yield
    assert time.monotonic() - refusals[0] >= 1


def test_a_stream_past_the_limit_waits_for_a_place(transport):
    with feedline_service.serve(max_streams=1) as client, http_to(client) as http:
        id = client.register(ENDLESS)["id"]
        first = client.stream(id, transport=transport)
        refused = http.get(f"/pipelines/{id}/stream")
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        with pytest.raises(TransportError, match="--max-streams"):
            Client(client.url, client.token).stream(id, transport=transport, deadline=0)
        assert "range" in Client(client.url, client.token, deadline=0).explain(id)  # no stream
        with refused_until(first.close):
            assert next(client.stream(id, transport=transport))[0] == 0


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"max_requests": 1}, "--max-requests"),
        ({"max_upload_size": 3000, "max_body_size": 1000}, "--max-upload-size"),
    ],
)
def test_a_registration_waits_while_the_server_is_busy(settings, flag):
    spec = holding("a" * 2000)
    with (
        feedline_service.serve(**settings) as client,
        socket.create_connection(("127.0.0.1", int(client.url.split(":")[2]))) as slow,
    ):
        head = head_of("POST /pipelines", client.token)
        slow.sendall(f"{head}Content-Length: 2100\r\nExpect: 100-continue\r\n\r\n{{".encode())
        assert slow.recv(4096).startswith(b"HTTP/1.1 100")  # so it has its place
        with pytest.raises(BusyError, match=flag) as refused:
            Client(client.url, client.token, deadline=0).register(spec)
        assert refused.value.retry_after == 1
        with refused_until(slow.close):
            assert client.register(spec)["cardinality"] == 1


def test_an_adapter_waits_for_a_busy_server_too(monkeypatch):
    def away_once(*_):
        monkeypatch.undo()
        raise TransportError("the catalog is away")

    with feedline_service.serve() as client:
        stream = client.stream(client.register(fl.Dataset.range(6).batch(3, True)))
        monkeypatch.setattr(Catalog, "describe", away_once)
        assert Remote(stream._subscription).shapes() == [[3]]


def test_retry_after_may_be_a_date():
    assert 50 < retry_after(formatdate(time.time() + 100, usegmt=True).lower()) <= 100
    assert [retry_after(text) for text in ("7", "soon", "-1")] == [7, 1, 1]


def test_a_request_past_its_time():
    source, long = mapping("sum(x + i for i in range(9000))")["steps"]
    with (
        feedline_service.serve(max_work_seconds=0.2) as client,
        pytest.raises(TooLargeError, match="--max-work-seconds"),
    ):
        client.register({"steps": [source, *[long] * 99]})


def test_a_pipeline_is_built_again_even_if_each_reader_gives_up_first(tmp_path):
    source, long = mapping("sum(x + i for i in range(3000))")["steps"]
    with feedline_service.serve(state=tmp_path) as client:
        id = client.register({"steps": [source, *[long] * 5]})["id"]
    with feedline_service.serve(state=tmp_path) as client, http_to(client) as http:

        def is_answered():
            with contextlib.suppress(httpx.TimeoutException):
                return http.get(f"/pipelines/{id}/stats", timeout=0.1).is_success

        until(is_answered)


def test_a_preview_past_its_size(client):
    id = client.register(fl.Dataset.from_tensors("a" * 10**6).repeat())["id"]
    assert len(client.preview(id, 2)) == 2
    with pytest.raises(TooLargeError, match="64 MiB"):
        client.preview(id, 1000)


def test_a_preview_that_nobody_takes_is_counted_and_then_cut():
    with feedline_service.serve(max_requests=1, idle_timeout=0.2) as client:
        id = client.register(fl.Dataset.from_tensors("a" * 10**6).repeat())["id"]
        path = f"/pipelines/{id}/preview?count=40"
        with http_to(client) as http, http.stream("GET", path) as stalled:
            assert len(client.preview(id, 1)) == 1  # it waits for the only place
            with pytest.raises(httpx.TransportError):
                stalled.read()
