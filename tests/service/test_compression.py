import http.server
import threading
import tracemalloc
from contextlib import contextmanager
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline_client import AsyncClient, CheckpointError, Client, TooLargeError
from feedline_service.sending.compressing import Compressor
from feedline_wire import framing
from feedline_wire.compression import FRAME_BYTES, compress, zstd
from feedline_wire.encoding import encode_message
from tests.support.replicas import digests
from tests.support.servers import Relay

NOISE = np.random.default_rng(0).integers(0, 256, (2, 2_500_001), np.uint8)
PIPELINES = {
    "empty": fl.Dataset.range(0),
    "scalars": fl.Dataset.range(20_000),
    "text": fl.Dataset.from_list([f"word {n}" for n in range(999)]).batch(10),
    "large": fl.Dataset.range(3).map("lambda x: (x, np.arange(1_500_000) * x)"),
    "noise": fl.Dataset.from_tensor_slices(NOISE),
}


@pytest.mark.parametrize("compression", ["zstd", "auto"])
@pytest.mark.parametrize("name", PIPELINES)
def test_a_compressed_stream_gives_the_same_elements(client, transport, name, compression):
    id = client.register(PIPELINES[name])["id"]
    got = list(client.stream(id, transport=transport, compression=compression))
    assert digests(got) == digests(PIPELINES[name])


@pytest.mark.anyio
async def test_a_compressed_stream_outlasts_cuts(server, client, transport):
    ds = fl.Dataset.range(300_000).shuffle(1000).batch(500)
    id = client.register(ds)["id"]
    with Relay(server.port, [700, 30_000, 4_000, 90_001]) as relay:
        async with AsyncClient(relay.url, server.token) as remote:
            got = [x async for x in remote.stream(id, transport=transport, compression="zstd")]
    assert relay.cuts == 4
    np.testing.assert_array_equal(got, list(ds))


def test_errors_arrive_compressed_too(client, transport):
    id = client.register(fl.Dataset.range(3).map("lambda x: np.arange(2)[x]"))["id"]
    stream = client.stream(id, transport=transport, compression="zstd")
    assert list(islice(stream, 2)) == [0, 1]
    with pytest.raises(fl.FeedlineError, match="out of bounds"):
        next(stream)
    foreign = fl.Dataset.range(7).iterate().state_dict()
    with pytest.raises(CheckpointError):
        client.stream(id, transport=transport, compression="zstd", resume=foreign)


def test_any_zstd_library_reads_it_and_nobody_gets_it_unasked(http, client):
    path = f"/pipelines/{client.register(fl.Dataset.range(10**5).batch(10**5))['id']}/stream"
    with http.stream("GET", path, params={"compression": "zstd"}) as response:
        sent = b"".join(response.iter_raw())
    assert response.headers["content-encoding"] == "zstd"
    plain = zstd.decompress(sent)
    assert np.arange(10**5).tobytes() in plain and plain.endswith(encode_message("end"))
    assert len(sent) < len(plain) / 4
    unasked = http.get(path, headers={"Accept-Encoding": "zstd"})
    assert "content-encoding" not in unasked.headers
    assert http.get(path, params={"compression": "gzip"}).status_code == 422
    with pytest.raises(fl.FeedlineError, match="'auto' or None"):
        client.stream("any", compression=True)


@pytest.mark.anyio
async def test_auto_compresses_only_while_the_link_holds_it_up():
    compressor, plain = Compressor("auto"), bytes(100 * FRAME_BYTES)

    async def sent(link_is_full):
        frames = []

        async def write(pieces):
            frames.append(pieces)
            return link_is_full

        await compressor.write([plain], write)
        assert (len(frames), zstd.decompress(b"".join(frames[-1]))) == (100, plain[:FRAME_BYTES])
        return [sum(map(len, frame)) < FRAME_BYTES for frame in frames]

    assert not any(await sent(link_is_full=False))
    assert all((await sent(link_is_full=True))[50:])
    assert [sum(await sent(link_is_full=False)) for _ in range(12)][-1] == 0


def test_max_inflated_bounds_an_element(client):
    id = client.register(PIPELINES["large"])["id"]
    with pytest.raises(TooLargeError, match=r"12,000,\d+ bytes.*max_inflated"):
        next(client.stream(id, compression="zstd", max_inflated=10**7))
    assert len(next(client.stream(id, compression="zstd", max_inflated=13 * 10**6))[1]) == 1_500_000


@contextmanager
def answering(body):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as mock:
        thread = threading.Thread(target=mock.handle_request)
        thread.start()
        yield Client(f"http://127.0.0.1:{mock.server_port}", "token", deadline=0)
        thread.join()


def wide_window(plain):
    options = {zstd.CompressionParameter.window_log: 27}
    compressor = zstd.ZstdCompressor(options=options)
    return compressor.compress(plain) + compressor.flush()


ZEROS = compress([bytes(FRAME_BYTES)]) * 4000
HUGE_HEADER = framing.HEADER_LEAD.pack(framing.HEADER_TAG, 2**32 - 1)
HUGE_BODY = encode_message("other")[:-4] + (2**32 - 1).to_bytes(4)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (compress([HUGE_HEADER]) + ZEROS, "max_inflated"),
        (compress([HUGE_BODY]) + ZEROS, "max_inflated"),
        (ZEROS, "malformed message"),
        (wide_window(encode_message("end")), "too much memory"),
        (encode_message("end"), "malformed zstd"),
    ],
    ids=["header", "body", "zeros", "window", "plain"],
)
def test_a_small_answer_cannot_fill_the_clients_memory(body, complaint):
    tracemalloc.start()
    try:
        with answering(body) as client, pytest.raises(fl.FeedlineError, match=complaint):
            client.stream("any", compression="zstd")
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
