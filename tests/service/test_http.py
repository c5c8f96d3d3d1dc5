import io
import json
import os
import re
import socket
import subprocess
import sys
import threading
import warnings

import jsonschema
import msgpack
import numpy as np
import pytest

import feedline as fl
import feedline_service
from feedline_client import NotFoundError, SpecError, TooLargeError
from tests.support.servers import ROOT, head_of


def counting(stop, **more):
    return {"steps": [{"op": "range", "stop": stop}], **more}


def test_one_spec_has_one_id_in_any_format(http):
    spec = counting(1234, name="formats")
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # as `curl -d` sends it
    first = http.post("/pipelines", content=json.dumps(spec, indent=2), headers=form)
    again = http.post("/pipelines", content=msgpack.packb(spec))
    assert (first.status_code, again.status_code) == (201, 200)
    answer = first.json()
    assert answer == again.json() == http.get("/pipelines/formats").json()
    assert answer in http.get("/pipelines").json()
    assert (answer["name"], answer["cardinality"]) == ("formats", 1234)
    assert answer["element_spec"] == {"dtype": "int64", "shape": []}
    assert "range" in answer["plan"][0] and isinstance(answer["rewrites"], list)


def test_cardinalities_without_a_number(client):
    assert client.register(fl.Dataset.range(3).repeat())["cardinality"] == "infinite"
    assert (
        client.register(fl.Dataset.range(3).filter("lambda x: x > 0"))["cardinality"] == "unknown"
    )


def test_deleting_one_name_leaves_the_other(client):
    odd = "a b?c#d%2F&é'; DROP TABLE names"
    id = client.register(counting(77), name=odd)["id"]
    assert client.register(counting(77), name="twin")["id"] == id
    client.delete("twin")
    assert client.describe(odd)["names"] == [odd]
    client.delete(odd)
    for key in (id, odd, "twin"):
        with pytest.raises(NotFoundError):
            client.describe(key)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "JSON"),
        (b"{", "JSON"),
        (b"\x81\xa1", "msgpack"),
        (b"[]", "object"),
        (b"{}", "steps"),
        (b'{"steps": [{"op": "rnge"}]}', "rnge"),
        (b'{"steps": [{"op": "range", "stop": 3}, {"op": "batch", "batch_size": 0}]}', "batch"),
        (b'{"steps": [{"op": "range", "stop": 3}, {"op": "window", "size": 2}]}', "flat_map"),
        (b'{"steps": [{"op": "range", "stop": 3}], "name": "a/b"}', "name"),
        (b'{"steps": [{"op": "range", "stop": 3}], "name": "\\ud800"}', "name"),
        (b'{"steps": [{"op": "from_text", "files": "\\ud800"}]}', ""),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_bad_spec_is_refused_with_its_cause(http, body, words):
    response = http.post("/pipelines", content=body)
    assert (response.status_code, response.json()["error"]) == (422, "SpecError")
    assert words in response.json()["detail"]


@pytest.mark.parametrize(
    "request_",
    [
        "stream?rank=x",
        "stream?worldsize=2",
        "stream?start=" + "9" * 30,
        "preview?count=1001",
        "preview?n=1",
        "explain?analyse=1",
        "elements?indices=1,x",
    ],
)
def test_a_bad_query_is_refused(client, http, request_):
    response = http.get(f"/pipelines/{client.register(counting(5))['id']}/{request_}")
    assert (response.status_code, response.json()["error"]) == (422, "SpecError")


def test_a_body_past_the_limit_is_refused_before_it_is_sent(server):
    head = head_of("POST /pipelines", server.token)
    with socket.create_connection(("127.0.0.1", server.port)) as sock:
        sock.sendall(f"{head}Content-Length: {1 << 30}\r\n\r\n{{".encode())
        assert sock.recv(4096).startswith(b"HTTP/1.1 413")


def test_arrays_past_the_json_limit_register(client):
    data = np.arange(9 << 20).reshape(-1, 1024)
    id = client.register(fl.Dataset.from_tensor_slices(data))["id"]
    np.testing.assert_array_equal(client.read(id, range(0, len(data), 3)), data[::3])
    client.delete(id)


def test_start_leaves_out_a_ranks_first_elements(client, http):
    id = client.register(counting(10))["id"]
    data = http.get(f"/pipelines/{id}/stream?rank=1&world_size=2&start=3").content
    messages = [
        (msgpack.unpackb(header), body) for header, body in msgpack.Unpacker(io.BytesIO(data))
    ]
    assert (messages[0][0]["type"], messages[-1][0]["type"]) == ("checkpoint", "end")
    assert [(h["index"], body[0]) for h, body in messages if "index" in h] == [(3, 7), (4, 9)]


def test_the_first_checkpoint_after_a_start_among_cut_batches_resumes(client, http):
    ds = fl.Dataset.range(5).batch(2)
    data = http.get(f"/pipelines/{client.register(ds)['id']}/stream?world_size=2&start=1").content
    headers = (msgpack.unpackb(header) for header, _ in msgpack.Unpacker(io.BytesIO(data)))
    state = next(header["state"] for header in headers if header["type"] == "checkpoint")
    assert [batch.tolist() for batch in ds.iterate(resume=state)] == [[3], [4]]


def test_random_access(client):
    id = client.register(fl.Dataset.range(10**9).map("lambda x: x * 2"))["id"]
    assert client.read(id, np.int64(7)) == 14
    assert client.read(id, np.array([5, 10**8, 5, -1])) == [10, 2 * 10**8, 10, 2 * 10**9 - 2]
    assert client.read(id, []) == []
    for indices in (10**9, [0, 10**9], [10**30], [0.5]):
        with pytest.raises(SpecError):
            client.read(id, indices)
    with pytest.raises(TooLargeError):
        client.read(id, range(100_001))
    with pytest.raises(SpecError, match="random access"):
        client.read(client.register(fl.Dataset.range(9).filter("lambda x: x > 1"))["id"], 0)


def test_preview(client):
    element = {"t": (b"\0", "é"), "x": np.float32([0.1, np.nan]), "big": np.arange(70_000)}
    id = client.register(fl.Dataset.from_tensors(element).repeat())["id"]
    shown = {
        "t": {"$tuple": [{"$bytes": "AA=="}, "é"]},
        "x": [0.1, "NaN"],
        "big": {"$first": list(range(16)), "dtype": "int64", "shape": [70_000]},
    }
    assert client.preview(id) == [shown] * 3
    failing = client.register(fl.Dataset.range(9).map("lambda x: np.arange(3)[x]"))["id"]
    assert (client.preview(failing, 0), client.preview(failing, 3)) == ([], [0, 1, 2])
    with pytest.raises(fl.DataError):
        client.preview(failing, 4)


def test_stats_count_a_run(client):
    id = client.register(fl.Dataset.range(1001).batch(10))["id"]
    assert len(list(client.stream(id, epoch=2))) == 101
    (run,) = client.stats(id)["readers"]
    assert (run["epoch"], run["elements"]) == (2, 101)


def test_the_api_description_holds_the_specs_schema(http):
    description = http.get("/openapi.json", headers={"Authorization": ""}).json()
    body = description["paths"]["/pipelines"]["post"]["requestBody"]
    schema = {**body["content"]["application/json"]["schema"], **description}
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid(fl.Dataset.range(4).batch(2).to_spec())
    assert not validator.is_valid({"steps": [{"op": "batch", "size": 2}]})


def test_the_documented_reader_reads_a_stream(server, client):
    (reader,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/wire.md").read_text(), re.S)
    assert len(reader.splitlines()) <= 20
    client.register(fl.Dataset.from_list([{"x": ([1, 2], "a")}, {"x": ([3], "b")}]), name="read")
    result = subprocess.run(
        [sys.executable, "-c", reader, f"{server.url}/pipelines/read/stream"],
        env={**os.environ, "FEEDLINE_TOKEN": server.token},
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout.splitlines() == [
        "{'x': (array([1, 2]), array('a', dtype=object))}",
        "{'x': (array([3]), array('b', dtype=object))}",
    ]


def test_no_request_changes_the_warning_filters_that_all_threads_share(monkeypatch):
    threads, catch_warnings = set(), warnings.catch_warnings

    def noting(**options):
        threads.add(threading.current_thread().name)
        return catch_warnings(**options)

    with feedline_service.serve() as client:
        monkeypatch.setattr(warnings, "catch_warnings", noting)
        assert list(client.stream(client.register(counting(2)))) == [0, 1]
    assert "feedline-server" not in threads


@pytest.mark.parametrize("action", ["stream", "elements?indices=1", "preview"])
def test_an_answer_to_head_has_no_body(server, client, action):
    id = client.register(counting(3))["id"]
    head = head_of(f"HEAD /pipelines/{id}/{action}", server.token)
    with socket.create_connection(("127.0.0.1", server.port)) as sock, sock.makefile("rb") as file:
        sock.sendall(f"{head}Connection: close\r\n\r\n".encode())
        assert file.read().partition(b"\r\n\r\n")[2] == b""
