"""Writes the seeded data. TensorFlow writes the records, so Feedline reads genuine ones."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.definitions.operator_cases import SIZES
from benchmarks.definitions.workloads import CLICK_DTYPES, FLOATS, INTS
from benchmarks.peers.make_media import documents, jpegs

SHARDS = 8  # rows are dealt to them in turn


def write_records(folder: Path, records: Iterable[bytes]) -> None:
    folder.mkdir(parents=True)
    rows = list(records)
    for shard in range(SHARDS):
        with tf.io.TFRecordWriter(str(folder / f"part-{shard}.tfrecord")) as writer:
            for record in rows[shard::SHARDS]:
                writer.write(record)


def write_lines(folder: Path, suffix: str, header: list[str], lines: list[str]) -> None:
    folder.mkdir(parents=True)
    for shard in range(SHARDS):
        text = "".join(f"{line}\n" for line in header + lines[shard::SHARDS])
        (folder / f"part-{shard}.{suffix}").write_text(text)


def example(**features: list[Any]) -> bytes:
    message = tf.train.Example()
    for name, values in features.items():
        kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
        getattr(message.features.feature[name], kind).value.extend(values)
    return bytes(message.SerializeToString(deterministic=True))


def clicks(out: Path, rng: np.random.Generator, count: int) -> None:
    labels = (rng.random(count) < 0.25).astype(int).tolist()
    floats = rng.lognormal(2, 1.5, (count, len(FLOATS))).round(3).tolist()
    highs = np.geomspace(10, 2**32, len(INTS)).astype(np.int64)
    ints = rng.integers(0, highs, (count, len(INTS))).tolist()
    rows = [[label, *f, *i] for label, f, i in zip(labels, floats, ints, strict=True)]
    lines = [",".join(map(str, row)) for row in rows]
    write_lines(out / "csv", "csv", [",".join(CLICK_DTYPES)], lines)
    features = ({n: [v] for n, v in zip(CLICK_DTYPES, row, strict=True)} for row in rows)
    write_records(out / "examples", (example(**row) for row in features))


def sequences(out: Path, rng: np.random.Generator, count: int) -> None:
    lengths = rng.lognormal(np.log(120), 0.8, count).clip(1, 1024).astype(int)
    rows = (example(tokens=rng.integers(1, 50000, (n,)).tolist()) for n in lengths)
    write_records(out / "sequences", rows)


def arrays(out: Path, rng: np.random.Generator, count: int) -> None:
    images = rng.integers(0, 256, (count, 32, 32, 3), dtype=np.uint8)
    np.savez(out / "arrays.npz", images=images, labels=rng.integers(10, size=count))


def pictures(folder: Path, rng: np.random.Generator, sizes: list[tuple[int, int]]) -> None:
    """As records, and as files in a folder for each label."""
    rows = [(data, int(rng.integers(10))) for data in jpegs(rng, sizes)]
    write_records(folder, (example(image=[data], label=[label]) for data, label in rows))
    for number, (data, label) in enumerate(rows):
        (place := folder / "tree" / str(label)).mkdir(parents=True, exist_ok=True)
        (place / f"{number:06}.jpg").write_bytes(data)


def images(out: Path, rng: np.random.Generator, count: int) -> None:
    sides = rng.integers(334, 417, count).tolist()
    pictures(out / "images", rng, [(500, s) if rng.random() < 0.75 else (s, 500) for s in sides])


def photos(out: Path, rng: np.random.Generator, count: int) -> None:
    pictures(out / "photos", rng, [(2048, 1536)] * count)


def tokens(out: Path, rng: np.random.Generator, count: int) -> None:
    write_lines(out / "tokens", "jsonl", [], documents(rng, count))


def workloads(out: Path, rng: np.random.Generator, scale: float) -> None:
    counts = {
        clicks: 48000,
        sequences: 32000,
        arrays: 20000,
        images: 1800,
        photos: 160,
        tokens: 16000,
    }
    for write, count in counts.items():
        write(out, rng, max(SHARDS, round(count * scale)))


def operators(out: Path, rng: np.random.Generator, scale: float) -> None:
    for name, size in SIZES.items():
        count = round(size.count * scale)
        lines = [rng.bytes(4 * size.width).hex() for _ in range(count)]
        write_lines(out / name / "text", "txt", [], lines)
        rows = enumerate(rng.random((count, size.width)).tolist())
        write_records(out / name / "records", (example(label=[i], values=v) for i, v in rows))


if __name__ == "__main__":
    kind, folder, seed, scale = sys.argv[1:]
    maker = {"workloads": workloads, "operators": operators}[kind]
    maker(Path(folder), np.random.default_rng(int(seed)), float(scale))
