import cv2
import numpy as np
import pytest

import feedline as fl
from feedline.primitives.image.pictures import Box, Undecoded
from feedline.sources import jpeg_parts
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


@pytest.fixture(autouse=True)
def however_small(monkeypatch):
    monkeypatch.setattr(jpeg_parts, "_LEAST_BYTES", 0)
    monkeypatch.setattr(jpeg_parts, "_LEAST_BYTES_FOR_NEW_TABLES", 0)


def test_a_file_is_decoded_whole_where_that_is_faster(monkeypatch):
    monkeypatch.undo()
    common, own = (encoded(picture(400, 520, 7), quality=90, optimize=o) for o in (False, True))
    decode_later(common)
    found = [isinstance(decode_later(data), Undecoded) for data in (FILES["4:2:0"], common, own)]
    assert found == [False, True, False]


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


LARGE = picture(400, 520)
IN_LANES = [
    encoded(LARGE, quality=90),
    encoded(LARGE, quality=100, subsampling=0, optimize=True),
    encoded(LARGE, quality=95, restart_marker_rows=9),
    encoded(LARGE[..., 0], quality=90),
    encoded(LARGE, quality=70, keep_rgb=True),  # its blocks all have the same tables
    encoded(np.vstack([np.full((1500, 520, 3), 255, np.uint8), LARGE])),
]


@pytest.mark.parametrize("data", IN_LANES, ids=range(len(IN_LANES)))
def test_a_scan_that_is_long_enough_for_lanes(data):
    whole, later = fl.image.decode(data), decode_later(data)
    assert isinstance(later, Undecoded) and len(data) > 20_000
    for box in [Box(0, 0, *whole.shape[:2]), *boxes(whole.shape, np.random.default_rng(0), 10)]:
        assert np.array_equal(later.part(box), box.of(whole)), box


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_crop_is_decoded_at_the_least_scale_that_it_needs(format):
    data = encoded(LARGE, format, orientation=6)
    for size, by in ((40, 8), (51, 4), (101, 2), (300, 1)):
        options = {"scale": (1, 1), "ratio": (400 / 520,) * 2, "seed": 0}
        found = fl.image.decode_random_resized_crop(data, size, **options)
        assert np.array_equal(found, fl.image.resize(fl.image.decode(data, reduce=by), size))
    for seed in range(5):
        exact = fl.image.random_resized_crop(fl.image.decode(data), 16, seed=seed)
        found = fl.image.decode_random_resized_crop(data, 16, seed=seed)
        assert np.abs(found.astype(int) - exact).mean() < 6


def damaged(rng, files):
    data = bytearray(files[rng.integers(len(files))])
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


@pytest.mark.parametrize(("files", "count"), [(list(FILES.values()), 1500), (IN_LANES, 300)])
def test_damage_gives_the_same_pixels_or_the_same_failure(files, count):
    rng, deferred = np.random.default_rng(1), 0
    for _ in range(count):
        data = damaged(rng, files)
        if isinstance(size := outcome(fl.image.size_of, data), np.ndarray) and size.prod() > 1e6:
            continue
        whole, later = outcome(fl.image.decode, data), outcome(decode_later, data)
        if isinstance(later, Undecoded):
            deferred += 1
            (box,) = boxes(whole.shape, rng, 1)
            whole, later = box.of(whole), later.part(box)
        assert np.array_equal(whole, later)
    assert count / 8 < deferred < count * 2 / 3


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
        (["lambda d: fl.image.decode_random_resized_crop(d, (9, 20))"], True),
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


def test_slices_change_no_result_and_keep_failures_in_place():
    files = [IN_LANES[0], b"", *FILES.values(), IN_LANES[0][:-300]] * 3
    resized = "lambda d: fl.image.random_flip(fl.image.resize(fl.image.decode(d), 80))"
    pairs = fl.Dataset.from_list(files).enumerate().map(f"lambda n, d: (n, ({resized})(d))")
    dataset = pairs.ignore_errors().with_options(auto_cache=False)
    assert "work_in_slices" in dataset.explain()
    found = list(dataset)
    np.testing.assert_equal(found, list(dataset.with_options(optimize=False)))
    assert len(found) == len(files) - 6
