"""tf.data's side of the benchmark of the sources."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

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


CASES: dict[str, Callable[[Path, int], tf.data.Dataset]] = {
    "csv-numbers": partial(csv, whole_lines=True),
    "csv-text": partial(csv, whole_lines=True),
    "csv-quoted": partial(csv, whole_lines=False),
}
"""Each gives endless batches from a case's folder."""


def batches(case: str, data: str, batch_size: int) -> Batches:
    yield from CASES[case](Path(data), batch_size).prefetch(tf.data.AUTOTUNE)
