import cv2
import numpy as np
import pytest

import feedline as fl
from feedline.primitives.image.pictures import Box, Undecoded
from feedline.sources.jpeg_parts import decode_later
from tests.support.pictures import encoded, picture

PIXELS = picture(131, 99)
UPRIGHT_CHROMA = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440]
FILES = {
    "4:2:0": encoded(PIXELS),
    "4:2:2": encoded(PIXELS, subsampling=1),
    "4:4:4": encoded(PIXELS, subsampling=0, quality=100),
    "4:4:0": cv2.imencode(".jpg", PIXELS, UPRIGHT_CHROMA)[1].tobytes(),
    "rgb": encoded(PIXELS, keep_rgb=True),
    "grey": encoded(PIXELS[..., 0], subsampling=2),
    "own tables": encoded(PIXELS, optimize=True, quality=97),
    "flat": encoded(np.zeros((64, 65, 3), np.uint8), optimize=True),
    "coarse": encoded(PIXELS, quality=20),
    "restarts": encoded(PIXELS, restart_marker_blocks=3),
} | {f"turned {n}": encoded(PIXELS, orientation=n) for n in range(2, 9)}


def boxes(shape, rng, count):
    """Many lie on an edge, or are a few pixels wide."""
    for _ in range(count):
        lengths = [min(rng.choice([1, 2, 3, rng.integers(1, n), n]), n) for n in shape[:2]]
        room = np.subtract(shape[:2], lengths)
        yield Box(*map(int, [*(rng.choice([0, n, rng.integers(n + 1)]) for n in room), *lengths]))


@pytest.mark.parametrize("kind", FILES)
def test_a_part_has_the_pixels_of_the_whole(kind):
    rng = np.random.default_rng(0)
    for options in ((3, 1), (3, 2), (3, 4), (3, 8), (1, 1), (4, 2)):
        whole, later = fl.image.decode(FILES[kind], *options), decode_later(FILES[kind], *options)
        assert isinstance(later, Undecoded) and later.shape == whole.shape
        for box in boxes(whole.shape, rng, 40):
            assert np.array_equal(later.part(box), box.of(whole)), (options, box)


def damaged(rng):
    data = bytearray(FILES[rng.choice(list(FILES))])
    at = rng.integers(min(700, len(data)) if rng.random() < 0.5 else len(data))
    match rng.integers(4):
        case 0:
            data[at] ^= 1 << rng.integers(8)
        case 1:
            data[at] = rng.choice([0, 1, 17, 255])
        case 2:
            data[at : at + rng.integers(4)] = rng.bytes(rng.integers(4))
        case 3:
            data[at:] = rng.choice([b"", b"\xff\xd9"])
    return bytes(data)


def outcome(decode, data):
    try:
        return decode(data)
    except fl.DataError as error:
        return str(error)


def test_damage_gives_the_same_pixels_or_the_same_failure():
    rng, deferred = np.random.default_rng(1), 0
    for _ in range(1500):
        data = damaged(rng)
        if isinstance(size := outcome(fl.image.size_of, data), np.ndarray) and size.prod() > 1e6:
            continue
        whole, later = outcome(fl.image.decode, data), outcome(decode_later, data)
        if isinstance(later, Undecoded):
            deferred += 1
            (box,) = boxes(whole.shape, rng, 1)
            whole, later = box.of(whole), later.part(box)
        assert np.array_equal(whole, later)
    assert 200 < deferred < 1000


DECODE = "lambda d: {'image': fl.image.decode(d), 'n': len(d)}"


@pytest.mark.parametrize(
    ("functions", "fires"),
    [
        (["lambda d: fl.image.random_resized_crop(fl.image.decode(d), 24)"], True),
        (["lambda d: fl.image.crop(fl.image.decode(d, reduce=2), 1, 2, 20, 20)"], True),
        ([DECODE, "lambda r: [fl.image.random_crop(r['image'], 9) for _ in 'ab']"], True),
        (
            [DECODE, "lambda r: (r['n'], r['image'])", "lambda n, x: fl.image.center_crop(x, 60)"],
            True,
        ),
        (
            [
                "lambda d: (fl.image.decode(d), fl.image.decode(d, 1))",
                "lambda x, m: fl.image.random_crop(x, 9, mask=m)",
            ],
            True,
        ),
        ([DECODE], False),
        ([DECODE, "lambda r: {**r, 'crop': fl.image.random_crop(r['image'], 9)}"], False),
        ([DECODE, "lambda r: fl.image.random_crop(r['image'], 9) - r['image'].min()"], False),
    ],
)
def test_the_rule_changes_no_result(functions, fires):
    good = [*FILES.values(), encoded(PIXELS, progressive=True), encoded(PIXELS, "PNG")]
    cut_short = [good[0][:-300], good[0][:-300] + b"\xff\xd9"]
    dataset = fl.Dataset.from_list(good + cut_short + good)
    for fn in functions:
        dataset = dataset.map(fn)
    assert ("decode_only_crops" in dataset.explain()) == fires
    results, messages = [], []
    for optimize in (True, False):
        results.append(list(dataset.ignore_errors().with_options(optimize=optimize)))
        with pytest.raises(fl.DataError, match=r"step 2.*cut short") as caught:
            list(dataset.skip(len(good)).with_options(optimize=optimize))
        messages.append(str(caught.value))
    np.testing.assert_equal(*results)
    assert messages[0] == messages[1] and len(results[0]) >= 2 * len(good) - 2
