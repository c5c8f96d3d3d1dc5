import numpy as np
import pytest

import feedline as fl
from feedline.sources.arrays import source
from tests.support.reading import assert_same_however_read
from tests.support.tables import column, plain, rows

read = fl.Dataset.from_numpy
CUBE = np.arange(60, dtype=np.int16).reshape(10, 2, 3)


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(source, "MOST_ROWS", 3)


@pytest.fixture
def save(tmp_path):
    def save(how, *array, name="data", **arrays):
        with (tmp_path / name).open("wb") as file:
            how(file, *array, **arrays)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "array",
    [
        CUBE,
        np.asfortranarray(CUBE),
        CUBE.astype(">f4"),
        np.array(["a", "", "é"]),
        np.array([b"a", b"bc"]),
        np.array([1j, 2]),
        np.array(["2024-02-29"], "datetime64[D]"),
        np.array(42.0),
        np.zeros((4, 0)),
    ],
)
@pytest.mark.parametrize("how", [np.save, np.savez, np.savez_compressed])
def test_every_layout(save, how, array):
    dataset, expected = read(save(how, array)), np.atleast_1d(array).tolist()
    expected = expected if how is np.save else [{"arr_0": row} for row in expected]
    assert rows(dataset) == expected
    assert list(map(plain, dataset[::-2])) == expected[::-2]
    assert_same_however_read(dataset.node)


def test_structured_arrays_are_tables(save):
    array = np.array([(1, [2, 3], "x")] * 2, [("a", "i4"), ("b", "f4", 2), ("c", "U1")])
    path = save(np.save, array)
    assert rows(read(path)) == [{"a": 1, "b": [2, 3], "c": "x"}] * 2
    assert list(map(plain, read(path, ["c"])[:1])) == [{"c": "x"}]


def test_several_files_with_types_and_defaults(save):
    files = [save(np.savez, name="1", a=[1, 300], b=[5, 6]), save(np.savez, name="2", a=[3])]
    with pytest.raises(fl.SpecError, match="2: there is no column 'b'"):
        read(files)
    first, error, last = rows(read(files, types={"a": "int8"}, defaults={"b": -1}))
    assert (first, last) == ({"a": 1, "b": 5}, {"a": 3, "b": -1})
    assert "1, row 2: the column 'a' has 300" in error


def test_files_may_differ_in_their_second_axis(save):
    files = [save(np.save, np.ones((1, width)), name=str(width)) for width in (1, 2)]
    assert repr(read(files).element_spec) == "float64[None]"
    assert rows(read(files)) == [[1], [1, 1]]


def test_pickles_and_unequal_arrays_are_refused_unless_left_out(save):
    for other, message in (([{}, 1], "pickled"), ([1], "differ in length")):
        path = save(np.savez, a=[1, 2], b=np.array(other))
        with pytest.raises(fl.SpecError, match=f"{message}.*`columns`"):
            read(path)
        assert column(read(path, ["a"])) == [1, 2]


def test_a_cut_file_gives_its_whole_rows(save, write):
    data = save(np.save, CUBE).read_bytes()
    dataset = read([write(data[:-13], "1"), write(b"junk", "2"), write(data, "3")])
    assert "1, row 9: the file has been cut short" in rows(dataset)[8]
    assert [row.tolist() for row in dataset.ignore_errors()] == CUBE[:8].tolist() + CUBE.tolist()


def test_damaged_compression_fails_rows(save, write):
    array = np.random.default_rng(0).random((40, 100))
    data = bytearray(save(np.savez_compressed, a=array).read_bytes())
    data[-400] ^= 1
    dataset = read(write(data, "changed"))
    assert column(dataset)[:30] == array[:30].tolist()
    assert "damaged" in column(dataset)[-1]
    with pytest.raises(fl.DataError, match="damaged"):
        dataset[-1]
