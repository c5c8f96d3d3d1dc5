"""The server's side of a cluster, with a second plan in this process for a worker."""

import numpy as np
import pytest

import feedline as fl
from tests.support.pictures import encoded, picture


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "class").mkdir()
    for number in range(12):
        (tmp_path / f"class/{number}.png").write_bytes(encoded(picture(seed=number), "PNG"))
    return fl.Dataset.from_image_folder(str(tmp_path))


def on_a_cluster(ds):
    """The dataset, and the size of each task that it sends."""
    server, worker, sizes = ds.with_options(), ds.with_options(), []

    def send(part, packet, check):
        sizes.append(len(packet.data) + sum(map(len, packet.arrays)))
        return worker.plan.for_part(part).offloading.answer(packet)

    server.plan.cluster = send
    return server, sizes


def cropped(rows):
    return rows.map(lambda row: fl.image.random_crop(fl.image.decode(row["image"]), 8))


@pytest.mark.parametrize(
    "build",
    [
        lambda rows: cropped(rows.shuffle().repeat(2)).batch(5),
        lambda rows: cropped(rows).shuffle(4).ignore_errors().batch(5),
        lambda rows: cropped(rows).filter(lambda crop: crop.mean() > 120).batch(2),
    ],
)
def test_workers_get_indices_and_do_the_reading(pictures, build):
    ds, sizes = on_a_cluster(build(pictures))
    np.testing.assert_equal(list(ds.iterate(epoch=1)), list(build(pictures).iterate(epoch=1)))
    assert 0 < max(sizes) < len(encoded(picture(), "PNG")) // 4
    assert "step 1 (from_image_folder)" in ds.explain().partition("On the cluster")[2]


def test_a_snapshot_that_the_cluster_filled_is_the_one_that_the_server_would_have(pictures):
    stored = pictures.map(lambda row: fl.image.decode(row["image"])).snapshot()
    (ds, sizes), (again, no_sizes) = on_a_cluster(stored), on_a_cluster(stored)
    for run in (ds, stored, again):
        images = list(run)
        assert len(images) == 12
        np.testing.assert_equal(images[0], picture(seed=0))
    assert sizes and not no_sizes


def test_cheap_steps_and_functions_with_state_stay_on_the_server():
    seen = []
    rows = fl.Dataset.range(9).map(lambda x: x * 2).map(lambda x: seen.append(x) or len(seen))
    ds, sizes = on_a_cluster(rows)
    assert list(ds) == list(range(1, 10)) and not sizes
    assert "On the cluster" not in ds.explain()
