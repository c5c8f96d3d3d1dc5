import json
import os
import re
import signal
import subprocess
import sys

import pytest

import feedline as fl
from feedline_service.settings import Settings
from tests.support.servers import COMMAND, ServerProcess

SPEC = {"steps": [{"op": "range", "stop": 9}, {"op": "batch", "batch_size": 2}]}


@pytest.fixture(autouse=True)
def spec_file(tmp_path):
    (tmp_path / "spec.json").write_text(json.dumps(SPEC))


def test_register_explain_and_peek(feedline, server, monkeypatch):
    answer = json.loads(feedline("register", "spec.json", "--name", "pairs", "--url", server.url))
    assert (answer["name"], answer["cardinality"]) == ("pairs", 5)
    monkeypatch.setenv("FEEDLINE_URL", server.url)
    for target in ("spec.json", "pairs", answer["id"]):
        assert feedline("explain", target) == fl.Dataset.from_spec(SPEC).explain() + "\n"
        assert feedline("peek", target, "-n", 2) == "int64[None]\narray([0, 1])\narray([2, 3])\n"


def test_token(feedline, server, monkeypatch, tmp_path):
    assert feedline("token", "--state", server.state).strip() == server.token
    monkeypatch.setenv("FEEDLINE_STATE", str(tmp_path / "new"))
    assert feedline("token") == feedline("token") == (tmp_path / "new/token").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("peek missing.json", "missing.json"),
        ("explain unknown", "no pipeline"),
        ("serve --data nowhere", "nowhere is not a folder"),
        ("serve --memory-budget plenty", "--memory-budget"),
        ("serve --port 0 --functions no_such_module", "no such module"),
        ("serve --port 0 --state spec.json", "--state"),
        ("serve --port {port}", "in use"),
    ],
)
def test_a_mistake_is_one_line(feedline, server, monkeypatch, arguments, words):
    monkeypatch.setenv("FEEDLINE_URL", server.url)
    monkeypatch.setattr(sys, "path", list(sys.path))
    message = feedline(*arguments.format(port=server.port).split())
    assert message.startswith("error: ") and words in message and "\n" not in message


def test_flags_win_over_variables(monkeypatch, tmp_path):
    monkeypatch.setenv("FEEDLINE_DATA", f"{tmp_path}{os.pathsep}{tmp_path.parent}")
    monkeypatch.setenv("FEEDLINE_FUNCTIONS", "a.b, c")
    monkeypatch.setenv("FEEDLINE_MEMORY_BUDGET", "2GiB")
    monkeypatch.setenv("FEEDLINE_PORT", "1")
    settings = Settings.load(port=2, data=None)
    assert (settings.data, settings.functions) == ((tmp_path, tmp_path.parent), ("a.b", "c"))
    assert (settings.memory_budget, settings.port) == (2 << 30, 2)


def test_ctrl_c_stops_a_server_with_open_streams(tmp_path):
    with ServerProcess(tmp_path, tmp_path / "state") as server, server.client() as client:
        id = client.register(fl.Dataset.range(2).repeat().filter("lambda x: x < 0"))["id"]
        with client.stream(id), client.stream(id, transport="websocket"):
            assert (server.stop(signal.SIGINT), server.log()) == (0, "")


def test_explain_draws_and_measures(feedline, server, client, monkeypatch):
    for module in ("feedline.api.explaining", "feedline_client.api"):
        monkeypatch.setattr(f"{module}.ANALYZE_SECONDS", 1.0)
    id = client.register(SPEC)["id"]
    for target in ("spec.json", id):
        drawn = feedline("explain", target, "--format", "mermaid", "--url", server.url)
        assert drawn == fl.Dataset.from_spec(SPEC).explain("mermaid") + "\n"
        measured = feedline("explain", target, "--analyze", "--url", server.url)
        assert "cores: " in measured


def test_the_demo_trains_a_model():
    result = subprocess.run([*COMMAND, "demo"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+), 65,536 \+ 65,536", result.stdout)]
    assert len(losses) == 8 and losses == sorted(losses, reverse=True)
    assert losses[-1] < 0.7 * losses[0]
