import os
import sys

import pytest

from feedline_service.cli import main
from tests.support.servers import ServerProcess


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    """Keeps every test, and every process that one starts, from the user's settings and state."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("FEEDLINE_")]:
            patch.delenv(name)
        home = tmp_path_factory.mktemp("home")
        patch.setenv("XDG_STATE_HOME", str(home))
        patch.setenv("FEEDLINE_STATE", str(home / "feedline"))
        yield


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def server(private_state, tmp_path_factory):
    """One `feedline serve` process for all tests. It may read every test's `tmp_path`."""
    state = tmp_path_factory.mktemp("state")
    functions = ["--functions", "tests.support.functions"]
    with ServerProcess(tmp_path_factory.getbasetemp(), state, *functions) as server:
        yield server


@pytest.fixture
def client(server):
    """Closed after each test, and so are the streams that the test left open."""
    with server.client() as client:
        yield client


@pytest.fixture
def feedline(monkeypatch, capsys, tmp_path):
    """Runs a command in the test's folder, and gives its output or its error message."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["feedline", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or capsys.readouterr().out

    return run
