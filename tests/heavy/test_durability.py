"""What a server has acknowledged outlasts SIGKILL and a full disk."""

import itertools
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
import feedline_service
from feedline_client import Client, RunError, TransportError
from tests.support import servers
from tests.support.servers import ServerProcess
from tests.support.waiting import until

LARGE = 150_000  # values, for which a spec gets a file of its own


def filled(number, length):
    return fl.Dataset.from_tensor_slices(np.full(length, number))


def assert_all_there(client, acknowledged):
    listed = {int(each["name"]): each["id"] for each in client.list()}
    assert listed.items() >= acknowledged.items()
    assert [client.read(id, -1) for id in listed.values()] == list(listed)
    return listed


def test_sigkill_loses_no_acknowledged_registration(tmp_path):
    numbers, acknowledged = itertools.count(), {}

    def keep_registering(client):
        with suppress(TransportError):
            for number in numbers:
                ds = filled(number, 2 if number % 3 else LARGE)
                acknowledged[number] = client.register(ds, name=str(number))["id"]

    with ServerProcess(tmp_path, tmp_path / "state") as server, server.client(deadline=0) as client:
        for wanted in (8, 30):
            writers = [threading.Thread(target=keep_registering, args=[client]) for _ in range(4)]
            for writer in writers:
                writer.start()
            until(lambda wanted=wanted: len(acknowledged) >= wanted)
            server.stop(signal.SIGKILL)
            for writer in writers:
                writer.join()
            (server.state / "catalog.specs" / "half-written").write_bytes(b"\x81")
            server.start()

        listed = assert_all_there(client, acknowledged)
        files = {file.name for file in (server.state / "catalog.specs").iterdir()}
        assert files == {id for number, id in listed.items() if number % 3 == 0}


def test_a_full_disk_refuses_registrations_and_loses_none(tmp_path, monkeypatch):
    state = tmp_path / "state"
    state.mkdir()
    mounting = 'mount -t tmpfs -o size=3m none "$0" && exec "$@"'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mounting, state]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"]).returncode:
        pytest.skip("this system gives no mount namespace")
    monkeypatch.setattr(servers, "COMMAND", [*on_small_disk, *servers.COMMAND])
    monkeypatch.setenv("FEEDLINE_TOKEN", "token")
    numbers, acknowledged = itertools.count(), {}

    with ServerProcess(tmp_path, state) as server, Client(server.url) as client:
        disk = Path(f"/proc/{server.process.pid}/root{state}")
        (disk / "other").write_bytes(bytes(100_000))
        for length in (LARGE, 10_000, 2):
            with pytest.raises(RunError, match=r"No space left|disk is full"):
                for number in numbers:
                    acknowledged[number] = client.register(filled(number, length), str(number))[
                        "id"
                    ]
        assert len(acknowledged) > 3
        assert assert_all_there(client, acknowledged) == acknowledged
        shutil.copytree(disk, tmp_path / "as a crash leaves it")

        (disk / "other").unlink()
        assert list(client.stream(client.register(filled(-1, 2))["id"])) == [-1, -1]

    with feedline_service.serve(state=tmp_path / "as a crash leaves it") as client:
        assert assert_all_there(client, acknowledged) == acknowledged
