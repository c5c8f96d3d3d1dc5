import csv
import gzip
import io
import random

import numpy as np
import pytest

import feedline as fl
from feedline.sources import FromCsv
from feedline.sources.csv import source as csv_source
from feedline.sources.tables import sampling
from feedline_wire import DataError, SpecError
from tests.support.reading import assert_same_however_read, slots, source

NAN = float("nan")
CLEAN = [{"id": 1, "name": "a, b", "x": 1.5}, {"id": 2, "name": "c", "x": -2.0}]


def table(files, **arguments):
    return source("from_csv", files, **arguments)


def column(node, name="a"):
    return [
        slot if isinstance(slot, DataError) else np.asarray(slot[name], object).item()
        for slot in slots(node)
    ]


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        (["1", " -2 ", "+3", "\N{MINUS SIGN}4"], "int64", [1, -2, 3, -4]),
        (["1.2.3", "10.100.200.100"], "str", None),
        (["1", "0.1", "1e3", "-inf"], "float64", [1.0, 0.1, 1000.0, -float("inf")]),
        (["1", "", "NA", "null"], "float64", [1.0, NAN, NAN, NAN]),
        ([str(2**60), ""], "float64", [2.0**60, NAN]),
        ([str(2**63 - 1), str(-(2**63))], "int64", [2**63 - 1, -(2**63)]),
        (["True", "false"], "bool", [True, False]),
        (["True", "", "false"], "float64", [1.0, NAN, 0.0]),
        (["", ""], "float64", [NAN, NAN]),
        (["7", "007"], "str", None),
        (["7", "0x1F"], "str", None),
        (["7", "1e999"], "str", None),
        (["7", "9" * 5000], "str", None),
        ([str(2**63), "1"], "str", None),
        ([str(2**53 + 1), "0.5"], "str", None),
        (["null", "NA", "", " x "], "str", None),
        (["NA", "null"], "str", None),
        (["true", "1"], "str", None),
        (["2024-01-31", "2024-02-01"], "str", None),
    ],
)
def test_no_value_changes(write, cells, dtype, values):
    node = table(write("k,a\n" + "".join(f"1,{cell}\n" for cell in cells)))
    assert repr(node.spec["a"]) == dtype
    np.testing.assert_equal(column(node), values or cells)


def test_a_large_integer_survives_beside_a_gap(write):
    path = write(f"a,b\n{2**53 + 1},1\n,2\n")
    value, error = column(table(path))
    assert value == 2**53 + 1
    assert "line 3: the column 'a' has no value" in str(error)
    assert "`defaults`" in str(error)
    assert column(table(path, defaults={"a": -1})) == [2**53 + 1, -1]


@pytest.mark.parametrize(
    ("contents", "arguments"),
    [
        ('\ufeff"id",name,x\r\n1,"a, b",1.5\r\n2,c,-2', {}),
        ('id,name,x\r1,"a, b",1.5\r2,c,-2\r', {}),
        ("id;name;x\n1;a, b;1.5\n2;c;-2\n", {}),
        ("id \tname \tx \n1\ta, b\t1.5\n2\tc\t-2\n", {}),
        ("sep=;\nid;name;x\n1;a, b;1,5\n2;c;-2\n", {"decimal": ","}),
        ('id, name, x\n1, "a, b", 1.5\n2, c, -2\n', {}),
        ('\nid,name,x,\n1,"a, b",1.5,\n  \n\n2,c,-2,\n,,,\n', {}),
        ('A "title\n\nid,name,x\n1,"a, b",1.5\n2,c,-2\n', {"skip_rows": 1}),
        ('#,"\nid,name,x\n1,"a, b",1.5\n# note\n2,c,-2\n', {"comment": "#"}),
        ('1,"a, b",1.5\n2,c,-2\n', {"names": ["id", "name", "x"]}),
        ('id,name,x\n1,"a, b",1.5\n2,c,-2\n', {"names": ["id", "name", "x"]}),
        ('p,q,r\n1,"a, b",1.5\n2,c,-2\n', {"names": ["id", "name", "x"], "header": True}),
        ("x,z,id,name\n1.5,,1,'a, b'\n-2,,2,c\n", {"columns": ["id", "name", "x"], "quote": "'"}),
        ('id,name,x\n1,"a, b",?\n2,,-2\n', {"missing": "?", "defaults": {"x": 1.5, "name": "c"}}),
        ('id,name,x\n1,"a, b",1.5\n2,c,-2\n'.encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress(b'id,name,x\n1,"a,') + gzip.compress(b' b",1.5\n2,c,-2\n'), {}),
    ],
)
def test_tables_as_people_save_them(write, contents, arguments, any_chunks):
    files = [write(contents), write("", "empty"), write(contents, "again")]
    assert assert_same_however_read(table(files, **arguments)) == CLEAN * 2


@pytest.mark.parametrize(
    ("contents", "arguments", "named"),
    [
        ("Report\n\na;b\n1;2\n3;4\n", {}, "skip_rows"),
        ("Report,,\na,b,c\n1,2,3\n", {}, "skip_rows"),
        ("a,b\nmm,kg\n1,2\n3,4\n", {}, "units"),
        ("a,b\n,kg\n1,2\n3,4\n", {}, "units"),
        ("a,b\nx,2\ny,4\nTotal,6\n", {}, "comment='Total'"),
        ("a;b\n1,5;2\n", {}, "`decimal`"),
        ('a,b\n"1,234",2\n', {}, "`thousands`"),
        ("a;b\n1.234,5;2\n", {"decimal": ","}, "`thousands`"),
        ("a,b\n$1.5,1\xa0200\n(2),3\n", {}, "types={'a': 'str', 'b': 'str'}"),
        ("a\n1\n#DIV/0!\n", {}, "`missing`"),
        ("a,b;c\n1,2;3\n", {}, "`delimiter`"),
        ("1,2\n3,4\n", {}, "header=False"),
        ("a,a\n1,2\n", {}, "several columns"),
        ("é,b\n1,2\n".encode("cp1252"), {}, "`encoding`"),
        ("a,b\n1,2\n".encode("utf-16"), {}, "`encoding`"),
        ("", {}, "empty"),
        ("price\n1\n", {"columns": ["prize"]}, "did you mean 'price'"),
        ("a\n1\n", {"types": {"b": "int64"}}, "no column 'b'"),
        ("a\n1\n", {"defaults": {"a": "x"}}, "cannot hold"),
        ("a\n1\n", {"defaults": {"a": 300}, "types": {"a": "uint8"}}, "cannot hold"),
        ("a\n1\n", {"delimiter": "::"}, "`delimiter`"),
        ("a\n1\n", {"encoding": "base64"}, "`encoding`"),
    ],
)
def test_doubtful_tables_name_the_argument_that_settles_them(write, contents, arguments, named):
    with pytest.raises(SpecError, match=named):
        table(write(contents), **arguments)


def test_thousands(write):
    node = table(write("a;b\n1.234.567,5;x\n12;y\n"), decimal=",", thousands=".")
    assert column(node) == [1234567.5, 12.0]


def test_files_align_by_name_and_their_order_changes_no_type(write):
    files = [write("a,b\n1,2\n", "1"), write("b,a\nx,0.5\n", "2")]
    assert repr(table(files).spec) == repr(table(files[::-1]).spec)
    assert slots(table(files)) == [{"a": 1.0, "b": "2"}, {"a": 0.5, "b": "x"}]
    files.append(write("a\n3\n", "3"))
    with pytest.raises(SpecError, match="3: there is no column 'b'"):
        table(files)
    assert slots(table(files, defaults={"b": "-"}))[2] == {"a": 3.0, "b": "-"}


def test_bad_rows_fail_in_their_slots(write, any_chunks):
    rows = b'a,b\n1,"x\n""y"""\n2\n3,5" nail\n4,"open\n5,z\nsix,z\n7,"q"\n8,\xff\n300,z\n9,"end'
    found = assert_same_however_read(table(write(rows), types={"a": "int8"}))
    good = [slot for slot in found if isinstance(slot, dict)]
    assert [tuple(row.values()) for row in good] == [
        (1, 'x\n"y"'),
        (3, '5" nail'),
        (5, "z"),
        (7, "q"),
    ]
    failures = [str(slot).split("data, ")[1] for slot in found if slot not in good]
    expected = [
        "4: expected 2",
        "6: a field",
        "8: the column 'a'",
        "10: the column 'b'",
        "11:",
        "12:",
    ]
    assert len(failures) == len(expected)
    assert all(map(str.startswith, failures, (f"line {start}" for start in expected)))


def test_random_text_reads_as_it_was_written(write, any_chunks):
    rng = random.Random(0)
    rows = [
        {name: "w" + "".join(rng.choices('a,"\n\r \ufeff;', k=rng.randrange(6))) for name in "abc"}
        for _ in range(150)
    ]
    writer = csv.DictWriter(saved := io.StringIO(), "abc")
    writer.writeheader()
    writer.writerows(rows)
    assert slots(table(write(saved.getvalue()))) == rows


def test_random_bytes_read_the_same_wherever_they_are_cut(write, monkeypatch):
    rng = random.Random(1)
    pieces = [b",", b",", b'"', b"\n", b"\n", b"\r", b" ", b"1", b"x", b"\xff", b"\xef\xbb\xbf"]
    for header in (b"a,b\n", b"a, b\n") * 6:
        path = write(header + b"".join(rng.choices(pieces, k=150)))
        node = table(path, columns=["a", "b"], types={"a": "str", "b": "str"})
        assert repr(slots(node)) == repr(slots(node, max_block_rows=1))
        with monkeypatch.context() as patch:
            whole = repr(slots(node))
            patch.setattr("feedline.sources.reader.HEAD_BYTES", 3)
            patch.setattr("feedline.sources.reader.CHUNK_BYTES", 3)
            assert repr(slots(node)) == whole


def test_a_large_table_is_sampled_throughout_and_a_misfit_fails_at_its_line(write, monkeypatch):
    monkeypatch.setattr(sampling, "WHOLE_UP_TO", 1000)
    monkeypatch.setattr(sampling, "SAMPLED_BYTES", 4000)
    rows = ["1,1"] * 9000 + ["1,1.5"] * 1000
    rows[300:303] = ["007,1", "1.5,1", f"1,{2**53 + 1}"]
    node = table(write("a,b\n" + "\n".join(rows)))
    assert repr(node.spec) == "{'a': int64, 'b': float64}"
    errors = [str(slot) for slot in slots(node) if isinstance(slot, DataError)]
    assert [error.split("line ")[1][:3] for error in errors] == ["302", "303", "304"]


@pytest.mark.parametrize("types", [{}, {"a": "int32", "b": "float32"}])
def test_the_shortcut_for_plain_numbers_agrees_with_arrow(write, monkeypatch, types):
    rng = random.Random(2)

    def digits():
        return str(rng.randrange(10 ** rng.randrange(1, 19)))

    def cell(fraction):
        odd = ["", "-", "-0", "00", "1.", ".5", "1e3", " 1", "1,2", "1..2", "--1", "0.0", "\xb2"]
        plain = rng.choice(["", "-"]) + digits() + ("." + digits()[:5]) * fraction
        return rng.choice(odd) if rng.random() < 0.1 else plain

    clean = write("a,x,b\n1,,1.5\n", "clean")
    inferred = table(clean, columns=["a", "b"], types=types).surveyed()
    rows = [f"{cell(0)},x,{cell(1)}{rng.choice(['', chr(13)])}\n" for _ in range(400)]
    path = write("a,x,b\n" + "".join(rows))
    monkeypatch.setattr(FromCsv, "survey", lambda _: inferred)
    by_arrow = slots(table(path, columns=["a", "b"], types=types))
    monkeypatch.setattr(csv_source, "_KERNEL_FROM", 0)
    found = slots(table(path, columns=["a", "b"], types=types), max_block_rows=1)
    assert list(map(repr, found)) == list(map(repr, by_arrow))


def test_the_shortcut_agrees_with_arrow_on_text_and_quotes(write, monkeypatch):
    rng = random.Random(3)

    def cell():
        text = "".join(rng.choices('a,"\n\r 1', [30, 2, 2, 1, 1, 1, 3], k=rng.randrange(90)))
        odd = rng.choice([text, f'"{text}"', '"a" ', '""', '"7"', ""])
        return odd if rng.random() < 0.1 else '"' + text.replace('"', '""') + '"'

    rows = [f"{cell()},{rng.choice(['1', chr(34) + '2' + chr(34)])},{cell()}\n" for _ in range(600)]
    path, types = write("a,b,c\n" + "".join(rows)), {"a": "str", "b": "int8", "c": "bytes"}
    by_arrow = slots(table(path, columns=list(types), types=types))
    monkeypatch.setattr(csv_source, "_KERNEL_FROM", 0)
    found = slots(table(path, columns=list(types), types=types), max_block_rows=2)
    assert list(map(repr, found)) == list(map(repr, by_arrow))
    assert sum(isinstance(slot, dict) for slot in found) > 400


def test_dates(write):
    path = write("k,a,b\n1,2024-02-29,29/02/2024\n2,NA,\n3,2024-03-01T01:00+02:00,30/02/2024\n")
    days = table(path, types={"a": "datetime64[s]"})
    assert [str(row["a"]) for row in slots(days)] == [
        "2024-02-29T00:00:00",
        "NaT",
        "2024-02-29T23:00:00",
    ]
    assert "`date_format`" in str(slots(table(path, types={"b": "datetime64[D]"}))[0])
    day, gap, error = slots(table(path, types={"b": "datetime64[D]"}, date_format="%d/%m/%Y"))
    assert (str(day["b"]), str(gap["b"])) == ("2024-02-29", "NaT")
    assert "line 4: the column 'b' has '30/02/2024'" in str(error)


def test_one_call_gives_shuffled_features_and_labels(write):
    path = write('x,"it\'s",y\n' + "".join(f"{n},w{n},{n % 2}\n" for n in range(50)))
    dataset = fl.Dataset.from_spec(fl.make_csv_dataset(path, 16, "y").to_spec())
    first, second = ([*dataset] for _ in range(2))
    assert [len(label) for _, label in first] == [16, 16, 16, 2]
    for features, label in first:
        assert list(features) == ["x", "it's"]
        assert label.tolist() == (features["x"] % 2).tolist()
    orders = [[x for features, _ in epoch for x in features["x"]] for epoch in (first, second)]
    assert orders[0] != orders[1] != sorted(orders[0]) == sorted(orders[1]) == list(range(50))
    twice = fl.make_csv_dataset(path, 100, shuffle=False, num_epochs=2, columns=["x"])
    assert next(iter(twice))["x"].tolist() == list(range(50)) * 2
    with pytest.raises(SpecError, match="no column 'z'"):
        fl.make_csv_dataset(path, 16, "z")


def test_the_spec_is_known_without_files_when_names_and_types_are_given():
    assert FromCsv.spec_without_files({"names": ["a", "b"], "types": {"a": int}}) is None
    known = FromCsv.spec_without_files({"names": ["a", "b"], "types": {"a": int, "b": "str"}})
    assert repr(known) == "{'a': int64, 'b': str}"
