"""Who may do what, whom a client tells its token, and where secrets never show."""

import contextlib
import json
import socket
import ssl
import threading

import httpx
import pytest
import trustme

import feedline as fl
import feedline_service
from feedline_client import AccessError, AsyncClient, AuthError, Client, TransportError
from feedline_client.tokens import port_note
from feedline_wire import FeedlineError, SpecError
from tests.support.servers import Relay, ServerProcess
from tests.support.web import Site


@pytest.fixture
def read_token(feedline, server):
    return feedline("token", "--read-only", "--state", server.state).strip()


def test_the_read_only_token_reads_and_changes_nothing(server, client, read_token, transport):
    id = client.register(fl.Dataset.range(6), name="stream")["id"]
    with Client(server.url, read_token) as trainer:
        stream = trainer.stream("stream", transport=transport)
        assert next(stream) == 0
        resumed = trainer.stream(id, resume=stream.state_dict(), transport=transport)
        assert list(resumed) == [1, 2, 3, 4, 5]
        assert (trainer.read(id, [4]), trainer.preview(id, 1)) == ([4], [0])
        assert trainer.stats(id)["id"] == trainer.describe("stream")["id"] == id
        with pytest.raises(AccessError, match="read-only"):
            trainer.register(fl.Dataset.range(7), name="stream")
        with pytest.raises(AccessError, match="read-only"):
            trainer.delete("stream")
    assert client.describe("stream")["id"] == id
    assert server.token not in read_token


def test_a_read_only_token_can_be_chosen():
    with feedline_service.serve(read_token="for-trainers") as client:
        assert Client(client.url, "for-trainers").list() == []
    with (
        pytest.raises(SpecError, match="must differ"),
        feedline_service.serve(token="same", read_token="same"),
    ):
        pass


@contextlib.contextmanager
def noted_as_ours(port, state):
    """What a server that was killed leaves behind."""
    port_note(port).write_text(str(state))
    try:
        yield
    finally:
        port_note(port).unlink()


@pytest.mark.parametrize(
    "body", [b'{"status": "ok"}', b'{"proof": "00"}', b'{"proof": 1}', b"[]", b"x" * 5000]
)
def test_whoever_took_the_port_gets_no_token(server, body, transport):
    heard = bytearray()

    def impersonate():
        with listener.accept()[0] as sock, contextlib.suppress(OSError):
            heard.extend(sock.recv(4096))
            sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            while data := sock.recv(4096):
                heard.extend(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, thread = listener.getsockname()[1], threading.Thread(target=impersonate)
        thread.start()
        with noted_as_ours(port, server.state), pytest.raises(AuthError, match="did not prove"):
            Client(f"127.0.0.1:{port}").stream("clicks", transport=transport)
        thread.join()
    assert b"challenge" in heard and server.token.encode() not in heard


def test_a_relay_to_the_real_server_cannot_borrow_its_proof(server, client):
    with Relay(server.port, []) as relay:
        port = int(relay.url.rpartition(":")[2])
        with noted_as_ours(port, server.state), pytest.raises(AuthError, match="did not prove"):
            Client(relay.url).list()
        assert Client(relay.url, server.token).list() == client.list()


def test_the_real_server_proves_itself(server, client, transport):
    id = client.register(fl.Dataset.range(3))["id"]
    assert list(Client(server.url).stream(id, transport=transport)) == [0, 1, 2]


def test_a_chosen_token_gives_no_proof_to_guess_from():
    with feedline_service.serve(token="easy-to-guess") as client:
        answer = httpx.get(f"{client.url}/healthz?challenge=a", trust_env=False)
    assert answer.json() == {"status": "ok"}


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """A client of a server with TLS, and the file of the authority that signed for it."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    with feedline_service.serve(tls_cert=folder / "cert.pem", tls_key=folder / "key.pem") as client:
        yield client, folder / "ca.pem"


@pytest.mark.anyio
async def test_streams_over_tls(secure, transport, monkeypatch):
    owner, ca_file = secure
    ds = fl.Dataset.range(2_000_000).batch(300_000)
    id, expected = owner.register(ds)["id"], [batch.tobytes() for batch in ds]
    assert owner.url.startswith("https://")
    with Client(owner.url, ca_file=ca_file) as client:
        assert [batch.tobytes() for batch in client.stream(id, transport=transport)] == expected
    monkeypatch.setenv("FEEDLINE_CA_FILE", str(ca_file))
    async with AsyncClient(owner.url, owner.token) as client:
        assert [b.tobytes() async for b in client.stream(id, transport=transport)] == expected


def test_clients_verify_the_certificate(secure, transport, tmp_path):
    owner, ca_file = secure
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    other_name = owner.url.replace("127.0.0.1", "localhost")
    for url, trusted in [
        (owner.url, None),
        (owner.url, tmp_path / "other.pem"),
        (other_name, ca_file),
    ]:
        with pytest.raises(TransportError, match="is not trusted"):
            Client(url, owner.token, ca_file=trusted).stream("clicks", transport=transport)
    with pytest.raises(TransportError):
        Client(owner.url.replace("https", "http"), "a token").list()
    context = ssl.create_default_context(cafile=ca_file)
    assert httpx.get(f"{owner.url}/readyz", verify=context, trust_env=False).status_code == 200


def test_a_bad_certificate_stops_the_start(tmp_path):
    (tmp_path / "bad.pem").write_text("nothing")
    for given in ({"tls_cert": tmp_path / "bad.pem"}, {"tls_key": tmp_path / "bad.pem"}):
        with pytest.raises(SpecError, match="--tls-cert"), feedline_service.serve(**given):
            pass


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://ann:hunter2@db/x failed", "postgresql://ann:***@db/x failed"),
        ("at https://ann:p@s/s@host/a", "at https://ann:***@host/a"),
        ("found 'postgresql://ann:hunter", "found 'postgresql://ann:***"),
        ("postgresql://db/x?user=a&password=hunter2", "postgresql://db/x?user=a&password=***"),
        ("https://h/f?X-Amz-Signature=abc&v=1", "https://h/f?X-Amz-Signature=***&v=1"),
        ("https://h/f?id=7&auth=0123456789abcdef", "https://h/f?id=7&auth=***"),
        ("https://hunter2@host/a", "https://***@host/a"),
        ("abfs://container@account/a", None),
        ("from http://127.0.0.1:8470: refused", None),
        ("http://host:80/a@b.csv, http://[::1]:80/ and s3://bucket: gone", None),
    ],
)
def test_errors_hide_passwords(text, shown):
    assert str(FeedlineError(text)) == (shown or text)


def test_no_secret_shows_in_an_answer_or_the_log(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        place = f"ann:hunter2pass@127.0.0.1:{unused.getsockname()[1]}"
        flags = ["--database", f"shop=postgresql://{place}/shop", "--log-level", "debug"]
        with ServerProcess(tmp_path, tmp_path / "state", *flags) as server, server.http() as http:
            sources = [
                {"op": "from_sql", "database": "shop", "query": "SELECT 1"},
                {"op": "from_sql", "database": f"postgresql://{place}/x", "query": "SELECT 1"},
                {"op": "from_text", "files": f"http://{place}/a.txt"},
                {"op": "from_text", "files": server.token},
            ]
            answers = [http.post("/pipelines", json={"steps": [step]}) for step in sources]
            answers.append(http.get(f"/pipelines/{server.token}/stream?token={server.token}"))
            answers.append(http.get("/pipelines", headers={"Authorization": "Bearer hunter2pass"}))
            assert all(400 <= answer.status_code < 500 for answer in answers)
            server.stop()
            shown = json.dumps([answer.text for answer in answers]) + server.log(routine=True)
            assert "hunter2" not in shown and server.token not in shown


def test_no_answer_shows_the_secrets_in_a_pipelines_urls(tmp_path):
    (tmp_path / "a.txt").write_text("1\nx\n")
    with Site(tmp_path) as site:
        prefix = site.url.replace("//", "//ann:hunter2@")
        url, name = f"{prefix}/a.txt?v=1&sig=hunter3", "which?key=1"
        steps = [
            {"op": "from_text", "files": url},
            {"op": "flat_map", "fn": f"lambda _: Dataset.from_text({url!r})"},
            {"op": "map", "fn": "lambda line: int(line)"},
            {"op": "ignore_errors"},
        ]
        server = ServerProcess(tmp_path, tmp_path / "state", "--data", prefix)
        with server, server.client() as client, server.http() as http:
            described = client.register({"name": name, "steps": steps})
            assert list(client.stream(name)) == [1, 1]
            own = ["", "/stats", "/stream", "/explain?analyze=0.01", "/explain?format=mermaid"]
            paths = [f"/pipelines/{described['id']}{path}" for path in own]
            paths += ["/pipelines", "/stats", "/metrics", "/analyze?names=1&size=2"]
            answers = list(map(http.get, paths))
            assert {answer.status_code for answer in answers} == {200}
            server.stop()  # a thread writes the log
            texts = [str(described), *(each.text for each in answers), server.log(routine=True)]
    assert [text for text in texts if "hunter" in text] == []
    assert f"ann:***@127.0.0.1:{site.port}/a.txt?v=1&sig=***" in described["plan"][0]
    assert described["name"] == name
