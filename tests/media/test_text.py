import json
import re
import unicodedata
from itertools import pairwise

import numpy as np
import pytest

import feedline as fl
from tests.support.calling import in_every_way

TEXTS = [
    "",
    "  Hello, World 42\t",
    "Straße İstanbul ΟΔΟΣ",
    "a,b,,c",
    "\x1f\xa0e\u0301 ﬁ\u2003",
    "x\0y 7",
]


def first_match(text):
    return match[1] if (match := re.search(r"[a-z] ([0-9]+)", text)) else ""


CASES = {
    "lower(s)": str.lower,
    "upper(s)": str.upper,
    "strip(s)": str.strip,
    "strip(s, 'a c')": lambda s: s.strip("a c"),
    "length(s)": len,
    "substring(s, 2, -1)": lambda s: s[2:-1],
    "substring(s, -3)": lambda s: s[-3:],
    "normalize(s, 'NFKC')": lambda s: unicodedata.normalize("NFKC", s),
    "contains(s, ',')": lambda s: "," in s,
    "starts_with(s, 'a,')": lambda s: s.startswith("a,"),
    "ends_with(s, '7')": lambda s: s.endswith("7"),
    "replace(s, ',', '\\\\1')": lambda s: s.replace(",", "\\1"),
    "regex_replace(s, '([a-c]),', '<\\\\1>')": lambda s: re.sub("([a-c]),", r"<\1>", s),
    "regex_match(s, '[0-9]$')": lambda s: bool(re.search("[0-9]$", s)),
    "regex_extract(s, '[a-z] ([0-9]+)', 1)": first_match,
    "decode(s.encode())": lambda s: s,
    "split(s)": str.split,
    "split(s, ',')": lambda s: s.split(","),
    "join(fl.text.split(s), '-')": lambda s: "-".join(s.split()),
    "ngrams(fl.text.split(s), 2)": lambda s: [*map(" ".join, pairwise(s.split()))],
    "upper(fl.text.split(s))": lambda s: [word.upper() for word in s.split()],
    "length(fl.text.split(s))": lambda s: [len(word) for word in s.split()],
}


def plain(values):
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]


@pytest.mark.parametrize("call", CASES)
def test_string_functions_agree_with_python(call, tmp_path):
    text, expected = f"lambda s: fl.text.{call}", [*map(CASES[call], TEXTS)]
    assert plain(in_every_way(text, TEXTS)) == expected
    (path := tmp_path / "lines.txt").write_text("\n".join(TEXTS * 20), "utf-8")
    assert plain(fl.Dataset.from_text(path).map(text)) == expected * 20


def test_a_bad_number_or_encoding_fails_alone():
    numbers = fl.Dataset.from_list([" 12", "x", "1.5", "-7", "300", "0xFF", "+3", "+-3"])
    parsed = numbers.map(lambda s: fl.text.to_number(s, np.int8))
    assert list(parsed.ignore_errors()) == [12, -7, 3]
    assert fl.text.to_number(["1e3", "0.1"]).tolist() == [1000.0, 0.1]
    assert list(fl.Dataset.from_list([b"\xff", b"ok"]).map(fl.text.decode).ignore_errors()) == [
        "ok"
    ]


def test_a_replacement_that_would_be_vast_is_refused():
    with pytest.raises(fl.DataError, match="the limit for one element"):
        fl.text.replace("a" * 100_000, "a", "b" * 100_000)


def test_hashes_are_the_published_ones():
    xxh64 = {"": 0xEF46DB3751D8E999, "a": 0xD24EC4F1A98C6E5B, "abc": 0x44BC2CF5AD770999}
    splitmix64 = {0: 0xE220A8397B1DCDAF, 1: 0x6E789E6AA1B965F4, 2: 0x06C45D188009454F}
    for known in (xxh64, {k.encode(): v for k, v in xxh64.items()}, splitmix64):
        found = in_every_way("lambda x: fl.text.hash_bucket(x, 1_000_003)", list(known))
        assert found == [value % 1_000_003 for value in known.values()]
    assert fl.text.hash_bucket("é", 2**62) == fl.text.hash_bucket("é".encode(), 2**62)
    assert fl.text.hash_bucket(np.int8(-1), 2**62) == fl.text.hash_bucket(-1, 2**62)
    assert fl.text.hash_bucket("a", 2**62, seed=1) != fl.text.hash_bucket("a", 2**62)


@pytest.mark.parametrize("form", ["A\rB\r", "A\r\nB", "\ufeffA\nB\n\n", "A\r\nB\r\n\r\n\r\n"])
@pytest.mark.parametrize("values", [["a", "b", "c"], [7, -1, 0]])
def test_a_vocabulary_file_may_end_its_lines_in_any_way(tmp_path, form, values):
    path = tmp_path / "vocab.txt"
    path.write_bytes(form.replace("A", str(values[0])).replace("B", str(values[1])).encode())
    assert fl.text.lookup(values, path).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("text", "value", "message"),
    [
        ("", "a", "is empty"),
        ("a \nb \n", "a", "ends in a space"),
        ("a\t9\nb\t4\n", "a", "has a tab"),
        ('{"a": 0, "b": 1}', "a", "is JSON"),
        ('[\n  "a",\n  "b"\n]\n', "a", "is JSON"),
        ("1\n\n2\n", 1, "line 2"),
    ],
)
def test_a_file_in_which_nothing_would_be_found_is_refused(tmp_path, text, value, message):
    (tmp_path / "vocab.txt").write_text(text)
    with pytest.raises(fl.SpecError, match=message):
        fl.text.lookup(value, tmp_path / "vocab.txt")


def test_integers_in_a_file_may_have_spaces_around_them(tmp_path):
    (tmp_path / "ids.txt").write_text("7 \n 3 \n  \n")
    assert fl.text.lookup([3, 7, 0], tmp_path / "ids.txt").tolist() == [1, 0, 2]


def test_one_reserved_entry_needs_no_list():
    assert fl.text.build_vocabulary(["a"], reserved="<pad>").tolist() == ["<pad>", "a"]


def test_a_vocabulary_is_built_and_used():
    words = fl.Dataset.from_list(["b a c", "a b a", "", "d <pad>"]).map(fl.text.split)
    vocabulary = fl.text.build_vocabulary(words, max_size=4, reserved=["<pad>"])
    assert vocabulary.tolist() == ["<pad>", "a", "b", "c"]
    assert fl.text.build_vocabulary([[7, 5], 5, 7, 1], min_count=2).tolist() == [5, 7]
    ids = words.map(lambda tokens: fl.text.lookup(tokens, vocabulary))
    assert "Opaque" not in ids.explain()
    assert plain(ids) == [[2, 1, 3], [1, 2, 1], [], [4, 0]]
    with pytest.raises(fl.SpecError, match="never ends"):
        fl.text.build_vocabulary(words.repeat())


@pytest.mark.parametrize(
    ("values", "vocabulary"),
    [
        (["é", "a", "?"], ["a", "é"]),
        (["é".encode(), b"a", b"?"], ["a", "é"]),
        ([-3, 9, 4], [9, -3]),
    ],
)
def test_unknown_values(values, vocabulary, tmp_path):
    (path := tmp_path / "v.txt").write_bytes(
        "".join(f"{entry}\r\n" for entry in vocabulary).encode("utf-8-sig")
    )
    for given in (vocabulary, str(path)):
        call = f"lambda x: fl.text.lookup(x, {given!r}"
        assert in_every_way(f"{call})", values) == [1, 0, 2]
        assert in_every_way(f"{call}, default=-1)", values) == [1, 0, -1]
        assert in_every_way(f"{call}, 50)", values)[2] == 2 + fl.text.hash_bucket(values[2], 50)
        strict = fl.Dataset.from_list(values).map(f"{call}, oov_buckets=0)")
        assert list(strict.ignore_errors()) == [1, 0]


DOCUMENTS = [
    {"id": 2**53 + 1, "a.b": True, "user": {"tags": ["x", "y"]}, "box": [[1, 2.5]], "w": 1},
    {"id": -1, "a.b": False, "user": {"tags": []}, "box": [], "w": None},
]
FIELDS = {
    "id": "int64",
    "a.b": "bool",
    "user.tags": {"shape": [None]},
    "box": {"dtype": "float32", "shape": [None, 2]},
    "tag": {"path": "user.tags.1", "default": "none"},
    "w": {"dtype": "float64", "default": 0.5},
}


def test_json_is_parsed_into_typed_fields():
    text = f"lambda s: fl.text.parse_json(s, {FIELDS})"
    first, second = in_every_way(text, [*map(json.dumps, DOCUMENTS)])
    assert plain(first.values()) == [2**53 + 1, True, ["x", "y"], [[1, 2.5]], "y", 1.0]
    assert plain(second.values()) == [-1, False, [], [], "none", 0.5]
    assert (second["box"].shape, second["box"].dtype) == ((0, 2), np.float32)


@pytest.mark.parametrize(
    "bad",
    [
        "{",
        pytest.param("[" * 100_000, id="deep"),
        "[]",
        *(f'{{"n": {n}}}' for n in (1.5, '"7"', "true", [1], 2**63)),
    ],
)
def test_a_json_value_is_never_changed_to_fit(bad):
    texts = fl.Dataset.from_list(['{"n": 1}', bad, '{"n": 3}'])
    parsed = texts.map(lambda s: fl.text.parse_json(s, {"n": np.int64})["n"])
    assert list(parsed.ignore_errors()) == [1, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("lower(s.encode())", "call fl.text.decode first"),
        ("regex_match(s, '(?=a)')", "RE2"),
        ("regex_extract(s, 'a', 1)", "RE2"),
        ("hash_bucket(1.5 * len(s), 8)", "str, bytes or integers"),
        ("hash_bucket(s, 0)", "`buckets` must be"),
        ("lookup(s, ['a', 'a'])", "more than once"),
        ("lookup(s, [1, 2])", "list of strings"),
        ("lookup(s, 'missing.txt')", "there is no file missing.txt"),
        ("lookup(s, [s])", "constant list"),
        ("json_field(s, 'n', 'int64', default='x')", "the default of 'n'"),
    ],
)
def test_wrong_calls_are_refused_when_the_pipeline_is_built(call, message):
    with pytest.raises(fl.SpecError, match=message):
        fl.Dataset.from_list(["a"]).map(f"lambda s: fl.text.{call}")


@pytest.mark.parametrize("call", ["to_number(t, 'float32')", "json_field(t, '', 'float32')"])
def test_a_number_beyond_its_dtype_does_not_become_infinite(call):
    numbers = fl.Dataset.from_list(["1", "1e60", "-Infinity"]).map(f"lambda t: fl.text.{call}")
    assert list(numbers.ignore_errors()) == [1, -np.inf]
