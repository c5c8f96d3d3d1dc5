"""Sources and parsers that the optimizer narrows to the keys in use."""

import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.sources.storage.stored import StoredFile
from feedline.sources.tables.targets import Table
from tests.sources.test_tables import as_arrow, as_csv, as_jsonl, as_parquet, as_sqlite
from tests.support.containers import shard_bytes
from tests.support.reading import assert_same_however_read, slots, source
from tests.support.records import example
from tests.support.tables import rows

TABLE = {"a": [1, None, 3], "b": ["x", "y", "z"], "c": [0.5, 1.5, 2.5]}


def as_npz(path, table, **arguments):
    np.savez(path, a=[1, 2, 3], b=table["b"], c=table["c"])
    return fl.Dataset.from_numpy(f"{path}.npz", **arguments)


@pytest.mark.parametrize("write", [as_csv, as_jsonl, as_parquet, as_arrow, as_sqlite, as_npz])
def test_a_narrowed_table_keeps_its_values_and_types(write, tmp_path, monkeypatch):
    whole = write(tmp_path / "table", TABLE, defaults={"a": 7}, types={"c": "float32"})
    expected = rows(whole)
    monkeypatch.setattr(type(whole.node), "survey", Table.survey)
    narrow = whole.node.narrowed(["a", "c"])
    assert narrow.spec == {name: whole.element_spec[name] for name in "ac"}
    assert narrow.cardinality == whole.cardinality()
    assert rows(fl.Dataset(narrow)) == [{"a": r["a"], "c": r["c"]} for r in expected]
    assert rows(fl.Dataset(narrow.narrowed(["c"]))) == [{"c": r["c"]} for r in expected]
    assert_same_however_read(narrow)
    assert rows(whole) == expected


def test_rows_kept_for_random_access_serve_their_own_columns(tmp_path):
    whole = as_parquet(tmp_path / "table", TABLE, defaults={"a": 7})
    narrow = fl.Dataset(whole.node.narrowed(["b"]))
    assert sorted(row["b"] for row in narrow.shuffle()) == ["x", "y", "z"]
    assert sorted(row["a"] for row in whole.shuffle()) == [1, 3, 7]


def test_a_narrowed_parser_fails_only_for_its_own_features():
    records = fl.Dataset.from_list([example(a=[1], b=[2]), example(a=[3]), example(b=[4])])
    whole = records.parse_example({"a": {"dtype": "int64"}, "b": {"dtype": "int64"}}).node
    assert ["is missing" in str(slot) for slot in slots(whole)] == [False, True, True]
    narrow = whole.narrowed(["a"])
    assert ["is missing" in str(slot) for slot in slots(narrow)] == [False, False, True]
    assert rows(fl.Dataset(narrow).take(2)) == [{"a": 1}, {"a": 3}]


@pytest.mark.parametrize("names", [["cls"], ["__key__"], ["__key__", "jpg"]])
def test_a_narrowed_shard_gives_only_its_members(write, names):
    samples = [{"__key__": key, "cls": b"1", "jpg": key.encode()} for key in "ab"]
    whole = source("from_webdataset", write(shard_bytes(samples)))
    assert slots(whole.narrowed(names)) == [{n: each[n] for n in names} for each in samples]


def test_labels_alone_need_no_image(write, tmp_path):
    paths = [write(b"...", f"pets/{name}/0.jpg") for name in ("cat", "dog")]
    labels = source("from_image_folder", tmp_path / "pets").narrowed(["label"])
    Path(paths[0]).unlink()
    assert slots(labels) == [{"label": 0}, {"label": 1}]


def test_a_source_starts_at_any_position_that_it_has_a_state_for(write, tmp_path):
    write(b"...", "pets/cat/0.jpg"), write(b"..", "pets/dog/0.jpg")
    fl.Dataset.range(5).save(tmp_path / "saved")
    records = [write(b"#" + bytes(range(size)), f"{size}.bin") for size in (6, 0, 5)]
    for node in (
        as_parquet(tmp_path / "table", TABLE, defaults={"a": 7}).node,
        source("from_image_folder", tmp_path / "pets"),
        source("from_fixed_length", records, record_bytes=2, header_bytes=1),
        fl.Dataset.load(tmp_path / "saved").node,
    ):
        whole = list(map(repr, slots(node)))
        for position in range(len(whole) + 2):
            assert list(map(repr, slots(node, (node.state_at(position), 0)))) == whole[position:]


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("odd", [{}, {"nothing": [None] * 3}])
def test_only_the_wanted_buffers_of_an_arrow_batch_are_read(
    tmp_path, monkeypatch, compression, odd
):
    nested = {"s": [{"x": [1], "y": "p"}] * 3, "d": pa.array(list("uvu")).dictionary_encode()}
    table = pa.table({**odd, **nested, "big": [random.Random(0).randbytes(1 << 18)] * 3, **TABLE})
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_file(tmp_path / "table", table.schema, options=options) as writer:
        writer.write_table(table, 2)
    whole = fl.Dataset.from_parquet(tmp_path / "table")
    expected, sizes, read_into = rows(whole), [], StoredFile.read_into
    monkeypatch.setattr(
        StoredFile, "read_into", lambda *given: sizes.append(read_into(*given)) or sizes[-1]
    )
    for name in "sdabc":
        assert rows(fl.Dataset(whole.node.narrowed([name]))) == [{name: r[name]} for r in expected]
    assert (sum(sizes) < 1 << 18) == (not odd)
