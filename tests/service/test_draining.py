"""A trainer goes on with the same data through a shutdown, a delete or a new registration."""

import io
import json
import re
import signal
import socket
import threading
from itertools import islice

import msgpack
import pytest

import feedline as fl
import feedline_service
from feedline_client import CheckpointError, Client, NotFoundError
from tests.support.servers import Relay, ServerProcess, head_of
from tests.support.waiting import until

ENDLESS = fl.Dataset.range(10**12).batch(50_000)


def test_sigterm_finishes_requests_and_hands_streams_on(tmp_path):
    spec = json.dumps({"name": "late", "steps": [{"op": "range", "stop": 3}]}).encode()
    with ServerProcess(tmp_path, tmp_path / "state") as server, server.http() as http:
        client = server.client()
        client.register(ENDLESS, name="endless")
        client.register(fl.Dataset.range(2).repeat().filter("lambda x: x < 0"), name="quiet")
        streams = [client.stream("endless", transport=way) for way in ("http", "websocket")]
        with (
            socket.create_connection(("127.0.0.1", server.port)) as slow,
            http.stream("GET", "/pipelines/quiet/stream") as plain,
        ):
            head = head_of("POST /pipelines", server.token)
            slow.sendall(f"{head}Content-Length: {len(spec)}\r\n\r\n".encode() + spec[:5])
            assert http.get("/readyz", headers={"Authorization": ""}).status_code == 200

            server.process.send_signal(signal.SIGTERM)
            until(lambda: http.get("/readyz").status_code == 503)
            refused = http.get("/pipelines/endless/stream")
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
            assert http.get("/healthz").status_code == 200
            *_, (last, _) = msgpack.Unpacker(io.BytesIO(plain.read()))
            assert "shutting down" in msgpack.unpackb(last)["message"]
            failures = re.findall(r"stream_failures_total{.*} (.*)", http.get("/metrics").text)
            assert failures == ["0.0"] * 2
            slow.sendall(spec[5:])
            assert slow.recv(4096).startswith(b"HTTP/1.1 201")
        assert server.process.wait(15) == 0  # with two stalled streams open
        server.process.stdout.close()
        assert server.log() == ""

        restart = threading.Thread(target=server.start)
        restart.start()
        for stream in streams:
            assert [batch[0] for batch in islice(stream, 100)] == list(range(0, 5 * 10**6, 50_000))
        restart.join()
        assert list(client.stream("late")) == [0, 1, 2]
        client.close()


def test_a_new_registration_leaves_a_trainer_on_its_data(server, client, transport):
    old = fl.Dataset.range(100_000).batch(1000)
    client.register(old, name="moving")
    with Relay(server.port, [50_000, 50_000]) as relay:
        stream = Client(relay.url, server.token).stream("moving", transport=transport)
        first = next(stream)
        client.register(fl.Dataset.range(5, 100_005).batch(1000), name="moving")
        state = stream.state_dict()
        starts = list(range(0, 100_000, 1000))
        assert [batch[0] for batch in (first, *stream)] == starts
        assert [batch[0] for batch in stream] == starts  # the next epoch
    assert relay.cuts == 2
    assert [batch[0] for batch in client.stream("moving", resume=state)] == starts[1:]
    assert next(client.stream("moving"))[0] == 5


def test_a_delete_lets_a_stream_finish_and_never_switches_it(transport):
    with feedline_service.serve() as client:
        client.register(fl.Dataset.range(3_000_000).batch(100_000), name="going")
        stream = client.stream("going", transport=transport)
        state = stream.state_dict()
        client.delete("going")
        client.register(fl.Dataset.range(1, 3_000_001).batch(100_000), name="going")
        assert [batch[0] for batch in stream] == list(range(0, 3_000_000, 100_000))
        with pytest.raises(NotFoundError):
            iter(stream)
        with pytest.raises(CheckpointError):
            client.stream("going", resume=state, transport=transport)
