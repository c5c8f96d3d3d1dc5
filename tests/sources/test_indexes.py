"""Random access to TFRecord files, which stand for every format that keeps an index."""

import errno
import gzip
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline.sources import seekable
from feedline.sources.storage import index_files
from tests.support.reading import assert_same_by_index, source
from tests.support.records import example, tfrecord_bytes, write_tfrecord

D = fl.Dataset
RECORDS = [b"%d" % (n**3) for n in range(60)]


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_STATE", str(tmp_path / "state"))
    return lambda: list((tmp_path / "state/indexes").glob("*.*"))


@pytest.fixture
def files(tmp_path, indexes):
    parts = [RECORDS[:25], [], RECORDS[25:]]
    return [write_tfrecord(tmp_path / f"{n}.tfrecord", part) for n, part in enumerate(parts)]


def test_an_index_is_made_only_for_random_access(files, indexes, client):
    records = D.from_tfrecord(files)
    assert list(records) == [*records] == sorted(records, key=int) == RECORDS
    assert tuple(records) == tuple(RECORDS)
    assert len(list(records.take(3))) == 3
    assert len(list(records.shuffle(7))) == len(list(records.filter(lambda r: r != b"").shuffle()))
    assert client.register(records.shuffle())["cardinality"] == "unknown"
    assert not indexes()
    iterator = iter(records)
    assert len(records) == 60 == len(list(iterator))
    assert len(indexes()) == 1
    assert (records[-1], records[[30, 2]]) == (RECORDS[-1], [RECORDS[30], RECORDS[2]])
    assert records.cardinality() == fl.UNKNOWN


@pytest.mark.parametrize(
    "steps",
    [
        lambda d: d,
        lambda d: d.split([0.7, 0.3], 1),
        lambda d: d.shard(3, 1).repeat(2).skip(2),
        lambda d: d.map(lambda r: len(r) + fl.random.uniform()).batch(7),
        lambda d: D.zip((d, d.shuffle(seed=2))).enumerate().cache(),
    ],
)
@pytest.mark.parametrize("shuffle_files", [False, True])
def test_results_are_those_of_files_that_have_no_index(files, write, steps, shuffle_files):
    packed = [write(gzip.compress(Path(file).read_bytes()), f"{file}.gz") for file in files]
    plain, streamed = (
        steps(D.from_tfrecord(some, shuffle_files=shuffle_files)) for some in (files, packed)
    )
    np.testing.assert_equal(plain[:], list(streamed))
    np.testing.assert_equal(list(plain.shuffle()), list(streamed.shuffle()))
    with pytest.raises(TypeError, match="the length is not known"):
        len(streamed)


def test_damaged_records_keep_their_slots(write, indexes, any_chunks):
    data = tfrecord_bytes(RECORDS[:9])
    damaged = [data[:-3], data[:29] + b"?" + data[30:], data[:36] + b"?" + data[37:], b"junk"]
    files = [write(contents, str(n)) for n, contents in enumerate(damaged)]
    found = assert_same_by_index(source("from_tfrecord", files))
    assert sum(isinstance(slot, Exception) for slot in found) == 4
    packed = [write(gzip.compress(contents), f"{n}.gz") for n, contents in enumerate(damaged)]
    for steps in (lambda d: d, lambda d: d.skip(10), lambda d: d.batch(2)):
        plain, streamed = (
            steps(D.from_tfrecord(f)).shuffle().ignore_errors() for f in (files, packed)
        )
        np.testing.assert_equal(list(plain), list(streamed))


def test_a_shuffle_holds_nothing_and_resumes_without_a_pass(tmp_path, indexes, monkeypatch):
    path = write_tfrecord(tmp_path / "data", [example(n=n) for n in range(300)])

    def pipeline():
        parsed = D.from_tfrecord(path).split([0.9, 0.1], 0).parse_example({"n": {"dtype": "int64"}})
        return parsed.shuffle().map(lambda row: row["n"])

    iterator = pipeline().iterate()
    for _ in range(200):
        next(iterator)
    state, rest = iterator.state_dict(), list(iterator)
    monkeypatch.delattr(seekable.FileSource, "next_cut")
    assert list(pipeline().iterate(resume=state)) == rest


def test_an_index_is_never_stale(files, indexes):
    assert D.from_tfrecord(files)[:] == RECORDS
    before = Path(files[0]).stat()
    write_tfrecord(files[0], RECORDS[24::-1])
    os.utime(files[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert D.from_tfrecord(files)[:25] == RECORDS[24::-1]
    assert len(indexes()) == 1


def test_a_damaged_index_is_made_again(files, indexes):
    len(D.from_tfrecord(files))
    (path,) = indexes()
    whole = path.read_bytes()
    for damaged in (b"", b"3\n", whole[:20], whole[:-8], whole[:-9] + b"\1" + whole[-8:]):
        path.unlink()
        path.write_bytes(damaged)
        assert D.from_tfrecord(files)[:] == RECORDS
        assert path.read_bytes() == whole


def test_a_disk_that_is_full_or_takes_no_files(files, indexes, monkeypatch):
    def full(descriptor, mode):
        os.close(descriptor)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fdopen", full)
        assert D.from_tfrecord(files)[:] == RECORDS
    assert not indexes()
    monkeypatch.setenv("FEEDLINE_STATE", files[0])
    assert D.from_tfrecord(files)[:] == RECORDS


def test_concurrent_writers_never_show_half_a_file(tmp_path):
    path = tmp_path / "indexes/one.index"

    def write_and_read(size):
        spans = np.full((size, 2), size)
        index_files.store_index(path, "same", index_files.RecordIndex([size], {}, True, spans))
        found = index_files.load_index(path, "same")
        return (found.spans == found.counts[0]).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, range(5000, 5080)))
    assert not list(path.parent.glob("*.draft"))
