"""`from_files`, and patterns that match folders."""

import numpy as np
import pytest

import feedline as fl
from tests.support.reading import assert_same_by_index, assert_same_however_read


def test_each_file_is_one_element_in_the_order_given(write):
    paths = [write(data, name) for name, data in (("b", b"\x1f\x8b"), ("a", b""), ("c", b"\0"))]
    node = fl.Dataset.from_files(paths).node
    expected = [
        {"path": p, "data": d} for p, d in zip(paths, (b"\x1f\x8b", b"", b"\0"), strict=True)
    ]
    assert assert_same_however_read(node) == assert_same_by_index(node) == expected


def test_a_table_can_name_the_files(write):
    manifest = write(f"path,label\n{write('one', 'x')},1\n{write('two', 'y')},2\n", "all.csv")
    pairs = fl.Dataset.from_csv(manifest).flat_map(
        lambda row: fl.Dataset.from_files(row["path"]).map(lambda f: (f["data"], row["label"]))
    )
    assert list(fl.Dataset.from_spec(pairs.to_spec())) == [(b"one", 1), (b"two", 2)]


def test_a_failure_names_the_file_alone(write):
    failing = fl.Dataset.from_files(write("abc")).map(lambda f: np.arange(1)[len(f["data"])])
    with pytest.raises(fl.DataError, match=r"on \S+data: IndexError"):
        list(failing)


def test_a_pattern_that_matches_only_folders_stands_for_their_files(write, tmp_path):
    paths = [write("", f"day={day}/{name}") for day in (1, 2, 3) for name in ("a/b", "c")]
    write("", "day=1/_SUCCESS")
    assert list(fl.Dataset.list_files(tmp_path / "day=[12]")) == paths[:4]
    assert list(fl.Dataset.list_files(tmp_path / "day=[12]/*")) == paths[1:4:2]


def test_an_array_is_not_a_path():
    with pytest.raises(fl.SpecError, match="from_tensor_slices"):
        fl.Dataset.from_numpy(np.arange(3))
