"""First rows and cells that a person would not take for what they seem."""

import pytest

import feedline as fl
from tests.support.tables import rows


@pytest.mark.parametrize(
    "text",
    [
        "5.1,3.5,1.4,Iris-setosa\n4.9,3.0,1.4,Iris-setosa\n",
        "39, State-gov, 77516, 13\n50, Private, 83311, 9\n",
        "ham\tGo on\nspam\tWin\nham\tOk\nham\tFine\n",
    ],
)
def test_a_first_row_of_data_is_not_taken_for_names(write, text):
    with pytest.raises(fl.SpecError, match="looks like data"):
        fl.Dataset.from_csv(write(text))
    assert len(rows(fl.Dataset.from_csv(write(text), header=False))) == text.count("\n")
    assert len(rows(fl.Dataset.from_csv(write(text), header=True))) == text.count("\n") - 1


@pytest.mark.parametrize(
    "text",
    [
        "country,2019,2020\nPeru,1.5,2\n",
        "sample,400,410,420\na,1,2,3\n",
        ",0,1\n0,5,6\n",
        "id,7\n1,2\n",
        "a,b\nx,y\na,b\nz,w\na,b\n",
    ],
)
def test_numbers_can_be_names(write, text):
    assert len(rows(fl.Dataset.from_csv(write(text)))) == text.count("\n") - 1


@pytest.mark.parametrize("mark", ["?", "-"])
def test_a_mark_among_numbers_does_not_make_them_text(write, mark):
    path = write(f"hp,sign\n130,{mark}\n{mark},{mark}\n")
    with pytest.raises(fl.SpecError, match=r"\{'hp': '.'\}.*`missing`"):
        fl.Dataset.from_csv(path)
    table = fl.Dataset.from_csv(path, missing=[mark], defaults={"hp": 0})
    assert rows(table) == [{"hp": 130, "sign": mark}, {"hp": 0, "sign": mark}]


def test_the_label_is_read_besides_the_chosen_columns(write):
    [(features, label)] = fl.make_csv_dataset(write("a,b,y\n1,2,3\n"), 4, "y", columns=["a"])
    assert (list(features), label.tolist()) == (["a"], [3])


def test_a_mark_may_stand_for_no_unit(write):
    with pytest.raises(fl.SpecError, match="if it holds units"):
        fl.Dataset.from_csv(write("n,mass\n-,kg\n1,2\n3,4\n"))


def test_a_header_among_the_rows_does_not_make_numbers_text(write):
    path = write("id,kind\n1,kind\nid,kind\n2,b\n")
    with pytest.raises(fl.SpecError, match=r"'id' has its own name.*`comment`"):
        fl.Dataset.from_csv(path)
    table = fl.Dataset.from_csv(path, names=["id", "kind"], comment="id,")
    assert rows(table) == [{"id": 1, "kind": "kind"}, {"id": 2, "kind": "b"}]


def test_a_point_beside_semicolons_may_stand_between_thousands(write):
    path = write("n;town\n1.200;a\n35;b\n")
    with pytest.raises(fl.SpecError, match=r"'1\.200'.*thousands"):
        fl.Dataset.from_csv(path)
    assert rows(fl.Dataset.from_csv(path, thousands=".", decimal=","))[0]["n"] == 1200
    assert rows(fl.Dataset.from_csv(path, types={"n": "float64"}))[0]["n"] == 1.2
    for clear in ("n;m\n1.200;0.500\n", "n;m\n1.200;1\n2.5;1\n", "n,m\n1.200,1\n"):
        assert rows(fl.Dataset.from_csv(write(clear)))[0]["n"] == 1.2
