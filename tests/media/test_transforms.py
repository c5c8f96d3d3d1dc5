import colorsys

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy import ndimage

import feedline as fl
from feedline.primitives.image.tensors import _Normalizer
from tests.support.calling import assert_equal, in_every_way
from tests.support.pictures import picture

PIXELS = picture()
PLACES = np.dstack(np.mgrid[:75, :101]).astype(np.float32)
"""Each pixel holds its own row and column."""


def distance(a, b):
    assert np.shape(a) == np.shape(b)
    return np.abs(np.asarray(a, float) - b).max()


@pytest.mark.parametrize("size", [(30, 40), (150, 130), (20, 160)])
def test_resize(size):
    for name in ("bilinear", "bicubic"):
        expected = Image.fromarray(PIXELS).resize(size[::-1], Image.Resampling[name.upper()])
        assert distance(fl.image.resize(PIXELS, size, interpolation=name), expected) <= 1
    zoom = (size[0] / 75, size[1] / 101, 1)
    plain = ndimage.zoom(PIXELS.astype(float), zoom, order=1, grid_mode=True, mode="nearest")
    assert distance(fl.image.resize(PIXELS, size, antialias=False), plain) <= 1
    assert distance(fl.image.resize(PIXELS.astype("f4"), size, antialias=False), plain) < 0.01
    assert distance(fl.image.resize(PIXELS.astype("f4"), size), fl.image.resize(PIXELS, size)) < 1.1
    assert fl.image.resize(PIXELS[..., :1], size).shape == (*size, 1)


def test_resize_can_keep_the_ratio():
    pictures = [PIXELS, PIXELS.swapaxes(0, 1)]
    found = in_every_way("lambda x: fl.image.resize(x, 30, keep_ratio=True)", pictures)
    assert [each.shape for each in found] == [(30, 40, 3), (40, 30, 3)]


@pytest.mark.parametrize("size", [(12, 10), (75, 101)])
def test_exact_functions_agree_with_numpy(size):
    pictures = [picture(*size, seed) for seed in range(5)]
    top, left = (size[0] - 6) // 2, (size[1] - 5) // 2
    for call, plainly in {
        "crop(x, 1, x[0, 0, 0] % 3, 4, 5)": lambda x: x[1:5, x[0, 0, 0] % 3 :][:, :5],
        "center_crop(x, (6, 5))": lambda x: x[top : top + 6, left : left + 5],
        "flip(x)": np.fliplr,
        "flip(x, vertical=True)": np.flipud,
        "pad(x, (1, 2), fill=9)": lambda x: np.pad(x, [(1, 1), (2, 2), (0, 0)], constant_values=9),
        "pad(x, 3, 'reflect')": lambda x: np.pad(x, [(3, 3), (3, 3), (0, 0)], "reflect"),
        "to_chw(x)": lambda x: x.transpose(2, 0, 1),
        "to_hwc(x)": lambda x: x.transpose(1, 2, 0),
    }.items():
        assert_equal(
            in_every_way(f"lambda x: fl.image.{call}", pictures), [*map(plainly, pictures)]
        )


@pytest.mark.parametrize("sizes", [[(8, 8)] * 9, [(200, 200)] * 20, [(9, 8), (200, 120)] * 3])
def test_normalize(sizes):
    pictures = [picture(*size, seed) for seed, size in enumerate(sizes)]
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    for given, layout in (("x", "HWC"), ("x", "CHW"), ("x / 255", "HWC"), ("x[None]", "CHW")):
        text = f"lambda x: fl.image.normalize({given}, {mean}, {std}, {layout!r})"
        for pixels, found in zip(pictures, in_every_way(text, pictures), strict=True):
            expected = (pixels / 255 - mean) / std
            assert found.dtype == np.float32
            found = found[0] if found.ndim == 4 else found
            assert distance(found if layout == "HWC" else found.transpose(1, 2, 0), expected) < 1e-6


def test_kept_batches_are_never_written_again():
    pictures = fl.Dataset.range(120).map(lambda i: np.full((200, 200, 3), i, np.uint8))
    batches = pictures.map(lambda x: fl.image.normalize(x, 0, 1 / 255)).batch(10)
    kept = [batch[:1] for i, batch in enumerate(batches) if i % 3 == 0]
    assert [set(np.unique(batch.round())) for batch in kept] == [{0}, {30}, {60}, {90}]


@pytest.mark.parametrize("size", [(9, 8), (75, 101)])
def test_random_crops_and_flips_are_uniform_and_the_same_in_any_block(size):
    places, wanted = PLACES[: size[0], : size[1]], (size[0] - 2, size[1] - 3)
    text = (
        f"lambda x, s: fl.image.random_flip(fl.image.random_crop(x, {wanted}, seed=s), seed=s+999)"
    )
    found = in_every_way(text, [(places, seed) for seed in range(360)])
    by_calls = (fl.image.random_crop(places, wanted, seed=seed) for seed in range(360))
    assert_equal(found, [fl.image.random_flip(x, seed=s + 999) for s, x in enumerate(by_calls)])
    corners, counts = np.unique([x.min((0, 1)) for x in found], axis=0, return_counts=True)
    assert len(corners) == 12 and counts.min() > 15
    assert 150 < sum(x[0, 0, 1] > x[0, 1, 1] for x in found) < 210


def test_random_resized_crops_cover_their_ranges():
    text = "lambda x: fl.image.random_resized_crop(x, 101, interpolation='nearest')"
    crops = in_every_way(text, [PLACES] * 200)
    heights, widths = np.array([x[-1, -1] - x[0, 0] + 1 for x in crops]).T
    shares, ratios = heights * widths / (75 * 101), widths / heights
    assert 0.07 < shares.min() < 0.12 and shares.max() > 0.8 and 0.38 < shares.mean() < 0.48
    assert 0.72 < ratios.min() < 0.8 and 1.28 < ratios.max() < 1.39
    line = fl.image.random_resized_crop(PLACES[:3], 4, scale=(0.9, 1), seed=0, antialias=False)
    assert line[0, :, 1].tolist() == [48, 49, 50, 51]


def test_draws_differ_by_element_and_epoch_also_in_opaque_functions():
    @fl.function(rng=True)
    def opaque(x, rng):
        return fl.image.random_crop(x, 1)

    for fn in (opaque, lambda x: fl.image.random_crop(x, 1)):
        dataset = fl.Dataset.from_tensors(PLACES).repeat(50).map(fn).batch(50)
        first, second, again = (next(dataset.iterate(epoch=epoch)) for epoch in (0, 1, 0))
        assert len(np.unique(first, axis=0)) > 45
        assert (first == again).all() and (first != second).any()


@pytest.mark.parametrize(
    "call",
    [
        "random_crop(x, 20",
        "random_flip(x",
        "random_resized_crop(x, 40, False",
        "resize(x, 40, False",
    ],
)
def test_a_mask_follows_its_image(call):
    labels = np.arange(75 * 101).reshape(75, 101)
    for image, mask in in_every_way(
        f"lambda x, m: fl.image.{call}, mask=m)", [(PLACES, labels)] * 9
    ):
        assert mask.dtype == np.int64
        assert distance(np.dstack(np.divmod(mask, 101)), image) <= 0.501
    with pytest.raises(fl.DataError, match="the mask's size"):
        fl.image.random_crop(PLACES, 20, seed=1, mask=labels[1:])


def test_a_mask_has_its_own_padding():
    image, mask = fl.image.pad(PIXELS, 1, fill=7, mask_fill=-1, mask=np.ones((75, 101), int))
    assert (image[0, 0, 0], mask[0, 0], mask[1, 1]) == (7, -1, 1)


@pytest.mark.parametrize("factor", [0.0, 0.6, 1.7])
def test_colours_agree_with_pillow(factor):
    for name, kind in (("brightness",) * 2, ("contrast",) * 2, ("saturation", "color")):
        expected = getattr(ImageEnhance, kind.title())(Image.fromarray(PIXELS)).enhance(factor)
        (found,) = in_every_way(f"lambda x: fl.image.adjust_color(x, {name}={factor})", [PIXELS])
        assert distance(found, expected) <= 2
        jittered = fl.image.color_jitter(PIXELS, **{name: (factor, factor)}, seed=3)
        assert (jittered == found).all()
    assert distance(fl.image.to_gray(PIXELS)[..., 0], Image.fromarray(PIXELS).convert("L")) <= 1


@pytest.mark.parametrize("turns", [-0.3, 0.1, 0.5])
def test_hue_agrees_with_colorsys(turns):
    pixels = (PIXELS[::5, ::5] / 255).astype(np.float32)
    hsv = (colorsys.rgb_to_hsv(*pixel) for pixel in pixels.reshape(-1, 3).tolist())
    expected = [colorsys.hsv_to_rgb((h + turns) % 1, s, v) for h, s, v in hsv]
    assert distance(fl.image.adjust_color(pixels, hue=turns).reshape(-1, 3), expected) < 1e-4


def test_floats_up_to_255_are_not_clipped_to_white():
    with pytest.raises(fl.DataError, match="float pixels run from 0 to 1"):
        fl.image.color_jitter(PIXELS.astype(np.float32), 0.4, seed=0)
    floats = fl.Dataset.from_list([np.full((4, 4, 3), most, np.float32) for most in (1, 255)] * 9)
    assert len(list(floats.map("lambda x: fl.image.color_jitter(x, 0.4)").ignore_errors())) == 9


def test_jitter_spans_its_range():
    grey = np.full((2, 2, 3), 100, np.uint8)
    found = in_every_way("lambda x: fl.image.color_jitter(x, 0.4, 0.4, 0.4, 0.1)", [grey] * 200)
    assert 60 <= np.min(found) < 65 and 135 < np.max(found) <= 140


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("decode(x)", "bytes of one file"),
        ("resize(b'jpeg', 8)", "call fl.image.decode first"),
        ("resize(x, 0)", "`size` must be an integer of at least 1"),
        ("resize(x, 0.5)", "`size` must be an integer"),
        ("resize(x, 50000)", "the limit is"),
        ("resize(x.astype(np.int64), 8)", "interpolation='nearest'"),
        ("random_flip(x[None])", "before `batch`"),
        ("random_resized_crop(x, 8, scale=(0.5, 0.1))", "`scale` must be"),
        ("normalize(x, [1, 2], 1)", "`mean` has 2 values"),
        ("normalize(x, 0, 0)", "must not be zero"),
        ("random_crop(x, 8, 8)", "too many positional"),
        ("random_flip(x, 0.3)", "`vertical` must be"),
        ("pad(x / 255, 1, fill=(0.1, 0.2))", "`fill` must be one number"),
        ("color_jitter(x, hue=0.7)", "`hue` must be"),
        ("rezise(x, 8)", "did you mean fl.image.resize"),
    ],
)
def test_wrong_calls_are_refused_when_the_pipeline_is_built(call, message):
    with pytest.raises(fl.SpecError, match=message):
        fl.Dataset.from_list([PIXELS]).map(f"lambda x: fl.image.{call}")


@pytest.mark.parametrize("name", ["center_crop", "random_crop"])
def test_a_crop_that_does_not_fit_fails_its_element(name):
    crops = fl.Dataset.from_list([PIXELS[:9], PIXELS]).map(f"lambda x: fl.image.{name}(x, 10)")
    assert len(list(crops.ignore_errors())) == 1
    with pytest.raises(fl.DataError, match="resize or pad it first"):
        list(crops)


@pytest.mark.parametrize("shape", [(5, 7, 3), (31, 200, 1), (6, 9), (0, 4, 3)])
def test_normalize_without_arguments_divides_by_255(shape):
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    (batch,) = fl.Dataset.from_list([pixels] * 3).map(lambda x: fl.image.normalize(x)).batch(3)
    np.testing.assert_allclose(batch, np.stack([pixels / 255] * 3), rtol=1e-6)


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("mean", [0.4, [0.1, 0.5, 0.7]])
def test_large_batches_are_normalized_to_the_same_bits_as_single_pictures(layout, mean):
    pixels = np.random.default_rng(0).integers(256, size=(48, 101, 131, 3), dtype=np.uint8)
    fn = f"lambda x: fl.image.normalize(x[:, ::-1], {mean}, 0.3, {layout!r})"
    (batch,) = fl.Dataset.from_tensor_slices(pixels).map(fn).batch(48)
    singles = [fl.image.normalize(x[:, ::-1], mean, 0.3, layout) for x in pixels]
    np.testing.assert_array_equal(batch, singles)
    whole = _Normalizer(pixels[0], mean, 0.3, layout).stacked(pixels[:, :, ::-1])
    np.testing.assert_array_equal(whole, singles)


@pytest.mark.parametrize("shape", [(32, 32, 3), (7, 13, 3)])
@pytest.mark.parametrize("scale", ["x", "x.astype('float32') / 255"])
def test_small_pictures_are_jittered_alike_in_any_block(shape, scale):
    pixels = np.random.default_rng(0).integers(256, size=(300, *shape), dtype=np.uint8)
    fn = f"lambda x: fl.image.color_jitter({scale}, 0.4, 0.4, (0.5, 1.5), 0.1)"
    ds = fl.Dataset.from_tensor_slices(pixels).map(fn).with_options(seed=3)
    np.testing.assert_array_equal(list(ds), list(ds.with_options(max_block_rows=1)))
