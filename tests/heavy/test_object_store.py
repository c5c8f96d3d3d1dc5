"""Every file source over a real S3 server: SeaweedFS, on loopback and with its telemetry off."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import feedline as fl
from feedline.sources.remote import store
from feedline_wire import AccessError, RunError, SpecError
from tests.support.formats import SOURCES, assert_reads_as_local, write_formats
from tests.support.servers import Relay, ServerProcess, free_ports
from tests.support.waiting import until

D = fl.Dataset
ROOT = "s3://bucket/formats"
PARTS = ("master", "volume", "filer", "s3")


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    installed = Path(sys.prefix, "seaweedfs", "bin")
    weed = shutil.which("weed", path=f"{installed}{os.pathsep}{os.environ['PATH']}")
    assert weed, "SeaweedFS is not installed; `make test-all` installs it"
    folder = tmp_path_factory.mktemp("seaweedfs")
    user = {"name": "test", "actions": ["Admin", "Read", "Write", "List"]}
    user["credentials"] = [{"accessKey": "dummy", "secretKey": "dummy"}]
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ports | {
        "dir": ".",
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.minFreeSpace": 0,
        "s3": "true",
        "s3.config": "s3.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
    }
    command = [weed, "server", *(f"-{name}={value}" for name, value in flags.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
    ):

        def is_listening():
            assert process.poll() is None, (folder / "log").read_text()
            with suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
                return True

        try:
            until(is_listening, 90)
            yield ports["s3.port"]
        finally:
            process.kill()


@pytest.fixture(scope="module")
def relay(port):
    """Feedline's way to the server. It cuts a connection after each number in `plan`."""
    plan = []
    allowances = iter(lambda: plan.pop() if plan else sys.maxsize, None)
    with Relay(port, allowances) as relay, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        environment = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": relay.url,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "*",
        }
        for name, value in environment.items():
            patch.setenv(name, value)
        relay.plan = plan
        yield relay


@pytest.fixture(scope="module")
def bucket(port, relay):
    import s3fs

    files = s3fs.S3FileSystem(key="dummy", secret="dummy", endpoint_url=f"http://127.0.0.1:{port}")
    files.mkdir("bucket")
    return files


@pytest.fixture(scope="module")
def folder(bucket, tmp_path_factory):
    folder = write_formats(tmp_path_factory.mktemp("formats"))
    for path in filter(Path.is_file, folder.rglob("*")):
        bucket.pipe_file(f"{ROOT}/{path.relative_to(folder)}", path.read_bytes())
    return folder


def test_cut_connections_resume_inside_an_object(bucket, relay):
    """It comes first, so that every connection is a new one."""
    data = os.urandom(40 << 20)
    bucket.pipe_file("bucket/large", data)
    relay.plan += [3 << 20, 1 << 20, 5 << 20, 300_000]
    assert b"".join(D.from_fixed_length("s3://bucket/large", 1 << 16, compression="none")) == data
    assert relay.cuts >= 2
    relay.plan.clear()


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_reads_as_from_disk(folder, name):
    assert_reads_as_local(name, ROOT, folder)


def test_an_object_that_changes_or_goes_is_refused(bucket, monkeypatch):
    monkeypatch.setattr(store, "RETRY_SECONDS", (0,))
    bucket.pipe_file("bucket/moving", b"old\n")
    lines = D.from_text("s3://bucket/moving")
    assert list(lines) == ["old"]
    for contents in (b"new\n", b"x", b""):
        bucket.pipe_file("bucket/moving", contents)
        with pytest.raises(RunError, match="moving has changed"):
            list(lines)
    bucket.rm_file("bucket/moving")
    with pytest.raises(RunError, match="moving is gone"):
        list(lines)
    with pytest.raises(SpecError, match="no file matches"):
        D.from_text("s3://bucket/moving")


def test_a_server_is_confined_to_its_prefix_and_resumes(folder, bucket, tmp_path):
    bucket.pipe_file("bucket/formats-private/a", b"secret")
    server = ServerProcess(tmp_path, tmp_path / "state", "--data", ROOT)
    with server, server.client() as client:
        for url in (f"{ROOT}-private/a", f"{ROOT}/../formats-private/a", "s3://bucket/format*/a"):
            with pytest.raises(AccessError, match="leads outside"):
                client.register({"steps": [{"op": "from_text", "files": url}]})
        client.register(SOURCES["tfrecord"](ROOT).shuffle(), name="records")
        with client.stream("records") as stream:
            first = [next(stream) for _ in range(15)]
            state = stream.state_dict()
        server.stop()
        server.start()
        rest = list(client.stream("records", resume=state))
    assert first + rest == list(SOURCES["tfrecord"](folder).shuffle())
    assert list((tmp_path / "state/indexes").glob("*.index"))
