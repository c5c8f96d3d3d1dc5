"""The record formats in the benchmark of the sources, with small and with large records."""

import io
import os
import struct
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from google_crc32c import value as crc32c

import feedline as fl
from benchmarks.definitions.source_case import Case, endless, listed

SMALL, LARGE = 200, 100_000
TOTAL_BYTES, SHARDS = 48 << 20, 4


def blobs(size: int, total: float) -> Iterator[bytes]:
    rng = np.random.default_rng(0)
    pool = rng.bytes(2 * size + 10_000)
    for start in rng.integers(10_000, size=int(total / size)).tolist():
        yield pool[start : start + size]


def masked(data: bytes) -> bytes:
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def write_tfrecord(size: int, folder: Path, scale: float) -> None:
    length = struct.pack("<Q", size)
    for shard in range(SHARDS):
        with (folder / str(shard)).open("wb") as file:
            for blob in blobs(size, TOTAL_BYTES * scale / SHARDS):
                file.write(length + masked(length) + blob + masked(blob))


def read_tfrecord(folder: Path) -> Iterator[int]:
    """The format's only library is TensorFlow, so this is plain Python that verifies the data."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            count = 0
            while header := file.read(12):
                data = file.read(struct.unpack_from("<Q", header)[0])
                count += masked(data) == file.read(4)
        yield count


def tfrecord_values(folder: Path) -> Iterator[bytes]:
    for path in folder.iterdir():
        with path.open("rb") as file:
            while header := file.read(12):
                if masked(data := file.read(struct.unpack_from("<Q", header)[0])) == file.read(4):
                    yield data


def read_tfrecord_shuffled(size: int, folder: Path) -> Iterator[int]:
    for path in folder.iterdir():
        order = np.random.default_rng(0).permutation(path.stat().st_size // (size + 16))
        with path.open("rb") as file:
            records = (
                os.pread(file.fileno(), size + 4, n * (size + 16) + 12) for n in order.tolist()
            )
            yield sum(masked(record[:size]) == record[size:] for record in records)


def shuffled_values(size: int, folder: Path) -> Iterator[bytes]:
    for path in folder.iterdir():
        order = np.random.default_rng(0).permutation(path.stat().st_size // (size + 16))
        with path.open("rb") as file:
            for start in (order * (size + 16) + 12).tolist():
                record = os.pread(file.fileno(), size + 4, start)
                if masked(data := record[:size]) == record[size:]:
                    yield data


def write_tar(size: int, folder: Path, scale: float) -> None:
    total = TOTAL_BYTES * scale / SHARDS * size / (size + 2000)
    for shard in range(SHARDS):
        with tarfile.open(folder / f"{shard}.tar", "w") as archive:
            for number, blob in enumerate(blobs(size, total)):
                for extension, data in (("jpg", blob), ("cls", b"%d" % (number % 1000))):
                    member = tarfile.TarInfo(f"{number:08}.{extension}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))


def read_tar(folder: Path) -> Iterator[int]:
    for path in folder.iterdir():
        with tarfile.open(path) as archive:
            yield sum(bool(archive.extractfile(member).read()) for member in archive) // 2


def tar_values(folder: Path) -> Iterator[tuple[str, bytes, bytes]]:
    for path in folder.iterdir():
        with tarfile.open(path) as archive:
            members = iter(archive)
            for pair in zip(members, members, strict=True):
                yield pair[0].name[:-4], *(archive.extractfile(each).read() for each in pair)


def in_columns(read: Callable[[Path], Iterator[Any]]) -> Callable[[Path, int], Iterator[Any]]:
    """`values` from a pass that gives one tuple at a time."""

    def values(folder: Path, size: int) -> Iterator[Any]:
        records = endless(read, folder)
        while True:
            columns = zip(*islice(records, size), strict=True)
            yield tuple(np.fromiter(column, object, size) for column in columns)

    return values


def write_lmdb(size: int, folder: Path, scale: float) -> None:
    with lmdb.open(str(folder), 1 << 36, sync=False) as env, env.begin(write=True) as txn:
        for number, blob in enumerate(blobs(size, TOTAL_BYTES * scale)):
            txn.put(b"%08d" % number, blob, append=True)


def read_lmdb(folder: Path) -> Iterator[int]:
    with lmdb.open(str(folder), readonly=True, lock=False) as env, env.begin() as txn:
        yield sum(1 for _ in txn.cursor())


def lmdb_values(folder: Path) -> Iterator[tuple[bytes, bytes]]:
    with lmdb.open(str(folder), readonly=True, lock=False) as env, env.begin() as txn:
        yield from txn.cursor()


def write_fixed(size: int, folder: Path, scale: float) -> None:
    with (folder / "records").open("wb") as file:
        file.writelines(blobs(size, TOTAL_BYTES * scale))


def read_fixed(size: int, folder: Path) -> Iterator[int]:
    with (folder / "records").open("rb") as file:
        yield sum(1 for _ in iter(partial(file.read, size), b""))


def fixed_values(size: int, folder: Path) -> Iterator[bytes]:
    with (folder / "records").open("rb") as file:
        yield from iter(partial(file.read, size), b"")


def write_images(folder: Path, scale: float) -> None:
    for number, blob in enumerate(blobs(LARGE, 2 * TOTAL_BYTES * scale)):
        (folder / str(number % 10)).mkdir(exist_ok=True)
        (folder / str(number % 10) / f"{number}.jpg").write_bytes(blob)


def read_images(folder: Path) -> Iterator[int]:
    paths = sorted(folder.glob("*/*.jpg"))
    while True:
        yield sum(bool(path.read_bytes()) for path in paths)


def image_values(folder: Path) -> Iterator[bytes]:
    return map(Path.read_bytes, cycle(sorted(folder.glob("*/*.jpg"))))


def shuffled(source: Callable[[Path], fl.Dataset]) -> Callable[[Path], fl.Dataset]:
    return lambda folder: source(folder).shuffle()


def cases_of(label: str, size: int, batch_size: int) -> dict[str, Case]:
    records = Case(
        partial(write_tfrecord, size),
        fl.Dataset.from_tfrecord,
        read_tfrecord,
        listed(tfrecord_values),
        batch_size,
        True,
    )
    fixed = partial(fl.Dataset.from_fixed_length, record_bytes=size)
    return {
        f"tfrecord-{label}": records,
        f"tfrecord-{label}-shuffled": records._replace(
            dataset=shuffled(records.dataset),
            bare=partial(read_tfrecord_shuffled, size),
            values=listed(partial(shuffled_values, size)),
            in_tfdata=False,
        ),
        f"webdataset-{label}": Case(
            partial(write_tar, size),
            fl.Dataset.from_webdataset,
            read_tar,
            in_columns(tar_values),
            batch_size,
        ),
        f"lmdb-{label}": Case(
            partial(write_lmdb, size),
            fl.Dataset.from_lmdb,
            read_lmdb,
            in_columns(lmdb_values),
            batch_size,
        ),
        f"fixed-{label}": Case(
            partial(write_fixed, size),
            fixed,
            partial(read_fixed, size),
            listed(partial(fixed_values, size)),
            batch_size,
            True,
        ),
    }


CASES = {
    **cases_of("small", SMALL, 1024),
    **cases_of("large", LARGE, 32),
    "image-folder": Case(
        write_images, fl.Dataset.from_image_folder, read_images, listed(image_values), 32, True
    ),
}
