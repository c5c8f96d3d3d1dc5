"""The steps of the picture workloads in TensorFlow, for one record."""

import math
from collections.abc import Callable

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.definitions.workloads import BIAS, GAIN, SIDE

FEATURES = {
    "image": tf.io.FixedLenFeature([], tf.string),
    "label": tf.io.FixedLenFeature([], tf.int64),
}


def crop_box(shape: Tensor) -> Tensor:
    """Top, left, height and width. The ten tries are made at once."""
    size = tf.cast(shape[:2], tf.float32)
    area = tf.reduce_prod(size) * tf.random.uniform([10, 1], 0.08, 1)
    ratios = tf.exp(tf.random.uniform([10, 1], -1, 1) * [-math.log(4 / 3), math.log(4 / 3)])
    tries = tf.concat([tf.round(tf.sqrt(area * ratios)), [size]], 0)
    crop = tries[tf.where(tf.reduce_all(tries <= size, 1))[0, 0]]
    corner = tf.minimum(tf.random.uniform([2]) * (size - crop + 1), size - crop)
    return tf.cast(tf.concat([corner, crop], 0), tf.int32)


def finished(crop: Tensor) -> Tensor:
    return tf.image.random_flip_left_right(tf.image.resize(crop, [SIDE, SIDE])) * GAIN + BIAS


def decoded(record: Tensor) -> tuple[Tensor, Tensor]:
    row = tf.io.parse_single_example(record, FEATURES)
    return tf.io.decode_jpeg(row["image"], 3), row["label"]


def augmented(image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
    top, left, height, width = tf.unstack(crop_box(tf.shape(image)))
    return finished(image[top : top + height, left : left + width]), label


def plain(record: Tensor) -> tuple[Tensor, Tensor]:
    return augmented(*decoded(record))


def tuned(record: Tensor, reduced: bool) -> tuple[Tensor, Tensor]:
    """Decodes only the crop; if `reduced`, at the least scale that leaves it `SIDE` pixels."""
    row = tf.io.parse_single_example(record, FEATURES)
    box = crop_box(tf.image.extract_jpeg_shape(row["image"]))

    def decoder(by: int) -> Callable[[], Tensor]:
        return lambda: tf.io.decode_and_crop_jpeg(row["image"], box // by, 3, ratio=by)

    if not reduced:
        return finished(decoder(1)()), row["label"]
    fits = tf.reduce_min(box[2:]) >= tf.constant([2, 4, 8]) * SIDE
    crop = tf.switch_case(tf.reduce_sum(tf.cast(fits, tf.int32)), [*map(decoder, (1, 2, 4, 8))])
    return finished(crop), row["label"]
