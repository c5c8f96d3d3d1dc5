"""A server with `--ray` on two real nodes. `test_ray.py` runs these, in order, in a namespace."""

import functools
import itertools
import json
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import feedline as fl
import feedline_service
from tests.support import functions, ray_nodes
from tests.support.pictures import encoded, picture
from tests.support.records import write_tfrecord
from tests.support.servers import ServerProcess, free_port
from tests.support.trees import read, tree
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(300)

LEFT_OUT = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
"""The CPU features that the second node's NumPy does without."""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    data, state = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("state")
    flags = ["--ray", ray_nodes.HEAD, "--functions", "tests.support.functions"]
    flags += ["--functions", "edited"]
    (data / "edited.py").write_text("def same(x):\n    return x\n")
    # Ray's sockets need a folder with a short path.
    with tempfile.TemporaryDirectory() as short, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(data), prepend=os.pathsep)
        nodes = [ray_nodes.head(Path(short))]
        try:
            with ServerProcess(data, state, *flags) as server, server.client() as client:
                nodes.append(
                    ray_nodes.member(Path(short), NPY_DISABLE_CPU_FEATURES=" ".join(LEFT_OUT))
                )
                yield SimpleNamespace(server=server, client=client, data=data, member=nodes[1])
        finally:
            for node in nodes:
                node.kill()


def served(cluster, ds, *rank, **how):
    return cluster.client.stream(cluster.client.register(ds)["id"], *rank, **how)


def outcome(elements):
    found, error = read(elements)
    return [tree(element) for element in found], error and str(error)


def test_python_functions_run_on_both_nodes(cluster):
    ds = fl.Dataset.range(10**6).map(functools.partial(functions.where, seconds=0.02)).batch(2)
    nodes = set()
    with served(cluster, ds) as stream:
        while nodes != {"head", "member"}:
            nodes.update(next(stream))
            assert "server" not in nodes


def test_a_node_that_differs_is_reported_once(cluster):
    until(lambda: not LEFT_OUT or "differs" in cluster.server.log())  # a thread writes the log
    lines = [json.loads(line) for line in cluster.server.log().splitlines() if "differs" in line]
    assert [line["differences"][:12] for line in lines] == ["CPU features"] * bool(LEFT_OUT)


def test_pictures_are_read_decoded_and_augmented_to_the_same_bytes(cluster):
    for number in range(30):
        (folder := cluster.data / "pictures" / str(number % 3)).mkdir(parents=True, exist_ok=True)
        data = encoded(picture(seed=number))
        (folder / f"{number}.jpg").write_bytes(data[:99] if number == 1 else data)
    rows = fl.Dataset.from_image_folder(str(cluster.data / "pictures")).shuffle()
    crops = rows.map(lambda row: fl.image.random_crop(fl.image.decode(row["image"]), 32))
    sound = crops.ignore_errors().repeat(2).batch(4)
    assert outcome(served(cluster, sound, epoch=3)) == outcome(sound.iterate(epoch=3))
    wanted = outcome(crops.batch(2).iterate())
    assert outcome(served(cluster, crops.batch(2))) == wanted
    assert "1.jpg" in wanted[1]
    how = {"split_at_source": True}
    assert outcome(served(cluster, sound, 1, 2, **how)) == outcome(sound.iterate(1, 2, **how))


def test_a_path_that_is_computed_on_a_node_is_confined_to_the_data(cluster, tmp_path):
    inside = write_tfrecord(cluster.data / "inside", [b"a record"])
    outside = write_tfrecord(tmp_path / "outside", [b"a record"])
    ds = fl.Dataset.from_list([inside, outside]).map(functions.records_in)
    elements, error = read(served(cluster, ds))
    assert elements == [1] and "--data" in str(error)


def test_a_node_refuses_a_module_that_differs_from_the_servers(cluster):
    steps = [{"op": "range", "stop": 4}, {"op": "map", "fn": {"call": "edited:same"}}]
    id = cluster.client.register({"steps": steps})["id"]
    (cluster.data / "edited.py").write_text("def same(x):\n    return x + 1\n")
    with pytest.raises(fl.RunError, match=r"the Ray node .* cannot build .* edited was edited"):
        list(cluster.client.stream(id))


def test_an_address_where_nothing_listens_is_refused(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(fl.SpecError, match=f"--ray {address}: .* start Ray on this machine"):
        feedline_service.serve(state=tmp_path, ray=address).__enter__()


def test_killing_a_node_mid_epoch_changes_no_byte(cluster):
    (visits := cluster.data / "visits").mkdir()
    visit = functools.partial(functions.visit, folder=str(visits), seconds=0.01)
    ds = fl.Dataset.range(10**6).shuffle(50).map(visit).batch(4)
    streams, steps = [served(cluster, ds, rank, 2) for rank in range(2)], []
    while not (visits / "member").exists():
        steps.append([next(stream) for stream in streams])
    cluster.member.kill()
    steps += itertools.islice(zip(*streams, strict=True), 40)
    for stream in streams:
        stream.close()
    got = [batch for step in steps for batch in step]
    np.testing.assert_equal(got, list(ds.take(len(got))))
    assert "failed on the Ray cluster" not in cluster.server.log()
