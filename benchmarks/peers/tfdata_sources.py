"""tf.data's side of the benchmark of the sources."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.harness.job import Batches


def csv(folder: Path, batch_size: int, whole_lines: bool) -> tf.data.Dataset:
    """Parsing a batch of lines is the faster way, but it cannot take a quoted line end."""
    path = str(folder / "table.csv")
    dtypes = {"i": tf.int64, "f": tf.float64, "s": tf.string}
    with Path(path).open() as file:
        fields = [tf.constant([], dtypes[name.strip('"')[0]]) for name in next(file).split(",")]
    if not whole_lines:
        return tf.data.experimental.CsvDataset(path, fields, header=True).repeat().batch(batch_size)
    lines = tf.data.TextLineDataset(path).skip(1).repeat().batch(batch_size)
    return lines.map(lambda text: tf.io.decode_csv(text, fields), tf.data.AUTOTUNE)


def load(folder: Path, batch_size: int) -> tf.data.Dataset:
    """The same rows in tf.data's own format, which it writes once, beside Feedline's."""
    own = folder / "tfdata"
    if not (own / "dataset_spec.pb").exists():
        with np.load(folder / "rows.npz") as arrays:
            tf.data.Dataset.from_tensor_slices(dict(arrays)).save(str(own))
    return tf.data.Dataset.load(str(own)).repeat().batch(batch_size)


def tfrecord(folder: Path, batch_size: int) -> tf.data.Dataset:
    paths = sorted(map(str, folder.iterdir()))
    return tf.data.TFRecordDataset(paths, buffer_size=1 << 20).repeat().batch(batch_size)


def fixed(folder: Path, batch_size: int, size: int) -> tf.data.Dataset:
    records = tf.data.FixedLengthRecordDataset(str(folder / "records"), size, buffer_size=1 << 20)
    return records.repeat().batch(batch_size)


def image_folder(folder: Path, batch_size: int) -> tf.data.Dataset:
    paths = sorted(folder.glob("*/*.jpg"))
    labels = [int(path.parent.name) for path in paths]
    listed = tf.data.Dataset.from_tensor_slices((list(map(str, paths)), labels)).repeat()
    images = listed.map(lambda path, label: (tf.io.read_file(path), label), tf.data.AUTOTUNE)
    return images.batch(batch_size)


CASES: dict[str, Callable[[Path, int], tf.data.Dataset]] = {
    "csv-numbers": partial(csv, whole_lines=True),
    "csv-text": partial(csv, whole_lines=True),
    "csv-quoted": partial(csv, whole_lines=False),
    "load-rows": load,
    "load-images": load,
    "tfrecord-small": tfrecord,
    "tfrecord-large": tfrecord,
    "fixed-small": partial(fixed, size=200),
    "fixed-large": partial(fixed, size=100_000),
    "image-folder": image_folder,
}
"""Each gives endless batches from a case's folder."""


def batches(case: str, data: str, batch_size: int) -> Batches:
    yield from CASES[case](Path(data), batch_size).prefetch(tf.data.AUTOTUNE)
