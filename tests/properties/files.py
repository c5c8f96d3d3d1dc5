"""Small files of every format, some empty or damaged, and what the reference reads from each."""

import contextlib
import gzip
import io
import json
import sqlite3
import tarfile
from collections import defaultdict
from pathlib import Path

import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from tests.properties.reference.slots import EXAMPLES, FAILED, FILES
from tests.support.records import example, feature, field, tfrecord_bytes

TYPES = {"n": "int64", "x": "float64", "s": "str"}
_SIZES = [5, 0, 1, 9, 4]
_COMPRESSED, _DAMAGED = 3, 4


def write_files(folder):
    """Gives the paths by the op that reads them."""
    paths = defaultdict(list)
    for op, (write, suffix) in _FORMATS.items():
        for file, size in enumerate(_SIZES):
            path = Path(folder, f"{file}.{suffix}")
            slots = write(path, range(10 * file, 10 * file + size), file == _DAMAGED)
            if file == _COMPRESSED and suffix in ("txt", "csv", "jsonl", "tfrecord", "tar"):
                path.write_bytes(gzip.compress(path.read_bytes()))
            if size or op not in ("from_image_folder", "from_files", "from_sql"):
                paths[op].append(str(path))
                FILES[str(path)] = slots
    return paths


def _rows(numbers):
    return [{"n": np.int64(n), "x": np.float64(n / 4), "s": f"w{n % 3}"} for n in numbers]


def _text(path, numbers, damaged):
    lines = [["", "a", "bb", "héllo ☃"][n % 4] + "x" * (n % 3) for n in numbers]
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return lines


def _table(path, numbers, damaged, header, form):
    rows = _rows(numbers)
    lines = [form(row) for row in rows]
    if damaged:
        rows[1], lines[1] = FAILED, form(rows[1] | {"n": "seven"})
    path.write_bytes("".join(f"{line}\n" for line in header + lines).encode())
    return rows


def _csv(*file):
    return _table(*file, ["n,x,s"], "{n},{x},{s}".format_map)


def _jsonl(*file):
    return _table(*file, [], lambda row: json.dumps(row, default=int))


def _tfrecord(path, numbers, damaged):
    """Each record is both a tf.Example and a tf.SequenceExample."""
    records = []
    for n in numbers:
        steps = b"".join(field(1, feature(step)) for step in range(n % 3))
        lists = field(2, field(1, field(1, b"q") + field(2, steps)))
        records.append(example(n=n, v=list(range(n % 4)), s=b"r%d" % n) + lists)
        values = {"n": np.int64(n), "v": np.arange(n % 4), "s": b"r%d" % n}
        EXAMPLES[records[-1]] = values | {"q": np.arange(n % 3)}
    data = tfrecord_bytes(records)
    path.write_bytes(data[:-6] if damaged else data)
    return [*records[:-1], FAILED] if damaged else records


def _parquet(path, numbers, damaged):
    schema = pa.schema({"n": pa.int64(), "x": pa.float64(), "s": pa.string()})
    pq.write_table(pa.Table.from_pylist(_rows(numbers), schema), path, row_group_size=4)
    return _rows(numbers)


def _numpy(path, numbers, damaged):
    array = np.array(numbers, np.int32)[:, None] + np.arange(2, dtype=np.int32)
    np.save(path, array)
    return list(array)


def _fixed_length(path, numbers, damaged):
    records = [b"%03d" % n for n in numbers]
    path.write_bytes(b"".join(records))
    return records


def _webdataset(path, numbers, damaged):
    samples = [{"__key__": f"k{n}", "cls": b"%d" % n, "txt": b"t" * (n % 3)} for n in numbers]
    with tarfile.open(path, "w") as archive:
        for sample in samples:
            for extension in ("cls", "txt"):
                member = tarfile.TarInfo(f"{sample['__key__']}.{extension}")
                member.size = len(sample[extension])
                archive.addfile(member, io.BytesIO(sample[extension]))
    return samples


def _lmdb(path, numbers, damaged):
    entries = [(b"%03d" % n, b"v" * (n % 4)) for n in numbers]
    with lmdb.open(str(path), subdir=False, lock=False) as store, store.begin(write=True) as change:
        for entry in entries:
            change.put(*entry)
    return entries


def _image_folder(path, numbers, damaged):
    samples = []
    for place, n in enumerate(numbers):
        image = path / f"class{place // 3}" / f"{n:03}.png"
        image.parent.mkdir(parents=True, exist_ok=True)
        image.write_bytes(b"p" * (n % 5 + 1))
        samples.append({"image": image.read_bytes(), "label": np.int64(place // 3)})
    return samples


def _whole_files(path, numbers, damaged):
    path.mkdir()
    files = [{"path": str(path / f"{n:03}"), "data": b"f" * (n % 3)} for n in numbers]
    for file in files:
        (path / file["path"]).write_bytes(file["data"])
    return files


def _sqlite(path, numbers, damaged):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE rows (n INTEGER PRIMARY KEY, x REAL, s TEXT)")
        values = [(int(row["n"]), row["x"], row["s"]) for row in _rows(numbers)]
        database.executemany("INSERT INTO rows VALUES (?, ?, ?)", values)
    return _rows(numbers)


def _saved(path, numbers, damaged):
    elements = [(np.int64(n), np.arange(n % 4)) for n in (1, 2, *numbers)]
    fl.Dataset.from_list(elements).save(path)
    return elements


_FORMATS = {
    "from_text": (_text, "txt"),
    "from_csv": (_csv, "csv"),
    "from_jsonl": (_jsonl, "jsonl"),
    "from_tfrecord": (_tfrecord, "tfrecord"),
    "from_parquet": (_parquet, "parquet"),
    "from_numpy": (_numpy, "npy"),
    "from_fixed_length": (_fixed_length, "bin"),
    "from_webdataset": (_webdataset, "tar"),
    "from_lmdb": (_lmdb, "mdb"),
    "from_image_folder": (_image_folder, "images"),
    "from_files": (_whole_files, "files"),
    "from_sql": (_sqlite, "sqlite"),
    "load": (_saved, "saved"),
}
