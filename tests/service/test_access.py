import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import feedline as fl
import feedline_service
from feedline_client import AccessError, AuthError, Client, FeedlineError
from feedline_client.tokens import port_note
from feedline_service.admission.auth import server_token
from feedline_service.settings import Settings


def lines(files):
    return {"steps": [{"op": "from_text", "files": str(files)}]}


@pytest.mark.parametrize("header", [b"", b"Bearer", b"Bearer wrong", b"Bearer \xe9"])
def test_only_the_health_check_and_description_are_open(http, header):
    headers = {"Authorization": header}
    for path in ("/pipelines", "/pipelines/x/stream", "/pipelines/x/stats", "/elsewhere"):
        assert http.get(path, headers=headers).status_code == 401
    for path in ("/healthz", "/openapi.json", "/docs"):
        assert http.get(path, headers=headers).status_code == 200


def test_a_wrong_token_is_an_auth_error(server, transport):
    with pytest.raises(AuthError, match="feedline token"):
        Client(server.url, "wrong").stream("clicks", transport=transport)
    with pytest.raises(AuthError):
        Client(server.url, "wrong").register(fl.Dataset.from_tensors(bytes(20 << 20)))


def test_the_token_is_found_for_loopback_alone(server, client, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, server.url + "/not-a-proxy")
    assert Client(f"localhost:{server.port}").list() == client.list()
    assert Client(f"http://trainer.invalid:{server.port}").token is None  # nothing is sent
    monkeypatch.setenv("FEEDLINE_TOKEN", "given")
    assert Client(server.url).token == "given"


def test_servers_that_start_at_once_agree_on_a_private_token(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        tokens = set(pool.map(server_token, [Settings(state=tmp_path / "new")] * 8))
    (file,) = (tmp_path / "new").iterdir()
    assert tokens == {file.read_text().strip()}
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize("state", ["data/state", "data", "."])
def test_reads_are_confined_to_the_data(tmp_path, state):
    data, token = tmp_path / "data", tmp_path / state / "token"
    data.mkdir()
    (data / "good.txt").write_text("good\n")
    (tmp_path / "secret.txt").write_text("secret\n")
    (data / "link").symlink_to(tmp_path / "secret.txt")
    (data / "up").symlink_to(tmp_path)
    (data / "key").symlink_to(token)
    with feedline_service.serve(data=data, state=tmp_path / state) as client:
        assert list(client.stream(client.register(lines("good.txt"))["id"])) == ["good"]
        outside = [tmp_path / "secret.txt", "../secret.txt", "link", "up/secret.txt", "../*.txt"]
        for files in [*outside, token, "key", token.with_name("catalog.sqlite")]:
            with pytest.raises(AccessError):
                client.register(lines(files))
        with pytest.raises(FeedlineError):
            client.register(lines("**/tok*"))


def test_a_relative_path_that_is_missing_is_explained(tmp_path):
    (tmp_path / "good.txt").write_text("good\n")
    with feedline_service.serve(data=tmp_path) as client:
        with pytest.raises(fl.SpecError, match=f"under the first --data, {tmp_path}"):
            client.register(lines(f"{tmp_path.name}/good.txt"))
        assert list(client.stream(client.register(lines("good.txt")))) == ["good"]


def test_a_pattern_passes_over_the_state(tmp_path):
    (tmp_path / "good.txt").write_text("good\n")
    with feedline_service.serve(data=tmp_path, state=tmp_path / "state") as client:
        for files in ("**/*.txt", "**/*", "."):
            assert list(client.stream(client.register(lines(files))["id"])) == ["good"]


def test_only_allowed_modules_are_called(client):
    def calling(name):
        return {"steps": [{"op": "range", "stop": 3}, {"op": "map", "fn": {"call": name}}]}

    allowed = client.register(calling("tests.support.functions:double"))["id"]
    assert list(client.stream(allowed)) == [0, 2, 4]
    with pytest.raises(AccessError, match="--functions"):
        client.register(calling("math:sqrt"))


def test_a_catalog_of_a_later_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "catalog.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(FeedlineError, match="format 99"), feedline_service.serve(state=tmp_path):
        pass


@pytest.mark.anyio
async def test_serve_works_inside_a_running_loop_and_cleans_up(tmp_path):
    with feedline_service.serve(data=str(tmp_path)) as client:
        stream = client.stream(client.register(fl.Dataset.range(10**12))["id"])
        assert next(stream) == 0
        note = port_note(int(client.url.rpartition(":")[2]))
        assert note.exists()
    assert not note.exists()
    with pytest.raises(FeedlineError, match="closed"):
        next(stream)


def test_serve_works_off_the_main_thread():
    def count():
        with feedline_service.serve(token="chosen") as client:
            return client.token, list(client.stream(client.register(fl.Dataset.range(3))["id"]))

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(count).result() == ("chosen", [0, 1, 2])
