"""`save` and `load`, and through them the file format."""

import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline import Dataset
from feedline.sources.snapshots import writing
from tests.support.archives import every_leaf, flip_byte
from tests.support.reading import assert_same_however_read
from tests.support.trees import arrays_of, read, tree


def trees(elements):
    return list(map(tree, elements))


@pytest.mark.parametrize("count", [1, 7, 100])
def test_every_kind_of_leaf_comes_back(tmp_path, monkeypatch, count):
    monkeypatch.setattr(writing, "BLOCK_BYTES", 30_000)
    original = every_leaf(count)
    original.save(tmp_path / "saved")
    loaded, expected = Dataset.load(tmp_path / "saved"), trees(original)
    assert (loaded.element_spec, loaded.cardinality()) == (original.element_spec, count)
    assert trees(loaded) == trees(pickle.loads(pickle.dumps(loaded))) == expected
    assert trees(loaded.shuffle(seed=1)) == trees(original.shuffle(seed=1))
    assert trees(loaded[[-1, 0, 0]]) == [expected[-1], expected[0], expected[0]]
    assert all(array.flags.writeable for array in arrays_of((loaded[0], next(iter(loaded)))))


def test_a_file_of_format_1_stays_readable():
    assert trees(Dataset.load(Path(__file__).parent / "golden")) == trees(every_leaf())


@pytest.mark.parametrize(
    "dataset",
    [
        Dataset.range(0),
        Dataset.range(5).map("lambda x: ()"),
        Dataset.range(400_000).batch(300_000),
        Dataset.range(9).map("lambda x: np.arange(x)").ragged_batch(2),
    ],
)
def test_odd_shapes_and_sizes(tmp_path, dataset):
    dataset.save(tmp_path)
    assert trees(Dataset.load(tmp_path)) == trees(Dataset.load(tmp_path)[:]) == trees(dataset)


def test_block_sizes_and_cursors_do_not_show(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "BLOCK_BYTES", 100)
    Dataset.range(20).save(tmp_path)
    assert assert_same_however_read(Dataset.load(tmp_path).node) == list(range(20))


def test_any_arrow_reader_sees_a_table(tmp_path):
    columns = {"x": [[1.0, 2.0], [3.0, 4.0]], "word": ["a", "b"]}
    Dataset.from_tensor_slices(columns).save(tmp_path)
    with pa.OSFile(str(tmp_path / "feedline.arrow")) as file:
        assert pa.ipc.open_file(file).read_all().to_pydict() == columns


def test_no_damaged_byte_changes_an_element(tmp_path):
    original = Dataset.from_tensor_slices({"x": np.arange(6), "word": list("abcdef")})
    original.save(tmp_path)
    path, refused = tmp_path / "feedline.arrow", 0
    for position in range(0, size := path.stat().st_size, 7):
        flip_byte(path, position)
        try:
            assert trees(Dataset.load(tmp_path)[:]) == trees(original)
        except (fl.SpecError, fl.RunError) as error:
            refused += "damaged" in str(error)
        flip_byte(path, position)
    assert refused > size / 7 / 3


def test_damage_ends_a_stream_after_the_good_elements(tmp_path):
    Dataset.range(3_000_000).save(tmp_path)
    flip_byte(tmp_path / "feedline.arrow", 12_000_000)
    loaded = Dataset.load(tmp_path)
    found, error = read(loaded.ignore_errors().batch(1000))
    assert isinstance(error, fl.RunError) and "feedline.arrow is damaged" in str(error)
    assert np.array_equal(np.concatenate(found), np.arange(len(found) * 1000))
    assert loaded[2_999_999] == 2_999_999  # only the batch of that row is read


def test_a_file_that_changes_under_a_reader_is_refused(tmp_path):
    Dataset.range(9).save(tmp_path)
    loaded = Dataset.load(tmp_path)
    assert loaded[3] == 3
    (tmp_path / "feedline.arrow").write_bytes(b"")
    with pytest.raises(fl.RunError, match="changed"):
        loaded[3]


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "FORMAT", 2)
    Dataset.range(3).save(tmp_path)
    with pytest.raises(fl.SpecError, match=r"format version 2.*upgrade"):
        Dataset.load(tmp_path)


def test_save_replaces_only_a_saved_dataset_and_only_when_asked(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    Dataset.range(3).save(tmp_path)
    with pytest.raises(fl.SpecError, match="overwrite=True"):
        Dataset.range(4).save(tmp_path)
    Dataset.load(tmp_path).map("lambda x: x * 2").save(tmp_path, overwrite=True)
    assert list(Dataset.load(tmp_path)) == [0, 2, 4]
    (tmp_path / "feedline.arrow").write_text("mine too")
    with pytest.raises(fl.SpecError, match="not a dataset that Feedline saved"):
        Dataset.range(4).save(tmp_path, overwrite=True)
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["mine", "mine too"]


def test_a_failed_save_leaves_the_folder_as_it_was(tmp_path):
    Dataset.range(3).save(tmp_path)
    with pytest.raises(fl.DataError, match="IndexError"):
        Dataset.range(9).map("lambda x: np.arange(5)[x]").save(tmp_path, overwrite=True)
    assert list(Dataset.load(tmp_path)) == [0, 1, 2]
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda folder: Dataset.range(3).repeat().save(folder), "never ends"),
        (lambda folder: Dataset.range(3).window(2).save(folder), "nested dataset"),
        (lambda folder: Dataset.range(3).save("s3://bucket/data"), "local folder"),
        (lambda folder: Dataset.load(folder), "holds no saved dataset"),
        (lambda folder: Dataset.range(3).repeat().snapshot(), "before repeat"),
    ],
)
def test_mistakes(tmp_path, act, message):
    with pytest.raises(fl.SpecError, match=message):
        act(tmp_path)


def test_a_server_loads_only_under_its_data_and_never_saves(client, tmp_path):
    Dataset.range(5).save(tmp_path)
    spec = json.loads(json.dumps(Dataset.load(tmp_path).to_spec()))
    assert list(client.stream(client.register(spec)["id"])) == list(range(5))
    with pytest.raises(fl.AccessError):
        client.register(
            {"steps": [{"op": "load", "folder": str(Path(__file__).parent / "golden")}]}
        )
    with pytest.raises(fl.SpecError, match="unknown op 'save'"):
        client.register({"steps": [*spec["steps"], {"op": "save", "folder": "copy"}]})


def test_a_checkpoint_follows_the_contents_and_not_the_folder(tmp_path):
    for name, start in (("a", 0), ("b", 1)):
        Dataset.range(start, start + 5).save(tmp_path / name)
    with Dataset.load(tmp_path / "a").iterate() as elements:
        next(elements)
        state = elements.state_dict()
    (tmp_path / "a").rename(tmp_path / "moved")
    assert list(Dataset.load(tmp_path / "moved").iterate(resume=state)) == [1, 2, 3, 4]
    with pytest.raises(fl.CheckpointError, match="other files"):
        Dataset.load(tmp_path / "b").iterate(resume=state)
