import gzip
import json
import random

import pytest

import feedline as fl
from feedline.sources import jsonl
from feedline.sources.tables import sampling
from tests.support.reading import assert_same_however_read
from tests.support.tables import column, rows

read = fl.Dataset.from_jsonl


def lines(*objects):
    return "".join(f"{json.dumps(each)}\n" for each in objects)


def test_nested_values(write, any_chunks):
    chat = [{"role": "user", "text": "hi"}, {"role": "bot"}]
    path = write(lines({"m": chat, "s": {"x": 1}, "g": [[1], [2, 3]]}, {"g": [], "s": None}))
    dataset = read(path, defaults={"s.x": -1})
    assert repr(dataset.element_spec) == (
        "{'m': {'role': str[None], 'text': str[None]}, 's': {'x': int64}, "
        "'g': ragged(int64[None, None])}"
    )
    assert rows(dataset) == [
        {"m": {"role": ["user", "bot"], "text": ["hi", ""]}, "s": {"x": 1}, "g": [[1], [2, 3]]},
        {"m": {"role": [], "text": []}, "s": {"x": -1}, "g": []},
    ]
    assert_same_however_read(dataset.node)
    assert column(read(path, types={"s": "str"}), "s") == ['{"x": 1}', ""]


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1, 0.5], "float64", None),
        ([True, None], "float64", None),
        (["2024-01-31", "2024-02-01"], "str", None),
        ([2**64, 1], "str", [str(2**64), "1"]),
        ([2**53 + 1, 0.5], "str", [str(2**53 + 1), "0.5"]),
        ([[], [1.5], None], "float64[None]", [[], [1.5], []]),
    ],
)
@pytest.mark.parametrize("repeats", [1, 100])
def test_types_do_not_depend_on_the_order(write, values, dtype, expected, repeats):
    for step in (1, -1):
        dataset = read(write(lines(*({"a": v} for v in values[::step] for _ in range(repeats)))))
        assert repr(dataset.element_spec["a"]) == dtype
        assert column(dataset)[::repeats] == (expected or values)[::step]


def test_files_as_people_save_them(write, any_chunks):
    text = '\ufeff{"a": 1}\r\n\r\n  {"a": 2} \n{"a": 3}'
    files = [write(text, "1"), write(gzip.compress(text.encode()), "2"), write("", "3")]
    assert column(read(files)) == [1, 2, 3] * 2
    assert column(read(write(text.encode("utf-16-le")), encoding="utf-16-le")) == [1, 2, 3]


def test_bad_lines_fail_in_their_slots(write, any_chunks):
    bad = [b'{"a": ', b"null", b'{"a": "x"} {"a": "y"}', b'{"a": "\xff"}', b'{"a": "\\ud800"}']
    bad += [b'{"a":' + b"[" * 100_000 + b"}"]
    dataset = read(write(b"".join(b'{"a": "ok"}\n' + line + b"\n" for line in bad)))
    found = column(dataset)
    assert found[::2] == ["ok"] * len(bad)
    assert all(f"line {2 * n + 2}: " in error for n, error in enumerate(found[1::2]))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ('{"a": 1}\n{"a": "x"}\n', "both int64 and str; choose its type with types"),
        ('[\n{"a": 1},\n]\n', "a JSON object on each line"),
        ("\n", "empty"),
        pytest.param(lines(*({"m": {n: 1}} for n in range(5000))), "types={'m': 'str'}", id="keys"),
        ('{"a":' * 40 + "1" + "}" * 40, "32 levels"),
    ],
)
def test_refusals(write, contents, message):
    with pytest.raises(fl.SpecError, match=message):
        read(write(contents))


def test_a_mixed_column_takes_the_chosen_type(write):
    path = write(lines({"a": 1}, {"a": "x"}, {"a": [True]}))
    assert column(read(path, types={"a": "str"})) == ["1", "x", "[true]"]
    one, word, _ = column(read(path, types={"a": "int64"}))
    assert one == 1
    assert "has 'x'" in word


def test_what_no_sample_showed_is_an_error_at_its_line(write, monkeypatch):
    monkeypatch.setattr(sampling, "WHOLE_UP_TO", 1000)
    monkeypatch.setattr(sampling, "SAMPLED_BYTES", 4000)
    objects = [{"a": 1, "b": 0.5}] * 5000
    objects[300:304] = [{"a": 1.5}, {"a": 1, "b": 2**53 + 1}, {"a": 1, "c": 1}, {"a": True}]
    path = write(lines(*objects))
    errors = [row for row in rows(read(path)) if isinstance(row, str)]
    assert [error.split("line ")[1][:3] for error in errors] == ["301", "302", "303", "304"]
    assert column(read(path, ["c"], {"c": "float64"}), "c")[301:303] == [None, 1]


def test_arrow_and_python_read_alike(write, monkeypatch):
    rng = random.Random(0)

    def value(depth):
        leaf = rng.choice([1, -7, 0.25, 2**60, 2**70, "x", "é\n", True, 1e22])
        if depth and rng.random() < 0.6:
            a, b = value(depth - 1), value(depth - 1)
            if rng.random() < 0.5:
                return lambda: [maybe(a) for _ in range(rng.randrange(3))]
            return lambda: {key: maybe(f) for key, f in (("p", a), ("q", b)) if rng.random() < 0.9}
        return lambda: leaf

    def maybe(make):
        return make() if rng.random() < 0.9 else None

    for _ in range(40):
        a, b = value(3), rng.choice([value(1), lambda: None, lambda: [None]])
        path = write(lines(*({"a": maybe(a), "b": maybe(b)} for _ in range(100))))
        quick = read(path)
        found = rows(quick)
        with monkeypatch.context() as patch:
            patch.setattr(jsonl, "_by_arrow", lambda *_: None)
            assert read(path).element_spec == quick.element_spec
            assert rows(read(path)) == found
