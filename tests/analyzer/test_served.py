"""The analyzer's endpoint and command."""

import json
import sqlite3
from contextlib import closing

import pytest

import feedline as fl
from feedline_service import serve
from feedline_service.commands import analyzing


def spec_of(batch_size, files="rows.csv"):
    return {
        "steps": [
            {"op": "from_csv", "files": files},
            {"op": "map", "fn": "lambda row: np.log1p(row['x'])", "name": "scale"},
            {"op": "batch", "batch_size": batch_size},
        ]
    }


def counts(report):
    return {pattern["signature"]: pattern["count"] for pattern in report["patterns"]}


def test_all_registered_pipelines_also_after_a_restart(tmp_path):
    data, state = tmp_path / "data", tmp_path / "state"
    data.mkdir()
    (data / "rows.csv").write_text("x\n1\n3\n")
    called = {"steps": [{"op": "range", "stop": 3}, {"op": "map", "fn": {"call": "math:sqrt"}}]}
    with serve(data, "math", state=state) as client:
        assert client.analyze()["patterns"] == []
        client.register(spec_of(2), "two")
        unnamed = client.register(spec_of(3))["id"]
        client.register(called, "called")
        list(client.stream("two"))
        report = client.analyze(size=4, by="time")
    (pattern,), (prefix,) = report["patterns"], report["prefixes"]
    assert counts(report) == {"batch(input: map(fn: np.log1p, input: from_csv))": 2}
    assert (report["pipelines"], report["measured_pipelines"]) == (3, 1)
    assert 0 < prefix["seconds"] <= pattern["seconds"]
    assert prefix["occurrences"] == [
        {"pipeline": "two", "after": "scale@2"},
        {"pipeline": unnamed, "after": "scale@2"},
    ]

    # Without the module one of them cannot be built, but none has to be.
    with serve(data, state=state) as client:
        again = client.analyze(size=4)
        assert (counts(again), again["pipelines"], again["skipped"]) == (counts(report), 3, [])

    with closing(sqlite3.connect(state / "catalog.sqlite")) as db, db:
        db.execute("UPDATE notes SET outline = NULL")  # as an earlier release left it
    with serve(data, state=state) as client:
        again = client.analyze(size=4)
        assert counts(again) == counts(report)
        assert [each["pipeline"] for each in again["skipped"]] == ["called"]
        assert again["prefixes"][0]["occurrences"] == prefix["occurrences"]
        client.delete("called")
        assert client.analyze()["skipped"] == []


@pytest.fixture
def rows(tmp_path):
    (tmp_path / "rows.csv").write_text("x\n1\n2\n")
    return str(tmp_path / "rows.csv")


def test_some_pipelines_or_one_spec(server, client, rows):
    client.register(spec_of(2, rows), "analyzed & named")
    named = client.analyze("analyzed & named", size=2, names=True, limit=1)
    assert (named["pipelines"], named["distinct_patterns"]) == (1, 3)
    assert named["patterns"][0]["occurrences"][0]["pipeline"] == "analyzed & named"
    client.delete("analyzed & named")
    with server.http() as http:
        posted = http.post("/analyze", params={"size": 2}, json=spec_of(2, rows)).json()
        assert counts(posted) == {
            "batch(input: map)": 1,
            "map(input: from_csv)": 1,
            "map(fn: np.log1p)": 1,
        }
        assert http.post("/analyze", json=spec_of(2, "/etc/passwd")).status_code == 403


@pytest.mark.parametrize(
    ("pipelines", "question", "error", "message"),
    [
        (["never registered"], {}, fl.NotFoundError, "never registered"),
        ([], {"size": 0}, fl.SpecError, "`size` must be at least 1"),
        ([], {"size": 10**30}, fl.TooLargeError, "at most 12 nodes"),
        ([], {"sise": 2}, fl.SpecError, "did you mean 'size'"),
        ([], {"by": "name"}, fl.SpecError, "by"),
    ],
)
def test_a_bad_request_is_refused(client, pipelines, question, error, message):
    with pytest.raises(error, match=message):
        client.analyze(*pipelines, **question)


def test_the_command_on_spec_files(feedline, tmp_path, rows, monkeypatch):
    monkeypatch.setattr(analyzing, "_RUN_SECONDS", 0.3)
    files = [str(tmp_path / f"{size}.json") for size in (2, 3)]
    for size, file in enumerate(files, 2):
        (tmp_path / file).write_text(json.dumps(spec_of(size, rows)))
    lines = feedline(
        "analyze", *files, "-n", "4", "--names", "--by", "time", "--data", str(tmp_path)
    )
    head, _, _, pattern, *places, _, _, prefix, first, _ = map(str.strip, lines.splitlines())
    assert head == "Pipelines: 2 (2 measured). Nodes: 8. Subgraphs of size 4: 2. Patterns: 1."
    assert pattern.endswith("  batch(input: map(fn: np.log1p, input: from_csv))")
    named = "batch@3(input: scale@2(fn: np.log1p@2.fn.1, input: from_csv@1))"
    assert sorted(places) == [f"{file}: {named}" for file in files]
    assert prefix.split()[:2] + prefix.split()[3:] == ["yes", "2", "from_csv,", "map"]
    assert first == f"{files[0]}: up to scale@2"


def test_the_command_on_a_server(feedline, server, client, rows, monkeypatch):
    id = client.register(spec_of(5, rows))["id"]
    monkeypatch.setenv("FEEDLINE_TOKEN", server.token)
    report = json.loads(feedline("analyze", id, "--size", "1", "--json", "--url", server.url))
    assert counts(report) == dict.fromkeys(["batch", "from_csv", "map", "np.log1p"], 1)
    client.delete(id)


def test_the_command_takes_files_or_names_but_not_both(feedline):
    assert "penguins is no spec file" in feedline("analyze", "penguins", "spec.json")
