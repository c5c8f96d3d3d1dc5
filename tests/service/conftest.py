import sys

import pytest

from feedline_service.cli import main


@pytest.fixture(params=["http", "websocket"])
def transport(request):
    return request.param


@pytest.fixture
def http(server):
    with server.http() as http:
        yield http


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
