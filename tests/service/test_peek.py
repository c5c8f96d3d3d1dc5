"""`feedline peek` on data, and `feedline snapshots`."""

import gzip
import io
import json
import sqlite3
import tarfile
from contextlib import closing

import lmdb
import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import soundfile

import feedline as fl
from feedline_service.commands.peeking import show_data
from feedline_service.settings import Settings
from tests.support.records import example, tfrecord_bytes
from tests.support.trees import tree

TABLE = pa.table({"x": [7, 8]})
ROW = {"x": np.int64(7)}
PAIR = {"x": np.int64(7), "y": "a"}
EXAMPLES = tfrecord_bytes([example(x=[7]), example(x=[8])])


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def arrow(file, new=pa.ipc.new_stream):
    with new(file, TABLE.schema) as writer:
        writer.write_table(TABLE)


def tar(file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        member = tarfile.TarInfo("one.cls")
        member.size = 1
        archive.addfile(member, io.BytesIO(b"3"))


def sqlite(path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            'CREATE TABLE a(x INT); CREATE TABLE "b"";--"(x INT); INSERT INTO "b"";--" VALUES(7);'
            "CREATE TABLE c(x INT); INSERT INTO c VALUES(9)"
        )


def environment(path):
    with lmdb.open(str(path)) as opened, opened.begin(write=True) as change:
        change.put(b"k", b"v")


PARQUET = written(lambda file: pa.parquet.write_table(TABLE, file))
CASES = {
    "csv": ({"a.csv": b"x,y\n7,a\n"}, PAIR),
    "tabs under another name": ({"a.txt": b"x\ty\n7\ta\n8\tb\n"}, PAIR),
    "compressed csv": ({"a.csv.gz": gzip.compress(b"x;y\n7;a\n")}, PAIR),
    "csv with CR line ends": ({"a": b"x,y\r7,a\r8,b\r"}, PAIR),
    "csv that states its delimiter": ({"a": b"sep=^\r\nx^y\r\n7^a\r\n"}, PAIR),
    "json lines longer than the head": ({"a": b'{"x": 7' + b" " * 70_000 + b"}\n"}, ROW),
    "prose": ({"a.txt": b"well, yes\nwell, no\n"}, "well, yes"),
    "json lines": (
        {"a.json": b'{"x": 7, "steps": 1}\n{"x": 8, "steps": 2}\n'},
        ROW | {"steps": np.int64(1)},
    ),
    "parquet without a suffix": ({"a": PARQUET}, ROW),
    "partitions": ({"y=a/0.parquet": PARQUET, "_SUCCESS": b"", "README.md": b"hi" * 999}, PAIR),
    "arrow beside its description": ({"0.arrow": written(arrow), "info.json": b" " * 999}, ROW),
    "arrow file": ({"a.feather": written(lambda file: arrow(file, pa.ipc.new_file))}, ROW),
    "examples": ({f"a.tfrecord-0000{i}": EXAMPLES for i in range(2)}, ROW),
    "compressed examples": ({"a.gz": gzip.compress(EXAMPLES)}, ROW),
    "other records": ({"a": tfrecord_bytes([b"\xffraw"])}, b"\xffraw"),
    "webdataset": ({"a.tgz": written(tar)}, {"__key__": "one", "cls": b"3"}),
    "npy": ({"a.npy": written(lambda file: np.save(file, np.arange(7, 9)))}, np.int64(7)),
    "npz": ({"a.npz": written(lambda file: np.savez(file, x=[7, 8], test=[1]))}, ROW),
    "images": (
        {"cat/1.jpg": b"\xff\xd8", "dog/1.PNG": b"\x89", "notes.txt": b"hello"},
        {"image": b"\xff\xd8", "label": np.int64(0)},
    ),
    "tables that differ": ({"a.csv": b"x,y\n7,a\n", "b.csv": b"z,w\n1,b\n"}, PAIR),
    "sqlite": ({"a.db": sqlite}, ROW),
    "lmdb": ({"a": environment}, (b"k", b"v")),
    "saved": ({"a": fl.Dataset.from_tensors(ROW).save}, ROW),
}


@pytest.mark.parametrize(("files", "first"), CASES.values(), ids=CASES)
def test_it_recognises_data_and_its_spec_registers(feedline, client, tmp_path, files, first):
    for name, content in files.items():
        path = tmp_path / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content(path) if callable(content) else path.write_bytes(content)
    target = "data" if len(files) > 1 else f"data/{name}"
    shown, _, spec = feedline("peek", target).partition("Starter spec:\n")
    assert spec == feedline("peek", target, "--spec")
    assert repr(first) in shown
    with client.stream(client.register(json.loads(spec))["id"]) as stream:
        assert tree(next(stream)) == tree(first)


def test_a_table_a_pattern_and_a_path_under_data(feedline, tmp_path):
    (tmp_path / "data").mkdir()
    sqlite(tmp_path / "data/a.db")
    assert "np.int64(9)" in feedline("peek", "a.db", "--data", "data", "--table", "c")
    assert "np.int64(7)" in feedline("peek", "data/*.db")
    assert "np.int64(7)" in feedline("peek", "data/*.db", "--data", "data")
    assert 'no table d (tables: a, b";--, c)' in feedline("peek", "data", "--table", "d")


def test_specs_and_names_are_told_from_data(feedline, client, server, tmp_path):
    spec = {"steps": [{"op": "range", "stop": 1}]}
    (tmp_path / "packed").write_bytes(msgpack.packb(spec))
    (tmp_path / "plain").write_text(json.dumps(spec, indent=2))
    (tmp_path / "broken.json").write_text('{"step": [\n')
    (tmp_path / "both").mkdir()
    client.register(spec, name="both")
    client.register(spec, name="train.v2")
    names = ["both", "--registered", "--url", server.url], ["train.v2", "--url", server.url]
    for arguments in (["packed"], ["plain"], *names):
        assert feedline("peek", *arguments) == "int64\nnp.int64(0)\n"
    assert "not valid JSON" in feedline("peek", "broken.json")


def test_what_cannot_be_read_gets_a_message(feedline, server, tmp_path):
    for gone in ("data/gone.csv", "gone.CSV", "gone.parquet", "gone.json.xz"):
        assert "no file matches" in feedline("peek", gone, "--url", server.url)
    (tmp_path / "noise").write_bytes(bytes(range(256)))
    (tmp_path / "cut.parquet").write_bytes(PARQUET[:-9])
    assert "no format that peek recognises" in feedline("peek", "noise")
    assert "It was read as Parquet" in feedline("peek", "cut.parquet")


@pytest.mark.parametrize(
    ("content", "kind", "reason"),
    [
        (b"1,2\n3,4\n5,6\n", "CSV", "header=False"),
        (b"Sales\nx,y\n7,a\n8,b\n9,c\n", "CSV", "skip_rows"),
        (b'{"x": 1}\n{"x": [2]}\n', "JSON Lines", "types"),
    ],
)
def test_a_table_that_is_shown_as_text_says_why(capsys, tmp_path, content, kind, reason):
    (tmp_path / "table").write_bytes(content)
    show_data(str(tmp_path / "table"), Settings.load(), 1, None, spec_only=True)
    spec, warning = capsys.readouterr()
    assert "from_text" in spec and f"looks like {kind}," in warning and reason in warning


def test_sounds_are_decoded(feedline, tmp_path):
    (tmp_path / "speech").mkdir()
    (tmp_path / "speech/README.txt").write_text("hello")
    soundfile.write(tmp_path / "speech/a.flac", [0.5, -0.25], 8000)
    shown = feedline("peek", "speech")
    assert "audio (1 of 2 files)" in shown and "0.5 , -0.25" in shown and "8000" in shown


def test_text_from_a_file_stays_text(feedline, tmp_path):
    wild = "\x1b[2J[red]\u202e\x9b"
    (tmp_path / "a.jsonl").write_text(json.dumps({wild: [wild], "text": wild}))
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.execute(f'CREATE TABLE "{wild}" AS SELECT 1 AS x')
    list(fl.Dataset.range(1).snapshot(name=wild))
    for arguments in ("peek a.jsonl", "peek a.db", "peek a.db --table no", "snapshots list"):
        shown = feedline(*arguments.split())
        assert shown.replace("\n", "").isprintable() and r"\x1b[2J[red]\u202e\x9b" in shown


def test_snapshots_are_listed_and_deleted(feedline, monkeypatch, tmp_path):
    monkeypatch.setenv("FEEDLINE_STATE", str(tmp_path / "state"))
    assert feedline("snapshots", "list").startswith("No snapshots")
    for count in (1200, 5):
        list(fl.Dataset.range(count).snapshot(name="mine"))
    (tmp_path / "state/snapshots/broken.arrow").write_text("?")
    listed = feedline("snapshots", "list")
    (line,) = [line for line in listed.splitlines() if " 1,200 " in line]
    assert line.endswith("range, snapshot 'mine'") and "damaged" in listed
    assert "no snapshot" in feedline("snapshots", "delete", line[:8], "../token")
    assert "--all" in feedline("snapshots", "delete")
    assert feedline("snapshots", "delete", line[:8]) == f"Deleted {line[:32]}\n"
    assert feedline("snapshots", "delete", "--all").count("Deleted") == 2
    assert list((tmp_path / "state/snapshots").iterdir()) == []
