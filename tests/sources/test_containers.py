"""Fixed-length records, LMDB and image folders."""

import gzip
import os
import random
from pathlib import Path

import lmdb
import numpy as np
import pytest

import feedline as fl
from feedline.sources.storage.stored import StoredFile
from feedline_wire import RunError, SpecError
from tests.support.containers import write_lmdb
from tests.support.reading import assert_same_by_index, assert_same_however_read, slots, source

D = fl.Dataset


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_fixed_length_records(write, compress, any_chunks):
    contents = [b"HHabcdefghiF", b"HHF", b"HHjklmF", b"H", b"HHnopF"]
    files = [write(compress(data), str(n)) for n, data in enumerate(contents)]
    node = source("from_fixed_length", files, record_bytes=3, header_bytes=2, footer_bytes=1)
    *good, partial, short, last = assert_same_however_read(node)
    assert [*good, last] == [b"abc", b"def", b"ghi", b"jkl", b"nop"]
    assert "2, record 2: the last record has 1 bytes, not 3" in str(partial)
    assert "shorter than its `header_bytes`" in str(short)
    assert node.cardinality == (7 if compress is bytes else fl.UNKNOWN)
    if compress is bytes:
        assert_same_by_index(node)


def test_large_fixed_length_records(write, any_chunks):
    records = [random.Random(n).randbytes(20_000) for n in range(5)]
    parts = [records[:3], [], records[3:]]
    files = [write(b"H" + b"".join(part), str(n)) for n, part in enumerate(parts)]
    node = source("from_fixed_length", files, record_bytes=20_000, header_bytes=1)
    assert assert_same_however_read(node) == assert_same_by_index(node) == records


def test_raw_numbers_that_start_like_zlib(write):
    data = b"\x78\x9c" + bytes(range(254, 0, -1))
    assert b"".join(D.from_fixed_length(write(data), 8)) == data


def test_lmdb_agrees_with_its_library_while_that_has_it_open(tmp_path):
    rng = random.Random(0)
    with lmdb.open(str(tmp_path), 1 << 28, sync=False) as env:
        for _ in range(5):
            with env.begin(write=True) as txn:
                for _ in range(2000):
                    key = b"%d" % rng.randrange(5000) * 20
                    value = rng.randbytes(rng.choice([0, 5, 5, 300, 2100, 9000]))
                    txn.delete(key) if rng.random() < 0.2 else txn.put(key, value)
        assert env.stat()["depth"] > 2
        with env.begin() as txn:
            expected = list(txn.cursor())
        assert assert_same_by_index(source("from_lmdb", tmp_path)) == expected


def test_lmdb_files_and_named_databases(tmp_path):
    entries = [(b"%d" % n, b"v" * 900 * n) for n in range(9)]
    files = [write_lmdb(tmp_path / "a", entries, subdir=False), write_lmdb(tmp_path / "b", [])]
    assert assert_same_however_read(source("from_lmdb", files * 2)) == entries * 2
    assert list(D.from_lmdb(tmp_path)) == entries
    with lmdb.open(str(tmp_path / "c"), max_dbs=2) as env, env.begin(write=True) as txn:
        txn.put(b"k", b"v", db=env.open_db(b"train", txn))
        env.open_db(b"many", txn, dupsort=True)
    assert list(D.from_lmdb(tmp_path / "c", "train")) == [(b"k", b"v")]
    for name, message in [(None, r"\['many', 'train'\]; set `database`"), ("many", "dupsort")]:
        with pytest.raises(SpecError, match=message):
            D.from_lmdb(tmp_path / "c", name)


def test_damaged_lmdb_is_an_error_and_never_a_crash(tmp_path, write):
    entries = [(b"%03d" % n, bytes(5000 if n % 50 == 0 else 60)) for n in range(300)]
    whole, rng = (
        Path(write_lmdb(tmp_path / "db", entries, subdir=False)).read_bytes(),
        random.Random(0),
    )
    refused = 0
    for turn in range(400):
        data = bytearray(whole[: rng.randrange(len(whole))] if turn % 10 == 0 else whole)
        for _ in range(6 * bool(data)):
            place = rng.randrange(0, len(data), 4096) + rng.choice(
                [rng.randrange(150), -rng.randrange(99)]
            )
            data[place % len(data)] = rng.choice([0, 255, rng.randrange(256)])
        try:
            node = source("from_lmdb", write(bytes(data)))
            assert len(slots(node)) == node.cardinality
        except (SpecError, RunError) as error:
            refused += "data cannot be read" in str(error)
    assert refused > 100


@pytest.fixture
def photos(write, tmp_path):
    names = ["train/cat/1.JPG", "train/cat/more/2.png", "train/_none/3.webp", "train/dog/4.jpeg"]
    for name in [*names, "val/dog/5.png", "odd/fox/6.png"]:
        write(name, name)
    for name in ["train/.cache/7.png", "train/cat/._1.JPG", "train/cat/notes.txt", "train/README"]:
        write("junk", name)
    return tmp_path


def labelled(dataset):
    return [(row["image"].decode()[-6:].strip("/"), row["label"]) for row in dataset]


def test_image_folders(photos):
    train = D.from_image_folder(photos / "train")
    assert train.shuffle().class_names == ["_none", "cat", "dog"]
    assert labelled(train) == [("3.webp", 0), ("1.JPG", 1), ("2.png", 1), ("4.jpeg", 2)]
    assert_same_however_read(train.node)
    assert_same_by_index(train.node)
    for files in (photos / "*/dog/*", [photos / "train/dog", photos / "val/dog"]):
        assert labelled(D.from_image_folder(files)) == [("4.jpeg", 0), ("5.png", 0)]


def test_splits_share_a_class_list(photos):
    alone = D.from_image_folder(photos / "val")
    for classes in (photos / "train", ["_none", "cat", "dog"]):
        shared = D.from_spec(D.from_image_folder(photos / "val", classes).to_spec())
        assert labelled(shared) == [("5.png", 2)]
        assert shared.plan.fingerprint != alone.plan.fingerprint
        with pytest.raises(SpecError, match=r"6\.png is of the class 'fox', which is not in"):
            D.from_image_folder(photos / "odd", classes)
    (photos / "val/cat").mkdir()
    assert labelled(D.from_image_folder(photos / "val")) == [("5.png", 1)]


def test_an_image_without_a_class_is_refused(photos, write):
    write("x", "val/cover.jpg")
    with pytest.raises(SpecError, match=r"cover\.jpg lies beside the classes' folders"):
        D.from_image_folder(photos / "val")


@pytest.mark.parametrize("size", [5_000, 20_000])
def test_scattered_records_are_read_by_one_kernel(write, monkeypatch, size):
    monkeypatch.setattr("feedline.sources.storage.stored._KERNEL_BYTES", 0)
    records = [random.Random(n).randbytes(size) for n in range(120)]
    files = [write(b"".join(records[start : start + 60]), str(start)) for start in (0, 60)]
    node = source("from_fixed_length", files, record_bytes=size)
    assert assert_same_by_index(node) == records
    starts = np.arange(0, 60, 2) * size
    with StoredFile(node.listing, 0) as file:
        assert file.read_each(starts, starts + size) == records[:60:2]
        with pytest.raises(fl.RunError, match="cut short"):
            file.read_each(starts + size + 1, starts + 2 * size + 1)
        os.truncate(files[0], 30 * size)
        with pytest.raises(fl.RunError, match="since the pipeline was built"):
            file.read_each(starts, starts + size)
