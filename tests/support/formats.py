"""A small folder of every file format, for checking that another kind of storage reads the same."""

import gzip
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from tests.support.containers import shard_bytes, write_lmdb
from tests.support.records import tfrecord_bytes

D = fl.Dataset
SOURCES = {
    "list": lambda root: D.list_files(f"{root}/text").map(lambda path: path[-5:]),
    "text": lambda root: D.from_text(f"{root}/text/**/*.txt"),
    "gzip": lambda root: D.from_text(f"{root}/lines.gz"),
    "csv": lambda root: D.from_csv(f"{root}/table.csv"),
    "jsonl": lambda root: D.from_jsonl(f"{root}/table.jsonl"),
    "parquet": lambda root: D.from_parquet(f"{root}/table.parquet"),
    "numpy": lambda root: D.from_numpy(f"{root}/array.npy"),
    "tfrecord": lambda root: D.from_tfrecord(f"{root}/records-{{0..1}}"),
    "webdataset": lambda root: D.from_webdataset(f"{root}/*.tar"),
    "fixed": lambda root: D.from_fixed_length(f"{root}/fixed.bin", 1000, 3),
    "lmdb": lambda root: D.from_lmdb(f"{root}/db"),
    "images": lambda root: D.from_image_folder(f"{root}/images"),
}


def write_formats(folder):
    rng = random.Random(0)
    blobs = [rng.randbytes(rng.choice([0, 10, 3000])) for _ in range(40)]
    files = {
        "text/a.txt": b"one\ntwo\n",
        "text/empty.txt": b"",
        "text/deep/b c.txt": b"three\n",
        "text/_SUCCESS": b"",
        "lines.gz": gzip.compress(b"x\ny\n"),
        "table.csv": b"a,b\n1,x\n2,y\n",
        "table.jsonl": b'{"a": 1}\n{"a": 2}\n',
        "records-0": tfrecord_bytes(blobs[:25]),
        "records-1": tfrecord_bytes(blobs[25:]),
        "shard.tar": shard_bytes({"__key__": n, "bin": blob} for n, blob in enumerate(blobs)),
        "fixed.bin": rng.randbytes(300_003),
    }
    files |= {f"images/{'ab'[n % 2]} c/{n}.png": blobs[n] for n in range(7)}
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)
    pq.write_table(pa.table({"a": range(50)}), folder / "table.parquet", row_group_size=20)
    np.save(folder / "array.npy", np.arange(24).reshape(6, 4))
    write_lmdb(folder / "db", ((b"%d" % n, blob) for n, blob in enumerate(blobs)))
    return folder


def assert_reads_as_local(name, root, folder):
    remote, local = SOURCES[name](root), SOURCES[name](folder)
    assert list(local)
    np.testing.assert_equal(list(remote), list(local))
    np.testing.assert_equal(list(remote.shuffle()), list(local.shuffle()))
